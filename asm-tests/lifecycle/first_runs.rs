//! A cell that has run once, and so has no site unless the VM asks for one.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice::from_ref;

use icpatch::{
    Access, Cache, Case, CellSite, Error, Host, InlineCell, Key, Lookup, Map, Name, Options,
};
use icpatch::{Position, Reason, Reference, SiteId, Slot, State, Verdict};
use test_support::number_vm::NARROW;
use test_support::{COLD, allocations, bytes_of};

type UserCode = Box<dyn FnOnce(&Cache<Vm>, &Access)>;

/// A name is the number of its field.
#[derive(Default)]
struct Vm {
    /// The next `perform` runs it.
    user_code: RefCell<Option<UserCode>>,
    lookups: Cell<u64>,
    last_held_name: Cell<Option<(SiteId, u64)>>,
}

// SAFETY: every object is `OBJECT`.
unsafe impl Host for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        self.lookups.set(self.lookups.get() + 1);
        let Key::Name(Name(field)) = lookup.key() else { unreachable!() };
        Case::field(Slot::InObject(8 * field as i64))
    }

    fn perform(&self, cache: &Cache<Self>, access: &Access) -> u64 {
        let user_code = self.user_code.take();
        user_code.into_iter().for_each(|run| run(cache, access));
        OBJECT[access.key_word() as usize]
    }

    fn holds(&self, site: SiteId, reference: Reference) {
        if let Reference::Name(Name(name)) = reference {
            self.last_held_name.set(Some((site, name)));
        }
    }
}

static OBJECT: [u64; 4] = [7, 10, 20, 30];

fn open() -> Cache<Vm> {
    Cache::new(NARROW, Vm::default(), Options::new()).unwrap()
}

fn load(cache: &Cache<Vm>, cell: &InlineCell, field: u64) {
    let site = || CellSite::new(Name(field), "f", Position::new(3, 4));
    // SAFETY: each test keeps its cells in place, or says that they have gone.
    let answer = unsafe { cache.at(cell, site).load(OBJECT.as_ptr() as u64) };
    assert_eq!(answer.value(), 10 * field);
}

fn in_next_perform(cache: &Cache<Vm>, run: impl FnOnce(&Cache<Vm>, &Access) + 'static) {
    cache.host().user_code.replace(Some(Box::new(run)));
}

fn shown(cache: &Cache<Vm>) -> Vec<Reference> {
    let mut shown = Vec::new();
    // SAFETY: nothing moves.
    unsafe { cache.visit(|it| (shown.push(it), Verdict::Keep).1) }.unwrap();
    shown
}

fn free(cache: &Cache<Vm>, cell: &InlineCell) {
    // SAFETY: the cell is not running, or is inside `perform`.
    unsafe { cache.free_cells(from_ref(cell)) }.unwrap();
}

#[test]
fn cells_that_have_run_once_take_no_memory_and_hold_nothing() {
    let cache = open();
    let cells = cache.cell_table(1000);
    load(&cache, &cells[0], 1);
    let before = allocations().live_bytes;
    cells[1..].iter().for_each(|cell| load(&cache, cell, 2));
    assert_eq!(allocations().live_bytes, before);
    assert_eq!((shown(&cache), cache.host().last_held_name.get()), (vec![], None));

    // Its name has moved unseen, so it starts again.
    load(&cache, &cells[1], 3);
    assert_eq!((cache.host().lookups.get(), cache.host().last_held_name.get()), (0, None));
    (0..3).for_each(|_| load(&cache, &cells[1], 3));
    let site = cache.site_of(&cells[1]).unwrap();
    assert_eq!(
        (cache.host().lookups.get(), cache.host().last_held_name.get()),
        (1, Some((site, 3)))
    );
    cache.verify();
}

#[test]
fn a_warm_cell_takes_little_memory() {
    for (maps, most) in [(1, 180), (2, 430)] {
        let cache = open();
        let cells = cache.cell_table(50_000);
        let before = allocations().live_bytes;
        for (cell, map) in cells.iter().flat_map(|it| (0..6).map(move |run| (it, 1 + run % maps))) {
            // SAFETY: the cell is in a table, and the receiver is as large as `OBJECT`.
            _ = unsafe { cache.at(cell, || Name(1)).load([map, 0u64, 0, 0].as_ptr() as u64) };
        }
        let each = (allocations().live_bytes - before) as usize / cells.len();
        assert!((100..=most).contains(&each), "{each} bytes with {maps} maps");
    }
}

