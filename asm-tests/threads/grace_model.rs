//! The library's own grace period, built on loom's atomics and run in every interleaving.
//!
//! A reader follows a pointer to a record (the check), may be paused, and then reads the record
//! (the load). The writer replaces the record, and frees the old one when the grace period allows.
//! loom fails any schedule in which the load is not ordered before the free.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicUsize, Ordering};
use test_support::Run;
use test_support::child::rerun;

/// Builds `clock.rs` with `$fence` as its fence, and a model of it.
macro_rules! model {
    ($module:ident, $fence:expr) => {
        #[path = "../../src/grace"]
        mod $module {
            #[allow(dead_code, clippy::duplicate_mod, reason = "each copy has its own `sync`")]
            mod clock;

            mod sync {
                pub(super) use loom::sync::atomic::{AtomicU64, Ordering};
                pub(super) use std::sync::Arc;

                pub(super) fn fence(order: Ordering) {
                    $fence(order);
                }
            }

            /// Each of `scripts` is a thread: `h` is a hit, `s` a safepoint, `o` steps out and `i`
            /// steps in. `early` frees that many ticks too soon.
            pub(super) fn check(scripts: &'static [&'static str], retargets: usize, early: u64) {
                super::model(move |site| {
                    let mut grace = clock::Clock::new();
                    let mut spawn = |script: &'static str| {
                        let (reader, site) = (grace.register(0), site.clone());
                        loom::thread::spawn(move || {
                            script.bytes().for_each(|step| match step {
                                b'h' => site.hit(),
                                b's' => reader.safepoint(),
                                b'o' => reader.step_out(),
                                _ => reader.step_in(),
                            })
                        })
                    };
                    let threads: Vec<_> = scripts.iter().map(|script| spawn(script)).collect();
                    let mut waiting: Vec<(u64, usize)> = Vec::new();
                    for old in 0..retargets {
                        site.current.store(old + 1, super::Ordering::Release);
                        waiting.push((grace.tick(), old));
                        let horizon: u64 = grace.horizon(|_| true);
                        let is_free = |(tick, _): &mut (u64, usize)| *tick - early <= horizon;
                        waiting.extract_if(.., is_free).for_each(|(_, old)| site.free(old));
                    }
                    threads.into_iter().for_each(|thread| thread.join().unwrap());
                    assert!(waiting.iter().all(|&(tick, _)| tick <= grace.horizon(|_| true)));
                });
            }
        }
    };
}

model!(real, loom::sync::atomic::fence);
model!(without_fences, std::hint::black_box);

struct Site {
    current: AtomicUsize,
    is_live: [UnsafeCell<bool>; 3],
    freed_any: Arc<AtomicBool>,
}

// SAFETY: loom runs one thread at a time, and checks each access to the cells.
unsafe impl Sync for Site {}

impl Site {
    fn hit(&self) {
        let record: usize = self.current.load(Ordering::Acquire);
        // SAFETY: as above.
        assert!(self.is_live[record].with(|is_live| unsafe { *is_live }), "a freed record");
    }

    fn free(&self, record: usize) {
        // SAFETY: as above.
        self.is_live[record].with_mut(|is_live| unsafe { *is_live = false });
        self.freed_any.store(true, Ordering::Relaxed);
    }
}

fn model(run: impl Fn(Arc<Site>) + Send + Sync + 'static) {
    let freed_any: Arc<AtomicBool> = Arc::default();
    let flag: Arc<AtomicBool> = Arc::clone(&freed_any);
    loom::model(move || {
        let (current, is_live) = (AtomicUsize::new(0), [true; 3].map(UnsafeCell::new));
        run(Arc::new(Site { current, is_live, freed_any: Arc::clone(&flag) }));
    });
    assert!(freed_any.load(Ordering::Relaxed), "no schedule frees anything");
}

/// A failed model aborts as its threads are torn down, so it runs in a child.
fn fails(check: impl FnOnce()) {
    if let Some(Run { stderr: report, .. }) = rerun(&[], check) {
        assert!(
            report.contains("Causality violation") || report.contains("a freed record"),
            "{report}"
        );
    }
}

#[test]
fn nothing_is_freed_before_a_safepoint() {
    real::check(&["hsh"], 2, 0);
}

#[test]
fn nothing_is_freed_under_a_thread_that_steps_back_in() {
    real::check(&["hoih"], 1, 0);
}

#[test]
fn the_slowest_thread_sets_the_horizon() {
    real::check(&["s", "h"], 1, 0);
}

#[test]
fn the_model_catches_a_free_that_is_one_tick_early() {
    fails(|| real::check(&["hsh"], 2, 1));
}

#[test]
fn the_model_catches_missing_fences() {
    fails(|| without_fences::check(&["hoih"], 1, 0));
}
