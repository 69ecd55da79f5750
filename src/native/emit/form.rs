//! What a VM chooses about a site: its registers, and how much of it is inline.

use iced_x86::Register;

use super::abi::{ARGUMENTS, RESULT, RegisterSet, SAVED};
use crate::case::{Effect, Guard, Kind, Layout, Op, Room, Rooms, Steps};

/// The registers and options of a site, from which [`Cache::template`](crate::Cache::template)
/// makes a template.
///
/// A site changes its result, two scratch registers (`r10` and `r11` unless you choose others), the
/// flags, and the 128 bytes below `rsp`. It keeps every other register, on a miss too, unless
/// you [give some up](Self::clobbers). It runs with `rsp` at any multiple of 8.
///
/// A miss or an accessor leaves the direction flag clear. The host runs with the site's `mxcsr`
/// modes and x87 state, so they must suit compiled code. AMX tiles are not saved: icpatch never
/// touches them, but the host or a sink may. A miss needs 16 KiB of stack beside the host's own, or
/// 48 KiB in a debug build.
///
/// A miss keeps vector and mask registers, `mxcsr` and APX's registers, and only the host changes `errno`.
/// The host starts with the upper halves of vectors zeroed, since they slow SSE code down.
///
/// Every `call` has its `ret`, so sites suit shadow stacks. A branch to a far target or to the miss handler
/// has `notrack`, so neither needs an `endbr64`.
///
/// ```
/// use icpatch::{Form, registers::*};
///
/// let load = Form::load(RAX, RAX).scratch(RCX, RDX).clobbers_vectors();
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Form {
    pub(crate) kind: Kind,
    /// Or the first word. `Register::None` stands for each register that the site does not have.
    pub(crate) receiver: Register,
    /// Or the second word.
    pub(crate) key: Register,
    pub(crate) value: Register,
    /// Or the callee.
    pub(crate) result: Register,
    pub(crate) scratch: [Register; 2],
    pub(crate) tests_tag: bool,
    pub(crate) saves_vectors: bool,
    pub(crate) clobbered: Vec<Register>,
    pub(crate) rooms: Rooms,
    pub(crate) is_tail: bool,
    pub(crate) has_callee: bool,
    pub(crate) calls_accessors: bool,
    /// `None` asks for the host's, if it has one.
    pub(crate) barrier: Option<Vec<u8>>,
}

impl Form {
    fn new(kind: Kind, receiver: Register) -> Self {
        Self {
            kind,
            receiver,
            key: Register::None,
            value: Register::None,
            result: Register::None,
            scratch: [Register::R10, Register::R11],
            tests_tag: true,
            saves_vectors: true,
            clobbered: Vec::new(),
            rooms: Rooms::default(),
            is_tail: false,
            has_callee: false,
            calls_accessors: false,
            barrier: None,
        }
    }

    /// A call site's `result` is its callee. `check` says if a register is lacking, or is one too many.
    pub(crate) fn with_registers(
        kind: Kind,
        [receiver, key, value, result]: [Register; 4],
    ) -> Self {
        let has_callee: bool = kind.is_call() && result != Register::None;
        Self { key, value, result, has_callee, ..Self::new(kind, receiver) }
    }

    /// `result = receiver.x`. The two may be the same register.
    pub fn load(receiver: Register, result: Register) -> Self {
        Self { result, ..Self::new(Kind::Load, receiver) }
    }

    /// `receiver.x = value`
    pub fn store(receiver: Register, value: Register) -> Self {
        Self { value, ..Self::new(Kind::Store, receiver) }
    }

    /// `result = receiver[key]`
    pub fn keyed_load(receiver: Register, key: Register, result: Register) -> Self {
        Self { key, result, ..Self::new(Kind::KeyedLoad, receiver) }
    }

    /// `receiver[key] = value`
    pub fn keyed_store(receiver: Register, key: Register, value: Register) -> Self {
        Self { key, value, ..Self::new(Kind::KeyedStore, receiver) }
    }

    /// `result = &receiver.x`. The word of a constant case, and whatever the host returns, is given
    /// as it is, so at such a site those are addresses too. A hole goes to the host.
    pub fn address(receiver: Register, result: Register) -> Self {
        Self { kind: Kind::Address, ..Self::load(receiver, result) }
    }

