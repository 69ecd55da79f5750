//! Sites, their policy, the miss path and invalidation.
//!
//! A [`Cache`] is a thin, generic handle around one `Core`, which holds all that changes. The
//! handle locks the core for one step at a time, and calls the VM and the sinks only between steps.
//!
//! The core keeps, for each site, the list of cases that are true. The site's code holds some or
//! all of them, and two operations bring it into line:
//!
//! - **Withdrawing** takes out of the code what is no longer on the list. It checks nothing and
//!   allocates no code, so it can always be batched, and it must succeed.
//! - **Publishing** puts into the code what is missing. It may fail, and then the site's misses are
//!   served from the list.
//!
//! So an invalidation or a collection only ever withdraws, and a site that lost its stub builds a
//! new one when it next misses, if it ever does.

mod attempt;
mod cell;
mod code_heap;
mod collect;
mod core;
mod dependents;
mod error;
mod execute;
mod feedback;
mod front;
mod function;
mod grace;
mod handle;
mod host;
mod install;
mod interpret;
mod invalidate;
mod learn;
mod megamorphic;
mod miss;
mod mode;
mod naming;
mod options;
mod policy;
mod publish;
mod raw;
mod reclaim;
mod site;
mod slab;
mod space;
mod table;
mod template;
mod threads;
mod withdraw;

pub use cell::DataCell;
pub use collect::Verdict;
pub use error::Error;
pub use feedback::{CachedCase, Feedback};
pub use function::{Function, Sites};
pub use handle::Cache;
pub use host::{Access, Call, Host, Lookup, SavedRegisters};
pub use miss::Ticket;
pub use mode::{Exclusive, Mode, Shared};
pub use options::Options;
pub use policy::Policy;
pub use raw::Batch;
pub use space::CodeSpace;
pub use template::Template;
pub use threads::{Stopped, Thread};

/// What `grace` is built from, so that a model checker can stand in for it.
mod sync {
    pub(super) use std::sync::Arc;
    pub(super) use std::sync::atomic::{AtomicU64, Ordering, fence};
}

/// What programs may rely on, so that no change of a private field takes it away.
const _: () = {
    const fn shareable<T: Send + Sync>() {}
    const fn sendable<T: Send>() {}
    shareable::<(Error, Function, Batch, Ticket, Feedback, DataCell, Policy)>();
    shareable::<(Template, Template<Shared>, Sites, Sites<Shared>)>();
    sendable::<Options>();
};
