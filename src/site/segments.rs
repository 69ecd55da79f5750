//! An array that grows while other threads read it, because its items never move.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use crate::sync::{AtomicUsize, Ordering};

/// The first segment has 256 items, and each further one doubles the array.
#[derive(Default)]
pub(super) struct Segments<T> {
    /// For each segment, the address that item 0 would have if the segment reached back to it.
    bases: [AtomicUsize; 25],
    len: AtomicUsize,
    items: PhantomData<T>,
}

#[inline(always)]
fn segment_of(position: usize) -> usize {
    (position | 255).ilog2() as usize - 7
}

fn positions_in(segment: usize) -> Range<usize> {
    (if segment == 0 { 0 } else { 128 << segment })..256 << segment
}

impl<T> Segments<T> {
    pub(super) fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    /// The item at `position` is that many items from this address, and so are its neighbours.
    #[inline(always)]
    pub(super) fn base(&self, position: usize) -> usize {
        self.bases[segment_of(position)].load(Ordering::Relaxed)
    }

    #[inline(always)]
    fn address(&self, position: usize) -> *mut T {
        self.base(position).wrapping_add(position * size_of::<T>()) as *mut T
    }

    #[inline(always)]
    pub(super) fn get(&self, position: usize) -> Option<&T> {
        // SAFETY: an item is written before `len` covers it, and stays until the array is dropped.
        (position < self.len.load(Ordering::Acquire)).then(|| unsafe { &*self.address(position) })
    }

    /// # Safety
    /// No other thread is pushing.
    pub(super) unsafe fn push(&self, item: T) {
        let position = self.len();
        let positions = positions_in(segment_of(position));
        if position == positions.start {
            // It is left unwritten, so that a page which no item has reached takes no memory.
            let start = Box::into_raw(Box::<[T]>::new_uninit_slice(positions.len())).cast::<T>();
            let base = (start as usize).wrapping_sub(position * size_of::<T>());
            self.bases[segment_of(position)].store(base, Ordering::Relaxed);
        }
        // SAFETY: the address is in a segment, and no reader goes beyond `len`.
        unsafe { self.address(position).write(item) };
        self.len.store(position + 1, Ordering::Release);
    }
}

impl<T> Drop for Segments<T> {
    /// Items are atomics, which have nothing to drop.
    fn drop(&mut self) {
        for positions in (0..).map(positions_in).take_while(|it| it.start < self.len()) {
            let start: *mut MaybeUninit<T> = self.address(positions.start).cast();
            let segment = std::ptr::slice_from_raw_parts_mut(start, positions.len());
            // SAFETY: `push` made this box.
            drop(unsafe { Box::from_raw(segment) });
        }
    }
}