    /// `result = &receiver[key]`, as [`address`](Self::address).
    pub fn keyed_address(receiver: Register, key: Register, result: Register) -> Self {
        Self { kind: Kind::KeyedAddress, ..Self::keyed_load(receiver, key, result) }
    }

    /// `result = &receiver.x`, for the VM to write to, and then run its own write barrier. It has a
    /// store's cases. One that adds `x` changes the map and gives the new slot, which holds whatever it
    /// held: write it before anything can collect or read it.
    pub fn write_address(receiver: Register, result: Register) -> Self {
        Self { kind: Kind::WriteAddress, ..Self::load(receiver, result) }
    }

    /// `result = &receiver[key]`, as [`write_address`](Self::write_address). It can append.
    pub fn keyed_write_address(receiver: Register, key: Register, result: Register) -> Self {
        Self { kind: Kind::KeyedWriteAddress, ..Self::keyed_load(receiver, key, result) }
    }

    /// `receiver.f(...)`: a guard, and a direct call of the case's [`Target`](crate::Target).
    ///
    /// The calling convention is the VM's. The target finds the stack and every register as they
    /// were at the site, after a miss too, but for the scratch registers, the flags, the
    /// [callee](Self::callee), and what lies below `rsp`. It returns to one of the site's
    /// [two return addresses](crate::Cache::return_addresses). The same holds for every call site.
    ///
    /// ```
    /// use icpatch::{Form, registers::*};
    ///
    /// let send = Form::call(RDI);
    /// let with_method_in_rax = Form::call(RDI).callee(RAX).tail();
    /// ```
    pub fn call(receiver: Register) -> Self {
        Self::new(Kind::Call, receiver)
    }

    /// `result = f(word)`: a constant that is chosen by any word of the VM's, which is compared and
    /// never followed.
    pub fn word_load(word: Register, result: Register) -> Self {
        Self { result, ..Self::new(Kind::WordLoad, word) }
    }

    /// A [call](Self::call) that is chosen by any word of the VM's, such as a closure's code.
    pub fn word_call(word: Register) -> Self {
        Self::new(Kind::WordCall, word)
    }

    /// As [`word_load`](Self::word_load), for two words.
    pub fn pair_load(first: Register, second: Register, result: Register) -> Self {
        Self { key: second, result, ..Self::new(Kind::PairLoad, first) }
    }

    /// As [`word_call`](Self::word_call), for two words, such as the types of two operands.
    pub fn pair_call(first: Register, second: Register) -> Self {
        Self { key: second, ..Self::new(Kind::PairCall, first) }
    }

    /// `result = x`, with no receiver and no guard. Its case is a constant or, for a variable, an
    /// [inherited](crate::Action::Inherited) field, and holds until its validity word is invalidated.
    pub fn global(result: Register) -> Self {
        Self { result, ..Self::new(Kind::Global, Register::None) }
    }

    /// `result = &x`, as [`global`](Self::global) and [`address`](Self::address).
    pub fn global_address(result: Register) -> Self {
        Self { kind: Kind::GlobalAddress, ..Self::global(result) }
    }

    /// The same, for a store to a global, which goes through that address.
    pub fn global_write_address(result: Register) -> Self {
        Self { kind: Kind::GlobalWriteAddress, ..Self::global(result) }
    }

    /// A [call](Self::call) with no guard, as of a global function or of `super`. Its case may
    /// depend on the site, and holds until its validity word is invalidated.
    pub fn global_call() -> Self {
        Self::new(Kind::GlobalCall, Register::None)
    }

    /// One `nop` while it is [armed](crate::Cache::arm). Before and after that it jumps to its
    /// [slow path](crate::Sites::set_slow_path), which it must have. It changes no register, no flag
    /// and nothing on the stack.
    pub fn invalidation_point() -> Self {
        Self::new(Kind::InvalidationPoint, Register::None)
    }

