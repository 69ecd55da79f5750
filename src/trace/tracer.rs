//! Hands a cache's events to its sinks, whatever those do.
//!
//! Threads take turns at the sinks, so a slow sink slows the VM and no queue grows. The exception
//! is a thread that is already inside a sink, of any cache: waiting could deadlock it, so its
//! events join a backlog that the thread whose turn it is delivers.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::{Dropped, Event, Sink, lock};
use crate::os::fork;
use crate::sync::AtomicU64;

/// How long a chain of events, each caused by a sink's handling of the last, may grow. A sink that
/// misses on every event would otherwise never let the VM go on.
const MAX_DEPTH: u8 = 3;

thread_local! {
    /// The place in such a chain of an event that this thread emits now. It is 0 outside sinks.
    static DEPTH: Cell<u8> = const { Cell::new(0) };
}

/// A cache's sinks, and the count of what they lost.
pub(crate) struct Tracer {
    listeners: u64,
    /// A child must not inherit a lock that a sink holds, so `fork` waits for a shared cache's.
    is_shared: bool,
    sinks: Mutex<Vec<Listener>>,
    /// Events and their depths. This lock is never held while a sink runs.
    backlog: Mutex<VecDeque<(Event, u8)>>,
    lost: AtomicU64,
    first_loss: OnceLock<Dropped>,
}

struct Listener {
    sink: Box<dyn Sink>,
    panicked: bool,
}

impl Tracer {
    pub(crate) fn new(sinks: Vec<Box<dyn Sink>>, is_shared: bool) -> Self {
        let listener = |sink| Listener { sink, panicked: false };
        Self {
            listeners: sinks.len() as u64,
            is_shared,
            sinks: Mutex::new(sinks.into_iter().map(listener).collect()),
            backlog: Mutex::default(),
            lost: AtomicU64::new(0),
            first_loss: OnceLock::new(),
        }
    }

    /// Whether events are worth building.
    #[inline]
    pub(crate) fn is_listening(&self) -> bool {
        self.listeners != 0
    }

    /// Gives `events` to every sink, in order. The caller holds no lock of the cache.
    pub(crate) fn emit(&self, events: &[Event]) {
        if events.is_empty() || !self.is_listening() {
            return;
        }
        let _no_fork = self.is_shared.then(fork::enter);
        let depth = DEPTH.get();
        if depth > MAX_DEPTH {
            let cause = io::Error::other("a sink keeps causing events by using the cache");
            return self.lose(Dropped::new(events.len() as u64 * self.listeners, cause));
        }
        if let Some(mut sinks) = self.take_turn() {
            self.deliver_backlog(&mut sinks);
            for event in events {
                self.deliver(&mut sinks, event, depth);
            }
            self.deliver_backlog(&mut sinks);
        } else {
            lock(&self.backlog).extend(events.iter().map(|event| (event.clone(), depth)));
        }
    }

    /// Flushes every sink, and reports all that was lost since the tracer was made.
    pub(crate) fn flush(&self) -> Result<(), Dropped> {
        let _no_fork = self.is_shared.then(fork::enter);
        if let Some(mut sinks) = self.take_turn() {
            self.deliver_backlog(&mut sinks);
            for listener in sinks.iter_mut() {
                self.call(listener, DEPTH.get(), 0, |sink| sink.flush());
            }
        }
        self.first_loss.get().map_or(Ok(()), |first| Err(first.with_count(self.lost.load(Relaxed))))
    }

    /// `None` if the sinks are busy, and this thread must not wait.
    fn take_turn(&self) -> Option<MutexGuard<'_, Vec<Listener>>> {
        if DEPTH.get() == 0 { Some(lock(&self.sinks)) } else { self.sinks.try_lock().ok() }
    }

    fn deliver_backlog(&self, sinks: &mut [Listener]) {
        let next = || lock(&self.backlog).pop_front();
        while let Some((event, depth)) = next() {
            self.deliver(sinks, &event, depth);
        }
    }

    fn deliver(&self, sinks: &mut [Listener], event: &Event, depth: u8) {
        for listener in sinks {
            self.call(listener, depth, 1, |sink| sink.record(event));
        }
    }

    /// Runs a method of a sink. If it fails without saying what it lost, `at_stake` events are.
    fn call(
        &self,
        listener: &mut Listener,
        depth: u8,
        at_stake: u64,
        method: impl FnOnce(&mut dyn Sink) -> io::Result<()>,
    ) {
        if listener.panicked {
            self.lost.fetch_add(at_stake, Relaxed);
            return;
        }
        let outer = DEPTH.replace(depth.saturating_add(1));
        let result = catch_unwind(AssertUnwindSafe(|| method(&mut *listener.sink)));
        DEPTH.set(outer);
        listener.panicked = result.is_err();
        if let Err(error) = result.unwrap_or_else(|_| Err(io::Error::other("a sink panicked"))) {
            self.lose(error.downcast().unwrap_or_else(|plain| Dropped::new(at_stake, plain)));
        }
    }

    fn lose(&self, dropped: Dropped) {
        self.lost.fetch_add(dropped.count(), Relaxed);
        _ = self.first_loss.set(dropped);
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        _ = self.flush();
    }
}
