//! Inline caches for VMs: patched machine code on x86-64 Linux, and cells on every target.
//!
//! A *map* is a hidden class. A *site* is one access in the VM's code. A *case* says how to do that
//! access for one map. The VM describes its objects with a [`Layout`] and supplies its slow lookup
//! as a [`Host`]; a [`Cache`] emits the sites, patches them, keeps them right, and logs what it
//! did.
//!
//! | Start at | For |
//! |---|---|
//! | [`Cache`] | inline caches: in your own functions, or as callable stubs |
//! | [`CellTable`], [`Cache::at`] | an interpreter's caches, which patch nothing |
//! | [`Form`] | the kinds of site: loads, stores, calls, globals and invalidation points |
//! | [`CodeSpace`], [`asm`] | the patching assembler by itself |
//! | [`Shared`] | code that many threads run |
//! | [`trace`], [`symbols`] | events and statistics; profilers, debuggers and unwinders |
//!
//! ```
//! use icpatch::{Access, Cache, Case, Form, Host, Kind, Layout, Lookup, MapWord, Name, Options};
//! use icpatch::{Position, Slot, State, Tag};
//!
//! /// An object is a map and two fields, and its map is simply the index of the field `x`.
//! struct Vm;
//!
//! // SAFETY: all objects with one map keep `x` in the same place, for ever.
//! unsafe impl Host for Vm {
//!     fn lookup(&self, lookup: &Lookup) -> Case {
//!         Case::field(Slot::InObject(8 * lookup.map().0 as i64))
//!     }
//!
//!     fn perform(&self, _: &Cache<Self>, access: &Access) -> u64 {
//!         // SAFETY: every receiver is such an object.
//!         let object = unsafe { &*(access.receiver() as *const [u64; 3]) };
//!         object[object[0] as usize]
//!     }
//! }
//!
//! let cache = Cache::new(Layout::new(Tag::none(), MapWord::bits32(0, 0)), Vm, Options::new())?;
//! let template = cache.template(Form::callable(Kind::Load))?;
//! let stub = cache.callable(&template, Name(0), "get_x", Position::default())?;
//! // SAFETY: a callable load takes a receiver and returns a value.
//! let get_x: extern "C" fn(&[u64; 3]) -> u64 = unsafe { stub.as_fn() };
//!
//! assert_eq!([10, 20, 30].map(|x| get_x(&[2, 0, x])), [10, 20, 30]); // warms up, patches, hits
//! assert_eq!(cache.feedback(stub.sites()[0])?.state, State::Monomorphic);
//! # Ok::<(), icpatch::Error>(())
//! ```
//!
//! # Targets
//!
//! What makes, patches or describes machine code exists on x86-64 Linux only: [`Form`],
//! [`Template`], [`Function`], [`CodeSpace`], [`Platform`], [`asm`], [`symbols`], and the methods
//! that take or give them. iced-x86 1.x is part of that API, and is re-exported.
//!
//! The rest is the same wherever there is `std`, so a VM's use of cells needs no `cfg`. There
//! [`Strategy::Auto`] picks [`Strategy::Data`], and [`Cache::fallbacks`] says why.
//! `RUSTFLAGS="--cfg icpatch_no_native"` gives that build on x86-64 Linux too.
//!
//! | Where | What else differs |
//! |---|---|
//! | not Linux | An event's `thread` is the library's own number. A `static` cell serves only one cache. On Unix, a sink has the process ignore `SIGPIPE` |
//! | `wasm32-unknown-unknown` | There is no clock, so every time in events and statistics is zero |
//! | no 64-bit atomics | [`Cache::shared`] is refused |
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` (default) | the `icpatch` program, with all of these but `capi` |
//! | `code_asm` | sites and patchable fields in iced's `code_asm` |
//! | `symbols` | gdb's JIT interface, and unwind information. perf's files need no feature |
//! | `tracing` | a sink for the `tracing` crate |
//! | `capi` | the C interface, which `docs/c.md` describes. It includes `symbols` |
//! | `heap` | a small reference object model, for examples |

#![deny(missing_docs)]
// What only the native part uses stays beside its kin, and the same manual serves every target.
#![cfg_attr(not(native), allow(dead_code, unused_imports, rustdoc::broken_intra_doc_links))]

mod api;
#[cfg(feature = "capi")]
mod capi;
mod case;
mod cell;
mod engine;
mod error;
#[cfg(feature = "heap")]
pub mod heap;
#[cfg_attr(not(native), path = "native/absent.rs")]
mod native;
mod os;
mod site;
mod slab;
mod sync;
mod table;
pub mod trace;

pub use api::*;
pub use case::*;
pub use cell::InlineCell;
pub use engine::{CachedCase, Feedback};
pub use error::Error;
pub use native::SavedRegisters;
pub use os::Strategy;
pub use site::{CellSite, Policy, Position, SiteId, Source, State, Ticket};
pub use trace::event::{Attempt, Cause, Event, EventKind, Outcome, SiteInfo};

#[cfg(native)]
pub use {
    iced_x86::{self, Register},
    native::code::{Batch, Function},
    native::emit::Form,
    native::{asm, asm::frame::Frame, memory::Platform, patch::Writer, symbols},
};

/// The general registers, for a [`Form`]. Import these, since `Register::*` would hide `Option::None`.
#[cfg(native)]
pub mod registers {
    pub use iced_x86::Register::{R8, R9, R10, R11, R12, R13, R14, R15};
    pub use iced_x86::Register::{RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
}

/// Makes a test of each example in the manual.
macro_rules! manual {
    ($($name:ident = $page:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!($page)]
        struct $name;
    )*};
}

manual! {
    Readme = "../README.md",
    Embedding = "../docs/embedding.md",
    Properties = "../docs/properties.md",
    Heaps = "../docs/heaps.md",
    Calls = "../docs/calls.md",
    Changes = "../docs/changes.md",
    Misses = "../docs/misses.md",
    Cells = "../docs/cells.md",
    OwnCode = "../docs/own-code.md",
    Tracing = "../docs/tracing.md",
    Tools = "../docs/tools.md",
    Threads = "../docs/threads.md",
}
