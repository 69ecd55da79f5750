//! A cell of a shared cache, and the threads that run it.

use std::cell::OnceCell;
use std::fmt;
use std::ptr::from_ref;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use icpatch_on_loom::{Atomic, Shared, SiteId, Thread, locks_taken};
use icpatch_on_loom::{Cache, InlineCell, Map, Options, Policy};
use loom::thread::JoinHandle;

use crate::check::spawn;
use crate::vm::{Fact, LAYOUT, Sort, Vm};

/// Where a site keeps its cases.
#[derive(Clone, Copy)]
pub enum Keeping {
    List,
    /// It is megamorphic from its second map. The table has four places, and its front has one column.
    Table,
    /// Likewise, but the table doubles when it has its third case.
    GrowingTable,
}

pub struct Site {
    /// It passes no safepoint, and so keeps the cell waiting.
    _idle: Option<Thread>,
    pub cache: Rc<Cache<Vm, Shared>>,
    sort: Sort,
    cell: InlineCell,
    id: OnceCell<SiteId>,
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
    /// A site that has learnt the cases of `maps`. Its cell holds the one case, or points to the row.
    pub fn new(keeping: Keeping, sort: Sort, maps: &[u64]) -> Rc<Self> {
        let site = Self::cold(Self::new_cache(keeping), sort, None);
        site.learn(maps);
        assert_eq!((site.cache.reclaim(), site.has_row()), (0, maps.len() > 1));
        site
    }

    /// As `new`, but the cell waits for a grace period that never ends. So each access calls the
    /// library, which finds the row through the directory and searches it.
    pub fn waiting(keeping: Keeping, sort: Sort, maps: &[u64]) -> Rc<Self> {
        let cache = Self::new_cache(keeping);
        let idle = cache.register_thread();
        let site = Self::cold(cache, sort, Some(idle));
        site.learn(&[1]);
        site.cache.clear(site.id()).unwrap();
        site.learn(maps);
        site
    }

    /// A cold cell for the same cache.
    pub fn sibling(&self, sort: Sort) -> Rc<Self> {
        Self::cold(Rc::clone(&self.cache), sort, None)
    }

    fn new_cache(keeping: Keeping) -> Rc<Cache<Vm, Shared>> {
        let max_cases = if let Keeping::List = keeping { 4 } else { 1 };
        let bits = if let Keeping::GrowingTable = keeping { 7 } else { 1 };
        let policy = Policy::new().warm_up(0).max_cases(max_cases).table_bits(bits);
        Rc::new(Cache::shared(LAYOUT, Vm::new(), Options::new().policy(policy)).unwrap())
    }

    fn cold(cache: Rc<Cache<Vm, Shared>>, sort: Sort, _idle: Option<Thread>) -> Rc<Self> {
        Rc::new(Self { _idle, cache, sort, cell: InlineCell::default(), id: OnceCell::new() })
    }

    pub fn learn(&self, maps: &[u64]) {
        let thread = self.cache.register_thread();
        maps.iter().for_each(|&map| _ = self.run(&thread, map));
        if !maps.is_empty() {
            // Asking later would take the lock in the middle of a race.
            self.id();
        }
    }

    /// No thread is running the cell.
    pub fn free(&self) {
        // SAFETY: no model runs a cell that it frees.
        unsafe { self.cache.free_cells(std::slice::from_ref(&self.cell)) }.unwrap();
    }

    /// Only for the thread that last changed the cell.
    pub fn has_row(&self) -> bool {
        let sort = from_ref(&self.cell).wrapping_byte_offset(InlineCell::SORT as isize);
        // SAFETY: it is the address of one of the cell's atomics.
        unsafe { &*sort.cast::<Atomic<u8>>() }.load(Ordering::Relaxed) == 127
    }

    pub fn vm(&self) -> &Vm {
        self.cache.host()
    }

    pub fn id(&self) -> SiteId {
        *self.id.get_or_init(|| self.cache.site_of(&self.cell).expect("the cell has run"))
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
        [1, map - 1]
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

    /// Loads a constant as a VM's own slow path does. It *hits* if it finds the case in the row.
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
                Sort::Field | Sort::OtherField | Sort::FieldOfSite => at.load(receiver),
                Sort::Constant => at.load_method(receiver),
                Sort::Call => at.call(receiver),
                Sort::Pair => at.pair_load(first, second),
            }
        };
        let word = answer.value();
        let fact = if self.sort.is_field() || self.sort == Sort::Call {
            Fact(word)
        } else {
            vm.read(word)
        };
        assert_eq!(fact.map(), map, "wrong value");
        if answer.case().is_some() && !self.sort.is_field() {
            assert_eq!(answer.tag(), map as u8, "wrong value of the tag");
            if self.sort == Sort::Call {
                assert_eq!(vm.read(answer.target().callee()).map(), map, "wrong value of callee");
            }
        }
        Seen { is_hit: locks_taken() == locks, version: fact.version(), word }
    }
}
