//! Sites as data, and doing an access in Rust.

mod arena;
mod cell;
mod execute;
mod home;
mod inline;
mod memory;
mod store;

pub(crate) use arena::Directory;
pub use cell::DataCell;
pub(crate) use execute::{Done, Objects};
pub(crate) use home::Lent;
pub use inline::InlineCell;
pub(crate) use inline::Way;
pub(crate) use memory::Memory;
pub(crate) use store::Cells;
