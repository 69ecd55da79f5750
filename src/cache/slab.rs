//! Numbered records, whose numbers are used again.

use std::ops::{Index, IndexMut};

/// A record stays in place when its number is released, until the number is used again.
#[derive(Debug)]
pub(super) struct Slab<T> {
    records: Vec<T>,
    released: Vec<u32>,
}

impl<T> Slab<T> {
    pub(super) const fn new() -> Self {
        Self { records: Vec::new(), released: Vec::new() }
    }

    /// Whether `count` more records can be numbered. `u32::MAX` is never a number.
    pub(super) fn has_room_for(&self, count: usize) -> bool {
        self.records.len() - self.released.len() + count < u32::MAX as usize
    }

    /// Adds the record that `make` gives, which sees the one that it replaces.
    #[inline(always)]
    pub(super) fn add(&mut self, make: impl FnOnce(Option<&T>) -> T) -> u32 {
        if let Some(number) = self.released.pop() {
            let record: &mut T = &mut self[number];
            *record = make(Some(record));
            return number;
        }
        let len: usize = self.records.len();
        if len == self.records.capacity() {
            // Doubling would waste up to half of a large slab, and those are remapped, not copied.
            self.records.reserve_exact((len / 8).max(len.min(4096)).max(4));
        }
        self.records.push(make(None));
        len as u32
    }

    #[inline]
    pub(super) fn release(&mut self, number: u32) {
        self.released.push(number);
    }

    #[inline]
    pub(super) fn get(&self, number: u32) -> Option<&T> {
        self.records.get(number as usize)
    }

    /// Every record, released or not.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.records)
    }

    pub(super) fn heap_bytes(&self) -> usize {
        heap_bytes(&self.records) + heap_bytes(&self.released)
    }
}

pub(super) fn heap_bytes<T>(vector: &Vec<T>) -> usize {
    vector.capacity() * size_of::<T>()
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        &self.records[number as usize]
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut T {
        &mut self.records[number as usize]
    }
}
