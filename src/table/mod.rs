//! The megamorphic tables, which sites of one kind share, and which are read without a lock.

mod cell_front;
mod entries;
mod front;
mod levels;
mod tables;

pub(crate) use front::bucket;
pub(crate) use levels::find;
pub(crate) use tables::Tables;
