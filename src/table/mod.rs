//! The megamorphic tables, which sites of one kind share, and which are read without a lock.
//!
//! A table only points to cases. Whoever adds one keeps it alive until it has been removed, and every
//! reader has left it (rule 5).

mod filter;
mod front;
mod levels;
mod probe;
mod tables;

pub(crate) use filter::Filter;
pub(crate) use levels::Records;
pub(crate) use probe::{Column, FRONT_FACTOR, Level, Probe, TableId};
pub(crate) use tables::Tables;
