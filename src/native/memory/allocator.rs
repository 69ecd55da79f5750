//! Hands out ranges of addresses, best fit first. It never touches the memory itself.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The free ranges of one pool. Neighbours merge, so freed code can serve any size.
#[derive(Debug, Default)]
pub(crate) struct Allocator {
    end_by_start: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
}

impl Allocator {
    /// Every block starts and ends on a multiple of this.
    pub(crate) const GRANULE: usize = 16;

    /// The size of free range that is sure to hold such a block.
    pub(crate) fn room_for(size: usize, alignment: usize) -> usize {
        size.max(1).next_multiple_of(Self::GRANULE) + alignment.saturating_sub(Self::GRANULE)
    }

    pub(crate) fn allocate(&mut self, size: usize, alignment: usize) -> Option<Range<usize>> {
        let &(room, free) = self.by_size.range((Self::room_for(size, alignment), 0)..).next()?;
        let start = free.next_multiple_of(alignment.max(1));
        let block = start..start + Self::room_for(size, 1);
        self.take(free..free + room, &block);
        Some(block)
    }

    /// Allocates the last free stretch of `range`, if any of `range` is free.
    pub(crate) fn allocate_within(&mut self, range: &Range<usize>) -> Option<Range<usize>> {
        let (&start, &end) = self.end_by_start.range(..range.end).next_back()?;
        let part = start.max(range.start)..end.min(range.end);
        if part.is_empty() {
            return None;
        }
        self.take(start..end, &part);
        Some(part)
    }

    /// The free ranges of `size` bytes or more.
    pub(crate) fn at_least(&self, size: usize) -> impl Iterator<Item = Range<usize>> {
        self.by_size.range((size, 0)..).map(|&(size, start)| start..start + size)
    }

    /// Allocates `block`, which is part of the free range `free`.
    #[inline(always)]
    fn take(&mut self, free: Range<usize>, block: &Range<usize>) {
        self.remove(free.clone());
        self.insert(free.start..block.start);
        self.insert(block.end..free.end);
    }

    pub(crate) fn free(&mut self, mut block: Range<usize>) {
        if let Some((&start, &end)) = self.end_by_start.range(..block.start).next_back()
            && end == block.start
        {
            self.remove(start..end);
            block.start = start;
        }
        if let Some(&end) = self.end_by_start.get(&block.end) {
            self.remove(block.end..end);
            block.end = end;
        }
        self.insert(block);
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.end_by_start.insert(range.start, range.end);
            self.by_size.insert((range.len(), range.start));
        }
    }

    fn remove(&mut self, range: Range<usize>) {
        self.end_by_start.remove(&range.start);
        self.by_size.remove(&(range.len(), range.start));
    }
}
