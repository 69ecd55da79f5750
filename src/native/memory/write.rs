//! A change to code, and the means to do a batch of them at the cost of what it touches.

use std::ops::Range;
use std::slice;

use super::cpu;
use crate::native::asm::TRAP;

/// Writes closer than this share one change of protection. Changing the pages between them costs
/// about as much as the system calls of another.
pub(crate) const NEAR: usize = 256 << 10;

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
    pub(crate) fn range(&self) -> Range<usize> {
        match *self {
            Self::Field { address, width: size, .. } | Self::Traps { address, size } => {
                address..address + size
            }
            Self::Code { address, bytes } => address..address + bytes.len(),
        }
    }

    /// The position of the one of [`runs`] that holds it.
    pub(crate) fn run_among(&self, runs: &[Range<usize>]) -> usize {
        runs.partition_point(|run| run.start <= self.range().start) - 1
    }

    /// # Safety
    /// `writable` stands for the address `start`, and this write's range can be written through it.
    #[inline]
    pub(crate) unsafe fn apply(&self, start: usize, writable: *mut u8) {
        // SAFETY: the caller's promise. `bytes` is ordinary memory, and so not part of the code.
        unsafe {
            let at = writable.add(self.range().start - start);
            match *self {
                Self::Field { bits, width, .. } => cpu::store(at, bits, width),
                Self::Code { bytes, .. } => bytes.as_ptr().copy_to_nonoverlapping(at, bytes.len()),
                Self::Traps { size, .. } => at.write_bytes(TRAP, size),
            }
        }
    }
}

/// From the lowest address that `writes` touch to the highest.
#[inline]
pub(crate) fn extent(writes: &[Write<'_>]) -> Option<Range<usize>> {
    writes.iter().map(Write::range).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// The **runs** that a batch has to make writable, in order and apart: `ranges`, merged where they meet
/// and across each gap that it `bridges`.
pub(crate) fn runs(
    ranges: impl Iterator<Item = Range<usize>>,
    bridges: impl Fn(Range<usize>) -> bool,
) -> Vec<Range<usize>> {
    let mut runs: Vec<_> = ranges.collect();
    runs.sort_unstable_by_key(|range| range.start);
    runs.dedup_by(|next, run| {
        let joins = next.start <= run.end || bridges(run.end..next.start);
        if joins {
            run.end = run.end.max(next.end);
        }
        joins
    });
    runs
}

/// The bytes that a batch is about to overwrite.
pub(crate) struct Undo<'a> {
    writes: &'a [Write<'a>],
    bytes: Vec<u8>,
}

impl<'a> Undo<'a> {
    /// # Safety
    /// The range of each write is readable, and nothing is writing to it.
    pub(crate) unsafe fn new(writes: &'a [Write<'a>]) -> Self {
        // SAFETY: the caller's promise.
        let old = |at: Range<usize>| unsafe { slice::from_raw_parts(at.start as _, at.len()) };
        let mut bytes = Vec::new();
        writes.iter().for_each(|write| bytes.extend_from_slice(old(write.range())));
        Self { writes, bytes }
    }

    /// For each write of the batch, the one that takes it back. A field is still one store.
    pub(crate) fn writes(&self) -> impl Iterator<Item = Write<'_>> {
        let mut rest = &self.bytes[..];
        self.writes.iter().map(move |write| {
            let address = write.range().start;
            let bytes = rest.split_off(..write.range().len()).unwrap_or_default();
            match *write {
                Write::Field { width, .. } => {
                    let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                    Write::Field { address, bits, width }
                }
                _ => Write::Code { address, bytes },
            }
        })
    }
}
