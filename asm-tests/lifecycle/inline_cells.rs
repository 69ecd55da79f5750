//! The life of a cell in the VM's memory: cold, lent to a cache, moved, and taken back.

use std::cell::Cell;
use std::slice::from_ref;
use std::sync::atomic::Ordering::Relaxed;

use icpatch::{CellSite, Error, EventKind, Exclusive, InlineCell, Kind, Position, Shared, Source};
use test_support::dialect_vm::*;
use test_support::{COLD, TestMode, VACATED, allocations, bytes_of, copy_of, set_bytes};

/// Loads `x`, which is 42. The cell stays in place for as long as the test uses the cache.
fn load<M: TestMode>(rig: &Rig<M>, cell: &InlineCell, object: ObjectId) -> usize {
    let (receiver, name) = (|| rig.heap().receiver(object), || rig.heap().name(X));
    // SAFETY: as above.
    rig.misses(|| assert_eq!(unsafe { rig.at(cell, name).load(receiver()) }.value(), 42))
}

/// Cells of which all but the last have learnt `object`.
fn table<M: TestMode>(rig: &Rig<M>, object: ObjectId) -> Vec<InlineCell> {
    let cells: Vec<_> = (0..4).map(|_| InlineCell::new()).collect();
    cells[..3].iter().for_each(|cell| assert_eq!(load(rig, cell, object), 1));
    cells
}

fn vacate(cells: &[InlineCell]) {
    // SAFETY: they never run again.
    cells.iter().for_each(|cell| unsafe { set_bytes(cell, VACATED) });
}

fn are_vacated(cells: &[InlineCell]) -> bool {
    cells.iter().all(|cell| bytes_of(cell) == VACATED)
}

#[test]
fn a_cold_cell_is_32_zeros_and_costs_no_allocation_call_or_event() {
    assert_eq!((size_of::<InlineCell>(), align_of::<InlineCell>()), (32, 8));
    assert_eq!([InlineCell::new(), InlineCell::default()].map(|it| bytes_of(&it)), [COLD; 2]);
    fn check<M: TestMode>(rig: Rig<M>) {
        *rig.host().held.lock().unwrap() = Some(Vec::new());
        rig.take_events();
        let before = allocations().count;
        let cells = [const { InlineCell::new() }; 100];
        for cell in &cells {
            _ = rig.at(cell, || -> CellSite { panic!("it has not run") });
            assert_eq!(rig.site_of(cell), None);
        }
        // SAFETY: they are cold.
        unsafe { rig.cells_moved(&cells).and(rig.free_cells(&cells)) }.unwrap();
        assert_eq!(allocations().count, before);
        assert_eq!((rig.host().slow_calls(), rig.host().names_asked.load(Relaxed)), ([0, 0], 0));
        assert_eq!(*rig.host().held.lock().unwrap(), Some(Vec::new()));
        assert_eq!(rig.take_events(), []);
        assert!(cells.iter().all(|cell| bytes_of(cell) == COLD));
    }
    check::<Exclusive>(Rig::with_methods(V8));
    check::<Shared>(Rig::with_methods(V8));
}

#[test]
fn only_the_first_run_or_a_debug_build_asks_what_a_cell_stands_for_and_no_hit_allocates() {
    let (rig, cell, asked) = (Rig::new(PLAIN), InlineCell::new(), Cell::new(0));
    let subjects = rig.subjects(Sort::InObject, 6);
    let site = || {
        asked.set(asked.get() + 1);
        rig.heap().name(X)
    };
    for (_, count) in STATES {
        let run_all = || {
            let before = allocations().count;
            for subject in &subjects[..count] {
                let receiver = rig.heap().receiver(subject.object);
                // SAFETY: the cell stays in place.
                unsafe { rig.at(&cell, site).load(receiver) };
            }
            allocations().count - before
        };
        assert_eq!([run_all() > 0, run_all() > 0], [true, false]);
    }
    rig.invalidate_all().unwrap();
    let receiver = rig.heap().receiver(subjects[0].object);
    // SAFETY: likewise.
    unsafe { rig.at(&cell, site).load(receiver) };
    let runs = 1 + 2 * STATES.iter().map(|(_, count)| count).sum::<usize>();
    assert_eq!(asked.get(), if cfg!(debug_assertions) { runs } else { 1 });
}

