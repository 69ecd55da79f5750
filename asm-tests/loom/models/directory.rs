//! A site's header and its row, which the library's search and every miss read with no lock.

use std::rc::Rc;

use icpatch_on_loom::{Map, SiteId, Thread};

use crate::check::{reach, spawn};
use crate::site::{Keeping, Seen, Site};
use crate::vm::{Fact, Sort};

/// It is the cache's first, so one thread adds a segment as the other follows the cell's link.
fn two_threads_run_a_cold_cell() {
    let site = Site::new(Keeping::List, Sort::Field, &[]);
    let threads = [1, 2].map(|map| site.spawn(move |site, thread| site.run(thread, map)));
    threads.into_iter().for_each(|thread| _ = thread.join().unwrap());
    assert_eq!(site.vm().sites().len(), 1, "one cell has two sites");
    let cases = site.cache.feedback(site.id()).unwrap().cases;
    assert_eq!(cases.len(), 2);
    reach(format!("{} is first", cases[0].map.0));
    site.cache.verify();
}

/// Misses by `id` on map 1. If that names a site, the site answers as `Sort::Field` does.
fn miss_by(id: SiteId, site: &Site, _: &Thread) {
    // SAFETY: the receiver is an object.
    match unsafe { site.cache.miss(id, site.vm().object(1), 0, 0) } {
        Ok(word) => {
            assert_eq!(Fact(word), Fact::new(1, 0), "wrong value: another site's");
            reach("answers");
        }
        Err(_) => reach("is gone"),
    }
}

/// No link orders this reader, so only the directory's length keeps it out of an unwritten segment.
fn a_segment_is_added_under_an_id_that_names_nothing() {
    let site = Site::new(Keeping::List, Sort::Field, &[]);
    let id = SiteId::from_bits(u64::MAX << 32);
    let reader = site.spawn(move |site, thread| miss_by(id, site, thread));
    site.learn(&[1]);
    reader.join().unwrap();
}

/// The site is freed, and one of sort `heir` takes its position and learns `maps`. Meanwhile a thread
/// misses by the old id.
fn a_position_is_reused(site: Rc<Site>, heir: Sort, maps: &'static [u64]) {
    let (id, heir) = (site.id(), site.sibling(heir));
    // The reader is this thread, so that one preemption can let the writer do all its work.
    let (thread, old, new) = (site.cache.register_thread(), Rc::clone(&site), Rc::clone(&heir));
    let writer = spawn(move || {
        old.free();
        new.learn(maps);
    });
    miss_by(id, &site, &thread);
    writer.join().unwrap();
    assert_eq!(heir.id().to_bits() as u32, id.to_bits() as u32, "it has another position");
    site.cache.verify();
}

/// The site learns map 2, and so gets a row or a new one, while a thread looks for that case.
fn a_row_is_published(run: fn(&Site, &Thread, u64) -> Seen, site: Rc<Site>) {
    let reader = site.spawn(move |site, thread| reach(run(site, thread, 2)));
    site.offer(2);
    reader.join().unwrap();
    site.cache.verify();
}

/// A case that stays is never missed.
fn another_case_is_dropped() {
    let site = Site::waiting(Keeping::List, Sort::Call, &[1, 2]);
    let reader = site.spawn(|site, thread| reach(site.run(thread, 2)));
    site.cache.invalidate_map(Map(1)).unwrap();
    reader.join().unwrap();
}

models! {
    cold_cell[1]: two_threads_run_a_cold_cell() => ["1 is first", "2 is first"],
        needs_the_link_released: RelaxedStores in "cell/link" join,
        needs_the_link_acquired: RelaxedLoads in "cell/link" follow;
    new_segment: a_segment_is_added_under_an_id_that_names_nothing() => ["is gone"],
        needs_the_length_released: RelaxedStores in "site/segments" push,
        needs_the_length_acquired: RelaxedLoads in "site/segments" get;

    reused_position[2]:
        a_position_is_reused(Site::new(Keeping::List, Sort::Field, &[1]), Sort::OtherField, &[1])
        => ["answers", "is gone"],
        needs_the_writers_fence: NoFence in "site/directory" write,
        needs_the_readers_fence: NoFence in "site/directory" get;
    // A private table files its cases under the site's position, so the old row leads to the heir's.
    reused_position_in_a_private_table[1]: a_position_is_reused(
        Site::new(Keeping::Table, Sort::FieldOfSite, &[1, 2]),
        Sort::FieldOfSite,
        &[1, 2],
    ) => ["answers", "is gone"];

    // The fence in `get` acquires the row too, so only a search can tell whether `row` does.
    first_row_under_a_miss:
        a_row_is_published(Site::miss, Site::new(Keeping::List, Sort::Constant, &[1]))
        => ["hits", "misses"],
        needs_the_row_released: RelaxedStores in "site/directory" set_row;
    new_row_under_a_search:
        a_row_is_published(Site::run, Site::waiting(Keeping::List, Sort::Call, &[1]))
        => ["hits", "misses"],
        needs_the_row_released: RelaxedStores in "site/directory" set_row,
        needs_the_row_acquired: RelaxedLoads in "site/directory" row;
    shorter_row_under_a_search: another_case_is_dropped() => ["hits"];
}
