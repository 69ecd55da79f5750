//! The order of steps in learning, invalidating, collecting and freeing.
//!
//! The engine is all of a cache that changes, behind its one lock. It is composed of owners, each
//! of which guards its own state. It asks one of them for a change, hears what happened, and passes
//! that on to the next. None of them calls the engine, and the engine never calls the VM.
//!
//! Every change has two halves. The first changes what sites know: `learn`, `invalidate` and `collect`.
//! The second, in `update.rs`, has their rows, code and cells follow.

#![forbid(unsafe_code)]

mod cells;
mod clock;
mod collect;
mod events;
mod feedback;
#[cfg(native)]
mod functions;
mod grace;
mod invalidate;
mod learn;
mod miss;
mod release;
mod state;
mod table;
mod update;

pub(crate) use clock::{Advance, ThreadClock};
pub use feedback::{CachedCase, Feedback};
pub(crate) use grace::Grace;
pub(crate) use miss::{Found, Miss};
pub(crate) use release::each_counted;
pub(crate) use state::{Engine, News};