#[test]
fn freed_cells_are_cold_and_the_cache_never_touches_them_again() {
    fn check<M: TestMode>(rig: Rig<M>) {
        let object = rig.object_with_x_at(1, 42);
        let cells = table(&rig, object);
        let id = rig.site_of(&cells[0]).unwrap();
        // In shared mode this one's second case is waiting to be its first.
        rig.clear(id).unwrap();
        load(&rig, &cells[0], object);
        for _ in 0..2 {
            // SAFETY: nothing is running.
            unsafe { rig.free_cells(&cells) }.unwrap();
            assert!(cells.iter().all(|cell| bytes_of(cell) == COLD));
        }
        vacate(&cells);
        rig.end_grace_period();
        rig.collect(&Collection::moving_everything());
        rig.invalidate_all().unwrap();
        assert!(are_vacated(&cells) && matches!(rig.feedback(id), Err(Error::Gone)));
    }
    check::<Exclusive>(Rig::with_methods(V8));
    check::<Shared>(Rig::with_methods(V8));
}

#[test]
fn a_freed_cell_can_run_as_another_kind_with_another_name() {
    let rig = Rig::new(V8);
    let (cell, object) = (InlineCell::new(), rig.object_with_x_at(1, 42));
    load(&rig, &cell, object);
    let (receiver, y) = (rig.heap().receiver(object), || rig.heap().name(Y));
    // SAFETY: nothing is running, and the cell is cold when it changes its kind.
    unsafe {
        rig.free_cells(from_ref(&cell)).unwrap();
        rig.at(&cell, y).store(receiver, 7);
    }
    let properties = [(Y, Property::Data(7)), (X, Property::Data(42))];
    assert_eq!(rig.heap().contents(object).properties, properties);
}

#[test]
fn freeing_is_refused_whole_if_a_cell_is_another_caches_or_has_moved_unannounced() {
    let (rig, other) = (Rig::new(V8), Rig::new(V8));
    let [object, _] = [&rig, &other].map(|rig| rig.object_with_x_at(1, 42));
    let (mut cells, theirs) = (table(&rig, object), table(&other, object));
    // These have numbers that the cache has given out too.
    for stranger in [copy_of(&theirs[0]), copy_of(&cells[0])] {
        cells[3] = stranger;
        let before: Vec<_> = cells.iter().map(bytes_of).collect();
        assert_eq!(rig.site_of(&cells[3]), None);
        // SAFETY: nothing is running.
        assert!(matches!(unsafe { rig.free_cells(&cells) }, Err(Error::Gone)));
        assert_eq!(cells.iter().map(bytes_of).collect::<Vec<_>>(), before);
        assert!(cells[..3].iter().all(|cell| load(&rig, cell, object) == 0));
    }
}

#[test]
fn the_cache_follows_moved_cells_and_never_touches_the_originals_again() {
    fn check<M: TestMode>(rig: Rig<M>) {
        let object = rig.object_with_x_at(1, 42);
        let old = table(&rig, object);
        let ids = |cells: &[InlineCell]| cells.iter().map(|it| rig.site_of(it)).collect::<Vec<_>>();
        let (new, before): (Vec<_>, _) = (old.iter().map(copy_of).collect(), ids(&old));
        let stale_originals: Vec<_> = old.iter().map(copy_of).collect();
        vacate(&old);
        // SAFETY: the originals never run again, and the cache has not been called since they went.
        unsafe { rig.cells_moved(&new) }.unwrap();
        assert_eq!((ids(&new), ids(&stale_originals)), (before, vec![None; 4]));
        assert!(new[..3].iter().all(|cell| load(&rig, cell, object) == 0));

        rig.collect(&Collection::moving_everything());
        rig.invalidate_all().unwrap();
        assert!(new.iter().all(|cell| load(&rig, cell, object) == 1));
        rig.end_grace_period();
        assert!(are_vacated(&old));
    }
    check::<Exclusive>(Rig::with_methods(V8));
    check::<Shared>(Rig::with_methods(V8));
}

#[test]
fn a_copy_whose_site_has_been_freed_is_an_error_and_the_others_are_followed() {
    let rig = Rig::new(V8);
    let object = rig.object_with_x_at(1, 42);
    let old = table(&rig, object);
    let new: Vec<_> = old.iter().map(copy_of).collect();
    // SAFETY: nothing is running.
    unsafe { rig.free_cells(&old[1..2]) }.unwrap();
    // SAFETY: the originals never run again, and no inline cell is new.
    assert!(matches!(unsafe { rig.cells_moved(&new) }, Err(Error::Gone)));
    let is_known = |cell| rig.site_of(cell).is_some();
    assert_eq!(new.iter().map(is_known).collect::<Vec<_>>(), [true, false, true, false]);
    assert!(!old.iter().any(is_known));
    load(&rig, &new[1], object);
    assert!(is_known(&new[1]), "the refused copy was cold, and has got a site of its own");
    rig.verify();
}

