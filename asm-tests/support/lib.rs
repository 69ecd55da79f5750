//! What icpatch's test binaries share. What only one of them needs is in that binary's folder.
//!
//! There are three VMs: [`dialect_vm`] for what a cache does on one thread, [`atomic_vm`] for
//! threads, signals and forks, and [`number_vm`] for long lives and large numbers.

pub mod atomic_vm;
pub mod child;
pub mod dialect_vm;
pub mod number_vm;
pub mod restrict;
pub mod seccomp;
pub mod trap;

mod allocator;
mod buffer;
mod environment;
mod events;
mod harness;
mod mappings;
mod mode;
mod options;
mod own_memory;
mod program;

pub use allocator::{Allocations, allocations, never_reuse_memory};
pub use buffer::Buffer;
pub use environment::setting;
pub use events::refusals;
pub use harness::{GENERAL, Registers, enter_and_leave};
pub use mappings::{Mapping, mappings, overwrite, resident_bytes};
pub use mode::TestMode;
pub use options::{STRATEGIES, eager, logged};
pub use own_memory::{Distance, OwnMemory};
pub use program::{Run, piped, run};
