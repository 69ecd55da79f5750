//! The life of a cache on one thread: its policy, invalidation, collection and freeing.

mod callees;
#[cfg(native)]
mod callees_in_code;
mod cell_tables;
#[cfg(native)]
mod code;
mod collection;
#[cfg(native)]
mod cost;
#[cfg(native)]
mod crowds;
mod delivery;
mod first_runs;
mod freeing;
mod inline_cells;
mod leftovers;
mod misses;
mod policy;
mod private;
mod recovery;
mod releases;
#[cfg(native)]
mod soak;
mod stale;
mod table;
mod table_learning;
#[cfg(native)]
mod table_rows;
mod young;

use icpatch::Kind;
use test_support::dialect_vm::{Embedding, ObjectId, PLAIN, Rig, STATES, Site, Sort, V8, X};

/// Calls `check` with a site that has learnt the object from `setup`, for each way to embed and in
/// each state: so the case is inline or in a stub, in a cell, or in the megamorphic table.
fn wherever_cached<T>(
    kind: Kind,
    setup: impl Fn(&Rig) -> (ObjectId, T),
    check: impl Fn(&Rig, &Site, ObjectId, T),
) {
    // Megamorphic sites probe differently for each width of map.
    for dialect in [V8, PLAIN] {
        for embedding in Embedding::EACH_WAY {
            for (state, count) in STATES {
                let rig = Rig::new(dialect);
                let site = rig.site(embedding, kind, X);
                let others = rig.subjects(Sort::InObject, count - 1);
                let (object, rest) = setup(&rig);
                rig.warm(&site, &others);
                let contents = rig.heap().contents(object);
                for expected_misses in [1, 0] {
                    assert_eq!(rig.misses(|| _ = rig.set(&site, object, 5)), expected_misses);
                    if kind.is_store() {
                        rig.edit(object, |now| *now = contents.clone());
                    }
                }
                assert_eq!(rig.state(&site), state);
                check(&rig, &site, object, rest);
                rig.warm(&site, &others);
            }
        }
    }
}
