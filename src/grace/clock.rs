//! Knowing when every thread has left something (rules 3 and 5).
//!
//! A clock ticks each time something is unlinked. At a safepoint a thread holds nothing of the
//! cache's, and copies the clock into its own slot. Whatever was unlinked before tick `t` is out of
//! everyone's hands once every slot has reached `t`. A thread that has stepped out holds nothing
//! either, and its slot says "later than any tick".

use std::sync::Arc;

use crate::sync::{AtomicU64, Ordering, fence};

const OUT: u64 = u64::MAX - 1;
const GONE: u64 = u64::MAX;

/// A word on a cache line of its own.
#[derive(Debug)]
#[repr(align(64))]
struct Word(AtomicU64);

/// One thread's side.
#[derive(Debug)]
pub(crate) struct Reader {
    clock: Arc<Word>,
    seen: Arc<Word>,
}

impl Reader {
    #[inline]
    pub(crate) fn safepoint(&self) {
        let (now, seen) =
            (self.clock.0.load(Ordering::Acquire), self.seen.0.load(Ordering::Relaxed));
        if seen < now {
            self.seen.0.store(now, Ordering::Release);
        }
    }

    pub(crate) fn is_out(&self) -> bool {
        self.seen.0.load(Ordering::Relaxed) == OUT
    }

    pub(crate) fn step_out(&self) {
        self.seen.0.store(OUT, Ordering::Release);
    }

    pub(crate) fn step_in(&self) {
        self.seen.0.store(self.clock.0.load(Ordering::Acquire), Ordering::Release);
        // Pairs with the fence in `horizon`: either that sees this thread, or this thread sees all
        // that was unlinked before it.
        fence(Ordering::SeqCst);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.seen.0.store(GONE, Ordering::Release);
    }
}

/// The side of whoever holds the cache's lock.
#[derive(Debug)]
pub(super) struct Clock {
    clock: Arc<Word>,
    /// Each reader's slot, and an id of its thread.
    readers: Vec<(Arc<Word>, usize)>,
}

impl Clock {
    pub(super) fn new() -> Self {
        Self { clock: Arc::new(Word(AtomicU64::new(0))), readers: Vec::new() }
    }

    pub(super) fn register(&mut self, thread: usize) -> Reader {
        self.readers.retain(|(seen, _)| seen.0.load(Ordering::Acquire) != GONE);
        let seen = Arc::new(Word(AtomicU64::new(self.clock.0.load(Ordering::Relaxed))));
        self.readers.push((Arc::clone(&seen), thread));
        Reader { clock: Arc::clone(&self.clock), seen }
    }

    /// Forgets every thread but `survivor`, after a fork.
    pub(super) fn keep_only(&mut self, survivor: usize) {
        self.readers.retain(|&(_, thread)| thread == survivor);
    }

    /// Call it after unlinking something, which is free once `horizon` reaches the result.
    pub(super) fn tick(&mut self) -> u64 {
        self.clock.0.fetch_add(1, Ordering::Release) + 1
    }

    /// The latest tick that has been seen by every thread that `counts`.
    pub(super) fn horizon(&self, counts: impl Fn(usize) -> bool) -> u64 {
        fence(Ordering::SeqCst);
        let readers = self.readers.iter().filter(|&&(_, thread)| counts(thread));
        readers.map(|(seen, _)| seen.0.load(Ordering::Acquire)).min().unwrap_or(GONE)
    }
}
