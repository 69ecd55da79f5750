//! Sites as data, and doing an access in Rust.

mod cell;
mod execute;
mod store;

pub use cell::DataCell;
pub(crate) use execute::{Done, execute, object_and_map};
pub(crate) use store::Cells;
