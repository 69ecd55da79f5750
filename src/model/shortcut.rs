//! What a miss has to know of its site, if it is to learn nothing.

use super::{Kind, Name, Pace, Position, Record, SiteId};

/// A copy of what a site knows, which never changes (rule 7).
#[derive(PartialEq, Eq)]
pub(crate) struct Shortcut {
    pub(crate) site: SiteId,
    pub(crate) position: Position,
    pub(crate) kind: Kind,
    pub(crate) name: Name,
    pub(crate) is_cell: bool,
    pub(crate) pace: Pace,
    /// The site's code or cell holds them all.
    pub(crate) known: Known,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Known {
    List(Box<[Record]>),
    Table { levels: usize, bits: u8, site: u32 },
}
