//! Which parts of a region have memory behind them.
//!
//! Memory is taken, given back and remapped in whole **extents**. The first few are pages, and a
//! region has at most [`MOST_PARTS`] others, which bounds its mappings whatever the pattern of use.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use super::Parts;

/// Far below the 65,530 mappings that Linux allows a process by default.
pub(crate) const MOST_PARTS: usize = 4096;
const SMALLEST: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Untouched,
    /// Holds code and traps.
    Committed,
    /// Was given back, and may not be readable.
    Released,
}

/// The states are atomic because a thread that forks reads them. The fork latch orders that.
#[derive(Debug)]
pub(super) struct Extents {
    pub(super) parts: Parts,
    states: Box<[AtomicU8]>,
    /// Whether an extent has ever been replaced by a copy in a file.
    pub(super) has_copies: AtomicBool,
}

impl Extents {
    pub(super) fn new(region: Range<usize>) -> Self {
        let size = region.len().div_ceil(MOST_PARTS).next_power_of_two().max(SMALLEST);
        let untouched = |_| AtomicU8::new(State::Untouched as u8);
        let parts = Parts::new(region.clone(), size);
        let states = parts.numbers(&region).map(untouched).collect();
        Self { parts, states, has_copies: AtomicBool::new(false) }
    }

    /// The longest stretches in `state`, among the extents that `range` touches.
    pub(super) fn stretches(
        &self,
        range: &Range<usize>,
        state: State,
    ) -> impl Iterator<Item = Range<usize>> + use<'_> {
        let mut numbers = self.parts.numbers(range);
        let end = numbers.end;
        let matches = move |number: &usize| self.states[*number].load(Relaxed) == state as u8;
        std::iter::from_fn(move || {
            let first = numbers.find(matches)?;
            let beyond = numbers.find(|number| !matches(number)).unwrap_or(end);
            Some(self.parts.addresses(first..beyond))
        })
    }

    pub(super) fn are_committed(&self, range: &Range<usize>) -> bool {
        let states = &self.states[self.parts.numbers(range)];
        states.iter().all(|state| state.load(Relaxed) == State::Committed as u8)
    }

    pub(super) fn set(&self, range: &Range<usize>, state: State) {
        let states = &self.states[self.parts.numbers(range)];
        states.iter().for_each(|old| old.store(state as u8, Relaxed));
    }
}
