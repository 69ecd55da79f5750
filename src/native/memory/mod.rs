//! Executable memory. No mapping is ever writable and executable at once, and code never moves.

mod allocator;
mod cpu;
mod extents;
mod in_place;
mod parts;
mod probe;
mod region;
mod views;
mod write;

pub(crate) use allocator::Allocator;
pub(crate) use cpu::{ExtraRegisters, Serialiser};
pub(crate) use extents::MOST_PARTS;
pub(crate) use parts::Parts;
pub use probe::Platform;
pub(crate) use probe::open;
pub(crate) use region::Region;
pub(crate) use write::{NEAR, Undo, Write, extent, runs};
