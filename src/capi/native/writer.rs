//! Writing to a C VM's own executable memory.

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;

use crate::api::without_unwinding;
use crate::capi::argument::{StartsWithSize, callback, read};
use crate::capi::status::Outcome;
use crate::native::patch::Writer;

/// Makes the VM's own code writable for a moment. icpatch does the stores, and synchronises. The
/// callbacks run while the cache is locked, so they do not call it, fork, raise an error, or wait for
/// a lock that a fork handler takes. Any thread of a shared cache may call them, for as long as the code
/// is attached. After `close`, or a failed `open`, the code is executable.
///
/// A second view is of memory that a forked child shares with its parent. Unless the VM gives the child
/// a copy as of the fork, the child neither runs that code nor calls the cache.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_writer {
    size: usize,
    /// Gives 0 or an error number. `*writable` starts as `start`. For a second view of the code, set
    /// it to the same place there; a shared cache needs one, since the code stays executable.
    open: Option<
        unsafe extern "C-unwind" fn(
            context: *mut c_void,
            start: *const u8,
            length: usize,
            writable: *mut *mut u8,
        ) -> c_int,
    >,
    /// Optional. Makes the code executable again.
    close:
        Option<unsafe extern "C-unwind" fn(context: *mut c_void, start: *const u8, length: usize)>,
    context: *mut c_void,
}

// SAFETY: it starts with its size, and is otherwise pointers.
unsafe impl StartsWithSize for icpatch_writer {}

// SAFETY: C knows that any thread of a shared cache may write.
unsafe impl Send for icpatch_writer {}

pub(super) unsafe fn read_writer(given: *const icpatch_writer) -> Outcome<icpatch_writer> {
    // SAFETY: C's promise.
    let writer = unsafe { read(given, "writer") }?;
    callback(writer.open, "open").map(|_| writer)
}

// SAFETY: the header asks the same of C.
unsafe impl Writer for icpatch_writer {
    fn open(&mut self, range: Range<usize>) -> io::Result<*mut u8> {
        let (open, start) = (self.open.ok_or(io::ErrorKind::Unsupported)?, range.start as *mut u8);
        let mut writable = start;
        // SAFETY: C's promise.
        let call = || unsafe { open(self.context, start, range.len(), &mut writable) };
        match without_unwinding(call) {
            0 if writable.is_null() => {
                self.close(range);
                Err(io::Error::from_raw_os_error(libc::EFAULT))
            }
            0 => Ok(writable),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }

    fn close(&mut self, range: Range<usize>) {
        if let Some(close) = self.close {
            // SAFETY: C's promise.
            without_unwinding(|| unsafe { close(self.context, range.start as _, range.len()) });
        }
    }
}
