//! Executable memory. No mapping is ever writable and executable at once, and code never moves.

mod allocator;
mod cpu;
mod probe;
mod region;
mod views;

pub(crate) use allocator::Allocator;
pub(crate) use cpu::{Serialiser, VectorState, store};
pub use probe::Platform;
pub(crate) use probe::open;
pub(crate) use region::Region;
