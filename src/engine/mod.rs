//! The order of steps in learning, invalidating, collecting and freeing.
//!
//! The engine is all of a cache that changes, behind its one lock. It is composed of owners, each
//! of which guards its own state. It asks one of them for a change, hears what happened, and passes
//! that on to the next. None of them calls the engine, and the engine never calls the VM.

#![forbid(unsafe_code)]

mod attempt;
mod calls;
mod cells;
mod feedback;
#[cfg(native)]
mod functions;
mod invalidate;
mod learn;
mod setback;
mod shortcut;
mod state;
mod table;

pub use feedback::{CachedCase, Feedback};
pub(crate) use invalidate::Invalidation;
pub(crate) use learn::{Caller, Miss, Next};
pub(crate) use state::Engine;
pub use state::Ticket;
