//! One site, embedded in any of the ways that there are, behind one way to run it.

use std::any::Any;
use std::cell::Cell;
use std::fmt;

use icpatch::{CachedCase, Error, Kind, Position, Room, SiteId, State};

use super::inline::Inline;
use super::{FunctionId, NameId, ObjectId, Rig, Wanted};
use crate::{Distance, Entry, Function, OwnMemory, Registers, TestMode};

/// Where every site says that it is.
pub(super) const POSITION: Position = Position::new(3, 7);

/// The accesses of a receiver's property.
pub const KINDS: [Kind; 6] =
    [Kind::Load, Kind::Store, Kind::KeyedLoad, Kind::KeyedStore, Kind::Address, Kind::KeyedAddress];

pub const CALLS: [Kind; 4] = [Kind::Call, Kind::WordCall, Kind::PairCall, Kind::GlobalCall];
/// The kinds that give a value, and have no receiver.
pub const VALUES: [Kind; 4] = [Kind::WordLoad, Kind::PairLoad, Kind::Global, Kind::GlobalAddress];

/// Where there is no machine code, a site that is not a cell is `Error::NoExecutableMemory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Embedding {
    /// In a function that checks every register, in the cache's memory or the VM's.
    Inline {
        registers: Registers,
        own_memory: Option<Distance>,
    },
    /// With the VM's own slow path, which calls `offer`, or else `miss`.
    SlowPath {
        offers: bool,
        own_memory: Option<Distance>,
    },
    Stub,
    InlineCell(Entry),
}

impl Embedding {
    pub const INLINE_CELL: Self = Self::InlineCell(Entry::FieldFirst);
    pub const INLINE_CELLS: [Self; 2] = {
        let [first, second] = Entry::ALL;
        [Self::InlineCell(first), Self::InlineCell(second)]
    };

    pub fn is_cell(self) -> bool {
        matches!(self, Self::InlineCell(_))
    }

    /// Whether the site can be given a receiver that is no object.
    pub fn tests_tag(self) -> bool {
        !matches!(self, Self::Inline { registers, .. } if !registers.tests_tag)
    }
}

/// What a site in code is asked for beside its kind and registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub rooms: &'static [Room],
    /// A callable stub's call is a tail call, whatever this says.
    pub is_tail: bool,
    pub has_callee: bool,
}

impl Style {
    pub const CALLEE: Self = Self { rooms: &[], is_tail: false, has_callee: true };

    pub const fn room(rooms: &'static [Room]) -> Self {
        Self { rooms, is_tail: false, has_callee: false }
    }
}

pub struct Site {
    pub(super) id: Cell<Option<SiteId>>,
    pub kind: Kind,
    /// The site's name, or the key that a keyed site is usually given.
    pub name: NameId,
    pub embedding: Embedding,
    pub style: Style,
    pub function: Option<Function>,
    pub memory: Option<OwnMemory>,
    pub(super) inline: Option<Inline>,
    /// What the site's slow path points to.
    pub(super) _slow_path: Option<Box<dyn Any>>,
}

impl Site {
    /// A site that has neither code nor a cell yet.
    pub(super) fn new(id: Option<SiteId>, kind: Kind, name: NameId, embedding: Embedding) -> Self {
        Self {
            id: Cell::new(id),
            kind,
            name,
            embedding,
            style: Style::default(),
            function: None,
            memory: None,
            inline: None,
            _slow_path: None,
        }
    }

    /// Whether it is an inline cell that is not known to have run.
    pub fn is_cold(&self) -> bool {
        self.id.get().is_none()
    }

    #[track_caller]
    pub fn id(&self) -> SiteId {
        self.id.get().expect("a cold cell has no site")
    }
}

impl fmt::Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?} {:?}", self.kind, self.embedding, self.style)
    }
}

impl<M: TestMode> Rig<M> {
    pub fn site(&self, embedding: Embedding, kind: Kind, name: NameId) -> Site {
        self.try_site(embedding, kind, name).unwrap()
    }

    pub fn try_site(&self, embedding: Embedding, kind: Kind, name: NameId) -> Result<Site, Error> {
        self.try_styled(embedding, kind, name, Style::default())
    }

    pub fn styled(&self, embedding: Embedding, kind: Kind, name: NameId, style: Style) -> Site {
        self.try_styled(embedding, kind, name, style).unwrap()
    }

    /// An invalidation point has to be `Embedding::Inline`.
    pub fn try_styled(
        &self,
        embedding: Embedding,
        kind: Kind,
        name: NameId,
        style: Style,
    ) -> Result<Site, Error> {
        if !embedding.is_cell() {
            return self.code_site(embedding, kind, name, style);
        }
        if kind.is_call() {
            self.compile_functions()?;
        }
        let inline = Some(self.new_inline());
        Ok(Site { style, inline, ..Site::new(None, kind, name, embedding) })
    }

    /// Frees a site that is not running.
    pub fn free_site(&self, site: Site) {
        if site.embedding.is_cell() {
            self.make_cold(&site);
            return self.take_back(&site.inline_cell());
        }
        // SAFETY: a site is borrowed while it runs, and this is the only way into it.
        unsafe { crate::free(self, site.function.as_ref().unwrap()) }.unwrap();
    }

    /// Runs a site of this rig on words of its heap, and gives its result as it is.
    pub fn run(&self, site: &Site, operands: [u64; 3]) -> u64 {
        if site.embedding.is_cell() {
            self.run_inline(site, operands).value()
        } else {
            self.run_code(site, operands)
        }
    }

    /// Runs a call site, and checks that it reaches `function`. Says whether the call returned
    /// straight to the end of a site in code.
    #[track_caller]
    pub fn call(&self, site: &Site, words: [u64; 2], function: FunctionId) -> bool {
        if !site.embedding.is_cell() {
            return self.call_code(site, words, function);
        }
        let target = self.run_inline(site, [words[0], words[1], 0]).target();
        assert_eq!(
            target,
            self.heap().target(function),
            "{} {site:?} {words:x?}",
            self.dialect.name
        );
        false
    }

    /// As `run`, but an address is read through, and a store gives 0.
    pub fn access(&self, site: &Site, receiver: u64, wanted: Wanted, value: u64) -> u64 {
        let key = self.heap().key(wanted);
        match self.run(site, [receiver, key, value]) {
            _ if site.kind.is_store() => 0,
            address if site.kind.is_address() => self.heap().peek(address),
            result => result,
        }
    }

    /// Loads the site's name from `object`.
    pub fn get(&self, site: &Site, object: ObjectId) -> u64 {
        self.set(site, object, 0)
    }

    pub fn set(&self, site: &Site, object: ObjectId, value: u64) -> u64 {
        let receiver = self.heap().receiver(object);
        self.access(site, receiver, Wanted::Name(site.name), value)
    }

    pub fn state(&self, site: &Site) -> State {
        self.id_of(site).map_or(State::Uninitialized, |id| self.feedback(id).unwrap().state)
    }

    pub fn cases(&self, site: &Site) -> Vec<CachedCase> {
        self.id_of(site).map_or(Vec::new(), |id| self.feedback(id).unwrap().cases)
    }
}