    /// The System V convention, for [`Cache::callable`](crate::Cache::callable). The arguments are
    /// the receiver or the words, then the key if there is one, then the value if there is one. A
    /// call is a [tail call](Self::tail), which passes all of its arguments on.
    pub fn callable(kind: Kind) -> Self {
        let [first, second, third, ..] = ARGUMENTS;
        let has_key: bool = kind.is_keyed() || kind.guard() == Guard::Pair;
        let given = |is_given: bool, register| if is_given { register } else { Register::None };
        let form = Self::with_registers(
            kind,
            [
                given(kind.guard() != Guard::None, first),
                given(has_key, second),
                given(kind.is_store(), if has_key { third } else { second }),
                given(kind.has_result(), RESULT),
            ],
        );
        if kind.is_call() { form.tail() } else { form.clobbers_vectors() }
    }

    /// Chooses the scratch registers, which differ from each other and from the site's others.
    pub fn scratch(mut self, first: Register, second: Register) -> Self {
        self.scratch = [first, second];
        self
    }

    /// Leaves the tag test out, for a VM that has done its own or knows the type. Only an object
    /// may then reach the site.
    pub fn without_tag_test(mut self) -> Self {
        self.tests_tag = false;
        self
    }

    /// Lets a miss or an accessor change the vector and mask registers, and APX's `r16` to
    /// `r31`, as a System V call may. That makes both faster. A call site that passes arguments in
    /// them must not ask for this.
    pub fn clobbers_vectors(mut self) -> Self {
        self.saves_vectors = false;
        self
    }

    /// Lets a miss or an accessor change `registers`, so that it need not save them. With
    /// [`clobbers_vectors`](Self::clobbers_vectors), that is the shortest way to the host. A call
    /// site must not give up those that hold its arguments.
    ///
    /// ```
    /// use icpatch::{Form, registers::*};
    ///
    /// let like_a_call = Form::load(RDI, RAX).clobbers([RCX, RDX, RSI, RDI, R8, R9]).clobbers_vectors();
    /// ```
    pub fn clobbers(mut self, registers: impl IntoIterator<Item = Register>) -> Self {
        self.clobbered.extend(registers);
        self.clobbered.sort_unstable();
        self.clobbered.dedup();
        self
    }

    /// Gives the site's own bytes room for this sort of case, in place of an own field or an
    /// element. It can be given several. The site is as long as the longest, and holds the first case
    /// that fits, of whatever sort. Room that a case leaves is padding, which costs a little time.
    ///
    /// ```
    /// use icpatch::{Form, Room, registers::*};
    ///
    /// let method = Form::load(RDI, RAX).room_for(Room::Constant);
    /// let in_constructor = Form::store(RDI, RAX).room_for(Room::Transition);
    /// ```
    pub fn room_for(mut self, room: Room) -> Self {
        self.rooms = self.rooms.with(room);
        self
    }

    /// Makes a call site jump to its target, so that nothing after the site runs.
    pub fn tail(mut self) -> Self {
        self.is_tail = true;
        self
    }

    /// Has a call site put its target's [callee](crate::Target::with_callee) in `register`, which
    /// may be the receiver's or a word's.
    pub fn callee(mut self, register: Register) -> Self {
        (self.result, self.has_callee) = (register, true);
        self
    }

    /// Lets the site call a getter or a setter [directly](crate::Case::calling), as a [call site](Self::call)
    /// would. That code finds the stack and the site's operands as they were, and the accessor's word in the
    /// first scratch register. A getter returns in the site's result register. It may change whatever the
    /// VM's own convention lets it, and returns to one of the site's
    /// [two return addresses](crate::Cache::return_addresses).
    ///
    /// The call is made by way of a stub, unless the site has [`Room::Accessor`] and no write barrier.
    pub fn calls_accessors(mut self) -> Self {
        self.calls_accessors = true;
        self
    }

    /// Code to run after each store that hits, with the receiver, key and value in their registers.
    /// It takes the place of a call of [`Host::write_barrier`](crate::Host::write_barrier), which saves
    /// as many registers as a miss does.
    ///
    /// It is position-independent, ends by falling through, and may change what the site may. A
    /// store that misses skips it, and calls [`Host::write_barrier`](crate::Host::write_barrier)
    /// or [`Host::perform`](crate::Host::perform). A setter skips it too.
    pub fn write_barrier(mut self, code: impl Into<Vec<u8>>) -> Self {
        self.barrier = Some(code.into());
        self
    }

