//! Where data cells live: they never move, and a number finds one without a lock.
//!
//! Segment `n` has the `1 << n` cells whose numbers have `n` as their highest bit.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::DataCell;
use crate::model::CellIndex;
use crate::sync::{AtomicPtr, Ordering};

/// A cell in a cache line of its own, so that a hit reads only one.
#[repr(align(64))]
struct Line(DataCell);

/// The readers' side. For each segment, where cell 0 would be if the segment reached back to it.
pub(crate) struct Directory([AtomicPtr<Line>; 32]);

impl Directory {
    #[inline(always)]
    fn address(&self, cell: CellIndex) -> *mut Line {
        let number = cell.to_bits();
        self.0[number.ilog2() as usize].load(Ordering::Acquire).wrapping_add(number as usize)
    }

    /// # Safety
    /// The cell has been added, and is not freed while the result is used.
    #[inline(always)]
    pub(crate) unsafe fn get(&self, cell: CellIndex) -> &DataCell {
        // SAFETY: the caller's promise.
        unsafe { &(*self.address(cell)).0 }
    }
}

/// The side of whoever holds the cache's lock.
pub(super) struct Arena {
    directory: Arc<Directory>,
    /// Only their capacity is used, so a page that no cell has reached is never touched.
    segments: Vec<Vec<MaybeUninit<Line>>>,
}

impl Arena {
    pub(super) fn new() -> Self {
        let directory = Directory(std::array::from_fn(|_| AtomicPtr::new(std::ptr::null_mut())));
        Self { directory: Arc::new(directory), segments: Vec::new() }
    }

    pub(super) fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    /// # Safety
    /// Nothing refers to an earlier cell with this number.
    pub(super) unsafe fn put(&mut self, number: CellIndex, cell: DataCell) {
        for segment in self.segments.len()..=number.to_bits().ilog2() as usize {
            let mut cells: Vec<MaybeUninit<Line>> = Vec::with_capacity(1 << segment);
            let origin = cells.as_mut_ptr().wrapping_sub(1 << segment).cast();
            self.directory.0[segment].store(origin, Ordering::Release);
            self.segments.push(cells);
        }
        // SAFETY: the address is in a segment, and the caller says that it is not in use.
        unsafe { self.directory.address(number).write(Line(cell)) }
    }
}
