//! The words that a VM tests by itself: cells in its own memory, and rows of them in ours.

mod cell;
mod memory;
mod row;

pub use cell::InlineCell;
pub(crate) use cell::{FirstCase, Way};
pub(crate) use memory::{Memory, POINTER};
pub(crate) use row::{OwnRow, RowCell, index_in, row_at};
