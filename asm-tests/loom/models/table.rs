//! The megamorphic table: its two levels, which serve constants here, and its front, for fields.

use std::rc::Rc;

use icpatch_on_loom::{Map, State};

use crate::check::reach;
use crate::site::{Keeping, Site};
use crate::vm::Sort;

/// A megamorphic cell that knows `maps` learns `new`, while a thread runs it for `wanted`.
fn learns(sort: Sort, maps: &[u64], new: u64, wanted: u64) {
    learns_at(Site::new(Keeping::Table, sort, maps), maps, new, wanted);
}

fn learns_at(site: Rc<Site>, maps: &[u64], new: u64, wanted: u64) {
    let reader = site.spawn(move |site, thread| reach(site.run(thread, wanted)));
    site.offer(new);
    reader.join().unwrap();
    assert_eq!(site.cache.feedback(site.id()).unwrap().state, State::Megamorphic);
    maps.iter().chain([&new]).for_each(|&map| assert_is_known(&site, map));
    site.cache.verify();
}

fn assert_is_known(site: &Site, map: u64) {
    assert!(site.run(&site.cache.register_thread(), map).is_hit, "an entry was lost");
}

/// The site loses `dropped`, while a thread runs it for `wanted`.
fn forgets(sort: Sort, maps: &[u64], dropped: u64, wanted: u64) {
    let site = Site::new(Keeping::Table, sort, maps);
    let reader = site.spawn(move |site, thread| reach(site.run(thread, wanted)));
    site.cache.invalidate_map(Map(dropped)).unwrap();
    reader.join().unwrap();
    site.cache.verify();
}

/// The table doubles, while a thread runs a site for a map that it had before.
fn grows(sort: Sort) {
    let site = Site::new(Keeping::GrowingTable, sort, &[1, 2]);
    let (bytes, reader) = (
        site.cache.runtime_stats().bookkeeping_bytes(),
        site.spawn(move |site, thread| reach(site.run(thread, 1))),
    );
    site.offer(3);
    reader.join().unwrap();
    assert!(site.cache.runtime_stats().bookkeeping_bytes() > bytes + 300, "it has not grown");
    [1, 2, 3].into_iter().for_each(|map| assert_is_known(&site, map));
    site.cache.verify();
}

/// The front's one column goes to another name, while a thread runs a cell of the name that had it.
fn a_column_is_reused() {
    let site = Site::new(Keeping::Table, Sort::Field, &[1, 2]);
    let heir = site.sibling(Sort::OtherField);
    heir.learn(&[1]);
    let reader = site.spawn(|site, thread| {
        let seen = site.run(thread, 1);
        assert_eq!(seen.version, 0, "wrong value: the other name's field");
        reach(seen);
        thread.safepoint();
    });
    site.cache.clear(site.id()).unwrap();
    reach(if site.cache.reclaim() == 0 { "is reused" } else { "waits" });
    heir.offer(2);
    reader.join().unwrap();
    site.cache.verify();
}

models! {
    new_table[1]: learns_at(Site::waiting(Keeping::Table, Sort::Constant, &[1]), &[1], 2, 2)
        => ["hits", "misses"],
        needs_its_row_released: RelaxedStores in "site/directory" set_row,
        needs_its_row_acquired: RelaxedLoads in "site/directory" row;
    grown_levels[1]: grows(Sort::Constant) => ["hits", "misses"],
        needs_the_row_released: RelaxedStores in "cell/publish" publish;
    grown_front[1]: grows(Sort::Field) => ["hits", "misses"],
        needs_the_row_released: RelaxedStores in "cell/publish" publish;

    new_entry: learns(Sort::Constant, &[1, 2], 3, 3) => ["hits", "misses"],
        needs_the_place_released: RelaxedStores in "table/levels" insert,
        needs_the_place_acquired_by_the_cell: RelaxedLoads in "site/row" record_for,
        needs_the_place_acquired_by_the_library: RelaxedLoads in "table/probe" find;
    // The places of map 4 are both taken, and map 5 has another.
    moved_entry: learns(Sort::Constant, &[5, 3], 4, 5) => ["hits", "misses"];
    removed_entry: forgets(Sort::Constant, &[1, 2], 1, 1) => ["hits", "misses"];

    new_word_in_a_bucket: learns(Sort::Field, &[1, 2], 3, 3) => ["hits", "misses"];
    neighbour_leaves_a_bucket: forgets(Sort::Field, &[1, 3], 3, 1) => ["hits"];
    removed_word: forgets(Sort::Field, &[1, 3], 3, 3) => ["hits", "misses"];
    reused_column[1]: a_column_is_reused() => ["hits", "misses", "waits", "is reused"],
        needs_the_whole_period: LoadsOneTooHigh in "engine/clock" horizon;
}
