//! Which cases are worth a place in a table.
//!
//! Most maps that a megamorphic site sees once never come again, and learning one costs many slow
//! accesses. So after the first few hundred, a case is learnt only when one site sees it twice.
//!
//! Each sighting sets two bits, chosen by a hash. After 8,192 sightings the bits are cleared, and the hash
//! changes. So a set of cases that is too large to be seen twice in that time still gets in, by bits that
//! happen to be set: a different thirtieth of it in each pass.

// A lost update costs only one more sighting, so these need no order and no model checker.
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Level;
use crate::case::Selector;

const BITS: u32 = 1 << 16;
const SIGHTINGS_PER_ROUND: u32 = BITS / 8;

pub(crate) struct Filter {
    seen: [AtomicU32; (BITS / u32::BITS) as usize],
    sightings: AtomicU32,
    /// How many cases are learnt at first sight.
    free: u32,
}

impl Filter {
    pub(crate) fn new(free: u32) -> Self {
        Self { seen: std::array::from_fn(|_| AtomicU32::new(0)), sightings: 0.into(), free }
    }

    /// Notes a sighting of a case that its table lacks, and says whether to learn it.
    pub(crate) fn admits(&self, case: &Selector) -> bool {
        let (sightings, level) = (self.sightings.load(Relaxed), Level::BOTH[1]);
        let round = sightings / SIGHTINGS_PER_ROUND;
        let hash = level
            .hash(&Selector { site: case.site ^ round.wrapping_mul(0x9e37_79b1), ..*case })
            >> 43;
        let word = &self.seen[hash as usize >> 10];
        let mask = 1 << (hash % 32) | 1 << (hash / 32 % 32);
        if word.load(Relaxed) & mask == mask {
            return true;
        }
        word.store(word.load(Relaxed) | mask, Relaxed);
        self.sightings.store(sightings.wrapping_add(1), Relaxed);
        if sightings % SIGHTINGS_PER_ROUND == SIGHTINGS_PER_ROUND - 1 {
            self.forget();
        }
        sightings < self.free
    }

    pub(crate) fn forget(&self) {
        self.seen.iter().for_each(|word| word.store(0, Relaxed));
    }
}
