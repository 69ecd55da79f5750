//! What a cache asks of the VM.

use std::cell::Cell;
use std::fmt;

use crate::case::{Guard, Key, Kind, Map, Name};
use crate::engine::Miss;
use crate::native::SavedRegisters;
use crate::site::{Position, Site, SiteId};

/// A request for a case. The receiver, if the site has one, is an object or has an immediate's map.
pub struct Lookup<'a> {
    pub(crate) miss: &'a Miss,
    pub(super) receiver: u64,
    pub(super) map: Map,
    /// Whether the host's answer may depend on the site.
    pub(super) has_given_site: Cell<bool>,
}

impl Lookup<'_> {
    /// The site that missed. Ask for it if the case depends on where the access is written, as for a
    /// private method. The case then serves this site alone.
    pub fn site(&self) -> SiteId {
        self.has_given_site.set(true);
        self.miss.site.id
    }

    /// What the site does.
    #[inline]
    pub fn kind(&self) -> Kind {
        self.miss.site.kind
    }

    /// Whether the site is a cell, and not machine code. The two never share a case.
    #[inline]
    pub fn is_cell(&self) -> bool {
        self.miss.site.is_cell()
    }

    /// The receiver, with its tag; the first word at a site that takes words; and otherwise 0.
    #[inline]
    pub fn receiver(&self) -> u64 {
        self.receiver
    }

    /// The words of a site that takes them. One that it does not take is 0.
    #[inline]
    pub fn words(&self) -> [u64; 2] {
        [self.receiver, self.miss.second]
    }

    /// The receiver's map. In shared mode, answer for this map even if the receiver's has changed.
    #[inline]
    pub fn map(&self) -> Map {
        self.map
    }

    /// What is asked for.
    #[inline]
    pub fn key(&self) -> Key {
        self.miss.key
    }
}

impl fmt::Debug for Lookup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { miss: Miss { site, key, .. }, receiver, map, .. } = self;
        let Site { id: site, kind, .. } = site;
        write!(f, "Lookup {{ {site:?}, {kind:?}, {key:?}, {map:?}, receiver: {receiver:#x} }}")
    }
}

/// An access for the host to perform, or a call for it to resolve. The receiver can be any value.
///
/// Its words are copies, which a collection does not update. The cache does not use them again.
#[derive(Debug)]
pub struct Access<'a> {
    pub(super) site: SiteOf<'a>,
    pub(super) position: Position,
    pub(super) kind: Kind,
    pub(super) is_cell: bool,
    pub(super) operands: Operands<'a>,
}

pub(super) enum SiteOf<'a> {
    Known(SiteId),
    /// The cell gets a site only if the host asks for it.
    FirstRun(&'a dyn Fn() -> SiteId),
}

impl fmt::Debug for SiteOf<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Known(site) = self { site.fmt(f) } else { f.write_str("FirstRun") }
    }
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
    /// Those of an access that does not come from generated code.
    #[inline(always)]
    pub(super) fn new([receiver, key, value]: [u64; 3]) -> Self {
        Self { receiver, key, value, registers: None }
    }

    /// The operands as the host is given them, at a site of `kind` for `name`.
    #[inline(always)]
    pub(super) fn at(self, kind: Kind, name: Name) -> Self {
        let (receiver, value) = match kind.guard() {
            Guard::Map | Guard::Word => (self.receiver, self.value),
            Guard::Pair => (self.receiver, self.key),
            Guard::None => (0, self.value),
        };
        let key = if kind.is_keyed() { self.key } else { name.0 };
        Self { receiver, key, value, registers: self.registers }
    }
}

impl Access<'_> {
    /// The site that missed. Ask for it before [freeing](crate::Cache::free_cells) its cell, or
    /// [moving](crate::Cache::cells_moved) any: in a cell's first run, the id would then name no site.
    #[inline]
    pub fn site(&self) -> SiteId {
        match self.site {
            SiteOf::Known(site) => site,
            SiteOf::FirstRun(make) => make(),
        }
    }

    /// Its place in the user's program, for error messages.
    #[inline]
    pub fn position(&self) -> Position {
        self.position
    }

    /// Whether the site is a cell, and not machine code.
    #[inline]
    pub fn is_cell(&self) -> bool {
        self.is_cell
    }

    /// What the site does.
    #[inline]
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The receiver, with its tag; the first word at a site that takes words; and otherwise 0.
    #[inline]
    pub fn receiver(&self) -> u64 {
        self.operands.receiver
    }

    /// The words of a site that takes them. One that it does not take is 0.
    #[inline]
    pub fn words(&self) -> [u64; 2] {
        let second = if self.kind.guard() == Guard::Pair { self.operands.value } else { 0 };
        [self.operands.receiver, second]
    }

    /// The word of the site's [`Name`](crate::Name); at a keyed site, the key, which can be any value.
    #[inline]
    pub fn key_word(&self) -> u64 {
        self.operands.key
    }

    /// The value to store, if this is a store.
    #[inline]
    pub fn value(&self) -> Option<u64> {
        self.kind.is_store().then_some(self.operands.value)
    }

    /// The site's registers, if it came here from generated code.
    #[inline]
    pub fn registers(&self) -> Option<&SavedRegisters> {
        self.operands.registers
    }
}

impl Call<'_> {
    /// The word of the case's [`Action::Accessor`](crate::Action::Accessor).
    #[inline]
    pub fn accessor(&self) -> u64 {
        self.accessor
    }

    /// What the site does. One that [gives an address](Kind::is_address) wants one from a getter
    /// too.
    #[inline]
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The receiver, with its tag; the first word at a site that takes words; and otherwise 0.
    #[inline]
    pub fn receiver(&self) -> u64 {
        if self.kind.guard() == Guard::None { 0 } else { self.operands.receiver }
    }

    /// The value for a setter; `None` for a getter.
    #[inline]
    pub fn value(&self) -> Option<u64> {
        self.kind.is_store().then_some(self.operands.value)
    }

    /// The site's registers, if it came here from generated code.
    #[inline]
    pub fn registers(&self) -> Option<&SavedRegisters> {
        self.operands.registers
    }
}
