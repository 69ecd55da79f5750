//! What a hit reads from the VM's objects, and writes to them.

use std::rc::Rc;

use icpatch_on_loom::InlineCell;

use crate::check::reach;
use crate::site::{Keeping, Site};
use crate::vm::{Fact, Sort};

/// A thread that loads what a cell has stored may read what that refers to.
fn a_reference_is_stored() {
    let (cell, site) = (InlineCell::default(), Site::new(Keeping::List, Sort::Field, &[1]));
    let (_own, fact) = (site.cache.register_thread(), Fact::new(1, 0));
    // SAFETY: the cell outlives the cache, and always runs as a store.
    let store = |value| unsafe {
        site.cache.at(&cell, || Sort::Field.name()).store(site.vm().object(1), value)
    };
    store(fact.0);
    let reader = site.spawn(move |site, thread| match site.load(thread, 1) {
        word if word == fact.0 => reach("old"),
        canary => {
            assert_eq!(site.vm().read(canary), fact, "wrong value");
            reach("new");
        }
    });
    store(site.vm().new_canary(fact));
    reader.join().unwrap();
}

/// A thread that sees the new map sees the new field.
fn the_host_adds_a_field(site: Rc<Site>) {
    let reader = site.spawn(|site, thread| match Fact(site.load(thread, 1)) {
        fact if fact == Fact::new(1, 0) => reach("old"),
        fact => {
            assert_eq!(fact, Fact::new(2, 0), "wrong value");
            reach("new");
        }
    });
    site.vm().reshape(1, 2);
    reader.join().unwrap();
}

models! {
    stored_reference: a_reference_is_stored() => ["old", "new"],
        needs_the_field_released: RelaxedStores in "case/memory" write,
        needs_the_field_acquired: RelaxedLoads in "case/memory" read;
    new_map_in_a_row: the_host_adds_a_field(Site::new(Keeping::List, Sort::Field, &[1, 2]))
        => ["old", "new"],
        needs_the_map_acquired: RelaxedLoads in "case/memory" read;
    new_map_in_the_library: the_host_adds_a_field(Site::waiting(Keeping::List, Sort::Field, &[1, 2]))
        => ["old", "new"],
        needs_the_map_acquired: RelaxedLoads in "case/memory" read;
}
