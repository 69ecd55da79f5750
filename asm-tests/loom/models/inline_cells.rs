//! An `InlineCell`'s link, and its guards against their operands (rules 1 and 3).

use crate::check::{PREEMPTIONS, explore, fails, reach};
use crate::site::{Keeping, Site};
use crate::vm::Sort;

/// It is the cache's first, so it also needs a new segment of the arena.
fn two_threads_run_a_cold_cell() {
    let site = Site::new(Keeping::Inline, Sort::Field, &[]);
    let threads = [1, 2].map(|map| site.spawn(move |site, thread| site.run(thread, map)));
    threads.into_iter().for_each(|thread| _ = thread.join().unwrap());
    assert_eq!(site.vm().sites().len(), 1, "one cell has two sites");
    let cases = site.cache.feedback(site.id()).unwrap().cases;
    assert_eq!(cases.len(), 2);
    reach(format!("{} is first", cases[0].map.0));
    site.cache.verify();
}

/// The cell is filled for map 2.
fn first_fill(sort: Sort, readers_map: u64) {
    let site = Site::new(Keeping::Inline, sort, &[]);
    let own = site.cache.register_thread();
    let reader = site.spawn(move |site, thread| site.run(thread, readers_map));
    site.run(&own, 2);
    reach(reader.join().unwrap());
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stopper {
    Nobody,
    /// A stop spares only its own thread the rules.
    Reader,
    /// Falsely, so that operands change at once.
    Writer,
}

/// The case of map 1 gives way to that of map 2, while a thread runs the cell for map 1.
fn refill(sort: Sort, stopper: Stopper) {
    let site = Site::new(Keeping::Inline, sort, &[1]);
    let stop = move |site: &Site, thread| {
        // SAFETY: only the reader is registered. The writer's stop is there to do harm.
        (stopper == thread).then(|| std::mem::forget(unsafe { site.cache.world_is_stopped() }))
    };
    let reader = site.spawn(move |site, thread| {
        stop(site, Stopper::Reader);
        reach(site.run(thread, 1));
        thread.safepoint();
        site.run(thread, 1);
    });
    stop(&site, Stopper::Writer);
    site.cache.invalidate_all().unwrap();
    site.offer(2);
    let cases = site.cache.feedback(site.id()).unwrap().cases;
    let is_refilled = cases.last().is_some_and(|it| it.inline);
    reach(if is_refilled { "is refilled" } else { "waits" });
    reader.join().unwrap();
    site.cache.verify();
}

const REFILLED: [&str; 4] = ["hits", "misses", "waits", "is refilled"];

models! {
    cold_cell[1]: two_threads_run_a_cold_cell() => ["1 is first", "2 is first"],
        needs_the_link_released: RelaxedStores in "inline/cell" set_link,
        needs_the_link_acquired: RelaxedLoads in "inline/cell" link;

    first_field: first_fill(Sort::Field, 2) => ["hits", "misses"],
        needs_the_guard_released: RelaxedStores in "inline/cell" fill,
        needs_the_guard_acquired: RelaxedLoads in "inline/cell" hit;
    first_constant[1]: first_fill(Sort::Constant, 2) => ["hits", "misses"],
        needs_the_guard_released: RelaxedStores in "inline/cell" fill,
        needs_the_guard_acquired: RelaxedLoads in "inline/cell" hit;
    first_call: first_fill(Sort::Call, 2) => ["hits", "misses"],
        needs_the_guard_released: RelaxedStores in "inline/cell" fill,
        needs_the_guard_acquired: RelaxedLoads in "inline/cell" hit;
    first_pair: first_fill(Sort::Pair, 2) => ["hits", "misses"],
        needs_the_guard_released: RelaxedStores in "inline/cell" fill,
        needs_the_guard_acquired: RelaxedLoads in "inline/cell" hit;
    first_pair_and_another_second_word: first_fill(Sort::Pair, 1) => ["misses"],
        needs_the_guard_released: RelaxedStores in "inline/cell" fill;

    refilled_field: refill(Sort::Field, Stopper::Nobody) => REFILLED,
        needs_the_tick_released: RelaxedStores in "grace/clock" tick,
        needs_the_tick_acquired: RelaxedLoads in "grace/clock" safepoint,
        needs_the_whole_period: LoadsOneTooHigh in "grace/clock" horizon;
    refilled_call: refill(Sort::Call, Stopper::Nobody) => REFILLED,
        needs_the_whole_period: LoadsOneTooHigh in "grace/clock" horizon;
    refilled_pair: refill(Sort::Pair, Stopper::Nobody) => REFILLED,
        needs_the_whole_period: LoadsOneTooHigh in "grace/clock" horizon;
    refilled_under_a_stop: refill(Sort::Field, Stopper::Reader) => REFILLED;
}

#[test]
fn a_refill_needs_a_grace_period() {
    fails(|| explore(PREEMPTIONS, || refill(Sort::Field, Stopper::Writer)));
}
