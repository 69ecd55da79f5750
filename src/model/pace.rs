//! Waits that nothing counts down, so that a thread can keep them without a lock or a shared write.
//!
//! Each miss draws a [`Turn`], and a [`Pace`] says which turns try to learn.

use super::Map;

/// Turns go round in steps of the golden ratio. So those under a limit come at even odds, never far
/// apart, and in no rhythm that receivers could keep.
#[derive(Clone, Copy)]
pub(crate) struct Turn(pub(crate) u32);

impl Turn {
    /// Threads start in steps of another irrational ratio.
    pub(crate) const fn first_of(thread: u32) -> Self {
        Self(thread.wrapping_mul(0x6a09_e667))
    }

    #[inline(always)]
    pub(crate) const fn next(self) -> Self {
        Self(self.0.wrapping_add(0x9e37_79b9))
    }

    /// Whether a megamorphic site that keeps missing is to try resting.
    #[inline]
    pub(crate) const fn is_for_resting(self) -> bool {
        (self.0 as u64) < TURNS / REST
    }

    /// How many misses a site with a fallback lets pass there, and the turn of the one that stands
    /// for them all.
    pub(crate) const fn with_passes(self) -> (u32, Self) {
        (PASSES * 3 / 4 + self.0 / (u32::MAX / (PASSES / 2)), Self(self.0 / PASSES))
    }
}

const TURNS: u64 = 1 << u32::BITS;

/// A map that could not be cached is tried at one turn in this many.
const RETRY: u64 = 32;

/// Likewise. Leaving a stub and building another is a small share of so many misses.
const REST: u64 = 8192;

/// On average.
const PASSES: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pace {
    /// The turns under this may try to learn.
    limit: u64,
    /// The [groups](group) of the maps that could not be cached.
    refused: u8,
}

impl Pace {
    pub(crate) const FULL: Self = Self::new(1, 0);
    pub(crate) const NEVER: Self = Self { limit: 0, refused: 0 };

    /// One turn in `period` may try.
    #[inline]
    pub(crate) const fn new(period: u64, refused: u8) -> Self {
        // Nearly every miss has the period 1, and is spared a division.
        Self { limit: if period == 1 { TURNS } else { TURNS / period }, refused }
    }

    #[inline(always)]
    pub(crate) fn has_refused(self, map: Option<Map>) -> bool {
        self.refused & group(map) != 0
    }

    #[inline(always)]
    pub(crate) fn waits(self, map: Option<Map>, turn: Turn) -> bool {
        let turn = u64::from(turn.0);
        turn >= self.limit || turn >= TURNS / RETRY && self.has_refused(map)
    }
}

#[inline(always)]
pub(crate) fn scatter(word: u64) -> u8 {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

/// One of eight bits. It stands in for a map, which a collector would have to see.
#[inline(always)]
pub(crate) fn group(map: Option<Map>) -> u8 {
    1 << (scatter(map.map_or(0, |map| map.0)) >> 5)
}
