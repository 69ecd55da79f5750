//! Knowing when every thread has left something (rules 3 and 5).
//!
//! A clock ticks each time something is unlinked. At a safepoint a thread holds nothing of the
//! cache's, and copies the clock into its own reader. Whatever was unlinked before tick `t` is out of
//! everyone's hands once every such word has reached `t`. A thread that has stepped out holds nothing
//! either, and its word says "later than any tick".

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::os::{self, fork};
use crate::slab::Serial;
use crate::sync::{AtomicU64, Ordering, fence};

const OUT: u64 = u64::MAX - 1;
const GONE: u64 = u64::MAX;

/// A word on a cache line of its own.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Word(AtomicU64);

/// Says that some thread has moved on since the engine last looked, so a grace period may have ended. It is
/// only a hint, so it needs no order and no model checker.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct Advance(AtomicBool);

impl Advance {
    #[inline(always)]
    pub(crate) fn is_new(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    fn note(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// The engine is about to look.
    pub(super) fn take(&self) {
        if self.is_new() {
            self.0.store(false, Ordering::Relaxed);
        }
    }
}

/// One thread's side.
#[derive(Debug)]
pub(crate) struct ThreadClock {
    serial: Serial,
    clock: Arc<Word>,
    seen: Arc<Word>,
    advance: Arc<Advance>,
}

impl ThreadClock {
    #[inline]
    pub(crate) fn safepoint(&self) {
        let now = self.clock.0.load(Ordering::Acquire);
        if self.seen.0.load(Ordering::Relaxed) < now {
            self.seen.0.store(now, Ordering::Release);
            self.advance.note();
        }
    }

    /// Has this thread hold nothing up, as `OUT` or as `GONE`.
    fn leave(&self, word: u64) {
        os::set_mark(self.serial, false);
        self.seen.0.store(word, Ordering::Release);
        self.advance.note();
    }

    pub(crate) fn is_out(&self) -> bool {
        self.seen.0.load(Ordering::Relaxed) == OUT
    }

    pub(crate) fn step_out(&self) {
        self.leave(OUT);
    }

    /// Does nothing if the thread has not stepped out, so that it does not count as a safepoint.
    pub(crate) fn step_in(&self) {
        if !self.is_out() {
            return;
        }
        self.seen.0.store(self.clock.0.load(Ordering::Acquire), Ordering::Release);
        // Pairs with the fence in `horizon`: either that sees this thread, or this thread sees all
        // that was unlinked before it.
        fence(Ordering::SeqCst);
        os::set_mark(self.serial, true);
    }
}

impl Drop for ThreadClock {
    fn drop(&mut self) {
        self.leave(GONE);
    }
}

/// What the clock knows of a reader.
struct Registered {
    seen: Arc<Word>,
    thread: usize,
    /// The thread as logs name it.
    logged_as: u32,
}

/// The side of whoever holds the cache's lock.
#[derive(Default)]
pub(crate) struct Clock {
    /// A thread that has this mark is registered and has not stepped out. Any other has to ask.
    pub(crate) serial: Serial,
    clock: Arc<Word>,
    readers: Vec<Registered>,
    pub(crate) advance: Arc<Advance>,
}

impl Clock {
    pub(crate) fn register(&mut self) -> ThreadClock {
        self.readers.retain(|reader| reader.seen.0.load(Ordering::Acquire) != GONE);
        let seen = Arc::new(Word(AtomicU64::new(self.clock.0.load(Ordering::Relaxed))));
        let (thread, logged_as) = (fork::this_thread(), os::thread_id());
        self.readers.push(Registered { seen: Arc::clone(&seen), thread, logged_as });
        os::set_mark(self.serial, true);
        let (clock, advance) = (Arc::clone(&self.clock), Arc::clone(&self.advance));
        ThreadClock { serial: self.serial, clock, seen, advance }
    }

    /// Whether this thread is registered, and has not stepped out.
    pub(crate) fn has_this_thread(&self) -> bool {
        let mut own = self.readers.iter().filter(|reader| reader.thread == fork::this_thread());
        let is_in = own.any(|reader| reader.seen.0.load(Ordering::Relaxed) < OUT);
        os::set_mark(self.serial, is_in);
        is_in
    }

    /// Forgets every thread but `survivor`, after a fork.
    pub(super) fn keep_only(&mut self, survivor: usize) {
        self.readers.retain(|reader| reader.thread == survivor);
    }

    /// The thread that is furthest behind, as logs name it, and by how many ticks.
    pub(super) fn laggard(&self) -> Option<(u32, u64)> {
        let now = self.clock.0.load(Ordering::Relaxed);
        let lag = |reader: &Registered| now.saturating_sub(reader.seen.0.load(Ordering::Relaxed));
        self.readers.iter().max_by_key(|it| lag(it)).map(|it| (it.logged_as, lag(it)))
    }

    /// Call it after unlinking something, which is free once `horizon` reaches the result.
    pub(super) fn tick(&mut self) -> u64 {
        self.clock.0.fetch_add(1, Ordering::Release) + 1
    }

    /// The latest tick that has been seen by every thread that `counts`.
    pub(super) fn horizon(&mut self, counts: impl Fn(usize) -> bool) -> u64 {
        fence(Ordering::SeqCst);
        self.readers.retain(|reader| reader.seen.0.load(Ordering::Acquire) != GONE);
        let readers = self.readers.iter().filter(|reader| counts(reader.thread));
        readers.map(|reader| reader.seen.0.load(Ordering::Acquire)).min().unwrap_or(GONE)
    }
}
