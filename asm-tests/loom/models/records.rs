//! The records and packed words behind a cell, each of which is replaced whole (rule 7).

use icpatch_on_loom::Map;

use crate::check::reach;
use crate::site::{Keeping, Site};
use crate::vm::Sort;

/// A case that stays is never missed, and one that is added is whole when it is found.
fn a_case_is_added(keeping: Keeping, sort: Sort) {
    let site = Site::new(keeping, sort, &[1]);
    let reader = site.spawn(|site, thread| {
        assert!(site.run(thread, 1).is_hit);
        reach(site.run(thread, 2));
    });
    site.offer(2);
    reader.join().unwrap();
}

/// The others each move up by one word, so a reader may find its own in none of them.
fn the_first_field_is_dropped() {
    let site = Site::new(Keeping::Records, Sort::Field, &[1, 2, 3]);
    let reader = site.spawn(|site, thread| reach(site.run(thread, 3)));
    site.cache.invalidate_map(Map(1)).unwrap();
    reader.join().unwrap();
}

models! {
    new_records: a_case_is_added(Keeping::Inline, Sort::Call) => ["hits", "misses"],
        needs_the_list_released: RelaxedStores in "cells/cell" fill,
        needs_the_list_acquired: RelaxedLoads in "cells/cell" find;
    new_packed_word: a_case_is_added(Keeping::Records, Sort::Field) => ["hits", "misses"];
    packed_words_move_up: the_first_field_is_dropped() => ["hits"];
}
