//! The seam to the operating system. Every system call is here.

mod clock;
pub(crate) mod fork;
#[cfg(native)]
mod linux;
mod marks;
#[cfg(native)]
mod pages;
#[cfg(forks)]
#[cfg_attr(target_os = "linux", path = "quiet_thread.rs")]
#[cfg_attr(not(target_os = "linux"), path = "quiet_process.rs")]
mod quiet;
mod statics;
mod strategy;
#[cfg_attr(forks, path = "unix.rs")]
#[cfg_attr(not(forks), path = "no_fork.rs")]
mod system;
mod thread;

pub(crate) use clock::Stopwatch;
#[cfg(native)]
pub(crate) use linux::*;
pub(crate) use marks::{has_mark, set_mark};
#[cfg(native)]
pub(crate) use pages::*;
#[cfg(forks)]
pub(crate) use quiet::QuietWrites;
pub(crate) use statics::static_memory;
pub(crate) use strategy::Choice;
pub use strategy::Strategy;
#[cfg(not(forks))]
pub(crate) use system::QuietWrites;
pub(crate) use system::{SavedErrno, process_id, write_to_stderr};
pub(crate) use thread::thread_id;

/// Pages of code, of which this build has none.
#[cfg(not(native))]
pub(crate) enum Mapping {}
