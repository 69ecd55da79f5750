//! Which records a collector has to see, at a cost that follows those alone.

use std::iter::successors;

/// What one visit covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    All,
    /// What has taken a reference that the collector has not yet called old.
    Young,
}

/// The positions of a [`Slab`](super::Slab) that are in use, and which of them are young.
#[derive(Default)]
pub(crate) struct Census {
    live: Positions,
    young: Positions,
}

impl Census {
    #[inline]
    pub(crate) fn add(&mut self, position: usize) {
        self.live.insert(position);
        self.young.insert(position);
    }

    pub(crate) fn remove(&mut self, position: usize) {
        self.live.remove(position);
        self.young.remove(position);
    }

    #[inline(always)]
    pub(crate) fn make_young(&mut self, position: usize) {
        if !self.is_young(position) {
            self.young.insert(position);
        }
    }

    pub(crate) fn make_old(&mut self, position: usize) {
        self.young.remove(position);
    }

    #[inline]
    pub(crate) fn is_young(&self, position: usize) -> bool {
        self.young.bits.get(position / 64).is_some_and(|word| word >> (position % 64) & 1 == 1)
    }

    /// In ascending order.
    pub(crate) fn positions(&self, scope: Scope) -> impl Iterator<Item = usize> {
        let Positions { bits, summary } =
            if scope == Scope::All { &self.live } else { &self.young };
        let words = summary.iter().enumerate().flat_map(|(at, &word)| ones(at, word));
        words.flat_map(|at| ones(at, bits[at]))
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        [&self.live, &self.young]
            .map(|it| 8 * (it.bits.capacity() + it.summary.capacity()))
            .iter()
            .sum()
    }
}

/// A bit for each position, and one for each word of those that is not zero. So a walk takes one
/// step for 4,096 empty positions.
#[derive(Default)]
struct Positions {
    bits: Vec<u64>,
    summary: Vec<u64>,
}

impl Positions {
    #[inline]
    fn insert(&mut self, position: usize) {
        if position / 64 >= self.bits.len() {
            self.bits.resize(position / 64 + 1, 0);
            self.summary.resize(position / 4096 + 1, 0);
        }
        self.bits[position / 64] |= 1 << (position % 64);
        self.summary[position / 4096] |= 1 << (position / 64 % 64);
    }

    fn remove(&mut self, position: usize) {
        self.bits[position / 64] &= !(1 << (position % 64));
        if self.bits[position / 64] == 0 {
            self.summary[position / 4096] &= !(1 << (position / 64 % 64));
        }
    }
}

/// The positions that are set in `word`, which is at `index` of its array.
fn ones(index: usize, word: u64) -> impl Iterator<Item = usize> {
    let rest = successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
    rest.take_while(|&rest| rest != 0).map(move |rest| 64 * index + rest.trailing_zeros() as usize)
}
