//! A cell's guards against their operands (rules 1 and 3).

use crate::check::{PREEMPTIONS, explore, fails, reach};
use crate::site::{Keeping, Site};
use crate::vm::Sort;

/// The cell is filled for map 2.
fn first_fill(sort: Sort, readers_map: u64) {
    let site = Site::new(Keeping::List, sort, &[]);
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
    let site = Site::new(Keeping::List, sort, &[1]);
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

/// The reader's safepoint ends the grace period, so the reader must not see the old guard afterwards.
fn refill_after_a_safepoint() {
    let site = Site::new(Keeping::List, Sort::Field, &[1]);
    let reader = site.spawn(|site, thread| {
        thread.safepoint();
        reach(site.run(thread, 1));
    });
    site.cache.invalidate_all().unwrap();
    site.offer(2);
    reader.join().unwrap();
}

const REFILLED: [&str; 4] = ["hits", "misses", "waits", "is refilled"];

models! {
    first_field: first_fill(Sort::Field, 2) => ["hits", "misses"],
        needs_the_guard_released: RelaxedStores in "cell/publish" fill,
        needs_the_guard_acquired: RelaxedLoads in "cell/hit" behind_guard;
    first_constant[1]: first_fill(Sort::Constant, 2) => ["hits", "misses"],
        needs_the_guard_released: RelaxedStores in "cell/publish" fill,
        needs_the_guard_acquired: RelaxedLoads in "cell/hit" behind_guard;
    first_call: first_fill(Sort::Call, 2) => ["hits", "misses"],
        needs_the_guard_released: RelaxedStores in "cell/publish" fill,
        needs_the_guard_acquired: RelaxedLoads in "cell/hit" behind_guard;
    first_pair: first_fill(Sort::Pair, 2) => ["hits", "misses"],
        needs_the_guard_released: RelaxedStores in "cell/publish" fill,
        needs_the_guard_acquired: RelaxedLoads in "cell/hit" behind_guard;
    first_pair_and_another_second_word: first_fill(Sort::Pair, 1) => ["misses"],
        needs_the_guard_released: RelaxedStores in "cell/publish" fill;

    refilled_field[1]: refill(Sort::Field, Stopper::Nobody) => REFILLED,
        needs_the_whole_period: LoadsOneTooHigh in "engine/clock" horizon;
    refilled_call[1]: refill(Sort::Call, Stopper::Nobody) => REFILLED,
        needs_the_whole_period: LoadsOneTooHigh in "engine/clock" horizon;
    refilled_pair[1]: refill(Sort::Pair, Stopper::Nobody) => REFILLED,
        needs_the_whole_period: LoadsOneTooHigh in "engine/clock" horizon;
    refilled_after_a_safepoint: refill_after_a_safepoint() => ["hits", "misses"],
        needs_the_tick_released: RelaxedStores in "engine/clock" tick,
        needs_the_tick_acquired: RelaxedLoads in "engine/clock" safepoint;
    refilled_under_a_stop: refill(Sort::Field, Stopper::Reader) => REFILLED;
}

#[test]
fn a_refill_needs_a_grace_period() {
    fails(|| explore(PREEMPTIONS, || refill(Sort::Field, Stopper::Writer)));
}
