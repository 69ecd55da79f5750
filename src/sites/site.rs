//! One site.

use super::progress::Progress;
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
    pub(super) life: Life,
    pub(super) generation: u32,
    pub(super) progress: Progress,
    pub(super) list: Option<ListIndex>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Life {
    Enabled,
    /// It caches nothing, but may still run.
    Disabled,
    /// The VM has freed it, though other threads may still be in it.
    Freed,
    /// A collector has cleared its name, too.
    Nameless,
}

impl Site {
    #[inline]
    pub(crate) fn is_disabled(&self) -> bool {
        self.life != Life::Enabled
    }

    #[inline]
    pub(crate) fn is_cell(&self) -> bool {
        matches!(self.embedding, Embedding::Cell(_))
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.life >= Life::Freed
    }

    pub(crate) fn holds_name(&self) -> bool {
        !self.kind.is_keyed() && self.life != Life::Nameless
    }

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