#[test]
fn an_id_that_is_asked_for_early_is_the_cells_for_good() {
    let cache = open();
    let cells = cache.cell_table(2);
    let asked: &Cell<Option<SiteId>> = Box::leak(Box::default());
    in_next_perform(&cache, |_, access| {
        assert_eq!((access.position(), access.site()), (Position::new(3, 4), access.site()));
        asked.set(Some(access.site()));
    });
    cells.iter().for_each(|cell| load(&cache, cell, 1));
    for (cell, site) in
        cells.iter().zip([asked.get(), cache.site_of(&cells[1])].map(Option::unwrap))
    {
        assert_eq!(cache.feedback(site).unwrap().state, State::Premonomorphic);
        // It has no name yet, so it can neither learn nor do an access.
        let case = Case::field(Slot::InObject(8));
        // SAFETY: the case is the true one, and the receiver is an object.
        unsafe {
            assert_eq!(cache.offer(cache.ticket(), site, Map(7), 0, &case), Err(Reason::WarmingUp));
            assert!(matches!(
                cache.miss(site, OBJECT.as_ptr() as u64, 0, 0),
                Err(Error::Refused(Reason::WarmingUp))
            ));
        }
        cache.verify();
        load(&cache, cell, 1);
        assert_eq!(
            (cache.site_of(cell), cache.host().last_held_name.get()),
            (Some(site), Some((site, 1)))
        );
        assert_eq!(cache.feedback(site).unwrap().state, State::Monomorphic);
    }
    cache.verify();
}

#[test]
fn a_cell_that_is_disabled_after_one_run_stays_so() {
    let cache = open();
    let cells = cache.cell_table(1);
    load(&cache, &cells[0], 1);
    cache.disable(cache.site_of(&cells[0]).unwrap()).unwrap();
    (0..9).for_each(|_| load(&cache, &cells[0], 1));
    assert_eq!(cache.host().lookups.get(), 0);
}

#[test]
fn a_first_run_knows_its_site_whatever_other_cells_do_meanwhile() {
    let cache = open();
    let [own, other]: &[InlineCell; 2] = Box::leak(Box::default());
    in_next_perform(&cache, |cache, access| {
        load(cache, other, 2);
        free(cache, other);
        // It is also entered again, and so has its second run before its first has ended.
        load(cache, own, 1);
        assert_eq!(Some(access.site()), cache.site_of(own));
    });
    load(&cache, own, 1);
    assert_eq!(cache.feedback(cache.site_of(own).unwrap()).unwrap().state, State::Monomorphic);
}

#[test]
fn a_cell_that_goes_in_its_first_run_is_not_touched_again() {
    let moved = |cache: &Cache<Vm>, cell: &InlineCell| {
        // SAFETY: it is the only copy, and stays.
        unsafe { cache.cells_moved(from_ref(Box::leak(Box::new(std::ptr::read(cell))))) }.unwrap();
    };
    for goes in [free, moved] {
        let cache = open();
        let cell: &InlineCell = Box::leak(Box::default());
        in_next_perform(&cache, move |cache, access| {
            goes(cache, cell);
            // Its memory now has another use, and looks as the cell did.
            load(cache, cell, 1);
            let before = bytes_of(cell);
            assert!(matches!(cache.feedback(access.site()), Err(Error::Gone)));
            assert_eq!(bytes_of(cell), before);
        });
        load(&cache, cell, 1);
    }
}

#[test]
fn such_a_cell_can_be_moved_freed_and_run_in_another_cache() {
    for is_asked in [false, true] {
        let (cache, original) = (open(), InlineCell::new());
        load(&cache, &original, 1);
        let site = is_asked.then(|| cache.site_of(&original).unwrap());
        // SAFETY: the original never runs again.
        let copy = unsafe { std::ptr::read(&original) };
        // SAFETY: likewise.
        unsafe { cache.cells_moved(from_ref(&copy)) }.unwrap();
        load(&cache, &copy, 1);
        assert_eq!(cache.host().lookups.get(), 1, "that was its second run");
        assert!(site.is_none() || site == cache.site_of(&copy));

        free(&cache, &copy);
        load(&cache, &copy, 2);
        free(&cache, &copy);
        assert_eq!((bytes_of(&copy), shown(&cache)), (COLD, vec![]));
    }
    let (first, second, cell) = (open(), open(), InlineCell::new());
    load(&first, &cell, 1);
    assert_eq!(second.site_of(&cell), None);
    load(&second, &cell, 2);
    assert_eq!(second.host().lookups.get(), 0, "that was its first run there");
}

#[test]
fn a_second_run_of_another_kind_is_refused() {
    let cache = open();
    let cells = cache.cell_table(1);
    load(&cache, &cells[0], 1);
    // SAFETY: this misuse is checked.
    let run = || unsafe { cache.at(&cells[0], || Name(1)).address(OBJECT.as_ptr() as u64) };
    let message = catch_unwind(AssertUnwindSafe(run)).unwrap_err().downcast::<String>().unwrap();
    assert_eq!(
        *message,
        "the cell first ran as Load, and now as Address; each kind of access needs a cell of its own"
    );
}
