//! Allocates code, writes to it, and synchronises.

use std::ops::Range;

use super::Writer;
use crate::asm::TRAP;
use crate::memory::{self, Allocator, Region, Serialiser};
use crate::model::{Frame, Reason, Strategy};
use crate::os;

/// Code of one pool is kept together. Stubs come and go without disturbing the pages of functions,
/// and one unwind record covers all the functions of a frame shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pool {
    Functions(Frame),
    Stubs,
}

impl Pool {
    const COUNT: usize = 4;

    fn index(self) -> usize {
        match self {
            Self::Functions(Frame::Unknown) => 0,
            Self::Functions(Frame::Leaf) => 1,
            Self::Functions(Frame::Pointer) => 2,
            Self::Stubs => 3,
        }
    }
}

/// Allocated code space. It is not `Clone`, so it is freed at most once.
#[derive(Debug)]
pub(crate) struct Block {
    range: Range<usize>,
    pool: Pool,
}

impl Block {
    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.range.clone()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Write<'a> {
    /// One store of 1, 4 or 8 bytes, which a running thread sees whole or not at all.
    Field { address: usize, bits: u64, width: usize },
    /// Code that nothing is running yet.
    Code { address: usize, bytes: &'a [u8] },
    /// Code that nothing runs any more.
    Traps { address: usize, size: usize },
}

impl Write<'_> {
    #[inline]
    fn range(&self) -> Range<usize> {
        match *self {
            Self::Field { address, width: size, .. } | Self::Traps { address, size } => {
                address..address + size
            }
            Self::Code { address, bytes } => address..address + bytes.len(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Patcher {
    region: Region,
    pools: [Allocator; Pool::COUNT],
    /// The part of the limit that no pool has taken yet.
    unclaimed: Range<usize>,
    allocated: usize,
    shared: bool,
    /// Whether other threads may be running the code at this moment.
    pub(crate) live: bool,
    serialiser: Serialiser,
    unsynchronised: bool,
}

impl Patcher {
    pub(crate) fn new(region: Region, limit: usize, shared: bool) -> Self {
        let start: usize = region.range().start;
        Self {
            region,
            pools: Default::default(),
            unclaimed: start..start + limit / Allocator::GRANULE * Allocator::GRANULE,
            allocated: 0,
            shared,
            live: shared,
            serialiser: Serialiser::detect(),
            unsynchronised: false,
        }
    }

    pub(crate) fn strategy(&self) -> Strategy {
        self.region.strategy()
    }

    pub(crate) fn range(&self) -> Range<usize> {
        self.region.range()
    }

    pub(crate) fn fallback(&self) -> Option<(Strategy, Reason)> {
        self.region.fallback()
    }

    pub(crate) fn allocated_bytes(&self) -> usize {
        self.allocated
    }

    /// Finds room for `size` bytes. `grown` hears of each new chunk that the pool takes.
    pub(crate) fn allocate(
        &mut self,
        pool: Pool,
        size: usize,
        alignment: usize,
        grown: impl FnOnce(Range<usize>),
    ) -> Result<Block, Reason> {
        let mut found: Option<Range<usize>> = self.pools[pool.index()].allocate(size, alignment);
        if found.is_none() {
            let chunk: Range<usize> = self.claim(Allocator::room_for(size, alignment))?;
            grown(chunk.clone());
            self.pools[pool.index()].free(chunk);
            found = self.pools[pool.index()].allocate(size, alignment);
        }
        let range: Range<usize> = found.ok_or(Reason::CodeSpaceFull)?;
        self.allocated += range.len();
        Ok(Block { range, pool })
    }

    /// Chunks grow with the code, so that there are few, but leave room for the other pools.
    fn claim(&mut self, needed: usize) -> Result<Range<usize>, Reason> {
        if needed > self.unclaimed.len() {
            return Err(Reason::CodeSpaceFull);
        }
        let claimed: usize = self.unclaimed.start - self.region.range().start;
        let wanted: usize = (claimed / 16).max(64 << 10).min(self.unclaimed.len() / 8);
        let size: usize = needed.max(wanted / Allocator::GRANULE * Allocator::GRANULE);
        let chunk: Range<usize> = self.unclaimed.start..self.unclaimed.start + size;
        self.check_writable()?;
        self.region.commit(chunk.clone(), TRAP)?;
        self.unclaimed.start = chunk.end;
        Ok(chunk)
    }

    /// Fills `blocks` with traps, and lets them be allocated again even if that fails. No thread
    /// may be in them (rule 5).
    pub(crate) fn free(&mut self, blocks: Vec<Block>) -> Result<(), Reason> {
        let traps: Vec<Write<'_>> = blocks
            .iter()
            .map(|block| Write::Traps { address: block.range.start, size: block.range.len() })
            .collect();
        // Whatever is written here next is synchronised before it runs.
        let unsynchronised: bool = self.unsynchronised;
        let outcome: Result<(), Reason> = self.write(&traps);
        self.unsynchronised = unsynchronised;
        blocks.into_iter().for_each(|block| self.release(block));
        outcome
    }

    /// Takes back a block that was never written.
    pub(crate) fn release(&mut self, block: Block) {
        self.allocated -= block.range.len();
        self.pools[block.pool.index()].free(block.range);
    }

    /// Does `writes` to our own code in order, with one change of protection for them all.
    #[inline(always)]
    pub(crate) fn write(&mut self, writes: &[Write<'_>]) -> Result<(), Reason> {
        let Some(extent) = extent(writes) else {
            return Ok(());
        };
        self.check_writable()?;
        // SAFETY: the region checks that `extent` is its own, and makes it writable.
        self.region.write(extent.clone(), |at| unsafe { apply(writes, extent.start, at) })?;
        // `mprotect` has already interrupted this thread, and the addresses written are those run.
        self.unsynchronised |= self.region.has_writable_view();
        Ok(())
    }

    /// Does `writes` to the VM's code in order.
    ///
    /// # Safety
    /// Every write lies in code that the VM has attached with this `writer`, and not yet freed.
    pub(crate) unsafe fn write_through(
        &mut self,
        writer: &mut dyn Writer,
        writes: &[Write<'_>],
    ) -> Result<(), Reason> {
        let Some(extent) = extent(writes) else {
            return Ok(());
        };
        // No gate: we copy none of this code at a fork, and the writer may wait for a lock that the
        // VM's fork handler holds. A shared cache is inside the gate already.
        let at: *mut u8 =
            writer.open(extent.clone()).map_err(|error| Reason::refused("Writer::open", &error))?;
        // SAFETY: the writer's contract makes `extent` writable at `at`.
        unsafe { apply(writes, extent.start, at) };
        self.unsynchronised = true;
        writer.close(extent);
        Ok(())
    }

    /// Returns once every thread that may run the code is sure to see what was written.
    #[inline]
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
        match self.live.then(|| self.region.fallback()) {
            Some(Some((_, reason))) => Err(reason),
            _ => Ok(()),
        }
    }
}

#[inline]
fn extent(writes: &[Write<'_>]) -> Option<Range<usize>> {
    writes.iter().map(Write::range).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// # Safety
/// `writable` stands for the address `start`, and every write's range can be written through it.
#[inline]
unsafe fn apply(writes: &[Write<'_>], start: usize, writable: *mut u8) {
    for write in writes {
        // SAFETY: the caller's promise. `bytes` is ordinary memory, and so not part of the code.
        unsafe {
            let at: *mut u8 = writable.add(write.range().start - start);
            match *write {
                Write::Field { bits, width, .. } => memory::store(at, bits, width),
                Write::Code { bytes, .. } => {
                    at.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
                }
                Write::Traps { size, .. } => at.write_bytes(TRAP, size),
            }
        }
    }
}
