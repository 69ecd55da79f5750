//! What icpatch's test binaries share. What only one of them needs is in that binary's folder.
//!
//! There are three VMs: [`dialect_vm`] for what a cache does on one thread, [`atomic_vm`] for
//! threads, signals and forks, and [`number_vm`] for long lives and large numbers.
//!
//! What needs machine code or Linux is in `native`, and in each VM's `code`. On other targets
//! `absent` stands in for all of those.

// As in the library, what only the native part uses stays beside its kin.
#![cfg_attr(not(native), allow(dead_code, unused_imports))]

pub mod atomic_vm;
pub mod dialect_vm;
pub mod number_vm;

mod allocator;
mod buffer;
mod distance;
mod environment;
mod events;
mod inline_cell;
mod mode;
#[cfg_attr(not(native), path = "absent.rs")]
mod native;
mod options;
mod program;
mod way;

pub use allocator::{Allocations, allocations, never_reuse_memory};
pub use buffer::Buffer;
pub use distance::Distance;
pub use environment::setting;
pub use events::refusals;
pub use inline_cell::{COLD, CellBytes, Entry, VACATED, bytes_of, copy_of, set_bytes};
pub use mode::TestMode;
pub use native::*;
pub use options::{BEST_STRATEGY, STRATEGIES, eager, logged};
pub use program::{Run, built, piped, run};
pub use way::Way;
