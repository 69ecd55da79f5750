//! The seam through which a VM lets icpatch write to the VM's own executable memory.

use std::io;
use std::ops::Range;

/// Makes a VM's own code writable for a moment. icpatch does the stores, in the right order, and
/// synchronises afterwards.
///
/// # Safety
///
/// - Between `open` and `close`, writes through the returned pointer change the code in `range`,
///   and the pointer has the same alignment within a page as `range.start`.
/// - After `close`, or a failed `open`, the code is executable. In shared mode it is executable
///   throughout, so the pointer is into a second view.
/// - The methods, and the writer's `drop`, run while the cache is locked. They do not call the
///   cache, fork or unwind.
pub unsafe trait Writer: Send {
    /// Returns a pointer through which the code at the addresses `range` can be written.
    fn open(&mut self, range: Range<usize>) -> io::Result<*mut u8>;

    /// Ends the write that `open` began. With a second view, there is nothing to do.
    fn close(&mut self, range: Range<usize>) {
        let _ = range;
    }
}
