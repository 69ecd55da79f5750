//! Numbered records, in chunks, so that growth neither copies them nor doubles their memory.

use std::ops::{Index, IndexMut};

const CHUNK: usize = 1024;

/// A record stays in place when its number is released, until the number is used again.
#[derive(Debug)]
pub(super) struct Slab<T> {
    chunks: Vec<Vec<T>>,
    len: usize,
    released: Vec<u32>,
}

impl<T> Slab<T> {
    pub(super) const fn new() -> Self {
        Self { chunks: Vec::new(), len: 0, released: Vec::new() }
    }

    /// Whether `count` more records can be numbered. `u32::MAX` is never a number.
    pub(super) fn has_room_for(&self, count: usize) -> bool {
        self.len - self.released.len() + count < u32::MAX as usize
    }

    /// Adds the record that `make` gives, which sees the one that it replaces.
    #[inline]
    pub(super) fn add(&mut self, make: impl FnOnce(Option<&T>) -> T) -> u32 {
        if let Some(number) = self.released.pop() {
            self[number] = make(Some(&self[number]));
            return number;
        }
        if self.len.is_multiple_of(CHUNK) {
            // The first chunk grows by doubling, which keeps a small cache small.
            self.chunks.push(Vec::with_capacity(self.len.min(CHUNK)));
        }
        self.chunks[self.len / CHUNK].push(make(None));
        self.len += 1;
        (self.len - 1) as u32
    }

    #[inline]
    pub(super) fn release(&mut self, number: u32) {
        self.released.push(number);
    }

    #[inline]
    pub(super) fn get(&self, number: u32) -> Option<&T> {
        self.chunks.get(number as usize / CHUNK)?.get(number as usize % CHUNK)
    }

    /// Every record, released or not.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(self.chunks.iter().flatten())
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.chunks.iter().map(heap_bytes).sum::<usize>() + heap_bytes(&self.released)
    }
}

pub(super) fn heap_bytes<T>(vector: &Vec<T>) -> usize {
    vector.capacity() * size_of::<T>()
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        &self.chunks[number as usize / CHUNK][number as usize % CHUNK]
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut T {
        &mut self.chunks[number as usize / CHUNK][number as usize % CHUNK]
    }
}
