//! What the engine says as it has a site's code or cell follow the site, and what it hears back.

use super::SiteId;
use crate::case::Reason;
use crate::slab::{FunctionIndex, StubIndex};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    /// Take out what the site no longer knows. That needs no new code, so it cannot run out of space.
    Withdraw,
    /// Also put in what is missing.
    Publish,
}

/// Who may be running a site while its code or its cell is changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Readers {
    /// The cache is exclusive, or this thread has stopped the world.
    None,
    Running,
    /// A thread may even be paused in an inline case that has been withdrawn (rule 3).
    InOldCase,
}

/// What has become of one site's code.
pub(crate) struct Updated {
    pub(crate) site: SiteId,
    pub(crate) failure: Option<Reason>,
    /// The code may still hold a case that the site does not know.
    pub(crate) is_in_doubt: bool,
    /// A thread may be paused in what was inline.
    pub(crate) has_emptied: bool,
    pub(crate) unused_stub: Option<StubIndex>,
}

/// Code that nothing leads to any more.
pub(crate) enum DeadCode {
    Stub(StubIndex),
    Function(FunctionIndex),
}
