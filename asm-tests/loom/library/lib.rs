//! The source of icpatch's portable part, with loom under it in place of `std`.

#![allow(dead_code, unused_imports, reason = "the native part is left out")]

pub mod flaw;
mod os;
mod sync;

#[path = "../../../src/cache/mod.rs"]
mod cache;
#[path = "../../../src/cells/mod.rs"]
mod cells;
#[path = "../../../src/code/absent.rs"]
mod code;
#[path = "../../../src/dependents.rs"]
mod dependents;
#[path = "../../../src/engine/mod.rs"]
mod engine;
#[path = "../../../src/error.rs"]
mod error;
#[path = "../../../src/grace/mod.rs"]
mod grace;
#[path = "../../../src/inline/mod.rs"]
mod inline;
#[path = "../../../src/model/mod.rs"]
mod model;
#[path = "../../../src/shortcuts.rs"]
mod shortcuts;
#[path = "../../../src/sites/mod.rs"]
mod sites;
#[path = "../../../src/table/mod.rs"]
mod table;
#[path = "../../../src/trace/mod.rs"]
pub mod trace;

pub use cache::*;
pub use cells::*;
pub use inline::InlineCell;
pub use model::*;
pub use sites::Policy;
pub use sync::{Atomic, locks_taken};
