//! Numbered records, whose positions are used again.

use std::ops::{Index, IndexMut};

use super::Number;

pub(crate) struct Slab<N, T> {
    records: Vec<Option<T>>,
    vacant: Vec<N>,
}

impl<N: Number, T> Slab<N, T> {
    pub(crate) const fn new() -> Self {
        Self { records: Vec::new(), vacant: Vec::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.records.len() - self.vacant.len()
    }

    /// Whether `count` more records can be numbered. `u32::MAX` is never a position.
    pub(crate) fn has_room_for(&self, count: usize) -> bool {
        self.len() + count < u32::MAX as usize
    }

    /// The number that the next record gets.
    #[inline]
    pub(crate) fn next(&self) -> N {
        self.vacant.last().copied().unwrap_or(N::at(self.records.len()))
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, record: T) -> N {
        if let Some(number) = self.vacant.pop() {
            self.records[number.position()] = Some(record);
            return number;
        }
        let len = self.records.len();
        if len == self.records.capacity() {
            // Doubling would waste up to half of a large slab, and those are remapped, not copied.
            self.records.reserve_exact((len / 8).max(len.min(4096)).max(4));
        }
        self.records.push(Some(record));
        N::at(len)
    }

    #[inline]
    pub(crate) fn remove(&mut self, number: N) -> T {
        self.vacant.push(number);
        self.records[number.position()].take().expect("a record is removed once")
    }

    #[inline]
    pub(crate) fn get(&self, number: N) -> Option<&T> {
        self.records.get(number.position())?.as_ref()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.records.iter().enumerate().filter_map(|(at, record)| Some((at, record.as_ref()?)))
    }

    /// `owned` gives the bytes that a record points to.
    pub(crate) fn heap_bytes(&self, owned: impl Fn(&T) -> usize) -> usize {
        self.records.capacity() * size_of::<Option<T>>()
            + self.vacant.capacity() * size_of::<N>()
            + self.iter().map(|(_, record)| owned(record)).sum::<usize>()
    }
}

impl<N: Number, T> Index<N> for Slab<N, T> {
    type Output = T;

    #[inline]
    fn index(&self, number: N) -> &T {
        self.get(number).expect("a live record")
    }
}

impl<N: Number, T> IndexMut<N> for Slab<N, T> {
    #[inline(always)]
    fn index_mut(&mut self, number: N) -> &mut T {
        self.records[number.position()].as_mut().expect("a live record")
    }
}
