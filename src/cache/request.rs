//! What a cache asks of the VM.

use std::marker::PhantomData;

use crate::code::SavedRegisters;
use crate::engine::Miss;
use crate::model::{Guard, Key, Kind, Map, Position, SiteId};

/// A request for a case. The receiver, if the site has one, is an object or has an immediate's map.
#[derive(Debug)]
pub struct Lookup<'a> {
    pub(super) site: SiteId,
    pub(super) kind: Kind,
    pub(super) receiver: u64,
    pub(super) map: Map,
    pub(super) key: Key,
    pub(super) second: u64,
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

    /// The receiver, with its tag; the first word at a site that takes words; and otherwise 0.
    pub fn receiver(&self) -> u64 {
        self.receiver
    }

    /// The words of a site that takes them. One that it does not take is 0.
    pub fn words(&self) -> [u64; 2] {
        [self.receiver, self.second]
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

/// An access for the host to perform, or a call for it to resolve. The receiver can be any value.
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
