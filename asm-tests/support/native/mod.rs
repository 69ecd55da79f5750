//! Tools that need x86-64 Linux.

pub mod child;
pub mod restrict;
pub mod seccomp;
pub mod trap;

mod callee;
mod harness;
mod mappings;
mod own_memory;
mod probe;
mod sites;

pub(crate) use callee::act_as_callee;
pub use harness::{GENERAL, Registers, enter_and_leave};
pub(crate) use icpatch::Function;
pub use mappings::{Mapping, mappings, overwrite, resident_bytes};
pub use own_memory::OwnMemory;
pub use probe::Probe;
pub use sites::free;