#[test]
fn a_getter_can_move_or_free_the_cell_that_called_it() {
    fn check<M: TestMode>(rig: Rig<M>) {
        let subject = rig.subject(Sort::Accessor, 1);
        let site = rig.site(Embedding::INLINE_CELL, Kind::Load, X);
        // Another cell takes the memory of a freed one's site.
        let reuse = || {
            rig.end_grace_period();
            rig.warm(&rig.site(Embedding::INLINE_CELL, Kind::Store, X), &[subject]);
        };
        let mischiefs: [&dyn Fn(); 2] =
            [&|| _ = rig.move_cell(&site, || ()), &|| rig.make_cold(&site)];
        for (mischief, is_hit) in mischiefs.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            rig.make_cold(&site);
            is_hit.then(|| rig.exercise(&site, &subject));
            meddling(&|| [mischief, &reuse].iter().for_each(|it| it()), || {
                rig.exercise(&site, &subject)
            });
            assert_eq!(site.answer().unwrap().case(), Some(icpatch::CaseKind::Accessor));
            rig.warm(&site, &[subject]);
            rig.assert_hits(&site, &[subject]);
        }
    }
    check::<Exclusive>(Rig::with_methods(V8));
    check::<Shared>(Rig::with_methods(V8));
}

#[test]
fn a_cell_can_move_while_an_offer_asks_the_host_for_its_name() {
    let (rig, [old, new]) = (Rig::new(V8), [const { InlineCell::new() }; 2]);
    let [first, second] = [0, 1].map(|at| rig.object_with_x_at(at, 42));
    load(&rig, &old, first);
    let (site, map) = (rig.site_of(&old).unwrap(), rig.heap().map(second));
    let case = rig.heap().case(Kind::Load, second, Wanted::Name(X));
    let move_cell = || {
        // SAFETY: the copy stands for the same site, and the original never runs again.
        unsafe { set_bytes(&new, bytes_of(&old)) };
        // SAFETY: likewise.
        unsafe { rig.cells_moved(from_ref(&new)) }.unwrap();
        vacate(from_ref(&old));
    };
    rig.host().meddles_in_name.store(true, Relaxed);
    // SAFETY: the case is the true one.
    let attempt = meddling(&move_cell, || unsafe { rig.offer(rig.ticket(), site, map, 0, &case) });
    assert!(attempt.unwrap().cached && are_vacated(from_ref(&old)));
    assert_eq!([first, second].map(|object| load(&rig, &new, object)), [0, 0]);
}

#[test]
fn cells_may_go_before_their_cache_and_once_zeroed_may_run_in_another() {
    fn check<M: TestMode>() {
        let rig = Rig::<M>::with_methods(V8);
        let object = rig.object_with_x_at(1, 42);
        let cells = table(&rig, object);
        // In shared mode, dropping the rig ends the grace period that this case waits for.
        rig.invalidate_all().unwrap();
        load(&rig, &cells[0], object);
        vacate(&cells);
        drop(rig);
        assert!(are_vacated(&cells));

        let rig = Rig::<M>::with_methods(PLAIN);
        let object = rig.object_with_x_at(2, 42);
        // SAFETY: no cache has it now.
        unsafe { set_bytes(&cells[0], COLD) };
        assert_eq!([(); 2].map(|()| load(&rig, &cells[0], object)), [1, 0]);
    }
    check::<Exclusive>();
    check::<Shared>();
}

#[test]
fn the_log_gives_a_cells_address_at_its_first_run_and_after_each_move() {
    let (rig, position): (Rig, _) = (Rig::with_methods(V8), Position::new(4, 2));
    rig.compile_functions().unwrap();
    let address_of = |cell: &InlineCell| std::ptr::from_ref(cell) as usize;
    let call = |cell: &InlineCell, choice: usize| {
        let site = || CellSite::new(rig.heap().name(X), Source::from("g"), position);
        // SAFETY: the cell stays in place until the cache hears that it has moved.
        unsafe { rig.at(cell, site).call(rig.words(Kind::Call, choice)[0]) };
    };
    let check_log = |cell: &InlineCell| {
        let events = std::mem::take(&mut *rig.events());
        let EventKind::Code { function, address, size, .. } = &events[0].kind else {
            panic!("{events:?}");
        };
        assert_eq!((&**function, *address, *size), ("g", address_of(cell), 32));
        let kinds: Vec<_> = events[1..].iter().map(|event| &event.kind).collect();
        assert!(matches!(kinds[..], [EventKind::Patch(_), EventKind::StateChange { .. }]));
        for info in events[1..].iter().map(|event| event.site.as_ref().unwrap()) {
            assert_eq!((Some(info.id), info.address), (rig.site_of(cell), address_of(cell)));
            assert_eq!((info.kind, info.position), (Kind::Call, position));
            assert_eq!((&*info.name, &*info.function), ("x", "g"));
        }
    };
    rig.take_events();
    let old = InlineCell::new();
    call(&old, 0);
    check_log(&old);
    let new = copy_of(&old);
    // SAFETY: the original never runs again.
    unsafe { rig.cells_moved(from_ref(&new)) }.unwrap();
    call(&new, 1);
    check_log(&new);
}
