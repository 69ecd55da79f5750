//! Executable memory. No mapping is ever writable and executable at once, and code never moves.

mod allocator;
mod cpu;
pub(crate) mod fork;
mod os;
mod probe;
mod region;
mod views;

pub(crate) use allocator::Allocator;
pub(crate) use cpu::{Serialiser, VectorState, store};
pub(crate) use os::{synchronise_cores, thread_id};
pub use probe::Platform;
pub(crate) use probe::open;
pub(crate) use region::Region;
