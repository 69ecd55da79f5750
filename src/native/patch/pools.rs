//! Shares a region's addresses out among functions and stubs. It never touches the memory itself.
//!
//! The region is cut into [`Parts`] called **chunks**, and each belongs to one pool or to none. A chunk
//! changes hands only while it is empty, so what an unwinder was told of it holds for as long as a
//! frame can be in it.

use std::ops::Range;

use crate::native::asm::Frame;
use crate::native::memory::{Allocator, MOST_PARTS, Parts};
use crate::os::PAGE;

/// A region that is too small for this many pages has chunks of less than a page.
const FEWEST_CHUNKS: usize = 256;

/// Code of one pool is kept together. Stubs come and go without disturbing the pages of functions,
/// and one unwind record covers all the functions of a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pool {
    Functions(Frame),
    Stubs,
}

impl Pool {
    const COUNT: usize = 4;

    /// What an unwinder is to be told of this pool's chunks.
    pub(crate) fn frame(self) -> Frame {
        match self {
            Self::Functions(frame) => frame,
            Self::Stubs => Frame::Unknown,
        }
    }

    fn index(self) -> usize {
        match self {
            Self::Stubs => 0,
            Self::Functions(frame) => 1 + frame as usize,
        }
    }
}

/// Allocated code space. It is not `Clone`, so it is freed at most once.
#[derive(Debug)]
pub(crate) struct Block {
    range: Range<usize>,
    /// The index of the pool that it is in.
    pool: usize,
}

impl Block {
    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.range.clone()
    }
}

#[derive(Debug)]
pub(super) struct Pools {
    chunks: Parts,
    pools: [Allocator; Pool::COUNT],
    /// The chunks of no pool.
    unowned: Allocator,
}

impl Pools {
    pub(super) fn new(start: usize, limit: usize) -> Self {
        let least = (limit / FEWEST_CHUNKS).clamp(Allocator::GRANULE, PAGE);
        let chunk_size = limit.div_ceil(MOST_PARTS).max(least).next_power_of_two();
        let all = start..start + limit / chunk_size * chunk_size;
        let mut unowned = Allocator::default();
        unowned.free(all.clone());
        Self { chunks: Parts::new(all, chunk_size), pools: Default::default(), unowned }
    }

    /// Finds room in the chunks that `pool` has.
    #[inline]
    pub(super) fn allocate(&mut self, pool: Pool, size: usize, alignment: usize) -> Option<Block> {
        self.allocate_in(pool.index(), size, alignment)
    }

    /// Finds room for a stub among functions. It calls nothing, so no unwinder minds where it is.
    pub(super) fn allocate_anywhere(&mut self, size: usize, alignment: usize) -> Option<Block> {
        (0..Pool::COUNT).find_map(|pool| self.allocate_in(pool, size, alignment))
    }

    #[inline]
    fn allocate_in(&mut self, pool: usize, size: usize, alignment: usize) -> Option<Block> {
        Some(Block { range: self.pools[pool].allocate(size, alignment)?, pool })
    }

    pub(super) fn free(&mut self, block: Block) {
        self.pools[block.pool].free(block.range);
    }

    /// Takes neighbouring chunks of at least `size` bytes in all, for [`give`](Self::give).
    pub(super) fn claim(&mut self, size: usize) -> Option<Range<usize>> {
        if self.unowned.at_least(size).next().is_none() {
            self.take_back_empty_chunks();
        }
        let free = self.unowned.at_least(size).next()?;
        self.unowned.allocate_within(&self.chunks.around(&(free.start..free.start + size)))
    }

    /// Gives claimed `chunks` to a pool, or back to none.
    pub(super) fn give(&mut self, chunks: Range<usize>, pool: Option<Pool>) {
        pool.map_or(&mut self.unowned, |pool| &mut self.pools[pool.index()]).free(chunks);
    }

    pub(super) fn each_chunk(&self, chunks: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.chunks.numbers(&chunks).map(|number| self.chunks.addresses(number..number + 1))
    }

    /// Takes `chunks`, which hold no block, from whichever pools have them.
    pub(super) fn take_back(&mut self, chunks: &Range<usize>) {
        for pool in &mut self.pools {
            while let Some(part) = pool.allocate_within(chunks) {
                self.unowned.free(part);
            }
        }
    }

    fn take_back_empty_chunks(&mut self) {
        let smallest = self.chunks.size().min(PAGE);
        let free: Vec<_> = self.pools.iter().flat_map(|pool| pool.at_least(smallest)).collect();
        free.iter().for_each(|free| self.take_back(&self.chunks.within(free)));
    }
}
