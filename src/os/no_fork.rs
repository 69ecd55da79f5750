//! What stands in for `unix` on a system with no forks and no signals, such as Windows.

use crate::case::Reason;

/// It only tells a child from its parent. `std::process::id` panics on WebAssembly.
pub(crate) fn process_id() -> u32 {
    0
}

pub(super) fn at_fork(_: [extern "C" fn(); 3]) -> Result<(), Reason> {
    Ok(())
}

/// A write that fails raises nothing here.
pub(crate) struct QuietWrites;

impl QuietWrites {
    pub(crate) fn begin() -> Self {
        Self
    }
}

/// Only on Unix is `errno` kept across a miss.
pub(crate) struct SavedErrno;

impl SavedErrno {
    pub(crate) fn new() -> Self {
        Self
    }
}

pub(crate) fn write_to_stderr(bytes: &[u8]) -> std::io::Result<usize> {
    std::io::Write::write(&mut std::io::stderr(), bytes)
}
