//! Sites as machine code: stencils, functions, inline cases and stubs.
//!
//! The engine keeps, for each site, the list of cases that are true. This module remembers what the
//! site's code holds, and two operations bring that into line, by rules 1 to 4:
//!
//! - **Withdrawing** takes out what is no longer on the list. It checks nothing and allocates no
//!   code, so it can always be batched, and it must succeed.
//! - **Publishing** puts in what is missing. It may fail, and then the site's misses are served
//!   from the list.
//!
//! So an invalidation or a collection only ever withdraws, and a site that lost its stub builds a
//! new one when it next misses, if it ever does.

mod contents;
mod function;
mod gate;
mod heap;
mod installed;
mod listing;
mod live_site;
mod plan;
mod publish;
mod raw;
mod registers;
mod route;
mod slots;
mod stencil;
mod store;
mod withdraw;

pub use function::Function;
pub(crate) use heap::Settings;
pub(crate) use plan::{Plan, Planned};
pub use raw::Batch;
pub(crate) use raw::RawPatch;
pub use registers::SavedRegisters;
pub(crate) use stencil::Stencil;
pub(crate) use store::{Code, Origin};
pub(crate) use withdraw::Withdrawal;
