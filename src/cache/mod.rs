//! The public handles, and every call into the VM.
//!
//! A [`Cache`] is a thin, generic handle around one engine. It locks the engine for one step at a
//! time, and calls the VM and the sinks only between steps.

mod barrier;
mod cell_check;
mod cell_table;
mod cells;
mod collect;
mod further;
mod handle;
mod inline;
mod invalidate;
mod miss;
mod mode;
#[cfg(native)]
mod native;
mod options;
mod request;
mod shortcut;
mod threads;

#[cfg(feature = "capi")]
pub(crate) use cell_check::Misuse;
pub use cell_table::CellTable;
pub use collect::{Age, Verdict};
#[cfg(feature = "capi")]
pub(crate) use handle::without_unwinding;
pub use handle::{Cache, Host};
pub use inline::At;
pub use mode::{Exclusive, Mode, Shared};
#[cfg(native)]
pub use native::{CodeSpace, Sites, Template};
pub use options::Options;
pub use request::{Access, Call, Lookup};
pub use threads::{Stopped, Thread};
