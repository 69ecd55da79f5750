//! Sites as data, and doing an access in Rust.

mod arena;
mod cell;
mod execute;
mod home;
mod store;

pub(crate) use arena::Directory;
pub use cell::DataCell;
pub(crate) use execute::{Done, Objects};
pub(crate) use home::Lent;
pub(crate) use store::Cells;
