//! Numbered records, whose positions are used again.

use std::ops::{Index, IndexMut};

use super::Number;

/// A slab that is no larger than this keeps its memory.
const SMALL: usize = 256;

pub(crate) struct Slab<N, T> {
    records: Vec<Option<T>>,
    /// The last of these is a position in `records`. Earlier ones may be beyond its end.
    vacant: Vec<N>,
    len: usize,
}

impl<N, T> Default for Slab<N, T> {
    fn default() -> Self {
        Self { records: Vec::new(), vacant: Vec::new(), len: 0 }
    }
}

impl<N: Number, T> Slab<N, T> {
    /// Whether `count` more records can be numbered. A position has 30 bits.
    pub(crate) fn has_room_for(&self, count: usize) -> bool {
        self.len + count < 1 << 30
    }

    /// The number that the next record gets.
    pub(crate) fn next(&self) -> N {
        self.vacant.last().copied().unwrap_or(N::at(self.records.len()))
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, record: T) -> N {
        self.len += 1;
        if let Some(number) = self.vacant.pop() {
            self.records[number.position()] = Some(record);
            self.skip_lost_positions();
            return number;
        }
        let len = self.records.len();
        if len == self.records.capacity() {
            self.grow();
        }
        self.records.push(Some(record));
        N::at(len)
    }

    #[cold]
    fn grow(&mut self) {
        // Doubling would waste up to half of a large slab, and those are remapped, not copied.
        let len = self.records.len();
        self.records.reserve_exact((len / 8).max(len.min(4096)).max(4));
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, number: N) -> T {
        let record = self.records[number.position()].take().expect("a record is removed once");
        self.len -= 1;
        self.vacant.push(number);
        if self.records.capacity() > SMALL && number.position() + 1 == self.records.len() {
            self.trim();
        }
        record
    }

    /// Drops the vacant positions at the end, and gives memory back once half of it is unused.
    #[inline(never)]
    fn trim(&mut self) {
        while self.records.pop_if(|last| last.is_none()).is_some() {}
        if self.records.len() < self.records.capacity() / 2 {
            self.vacant.retain(|it| it.position() < self.records.len());
            self.vacant.shrink_to_fit();
            self.records.shrink_to(self.records.len() * 3 / 2);
        }
        self.skip_lost_positions();
    }

    fn skip_lost_positions(&mut self) {
        while self.vacant.pop_if(|it| it.position() >= self.records.len()).is_some() {}
    }

    pub(crate) fn get(&self, number: N) -> Option<&T> {
        self.records.get(number.position())?.as_ref()
    }

    /// `owned` gives the bytes that a record points to.
    pub(crate) fn heap_bytes(&self, owned: impl Fn(&T) -> usize) -> usize {
        self.records.capacity() * size_of::<Option<T>>()
            + self.vacant.capacity() * size_of::<N>()
            + self.records.iter().flatten().map(owned).sum::<usize>()
    }
}

impl<N: Number, T> Index<N> for Slab<N, T> {
    type Output = T;

    fn index(&self, number: N) -> &T {
        self.get(number).expect("a live record")
    }
}

impl<N: Number, T> IndexMut<N> for Slab<N, T> {
    fn index_mut(&mut self, number: N) -> &mut T {
        self.records[number.position()].as_mut().expect("a live record")
    }
}
