//! Sets of a slab's positions, which are walked at a cost that follows their members alone.

use std::iter::successors;

use super::Number;

/// What one visit of a collector covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    All,
    /// The words that the collector has not yet called old, and the sites that have one as their name.
    Young,
}

/// The numbers of a [`Slab`](super::Slab) that are in use, and which of them are young.
#[derive(Default)]
pub(crate) struct Census {
    live: Positions,
    young: Positions,
}

impl Census {
    /// Counts a new record as young, or an old one as young again.
    #[inline]
    pub(crate) fn add(&mut self, number: impl Number) {
        self.live.insert(number.position());
        self.young.insert(number.position());
    }

    #[inline]
    pub(crate) fn make_old(&mut self, number: impl Number) {
        self.young.remove(number.position());
    }

    #[inline]
    pub(crate) fn remove(&mut self, number: impl Number) {
        self.live.remove(number.position());
        self.young.remove(number.position());
    }

    #[inline]
    pub(crate) fn is_young(&self, number: impl Number) -> bool {
        self.young.contains(number.position())
    }

    pub(crate) fn positions(&self, scope: Scope) -> impl Iterator<Item = usize> {
        if scope == Scope::All { self.live.iter() } else { self.young.iter() }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.live.heap_bytes() + self.young.heap_bytes()
    }
}

/// A bit for each position, and one for each word of those that is not zero. So a walk takes one
/// step for 4,096 empty positions.
#[derive(Default)]
pub(crate) struct Positions {
    bits: Vec<u64>,
    summary: Vec<u64>,
}

impl Positions {
    #[inline]
    pub(crate) fn insert(&mut self, position: usize) {
        if position / 64 >= self.bits.len() {
            self.grow_to(position);
        }
        self.bits[position / 64] |= 1 << (position % 64);
        self.summary[position / 4096] |= 1 << (position / 64 % 64);
    }

    #[cold]
    fn grow_to(&mut self, position: usize) {
        self.bits.resize(position / 64 + 1, 0);
        self.summary.resize(position / 4096 + 1, 0);
    }

    #[inline]
    pub(crate) fn contains(&self, position: usize) -> bool {
        self.bits.get(position / 64).is_some_and(|word| word >> (position % 64) & 1 != 0)
    }

    #[inline]
    pub(crate) fn remove(&mut self, position: usize) {
        let Some(word) = self.bits.get_mut(position / 64) else { return };
        *word &= !(1 << (position % 64));
        if *word == 0 {
            self.summary[position / 4096] &= !(1 << (position / 64 % 64));
        }
    }

    /// In ascending order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = usize> {
        let words = self.summary.iter().enumerate().flat_map(|(at, &word)| ones(at, word));
        words.flat_map(|at| ones(at, self.bits[at]))
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        8 * (self.bits.capacity() + self.summary.capacity())
    }
}

/// The positions that are set in `word`, which is at `index` of its array.
pub(crate) fn ones(index: usize, word: u64) -> impl Iterator<Item = usize> {
    let rest = successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
    rest.take_while(|&rest| rest != 0).map(move |rest| 64 * index + rest.trailing_zeros() as usize)
}
