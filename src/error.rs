//! What can go wrong.

use crate::case::Reason;
use crate::os::Strategy;
use crate::trace;

/// Why a cache refused a request. A patch that fails during a miss is no error: it is logged, and
/// the access still gives the right value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No code can be emitted for this [`Layout`](crate::Layout).
    #[error("invalid layout: {0}")]
    InvalidLayout(&'static str),
    /// No code can be emitted for this [`Form`](crate::Form).
    #[error("invalid form: {0}")]
    InvalidForm(&'static str),
    /// One of the [`Options`](crate::Options) is out of range.
    #[error("invalid options: {0}")]
    InvalidOptions(&'static str),
    /// A site is not where, or what, its [`Sites`](crate::Sites) say.
    #[error("invalid site {number}: {problem}")]
    #[non_exhaustive]
    InvalidSite {
        /// The site's number within its function.
        number: usize,
        /// What is wrong.
        problem: &'static str,
    },
    /// The strategy that was asked for by name cannot work on this host.
    #[error("the {strategy} memory strategy cannot work here: {reason}")]
    #[non_exhaustive]
    Unavailable {
        /// The strategy.
        strategy: Strategy,
        /// Why not.
        reason: String,
    },
    /// The strategy is [`Strategy::Data`], so there are only cells.
    #[error("there is no executable memory; use cells")]
    NoExecutableMemory,
    /// Code could not be placed in memory.
    #[error("cannot place the code ({0})")]
    NotPlaced(Reason),
    /// A patch, or an offer of a case, was refused.
    #[error("refused ({0})")]
    Refused(Reason),
    /// Stale cases could not be taken out of live code, because the OS or the VM's writer refused
    /// every way of writing to it. That code may give wrong values, so do not run it until a later
    /// invalidation succeeds; each one tries again.
    #[error("cannot take stale cases out of live code ({0})")]
    StillCached(Reason),
    /// The site or function has been freed, or belongs to another cache.
    #[error("the site or function is not in this cache")]
    Gone,
    /// A thread ran a shared cache's site, and is not [registered](crate::Cache::register_thread)
    /// with it, or has stepped out.
    #[error(
        "this thread ran a site of a shared cache, but has not registered with it, or has stepped out"
    )]
    NotRegistered,
    /// The cache has as many sites, or templates, as it can number.
    #[error("too many {0}")]
    TooMany(&'static str),
    /// Code could not be assembled.
    #[cfg(native)]
    #[error(transparent)]
    Assemble(#[from] crate::asm::Error),
    /// A profiler or debugger could not be told about code.
    #[cfg(native)]
    #[error(transparent)]
    Symbols(#[from] crate::symbols::Error),
    /// A sink failed, and events were lost.
    #[error(transparent)]
    Dropped(#[from] trace::Dropped),
}

impl From<Reason> for Error {
    fn from(reason: Reason) -> Self {
        Self::Refused(reason)
    }
}
