//! One site.

use super::policy::Progress;
use crate::model::{CellIndex, Kind, ListIndex, Location, Name, Position, SiteId, State};

#[derive(Clone, Copy)]
pub(crate) enum Embedding {
    Code(Location),
    Cell(CellIndex),
}

/// Every site pays for this, even if it never runs. Only its store can change it.
pub(crate) struct Site {
    pub(crate) kind: Kind,
    pub(crate) name: Name,
    pub(crate) position: Position,
    pub(crate) embedding: Embedding,
    /// It caches nothing, but may still run.
    pub(crate) is_disabled: bool,
    /// Whether `name` is a reference. A keyed site has none, and a collector may have cleared it.
    pub(super) holds_name: bool,
    pub(super) generation: u32,
    pub(super) progress: Progress,
    pub(super) list: Option<ListIndex>,
}

impl Site {
    #[inline]
    pub(crate) fn state(&self) -> State {
        self.progress.state
    }
}

/// What an invalidation or a collection has done to one site.
pub(crate) struct Change {
    pub(crate) site: SiteId,
    pub(crate) before: State,
    pub(crate) dropped: usize,
}
