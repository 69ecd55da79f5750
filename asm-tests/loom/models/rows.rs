//! A cell that points to its site's row, which is replaced whole (rule 7).

use icpatch_on_loom::Map;

use crate::check::reach;
use crate::site::{Keeping, Site};
use crate::vm::Sort;

/// The wait for a cell's first row ends, while a thread that came later runs the cell.
fn a_row_appears() {
    let site = Site::new(Keeping::List, Sort::Call, &[1, 2]);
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
    let site = Site::new(Keeping::List, Sort::Call, &[1, 2, 3]);
    let reader = site.spawn(move |site, thread| reach(site.run(thread, wanted)));
    site.cache.invalidate_map(Map(1)).unwrap();
    reader.join().unwrap();
    site.cache.verify();
}

/// The cell loses map 1 and so its row. The case of map 2 then takes the words that led there.
fn a_row_becomes_one_case() {
    let site = Site::new(Keeping::List, Sort::Call, &[1, 2]);
    let reader = site.spawn(|site, thread| {
        assert!(site.run(thread, 2).is_hit);
        thread.safepoint();
        // This one may take the lock, to refill the cell.
        site.run(thread, 2);
    });
    site.cache.invalidate_map(Map(1)).unwrap();
    let is_refilled = site.cache.feedback(site.id()).unwrap().cases[0].inline;
    reach(if is_refilled { "is refilled" } else { "waits" });
    reader.join().unwrap();
    site.cache.verify();
}

/// The cell is cleared, and learns map 3 alone.
fn a_row_is_left(keeping: Keeping) {
    let site = Site::new(keeping, Sort::Field, &[1, 2]);
    let reader = site.spawn(|site, thread| {
        reach(site.run(thread, 1));
        thread.safepoint();
    });
    site.cache.clear(site.id()).unwrap();
    site.offer(3);
    reader.join().unwrap();
    site.cache.verify();
}

/// The row of a list gives way to one that leads to a new table.
fn a_list_becomes_a_table() {
    let site = Site::new(Keeping::List, Sort::Field, &[1, 2, 3, 4]);
    let reader = site.spawn(|site, thread| reach(site.run(thread, 5)));
    site.offer(5);
    reader.join().unwrap();
    site.cache.verify();
}

models! {
    first_row: a_row_appears() => ["hits"],
        needs_its_sort_released: RelaxedStores in "cell/publish" fill,
        needs_its_sort_acquired: RelaxedLoads in "cell/hit" find;

    swapped_for_a_case_that_stays: a_row_is_swapped(2) => ["hits"],
        needs_the_row_released: RelaxedStores in "cell/publish" publish,
        needs_the_row_acquired: RelaxedLoads in "cell/hit" find;
    swapped_for_the_case_that_goes: a_row_is_swapped(1) => ["hits", "misses"];
    swapped_for_a_tables[1]: a_list_becomes_a_table() => ["hits", "misses"],
        needs_the_row_released: RelaxedStores in "cell/publish" publish,
        needs_the_row_acquired: RelaxedLoads in "cell/hit" find;

    one_case_left: a_row_becomes_one_case() => ["waits", "is refilled"],
        needs_the_whole_period: LoadsOneTooHigh in "engine/clock" horizon;
    lists_row_left[1]: a_row_is_left(Keeping::List) => ["hits", "misses"],
        needs_the_whole_period: LoadsOneTooHigh in "engine/clock" horizon;
    tables_row_left[1]: a_row_is_left(Keeping::Table) => ["hits", "misses"],
        needs_the_whole_period: LoadsOneTooHigh in "engine/clock" horizon;
}
