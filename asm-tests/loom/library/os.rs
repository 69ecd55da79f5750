//! What stands in for `src/os/mod.rs`: a system with no forks, whose threads are loom's.

#[path = "../../../src/os/clock.rs"]
mod clock;
#[path = "../../../src/os/fork.rs"]
pub(crate) mod fork;
#[path = "../../../src/os/strategy.rs"]
mod strategy;
#[path = "../../../src/os/no_fork.rs"]
mod system;

pub(crate) use clock::Stopwatch;
pub(crate) use strategy::Choice;
pub use strategy::Strategy;
pub(crate) use system::{QuietWrites, SavedErrno, process_id, write_to_stderr};

pub(crate) fn static_memory() -> Vec<std::ops::Range<usize>> {
    Vec::new()
}

pub(crate) fn set_mark(_: crate::slab::Serial, _: bool) {}

/// A model's threads are registered for them, before they start.
pub(crate) fn has_mark(_: crate::slab::Serial) -> bool {
    true
}

pub(crate) enum Mapping {}

pub(crate) fn thread_id() -> u32 {
    thread::this_thread() as u32
}

mod thread {
    use std::sync::atomic::{AtomicUsize, Ordering};

    /// All of loom's threads run on one of the system's, so `std` would give them one id.
    pub(crate) fn this_thread() -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        loom::thread_local!(static ID: usize = NEXT.fetch_add(1, Ordering::Relaxed));
        ID.with(|id| *id)
    }
}
