//! Allocates code, writes to it, and synchronises.

use std::ops::Range;

use super::occupancy::Occupancy;
use super::pools::{Block, Pool, Pools};
use super::writer::{self, Writer};
use crate::case::Reason;
use crate::native::memory::{Allocator, Region, Serialiser, Write};
use crate::os;

/// Empty extents go back to the system. Up to this many bytes of them are kept for reuse, so that
/// code which comes and goes costs no system call.
const MOST_KEPT: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Patcher {
    region: Region,
    pools: Pools,
    occupancy: Occupancy,
    pub(crate) allocated_bytes: usize,
    shared: bool,
    /// Whether other threads may be running the code at this moment.
    pub(crate) live: bool,
    serialiser: Serialiser,
    unsynchronised: bool,
}

impl Patcher {
    pub(crate) fn new(region: Region, limit: usize, shared: bool) -> Self {
        Self {
            pools: Pools::new(region.range().start, limit),
            occupancy: Occupancy::new(region.range(), region.extent_size()),
            allocated_bytes: 0,
            region,
            shared,
            live: shared,
            serialiser: Serialiser::detect(),
            unsynchronised: false,
        }
    }

    pub(crate) fn region(&self) -> &Region {
        &self.region
    }

    /// Finds room for `size` bytes. `grown` hears of each chunk that the pool takes, which may have
    /// been another pool's before.
    pub(crate) fn allocate(
        &mut self,
        pool: Pool,
        size: usize,
        alignment: usize,
        grown: impl FnMut(Range<usize>),
    ) -> Result<Block, Reason> {
        let mut block: Option<Block> = self.pools.allocate(pool, size, alignment);
        if block.is_none() {
            block = match self.grow(pool, Allocator::room_for(size, alignment), grown) {
                Err(Reason::CodeSpaceFull) if pool == Pool::Stubs => {
                    self.pools.allocate_anywhere(size, alignment)
                }
                grew => grew.map(|()| self.pools.allocate(pool, size, alignment))?,
            };
        }
        let block: Block = block.ok_or(Reason::CodeSpaceFull)?;
        self.occupancy.add(&block.range());
        self.allocated_bytes += block.range().len();
        Ok(block)
    }

    #[cold]
    fn grow(
        &mut self,
        pool: Pool,
        size: usize,
        grown: impl FnMut(Range<usize>),
    ) -> Result<(), Reason> {
        let chunks = self.pools.claim(size).ok_or(Reason::CodeSpaceFull)?;
        let committed = self.check_writable().and_then(|()| self.region.commit(&chunks));
        // A commit that fails may have done a part.
        self.occupancy.note_committed(&chunks);
        self.pools.give(chunks.clone(), committed.is_ok().then_some(pool));
        committed.map(|()| self.pools.each_chunk(chunks).for_each(grown))
    }

    /// Gives the system every empty extent. One that it refuses stays for later use, and is not
    /// offered again until it has been used.
    #[cold]
    fn shrink(&mut self) -> Result<(), Reason> {
        let mut outcome: Result<(), Reason> = Ok(());
        for empty in self.occupancy.take_empty() {
            self.pools.take_back(&empty);
            // SAFETY: these chunks now have no pool, and are committed again before one gets them.
            outcome = outcome.and(unsafe { self.region.release(&empty) });
        }
        outcome
    }

    /// Fills `blocks` with traps, and lets them be allocated again even if that fails. No thread
    /// may be in them (rule 5).
    pub(crate) fn free(&mut self, blocks: Vec<Block>) -> Result<(), Reason> {
        let trap = |at: Range<usize>| Write::Traps { address: at.start, size: at.len() };
        let traps: Vec<Write<'_>> = blocks.iter().map(Block::range).map(trap).collect();
        // Whatever is written here next is synchronised before it runs.
        let unsynchronised: bool = self.unsynchronised;
        let outcome: Result<(), Reason> = self.write(&traps);
        self.unsynchronised = unsynchronised;
        blocks.into_iter().for_each(|block| self.release(block));
        if self.occupancy.empty_bytes() > MOST_KEPT { outcome.and(self.shrink()) } else { outcome }
    }

    /// Takes back a block that was never written.
    pub(crate) fn release(&mut self, block: Block) {
        self.occupancy.remove(&block.range());
        self.allocated_bytes -= block.range().len();
        self.pools.free(block);
    }

    /// Does `writes` to our own code in order: all of them, or after an error none.
    #[cfg_attr(optimised, inline(always))]
    pub(crate) fn write(&mut self, writes: &[Write<'_>]) -> Result<(), Reason> {
        if writes.is_empty() {
            return Ok(());
        }
        self.check_writable()?;
        self.region.write(writes)?;
        // `mprotect` has already interrupted this thread, and the addresses written are those run.
        self.unsynchronised |= self.region.has_writable_view();
        Ok(())
    }

    /// Does `writes` to the VM's code, as [`writer::write`] does.
    ///
    /// # Safety
    /// Every write lies in code that the VM has attached with this `writer`, and not yet freed.
    pub(crate) unsafe fn write_through(
        &mut self,
        writer: &mut dyn Writer,
        writes: &[Write<'_>],
    ) -> Result<(), Reason> {
        // SAFETY: the caller's promise.
        unsafe { writer::write(writer, writes, &mut self.unsynchronised) }
    }

    /// Returns once every thread that may run the code is sure to see what was written.
    #[inline(always)]
    pub(crate) fn synchronise(&mut self) -> Result<(), Reason> {
        if self.unsynchronised {
            self.serialiser.run();
            if self.shared {
                os::synchronise_cores()?;
            }
            self.unsynchronised = false;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn is_synchronised(&self) -> bool {
        !self.unsynchronised
    }

    /// A forked child may have been left with private pages, which other threads would fault on.
    #[inline]
    fn check_writable(&self) -> Result<(), Reason> {
        self.region.fallback().filter(|_| self.live).map_or(Ok(()), |(_, reason)| Err(reason))
    }
}
