//! Sites as machine code: stencils, functions, bodies, stubs and routines.
//!
//! The engine keeps what each site knows. This module remembers what the site's code holds, its
//! [`Contents`](contents::Contents), and brings that into line in two steps:
//!
//! 1. [`Code::plan`] decides on the site's new contents, and builds any stub or routine for them.
//! 2. [`Code::commit`] writes all that has been planned, for any number of sites, by rules 1 to 4.
//!
//! An invalidation or a collection only withdraws. A site that has lost its stub builds a new one when
//! it next misses, if it ever does.

mod commit;
mod contents;
mod draft;
mod fields;
mod function;
mod heap;
mod installed;
mod listing;
mod operations;
mod placed_site;
mod plan;
mod raw;
mod registers;
mod stencil;
mod store;

pub(crate) use draft::{Draft, DraftSite};
pub(crate) use fields::RawPatch;
pub use function::Function;
pub(crate) use heap::Settings;
pub use raw::Batch;
pub use registers::SavedRegisters;
pub(crate) use stencil::Stencil;
pub(crate) use store::{Code, Origin};
