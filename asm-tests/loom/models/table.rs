//! The megamorphic table: its two levels, which serve constants here, and its front, for fields.

use std::rc::Rc;

use icpatch_on_loom::{Map, State};

use crate::check::reach;
use crate::site::{Keeping, Site};
use crate::vm::Sort;

/// A site that knows `maps` learns `new`, while a thread runs it for `wanted`.
fn learns(sort: Sort, maps: &[u64], new: u64, wanted: u64) {
    learns_at(Site::new(Keeping::Table, sort, maps), maps, new, wanted);
}

/// Nothing waits to be freed here. Otherwise the offer starts with a fence, which hides a flaw.
fn an_entry_is_added() {
    learns_at(Site::with_row(Keeping::Front, Sort::Constant, &[1, 2]), &[1, 2], 3, 3);
}

fn learns_at(site: Rc<Site>, maps: &[u64], new: u64, wanted: u64) {
    let reader = site.spawn(move |site, thread| reach(site.run(thread, wanted)));
    site.offer(new);
    reader.join().unwrap();
    assert_eq!(site.cache.feedback(site.id()).unwrap().state, State::Megamorphic);
    if maps.contains(&wanted) {
        assert_eq!(site.vm().lookups(), maps.len(), "an entry was lost, and not just moved");
    }
    site.cache.verify();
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
    assert_eq!(site.vm().lookups(), 2, "an entry was lost");
    site.cache.verify();
}

models! {
    grown_levels[1]: grows(Sort::Constant) => ["hits", "misses"];
    grown_front[1]: grows(Sort::Field) => ["hits", "misses"];

    new_levels[1]: learns(Sort::Constant, &[1], 2, 2) => ["hits", "misses"],
        needs_their_address_released: RelaxedStores in "cells/cell" fill,
        needs_their_address_acquired: RelaxedLoads in "cells/cell" find;
    new_entry: an_entry_is_added() => ["hits", "misses"],
        needs_the_slot_released: RelaxedStores in "table/levels" insert,
        needs_the_slot_acquired: RelaxedLoads in "table/levels" find;
    // The slots of map 4 are both taken, and map 5 has another.
    moved_entry: learns(Sort::Constant, &[5, 3], 4, 5) => ["hits", "misses"];
    removed_entry: forgets(Sort::Constant, &[1, 2], 1, 1) => ["hits", "misses"];

    new_front[1]: learns(Sort::Field, &[1], 2, 2) => ["hits", "misses"],
        needs_the_row_released: RelaxedStores in "cells/cell" fill,
        needs_the_row_acquired: RelaxedLoads in "cells/cell" packed_offset;
    new_word_in_a_bucket: learns(Sort::Field, &[1, 2], 3, 3) => ["hits", "misses"];
    neighbour_leaves_a_bucket: forgets(Sort::Field, &[1, 3], 3, 1) => ["hits"];
    removed_word: forgets(Sort::Field, &[1, 3], 3, 3) => ["hits", "misses"];
}
