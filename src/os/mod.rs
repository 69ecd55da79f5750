//! The seam to the operating system. Every system call is here.

mod clock;
pub(crate) mod fork;
#[cfg(native)]
mod linux;
#[cfg_attr(forks, path = "unix.rs")]
#[cfg_attr(not(forks), path = "no_fork.rs")]
mod system;
mod thread;

pub(crate) use clock::Stopwatch;
#[cfg(native)]
pub(crate) use linux::*;
#[cfg(feature = "capi")]
pub(crate) use system::write_to_stderr;
pub(crate) use system::{QuietWrites, process_id};
pub(crate) use thread::thread_id;

/// Pages of code, of which this build has none.
#[cfg(not(native))]
pub(crate) enum Mapping {}