    /// Runs no write barrier after a store that hits, though the host has one. That suits a store of
    /// an integer, say, or a site that the VM's own barrier follows.
    pub fn without_write_barrier(self) -> Self {
        self.write_barrier([])
    }

    /// The code that follows each store that hits.
    pub(crate) fn barrier_code(&self) -> &[u8] {
        self.barrier.as_deref().unwrap_or_default()
    }

    /// What `op` does here. A field's call is never learnt without a callee, but a routine has code for every op.
    pub(crate) fn steps_of(&self, op: Op) -> Steps {
        match op.steps() {
            Steps::DirectAccessor if !self.calls_accessors => Steps::Accessor,
            Steps::Slot(_, _, Effect::Call) if !self.has_callee => Steps::Call,
            steps => steps,
        }
    }

    /// The registers that a miss puts back, as the handler has left them.
    pub(super) fn restored(&self) -> RegisterSet {
        let is_kept = |it: &Register| !self.clobbered.contains(it) && !self.scratch.contains(it);
        let target = self.kind.is_call().then_some(self.scratch[1]);
        SAVED.into_iter().filter(is_kept).chain([self.result]).chain(target).collect()
    }

    /// Those, and the ones that the handler reads.
    pub(super) fn saved(&self) -> RegisterSet {
        let read = [self.receiver, self.key, self.value].into_iter().chain(self.scratch);
        self.restored().iter().chain(read).collect()
    }

    /// Whether all that the site holds inline is an own field or an element.
    pub(super) fn has_usual_body(&self) -> bool {
        self.rooms == Rooms::default() && self.kind.is_access()
    }

    /// Whether its entry calls its stub or its thunk, which then jumps to the target.
    pub(crate) fn calls_out(&self) -> bool {
        self.kind.is_call() && !self.is_tail
    }

    /// Whether values that are no objects can hit.
    pub(super) fn admits_immediates(&self, layout: &Layout) -> bool {
        self.kind.guard() == Guard::Map && self.tests_tag && !layout.immediates().is_empty()
    }

    /// Says what is wrong with a form that cannot be emitted.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let (kind, guard) = (self.kind, self.kind.guard());
        if (self.is_tail || self.has_callee) && !kind.is_call() {
            return Err("only a call site is a tail call, or has a callee");
        }
        if self.calls_accessors && !Op::Accessor.serves(kind) {
            return Err("this kind of site has no accessors to call");
        } else if self.rooms.has(Room::Accessor) && !self.calls_accessors {
            return Err("room for an accessor needs `calls_accessors`");
        }
        let has_result = kind.has_result() || self.has_callee;
        let mut operands: Vec<Register> = Vec::new();
        for (is_needed, register, lacking) in [
            (guard != Guard::None, self.receiver, "this kind needs a `receiver` register"),
            (kind.is_keyed() || guard == Guard::Pair, self.key, "this kind needs a `key` register"),
            (kind.is_store(), self.value, "this kind needs a `value` register"),
            (has_result, self.result, "this kind needs a `result` register"),
        ] {
            if is_needed && register == Register::None {
                return Err(lacking);
            } else if !is_needed && register != Register::None {
                return Err("the form has a register that its kind lacks");
            }
            operands.extend(is_needed.then_some(register));
        }
        let usable = |register: &Register| SAVED.contains(register);
        if !operands.iter().chain(&self.scratch).chain(&self.clobbered).all(usable) {
            return Err("a site's registers are 64-bit general registers, other than rsp");
        }
        if self.scratch[0] == self.scratch[1] || self.scratch.iter().any(|s| operands.contains(s)) {
            return Err(
                "the scratch registers, which are r10 and r11 unless `scratch` names others, must differ from \
                 each other and from the site's other registers",
            );
        }
        if !self.barrier_code().is_empty() && !self.kind.is_store() {
            return Err("only a store has a write barrier");
        }
        Ok(())
    }
}
