//! One site in a shared cache of its own, and the threads that run it.

use std::fmt;
use std::ptr::from_ref;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use icpatch_on_loom::{Atomic, Shared, SiteId, Thread, locks_taken};
use icpatch_on_loom::{Cache, InlineCell, Map, Options, Policy};
use loom::thread::JoinHandle;

use crate::check::spawn;
use crate::row_hash::locate_in_row;
use crate::vm::{Fact, LAYOUT, Sort, Vm};

/// Where a site keeps its cases.
#[derive(Clone, Copy)]
pub enum Keeping {
    Inline,
    /// An inline cell that is megamorphic from its second map, with a row of the table's front.
    Front,
    /// A cell that waits for a grace period which never ends, so that each hit searches its records.
    Records,
    /// Likewise, but it is megamorphic from its second map, with a table of four slots.
    Table,
    /// The same, but the table doubles when it has its third case.
    GrowingTable,
}

pub struct Site {
    /// It passes no safepoint, and so keeps the cell waiting.
    _idle: Option<Thread>,
    pub cache: Cache<Vm, Shared>,
    sort: Sort,
    cell: InlineCell,
}

/// What came of an access that gave a right value.
pub struct Seen {
    pub is_hit: bool,
    pub version: u64,
    pub word: u64,
}

impl fmt::Display for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let age = if self.version == 0 { "" } else { " anew" };
        write!(f, "{}{age}", if self.is_hit { "hits" } else { "misses" })
    }
}

impl Site {
    /// A site that has learnt the cases of `maps`.
    pub fn new(keeping: Keeping, sort: Sort, maps: &[u64]) -> Rc<Self> {
        let max_cases = if let Keeping::Inline | Keeping::Records = keeping { 4 } else { 1 };
        let bits = if let Keeping::GrowingTable = keeping { 3 } else { 1 };
        let policy = Policy::new().warm_up(0).max_cases(max_cases).table_bits(bits);
        let cache = Cache::shared(LAYOUT, Vm::new(), Options::new().policy(policy)).unwrap();
        let waits = !matches!(keeping, Keeping::Inline | Keeping::Front);
        let _idle = waits.then(|| cache.register_thread());
        let site = Rc::new(Self { _idle, cache, sort, cell: InlineCell::default() });
        let thread = site.cache.register_thread();
        if let Keeping::Records = keeping {
            site.run(&thread, 1);
            site.cache.clear(site.id()).unwrap();
        }
        maps.iter().for_each(|&map| _ = site.run(&thread, map));
        site
    }

    /// As `new`, after the grace period that an inline cell waits for before it has a row.
    pub fn with_row(keeping: Keeping, sort: Sort, maps: &[u64]) -> Rc<Self> {
        let site = Self::new(keeping, sort, maps);
        site.cache.reclaim();
        assert!(site.has_row());
        site
    }

    /// Only for the thread that last changed the cell.
    fn read_cell(&self, offset: i32) -> u64 {
        let cell = &self.cell;
        // SAFETY: it is the offset of one of the cell's atomics, which all have one layout.
        let word = unsafe { &*from_ref(cell).byte_offset(offset as isize).cast::<Atomic<u64>>() };
        word.load(Ordering::Relaxed)
    }

    pub fn has_row(&self) -> bool {
        self.read_cell(InlineCell::SORT) == InlineCell::HAS_ROW.into()
    }

    /// Where in the cell's row the case of `map` would be. It is not for pairs.
    pub fn place_in_row(&self, map: u64) -> usize {
        let row = [InlineCell::WORD, InlineCell::SLOT].map(|offset| self.read_cell(offset));
        locate_in_row(row, map, 0).1
    }

    pub fn vm(&self) -> &Vm {
        self.cache.host()
    }

    pub fn id(&self) -> SiteId {
        *self.vm().sites().last().expect("the site has run")
    }

    /// Starts a thread that is registered already: the lock would show it all that came before.
    pub fn spawn<T: Send + 'static>(
        self: &Rc<Self>,
        body: impl FnOnce(&Self, &Thread) -> T + 'static,
    ) -> JoinHandle<T> {
        let (site, thread) = (Rc::clone(self), self.cache.register_thread());
        spawn(move || body(&site, &thread))
    }

    /// Teaches the site a case, from a thread that need not be registered.
    pub fn offer(&self, map: u64) {
        let (ticket, case) = (self.cache.ticket(), self.vm().case(self.sort, map).for_any_site());
        let (first, second) = match self.sort {
            Sort::Pair => (self.pair(map)[0], self.pair(map)[1]),
            _ => (map, 0),
        };
        // SAFETY: it is the case that the lookup gives.
        let attempt = unsafe { self.cache.offer(ticket, self.id(), Map(first), second, &case) };
        assert!(attempt.unwrap().cached);
    }

    /// All pairs have the same first word, and that of map 1 has the second word of a cold cell.
    fn pair(&self, map: u64) -> [u64; 2] {
        [self.vm().object(1), map - 1]
    }

    /// Loads the field of the object of `map`, whatever it holds, and checks only that it hits.
    pub fn load(&self, _: &Thread, map: u64) -> u64 {
        let locks = locks_taken();
        // SAFETY: as in `run`.
        let answer =
            unsafe { self.cache.at(&self.cell, || self.sort.name()).load(self.vm().object(map)) };
        assert_eq!(locks_taken(), locks, "a miss");
        answer.value()
    }

    /// Loads a constant as a VM's own slow path does. It *hits* if it goes by the site's shortcut.
    pub fn miss(&self, _: &Thread, map: u64) -> Seen {
        let (vm, locks) = (self.vm(), locks_taken());
        // SAFETY: the receiver is an object.
        let word = unsafe { self.cache.miss(self.id(), vm.object(map), 0, 0) }.unwrap();
        assert_eq!(vm.read(word).map(), map, "wrong value");
        Seen { is_hit: locks_taken() == locks, version: vm.read(word).version(), word }
    }

    /// Does the access for `map`, and checks each part of the answer.
    pub fn run(&self, _: &Thread, map: u64) -> Seen {
        let (vm, locks) = (self.vm(), locks_taken());
        let (receiver, [first, second]) = (vm.object(map), self.pair(map));
        let at = self.cache.at(&self.cell, || self.sort.name());
        // SAFETY: the cell is this cache's, stays in its `Rc`, and always runs as the same kind.
        let answer = unsafe {
            match self.sort {
                Sort::Field => at.load(receiver),
                Sort::Constant => at.load_method(receiver),
                Sort::Call => at.call(receiver),
                Sort::Pair => at.pair_load(first, second),
            }
        };
        let word = answer.value();
        let fact =
            if let Sort::Field | Sort::Call = self.sort { Fact(word) } else { vm.read(word) };
        assert_eq!(fact.map(), map, "wrong value");
        if answer.case().is_some() && self.sort != Sort::Field {
            assert_eq!(answer.tag(), map as u8, "wrong value of the tag");
            if self.sort == Sort::Call {
                assert_eq!(vm.read(answer.target().callee()).map(), map, "wrong value of callee");
            }
        }
        Seen { is_hit: locks_taken() == locks, version: fact.version(), word }
    }
}
