//! What a cache asks of the VM.

use std::cell::Cell;
use std::fmt;

use crate::code::SavedRegisters;
use crate::engine::Miss;
use crate::model::{Case, Guard, Key, Kind, Layout, Map, Position, Reason, Record, SiteId};

/// A request for a case. The receiver, if the site has one, is an object or has an immediate's map.
pub struct Lookup<'a> {
    layout: &'a Layout,
    miss: &'a Miss,
    receiver: u64,
    map: Map,
    has_given_site: Cell<bool>,
}

impl<'a> Lookup<'a> {
    #[inline(always)]
    pub(super) fn new(layout: &'a Layout, miss: &'a Miss, receiver: u64, map: Map) -> Self {
        Self { layout, miss, receiver, map, has_given_site: Cell::new(false) }
    }

    /// Whether the host's answer may depend on the site.
    #[inline(always)]
    pub(super) fn has_given_site(&self) -> bool {
        self.has_given_site.get()
    }

    /// Why `case` can never be used at this site, if that is so.
    pub(crate) fn flaw_of(&self, case: &Case) -> Option<&'static str> {
        match Record::lower(self.layout, self.kind(), &self.miss.selector(self.map), case, true) {
            Err(Reason::InvalidCase(why)) => Some(why),
            _ => None,
        }
    }

    /// The site that missed. Ask for it if the case depends on where the access is written, as for a
    /// private method. The case then serves this site alone.
    pub fn site(&self) -> SiteId {
        self.has_given_site.set(true);
        self.miss.site
    }

    /// What the site does.
    pub fn kind(&self) -> Kind {
        self.miss.kind
    }

    /// Whether the site is a cell, and not machine code. The two never share a case.
    pub fn is_cell(&self) -> bool {
        self.miss.is_cell
    }

    /// The receiver, with its tag; the first word at a site that takes words; and otherwise 0.
    pub fn receiver(&self) -> u64 {
        self.receiver
    }

    /// The words of a site that takes them. One that it does not take is 0.
    pub fn words(&self) -> [u64; 2] {
        [self.receiver, self.miss.second]
    }

    /// The receiver's map. In shared mode, answer for this map even if the receiver's has changed.
    pub fn map(&self) -> Map {
        self.map
    }

    /// What is asked for.
    pub fn key(&self) -> Key {
        self.miss.key
    }
}

impl fmt::Debug for Lookup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { miss: Miss { site, kind, key, .. }, receiver, map, .. } = self;
        write!(f, "Lookup {{ {site:?}, {kind:?}, {key:?}, {map:?}, receiver: {receiver:#x} }}")
    }
}

/// An access for the host to perform, or a call for it to resolve. The receiver can be any value.
///
/// Its words are copies, which a collection does not update. The cache does not use them again.
#[derive(Debug)]
pub struct Access<'a> {
    pub(super) site: SiteId,
    pub(super) position: Position,
    pub(super) kind: Kind,
    pub(super) is_cell: bool,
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
    /// Once a miss has found its site, a pair's second word is here.
    pub(super) value: u64,
    pub(super) registers: Option<&'a SavedRegisters>,
}

impl Operands<'_> {
    /// The operands as the host is given them, once a miss has found its site.
    #[inline(always)]
    pub(super) fn at(self, miss: &Miss) -> Self {
        let (receiver, value) = match miss.kind.guard() {
            Guard::Map | Guard::Word => (self.receiver, self.value),
            Guard::Pair => (self.receiver, miss.second),
            Guard::None => (0, self.value),
        };
        Self { receiver, key: miss.key_word, value, registers: self.registers }
    }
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

    /// Whether the site is a cell, and not machine code.
    pub fn is_cell(&self) -> bool {
        self.is_cell
    }

    /// What the site does.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The receiver, with its tag; the first word at a site that takes words; and otherwise 0.
    pub fn receiver(&self) -> u64 {
        self.operands.receiver
    }

    /// The words of a site that takes them. One that it does not take is 0.
    pub fn words(&self) -> [u64; 2] {
        [
            self.operands.receiver,
            if self.kind.guard() == Guard::Pair { self.operands.value } else { 0 },
        ]
    }

    /// The word of the site's [`Name`](crate::Name); at a keyed site, the key, which can be any value.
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

    /// The receiver, with its tag; the first word at a site that takes words; and otherwise 0.
    pub fn receiver(&self) -> u64 {
        if self.kind.guard() == Guard::None { 0 } else { self.operands.receiver }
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
