//! The source of icpatch's portable part, with loom under it in place of `std`.

#![allow(dead_code, unused_imports, reason = "the native part is left out")]

pub mod flaw;
mod os;
mod sync;

#[path = "../../../src/api/mod.rs"]
mod api;
#[path = "../../../src/case/mod.rs"]
mod case;
#[path = "../../../src/cell/mod.rs"]
mod cell;
#[path = "../../../src/engine/mod.rs"]
mod engine;
#[path = "../../../src/error.rs"]
mod error;
#[path = "../../../src/native/absent.rs"]
mod native;
#[path = "../../../src/site/mod.rs"]
mod site;
#[path = "../../../src/slab/mod.rs"]
mod slab;
#[path = "../../../src/table/mod.rs"]
mod table;
#[path = "../../../src/trace/mod.rs"]
pub mod trace;

pub use api::*;
pub use case::*;
pub use cell::InlineCell;
pub use os::Strategy;
pub use site::{CellSite, Policy, Position, SiteId, State};
pub use sync::{Atomic, locks_taken};
