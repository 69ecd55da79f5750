//! Nothing is freed while a thread may still be reading it (rule 5).

use std::cell::Cell;
use std::rc::Rc;

use icpatch_on_loom::Map;
use loom::thread::JoinHandle;

use crate::check::reach;
use crate::site::{Keeping, Site};
use crate::vm::Sort;

struct Reader {
    thread: JoinHandle<()>,
    has_ended: Rc<Cell<bool>>,
}

impl Reader {
    /// In `script`, `r` runs the site, `s` passes a safepoint, and `o` steps out and in again.
    fn start(site: &Rc<Site>, script: &'static str) -> Self {
        let has_ended = Rc::new(Cell::new(false));
        let flag = Rc::clone(&has_ended);
        let thread = site.spawn(move |site, thread| {
            script.chars().for_each(|step| match step {
                'r' => _ = site.run(thread, 1),
                's' => thread.safepoint(),
                _ => thread.blocking(|| ()),
            });
            flag.set(true);
        });
        Self { thread, has_ended }
    }

    /// Runs `free` if the cache says that its grace period is over. Another thread is up to date,
    /// so it is the slowest that has to count.
    fn race(self, site: &Site, free: impl FnOnce()) {
        let _up_to_date = site.cache.register_thread();
        if site.cache.reclaim() == 0 {
            free();
            reach(if self.has_ended.get() { "frees afterwards" } else { "frees meanwhile" });
        } else {
            reach("waits");
        }
        self.thread.join().unwrap();
    }
}

/// The case is dropped, and its constant is freed as soon as the cache has freed its record.
fn frees_a_constant(keeping: Keeping, script: &'static str) {
    let maps: &[u64] = if let Keeping::Table = keeping { &[1, 2] } else { &[1] };
    let site = Site::new(keeping, Sort::Constant, maps);
    let constant = site.run(&site.cache.register_thread(), 1).word;
    assert_eq!(site.cache.reclaim(), 0);
    let reader = Reader::start(&site, script);
    site.cache.invalidate_map(Map(1)).unwrap();
    reader.race(&site, || site.vm().free(constant));
    assert_eq!(site.cache.reclaim(), 0);
}

/// A row is swapped. loom sees the old one freed, because its places are atomics.
fn frees_a_row() {
    let site = Site::new(Keeping::List, Sort::Field, &[1, 2, 3]);
    let reader = Reader::start(&site, "rsr");
    site.cache.invalidate_map(Map(1)).unwrap();
    reader.race(&site, || ());
}

const AT_ANY_TIME: [&str; 3] = ["waits", "frees meanwhile", "frees afterwards"];

models! {
    safepoint: frees_a_constant(Keeping::List, "rsr") => AT_ANY_TIME,
        needs_the_tick_released: RelaxedStores in "engine/clock" tick,
        needs_the_tick_acquired: RelaxedLoads in "engine/clock" safepoint,
        needs_its_slot_released: RelaxedStores in "engine/clock" safepoint,
        needs_its_slot_acquired: RelaxedLoads in "engine/clock" horizon,
        needs_the_whole_period: LoadsOneTooHigh in "engine/clock" horizon;
    safepoint_and_the_table: frees_a_constant(Keeping::Table, "rsr") => AT_ANY_TIME,
        needs_the_whole_period: LoadsOneTooHigh in "engine/clock" horizon;
    safepoint_and_a_row[1]: frees_a_row() => AT_ANY_TIME,
        needs_the_whole_period: LoadsOneTooHigh in "engine/clock" horizon;
    stepping_out_and_in: frees_a_constant(Keeping::List, "ror") => AT_ANY_TIME,
        needs_stepping_out_released: RelaxedStores in "engine/clock" leave,
        needs_stepping_in_released: RelaxedStores in "engine/clock" step_in,
        needs_the_readers_fence: NoFence in "engine/clock" step_in,
        needs_the_writers_fence: NoFence in "engine/clock" horizon;
    leaving: frees_a_constant(Keeping::List, "r") => ["waits", "frees afterwards"],
        needs_to_be_released: RelaxedStores in "engine/clock" leave;
}
