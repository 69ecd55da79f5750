//! The latest events, in memory.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};

use super::{Event, Sink, lock};

/// Keeps the latest events. Clones share one ring: give one to the cache, and read from another.
///
/// ```
/// let ring = icpatch::trace::Ring::new(1000);
/// let sink = ring.clone(); // for `Options::sink`
/// assert!(ring.events().is_empty());
/// ```
#[derive(Clone, Debug)]
pub struct Ring {
    capacity: usize,
    shared: Arc<Mutex<Contents>>,
}

#[derive(Debug, Default)]
struct Contents {
    events: VecDeque<Event>,
    overwritten: u64,
}

impl Ring {
    /// A ring that holds up to `capacity` events. It takes memory only as it fills.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, shared: Arc::default() }
    }

    /// A copy of the events, oldest first.
    pub fn events(&self) -> Vec<Event> {
        lock(&self.shared).events.iter().cloned().collect()
    }

    /// Removes the events and returns them, oldest first.
    pub fn take(&self) -> Vec<Event> {
        lock(&self.shared).events.drain(..).collect()
    }

    /// How many events have made way for later ones.
    pub fn overwritten(&self) -> u64 {
        lock(&self.shared).overwritten
    }
}

impl Sink for Ring {
    fn record(&mut self, event: &Event) -> io::Result<()> {
        let mut contents = lock(&self.shared);
        if contents.events.len() == self.capacity {
            contents.overwritten += 1;
            if contents.events.pop_front().is_none() {
                return Ok(());
            }
        }
        contents.events.push_back(event.clone());
        Ok(())
    }
}
