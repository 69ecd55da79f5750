//! What a cache asks of the VM.

use std::cell::Cell;
use std::marker::PhantomData;

use iced_x86::Register;

use super::{Cache, Exclusive, Mode};
use crate::model::{Case, Key, Kind, Map, Name, Position, Reference, SiteId};
use crate::stub::SAVED;

/// The VM's side of a cache.
///
/// A miss has three steps: [`lookup`](Self::lookup) finds the case, the cache installs it, and then
/// the access is done: by the cache if the case is a field or a constant, and otherwise by
/// [`call`](Self::call) or [`perform`](Self::perform). No lock is held during any method.
/// Each can be re-entered, so each takes `&self`, and a host keeps what changes in cells or locks.
///
/// A panic in a method aborts the process after its message, unless every frame of generated code
/// on the stack has [unwind information](crate::symbols::Symbols::unwind); then it unwinds.
///
/// # Safety
///
/// - The cache's [`Layout`](crate::Layout) describes every object that reaches a site, and every
///   holder. Map words, pointers, lengths and slots are aligned to their size.
/// - A case is right for every object with that map and for every site of that name and kind,
///   until the VM invalidates the map or one of the case's validity cells. A map whose objects can
///   differ, such as a dictionary's, is uncacheable.
/// - The VM invalidates a map before its word is used for another, and lets the cache's
///   [`visit`](Cache::visit) see each collection that moves or frees what a case holds.
/// - If there are keyed sites, each [`Name`] is the word that asks for that property as a key.
/// - `name` accepts every word that the VM gives a site as its `Name`, or as a key.
/// - During a miss only `perform` and `call` run user code, change objects, collect garbage, pass a
///   safepoint or step out. The other methods do not, and neither does a sink.
/// - In shared mode, while other threads can reach an object, deleting a property, reusing a slot
///   and replacing its storage wait until every thread has passed a safepoint. So do using an
///   invalidated map's word for another map, and freeing what an invalidated case held.
pub unsafe trait Host<M: Mode = Exclusive>: Sized {
    /// Says how to do this access for all objects with the receiver's map.
    fn lookup(&self, lookup: &Lookup<'_>) -> Case;

    /// Does the whole access the slow way. It may run user code, re-enter generated code, collect
    /// and invalidate. What it returns for a store is ignored; for an
    /// [address](crate::Kind::is_address) site it returns an address.
    fn perform(&self, cache: &Cache<Self, M>, access: &Access<'_>) -> u64;

    /// Calls a getter or a setter, and may do all that `perform` may.
    ///
    /// # Panics
    /// The default panics: a host whose lookup gives accessors must provide it.
    fn call(&self, cache: &Cache<Self, M>, call: &Call<'_>) -> u64 {
        let _ = (cache, call);
        panic!("the host's lookup gave an accessor, but the host does not implement `Host::call`")
    }

    /// The text of `name`, for logs and profilers. It is asked for only if one of them listens. At
    /// a keyed site, `name` can be any key that is not an index.
    fn name(&self, name: Name) -> String {
        format!("{:#x}", name.0)
    }

    /// Runs after the cache's Rust code has stored `value` into `receiver`, and has changed its map
    /// if the case says so. A hit in machine code runs [`Form::write_barrier`] instead.
    ///
    /// [`Form::write_barrier`]: crate::Form::write_barrier
    fn write_barrier(&self, receiver: u64, value: u64) {
        let _ = (receiver, value);
    }

    /// Tells a generational or concurrent collector that the cache now holds `reference`.
    fn holds(&self, site: SiteId, reference: Reference) {
        let _ = (site, reference);
    }
}

/// A request for a case. The receiver is an object.
#[derive(Debug)]
pub struct Lookup<'a> {
    pub(super) site: SiteId,
    pub(super) kind: Kind,
    pub(super) receiver: u64,
    pub(super) map: Map,
    pub(super) key: Key,
    /// Like an `Access`, it belongs to one miss on one thread.
    pub(super) during_miss: PhantomData<&'a SavedRegisters>,
}

impl Lookup<'_> {
    /// The site that missed.
    pub fn site(&self) -> SiteId {
        self.site
    }

