//! The public handles, and every call into the VM.
//!
//! A [`Cache`] is a thin, generic handle around one engine. It locks the engine for one step at a
//! time, and calls the VM and the sinks only between steps.

mod cell_hit;
mod cell_miss;
mod cell_try;
mod cells;
mod collect;
mod handle;
mod invalidate;
mod miss;
mod mode;
#[cfg(native)]
mod native;
mod options;
mod request;
mod slow_path;
mod threads;

pub use cell_hit::{At, TryAt};
pub use cell_try::Missed;
pub use cells::CellTable;
pub use collect::{Age, Verdict};
pub use handle::{Cache, Host};
pub use mode::{Exclusive, Mode, Shared};
#[cfg(native)]
pub use native::{CodeSpace, ReturnSite, Sites, Template};
pub use options::Options;
pub use request::{Access, Call, Lookup};
pub use threads::{Stopped, Thread};
#[cfg(feature = "capi")]
pub(crate) use {cell_miss::Misuse, cell_try::Wish, handle::without_unwinding};
