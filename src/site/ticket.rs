//! Telling whether a case has gone stale between its lookup and its learning.

use crate::slab::Serial;

/// A moment in a cache's history. Take one before looking a case up for
/// [`Cache::offer`](crate::Cache::offer), or checking the facts for [`Cache::arm`](crate::Cache::arm).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(crate) cache: Serial,
    /// Counts invalidations and collections. A case looked up before the latest is stale.
    pub(crate) epoch: u64,
}