    /// What the site does.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The receiver, with its tag.
    pub fn receiver(&self) -> u64 {
        self.receiver
    }

    /// The receiver's map. In shared mode, answer for this map even if the receiver's has changed.
    pub fn map(&self) -> Map {
        self.map
    }

    /// What is asked for.
    pub fn key(&self) -> Key {
        self.key
    }
}

/// An access for the host to perform. The receiver can be any value.
///
/// Its words are copies, which a collection does not update. The cache does not use them again.
#[derive(Debug)]
pub struct Access<'a> {
    pub(super) site: SiteId,
    pub(super) position: Position,
    pub(super) kind: Kind,
    pub(super) operands: Operands<'a>,
}

/// A getter or setter for the host to call. As with [`Access`], its words are copies.
#[derive(Debug)]
pub struct Call<'a> {
    pub(super) accessor: u64,
    pub(super) kind: Kind,
    pub(super) operands: Operands<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Operands<'a> {
    pub(super) receiver: u64,
    pub(super) key: u64,
    pub(super) value: u64,
    pub(super) registers: Option<&'a SavedRegisters>,
}

impl Access<'_> {
    /// The site that missed.
    pub fn site(&self) -> SiteId {
        self.site
    }

    /// Its place in the user's program, for error messages.
    pub fn position(&self) -> Position {
        self.position
    }

    /// What the site does.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The receiver, with its tag.
    pub fn receiver(&self) -> u64 {
        self.operands.receiver
    }

    /// The word of the site's [`Name`]; at a keyed site, the key, which can be any value.
    pub fn key_word(&self) -> u64 {
        self.operands.key
    }

    /// The value to store, if this is a store.
    pub fn value(&self) -> Option<u64> {
        self.kind.is_store().then_some(self.operands.value)
    }

    /// The site's registers, if it came here from generated code.
    pub fn registers(&self) -> Option<&SavedRegisters> {
        self.operands.registers
    }
}

impl Call<'_> {
    /// The word of the case's [`Action::Accessor`](crate::Action::Accessor).
    pub fn accessor(&self) -> u64 {
        self.accessor
    }

    /// What the site does. One that [gives an address](Kind::is_address) wants one from a getter
    /// too.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The receiver, with its tag.
    pub fn receiver(&self) -> u64 {
        self.operands.receiver
    }

    /// The value for a setter; `None` for a getter.
    pub fn value(&self) -> Option<u64> {
        self.kind.is_store().then_some(self.operands.value)
    }

    /// The site's registers, if it came here from generated code.
    pub fn registers(&self) -> Option<&SavedRegisters> {
        self.operands.registers
    }
}

/// The general registers at a site, which a moving collector can read and update. They are put
/// back when the miss ends.
#[derive(Debug)]
#[repr(C)]
pub struct SavedRegisters {
    pub(super) words: [Cell<u64>; SAVED.len()],
    return_address: usize,
}

impl SavedRegisters {
    pub(super) fn position(register: Register) -> Option<usize> {
        SAVED.iter().position(|&saved| saved == register)
    }

    /// The value of a 64-bit general register; `None` for any other register.
    pub fn get(&self, register: Register) -> Option<u64> {
        if register == Register::RSP {
            return Some(std::ptr::from_ref(self) as u64 + size_of::<Self>() as u64);
        }
        Self::position(register).map(|at| self.words[at].get())
    }

    /// Where a 64-bit general register other than `rsp` is saved, for use as a root. It can be read
    /// and written until the host's method returns.
    pub fn slot(&self, register: Register) -> Option<*mut u64> {
        Self::position(register).map(|at| self.words[at].as_ptr())
    }

    /// The address just after the site, where its function goes on: the key for a stack map.
    pub fn resume_address(&self) -> usize {
        const JUMP: usize = 5;
        // SAFETY: only a thunk makes one of these, and a thunk returns to an entry's `jmp rel32`.
        let distance: i32 = unsafe { ((self.return_address + 1) as *const i32).read_unaligned() };
        (self.return_address + JUMP).wrapping_add_signed(distance as isize)
    }
}
