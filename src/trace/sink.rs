//! What a listener is, and how it owns up to a loss.

use std::{io, sync::Arc};

use super::Event;

/// Receives a cache's events, one at a time.
///
/// No lock of the cache is held meanwhile, so a sink may use the cache. Events that it causes
/// arrive after it returns; if those keep causing more, the fourth round is dropped. Threads take turns
/// at the sinks, so a slow sink slows misses down.
///
/// A sink that fails or panics never stops the VM: the loss is counted, and the cache's `flush` reports
/// it as [`Dropped`]. icpatch's own sinks hold off `SIGPIPE` and `SIGXFSZ` while they write, so a closed
/// pipe or a limit on file size is such a failure. A sink of yours must see to that itself.
///
/// A `fork` waits for the sinks of shared caches to return. Such a sink should therefore neither
/// fork nor wait for another thread.
/// A forked child goes on with the same sinks and site numbers; an event's `thread` tells the two apart.
pub trait Sink: Send {
    /// Takes one event.
    ///
    /// # Errors
    /// An error counts as one lost event, unless it was made from a [`Dropped`].
    fn record(&mut self, event: &Event) -> io::Result<()>;

    /// Writes out whatever is buffered.
    ///
    /// # Errors
    /// An error is reported, and counts no lost event unless it was made from a [`Dropped`].
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<F: FnMut(&Event) + Send> Sink for F {
    fn record(&mut self, event: &Event) -> io::Result<()> {
        self(event);
        Ok(())
    }
}

impl Sink for Box<dyn Sink> {
    fn record(&mut self, event: &Event) -> io::Result<()> {
        (**self).record(event)
    }

    fn flush(&mut self) -> io::Result<()> {
        (**self).flush()
    }
}

/// Events that did not reach a sink's destination.
///
/// A sink that loses a whole buffer says so by converting one of these into its [`io::Error`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{count} {} dropped: {cause}", if *.count == 1 { "event was" } else { "events were" })]
pub struct Dropped {
    count: u64,
    cause: Arc<io::Error>,
}

impl Dropped {
    /// `count` events were lost to `cause`.
    pub fn new(count: u64, cause: io::Error) -> Self {
        Self { count, cause: Arc::new(cause) }
    }

    /// How many events were lost. One that two sinks lost counts twice.
    pub const fn count(&self) -> u64 {
        self.count
    }

    /// The first thing that went wrong.
    pub fn cause(&self) -> &io::Error {
        &self.cause
    }

    pub(super) fn with_count(&self, count: u64) -> Self {
        Self { count, cause: Arc::clone(&self.cause) }
    }
}

impl From<Dropped> for io::Error {
    fn from(dropped: Dropped) -> Self {
        Self::new(dropped.cause.kind(), dropped)
    }
}
