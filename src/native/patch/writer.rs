//! The seam through which a VM lets icpatch write to the VM's own executable memory.

use std::io;
use std::ops::Range;

use crate::case::Reason;
use crate::native::memory::{NEAR, Undo, Write, extent, runs};

/// Makes a VM's own code writable for a moment. icpatch does the stores, in the right order, and
/// synchronises afterwards.
///
/// One range is open at a time. Places that lie far apart get a range each, and if one of them is
/// refused, those before it are opened again to put their bytes back. If that is refused too, they stay
/// written, and the error is reported.
///
/// # Safety
///
/// - Between `open` and `close`, writes through the returned pointer change the code in `range`,
///   and the pointer has the same alignment within a page as `range.start`.
/// - After `close`, or a failed `open`, the code is executable. In shared mode it is executable
///   throughout, so the pointer is into a second view.
/// - The methods, and the writer's `drop`, run while the cache is locked. They do not call the
///   cache, fork or unwind. In shared mode `fork` waits for them, so they do not wait for a lock
///   that a fork handler takes.
/// - A write changes no other process's code. A second view is of memory that a forked child shares
///   with its parent, so unless the VM gives the child a copy as of the fork, the child neither runs
///   that code nor calls the cache.
pub unsafe trait Writer: Send {
    /// Returns a pointer through which the code at the addresses `range` can be written.
    fn open(&mut self, range: Range<usize>) -> io::Result<*mut u8>;

    /// Ends the write that `open` began. With a second view, there is nothing to do.
    fn close(&mut self, range: Range<usize>) {
        let _ = range;
    }
}

/// Does `writes`, with neighbours in order, and sets `stored` if any byte was touched. After an
/// error the code is as it was, unless `writer` also refuses a range that it has just allowed.
///
/// This stays outside the fork latch. No fork copies the VM's code for it, and the writer of an
/// exclusive cache may wait for a lock that the VM's fork handler holds.
///
/// # Safety
/// Every write lies in readable code that `writer` writes to.
pub(super) unsafe fn write(
    writer: &mut dyn Writer,
    writes: &[Write<'_>],
    stored: &mut bool,
) -> Result<(), Reason> {
    let mut write_run = |writes: &[Write<'_>]| {
        let Some(range) = extent(writes) else { return Ok(()) };
        let at =
            writer.open(range.clone()).map_err(|error| Reason::refused("Writer::open", &error))?;
        // SAFETY: the writer's contract makes `range` writable at `at`.
        writes.iter().for_each(|write| unsafe { write.apply(range.start, at) });
        *stored = true;
        writer.close(range);
        Ok(())
    };
    if extent(writes).is_none_or(|range| range.len() < NEAR) {
        return write_run(writes);
    }

    let runs = runs(writes.iter().map(Write::range), |gap| gap.len() < NEAR);
    let together = |a: &Write<'_>, b: &Write<'_>| a.run_among(&runs) == b.run_among(&runs);
    let mut writes = writes.to_vec();
    writes.sort_by_key(|write| write.run_among(&runs));
    // SAFETY: the caller's promise.
    let undo = unsafe { Undo::new(&writes) };
    let mut done = 0;
    for run in writes.chunk_by(together) {
        if let Err(reason) = write_run(run) {
            let mut earlier: Vec<_> = undo.writes().take(done).collect();
            earlier.reverse();
            earlier.chunk_by(together).for_each(|run| _ = write_run(run));
            return Err(reason);
        }
        done += run.len();
    }
    Ok(())
}
