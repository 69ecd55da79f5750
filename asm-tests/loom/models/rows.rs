//! An `InlineCell`'s row: its own, which is replaced whole (rule 7), and that of the table's front,
//! whose places are filled again (rule 3).

use icpatch_on_loom::Map;

use crate::check::reach;
use crate::site::{Keeping, Site};
use crate::vm::{MAPS, Sort};

/// The wait for a cell's first row ends, while a thread that came later runs the cell.
fn a_row_appears(keeping: Keeping) {
    let site = Site::new(keeping, Sort::Call, &[1, 2]);
    let holds_it_up = site.cache.register_thread();
    site.cache.clear(site.id()).unwrap();
    [1, 2].into_iter().for_each(|map| site.offer(map));
    let reader = site.spawn(|site, thread| reach(site.run(thread, 1)));
    assert!(!site.has_row());
    drop(holds_it_up);
    site.cache.reclaim();
    assert!(site.has_row());
    reader.join().unwrap();
}

/// The row of three cases gives way to one of two, while a thread runs the cell for `wanted`.
fn a_row_is_swapped(wanted: u64) {
    let site = Site::with_row(Keeping::Inline, Sort::Call, &[1, 2, 3]);
    let reader = site.spawn(move |site, thread| reach(site.run(thread, wanted)));
    site.cache.invalidate_map(Map(1)).unwrap();
    reader.join().unwrap();
    site.cache.verify();
}

/// The cell loses map 1 and so its row. The case of map 2 then takes the words that led there.
fn a_row_becomes_one_case() {
    let site = Site::with_row(Keeping::Inline, Sort::Call, &[1, 2]);
    let reader = site.spawn(|site, thread| {
        assert!(site.run(thread, 2).is_hit);
        thread.safepoint();
        assert!(site.run(thread, 2).is_hit);
    });
    site.cache.invalidate_map(Map(1)).unwrap();
    let is_refilled = site.cache.feedback(site.id()).unwrap().cases[0].inline;
    reach(if is_refilled { "is refilled" } else { "waits" });
    reader.join().unwrap();
    site.cache.verify();
}

/// The cell is cleared, and learns map 3 alone.
fn a_row_is_left(keeping: Keeping) {
    let site = Site::with_row(keeping, Sort::Field, &[1, 2]);
    let reader = site.spawn(|site, thread| {
        reach(site.run(thread, 1));
        thread.safepoint();
    });
    site.cache.clear(site.id()).unwrap();
    site.offer(3);
    reader.join().unwrap();
    site.cache.verify();
}

/// One map's place in the front goes to another, while a thread runs the cell for one of them.
fn a_place_is_refilled(sort: Sort, reads_the_old: bool) {
    let site = Site::with_row(Keeping::Front, sort, &[1, 2]);
    let mut pairs = (1..MAPS).flat_map(|old| (old + 1..MAPS).map(move |new| (old, new)));
    let collide = |&(old, new): &_| site.place_in_row(old) == site.place_in_row(new);
    let (old, new) = pairs.find(collide).expect("more maps than places");
    site.cache.invalidate(crate::vm::VERSION).unwrap();
    [old, new].into_iter().for_each(|map| site.offer(map));
    site.cache.reclaim();
    let reader = site.spawn(move |site, thread| {
        if reads_the_old {
            reach(site.run(thread, old));
            thread.safepoint();
        } else {
            thread.safepoint();
            reach(site.run(thread, new));
        }
    });
    site.cache.invalidate_map(Map(old)).unwrap();
    reach(if site.cache.reclaim() == 0 { "is refilled" } else { "waits" });
    reader.join().unwrap();
    site.cache.verify();
}

models! {
    first_row: a_row_appears(Keeping::Inline) => ["hits"],
        needs_its_sort_released: RelaxedStores in "inline/cell" point_to,
        needs_its_sort_acquired: RelaxedLoads in "inline/cell" in_row;

    swapped_for_a_case_that_stays: a_row_is_swapped(2) => ["hits"],
        needs_the_row_released: RelaxedStores in "inline/cell" point_to,
        needs_the_row_acquired: RelaxedLoads in "inline/cell" in_row;
    swapped_for_the_case_that_goes: a_row_is_swapped(1) => ["hits", "misses"];

    one_case_left: a_row_becomes_one_case() => ["waits", "is refilled"],
        needs_the_whole_period: LoadsOneTooHigh in "grace/clock" horizon;
    own_row_left: a_row_is_left(Keeping::Inline) => ["hits", "misses"];
    tables_row_left: a_row_is_left(Keeping::Front) => ["hits", "misses"],
        needs_the_whole_period: LoadsOneTooHigh in "grace/clock" horizon;

    old_case_of_a_place: a_place_is_refilled(Sort::Field, true)
        => ["hits", "misses", "waits", "is refilled"],
        needs_the_whole_period: LoadsOneTooHigh in "grace/clock" horizon;
    new_case_of_a_place: a_place_is_refilled(Sort::Call, false) => ["hits", "waits", "is refilled"],
        needs_the_guard_released: RelaxedStores in "inline/cell" fill,
        needs_the_guard_acquired: RelaxedLoads in "inline/cell" hit;
}
