//! What a VM chooses about a site: its registers, and how much of it is inline.

use iced_x86::Register;

use super::abi::{ARGUMENTS, RESULT, SAVED};
use crate::model::{Kind, Layout, Op};

const MAX_INLINE_CASES: usize = 4;

/// The registers and options of a site, from which [`Cache::template`](crate::Cache::template)
/// makes a template.
///
/// A site changes its result, two scratch registers (`r10` and `r11` unless you choose others), the
/// flags, and the 128 bytes below `rsp`. It keeps every other register, on a miss too, and runs
/// with `rsp` at any multiple of 8.
///
/// A miss or an accessor leaves the direction flag clear. The host runs with the site's `mxcsr`
/// modes and x87 state, so they must suit compiled code. AMX tiles are not saved: icpatch never
/// touches them, but the host or a sink may. A miss needs 16 KiB of stack beside the host's own, or
/// 48 KiB in a debug build.
///
/// ```
/// use icpatch::{Form, Register::*};
///
/// let load = Form::load(RAX, RAX).scratch(RCX, RDX).clobbers_vectors();
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    pub(crate) kind: Kind,
    pub(crate) receiver: Register,
    /// `Register::None` stands for each register that this kind of site does not have.
    pub(crate) key: Register,
    pub(crate) value: Register,
    pub(crate) result: Register,
    pub(crate) scratch: [Register; 2],
    pub(crate) tests_tag: bool,
    pub(crate) saves_vectors: bool,
    pub(crate) inline_cases: usize,
    pub(crate) barrier: Vec<u8>,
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
            inline_cases: 1,
            barrier: Vec::new(),
        }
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

    /// The System V convention, for [`Cache::callable`](crate::Cache::callable). The arguments are
    /// the receiver, then the key if there is one, then the value if there is one.
    pub fn callable(kind: Kind) -> Self {
        let [first, second, third] = ARGUMENTS;
        let form: Self = match kind {
            Kind::Load => Self::load(first, RESULT),
            Kind::Store => Self::store(first, second),
            Kind::KeyedLoad => Self::keyed_load(first, second, RESULT),
            Kind::KeyedStore => Self::keyed_store(first, second, third),
            Kind::Address => Self::address(first, RESULT),
            Kind::KeyedAddress => Self::keyed_address(first, second, RESULT),
        };
        form.clobbers_vectors()
    }

    /// Chooses the scratch registers, which differ from each other and from the site's others.
    #[must_use]
    pub fn scratch(mut self, first: Register, second: Register) -> Self {
        self.scratch = [first, second];
        self
    }

    /// Leaves the tag test out, for a VM that has done its own or knows the type. Only an object
    /// may then reach the site.
    #[must_use]
    pub fn without_tag_test(mut self) -> Self {
        self.tests_tag = false;
        self
    }

    /// Lets a miss or an accessor change the vector, mask and x87 registers, and APX's `r16` to
    /// `r31`, as a System V call may. That makes both faster.
    #[must_use]
    pub fn clobbers_vectors(mut self) -> Self {
        self.saves_vectors = false;
        self
    }

    /// How many cases the site's own bytes hold: 0 to 4, and 1 by default.
    ///
    /// With 0, a site is a tag test and a jump. With 2 or more it chooses among in-object fields
    /// without branching, which needs a named site, and a tag that is not masked off.
    #[must_use]
    pub fn inline_cases(mut self, count: usize) -> Self {
        self.inline_cases = count;
        self
    }

    /// Code to run after each store that hits, with the receiver, key and value in their registers.
    ///
    /// It is position-independent, ends by falling through, and may change what the site may. A
    /// store that misses skips it, and calls [`Host::write_barrier`](crate::Host::write_barrier)
    /// or [`Host::perform`](crate::Host::perform). A setter skips it too.
    #[must_use]
    pub fn write_barrier(mut self, code: impl Into<Vec<u8>>) -> Self {
        self.barrier = code.into();
        self
    }

    /// Says what is wrong with a form that cannot be emitted for `layout`.
    pub(crate) fn check(&self, layout: &Layout) -> Result<(), &'static str> {
        let mut operands: Vec<Register> = vec![self.receiver];
        operands.push(if self.kind.is_store() { self.value } else { self.result });
        operands.extend(self.kind.is_keyed().then_some(self.key));
        let usable = |register: &Register| SAVED.contains(register);
        if !operands.iter().chain(&self.scratch).all(usable) {
            return Err("a site's registers are 64-bit general registers, other than rsp");
        }
        if self.scratch[0] == self.scratch[1] || self.scratch.iter().any(|s| operands.contains(s)) {
            return Err("a scratch register must differ from the site's other registers");
        }
        if self.inline_cases > MAX_INLINE_CASES {
            return Err("a site holds at most 4 cases inline");
        }
        let can_select =
            layout.inline_op(self.kind) == Some(Op::InObject) && !layout.tag.is_masked();
        if self.inline_cases > 1 && !can_select {
            return Err("several inline cases need named in-object fields, and no tag to mask off");
        }
        if !self.barrier.is_empty() && !self.kind.is_store() {
            return Err("only a store has a write barrier");
        }
        Ok(())
    }
}
