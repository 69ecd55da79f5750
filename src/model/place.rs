//! What a site's code or cell is asked to hold, and where each case then is.

use super::{LinkIndex, Probe, Reason, Record};

/// A case on a site's list.
#[derive(Debug)]
pub(crate) struct ListedCase {
    pub(crate) record: Record,
    /// The first of its dependencies.
    pub(crate) chain: LinkIndex,
    /// It holds something that a generational collector has not yet called old.
    pub(crate) is_young: bool,
}

/// All that a site knows.
#[derive(Clone, Copy)]
pub(crate) enum Cases<'a> {
    List(&'a [ListedCase]),
    Table(Probe),
}

impl<'a> Cases<'a> {
    #[inline]
    pub(crate) fn records(self) -> impl Iterator<Item = &'a Record> {
        let list = if let Self::List(list) = self { list } else { &[] };
        list.iter().map(|case| &case.record)
    }

    #[inline]
    pub(crate) fn probe(self) -> Option<Probe> {
        if let Self::Table(probe) = self { Some(probe) } else { None }
    }
}

/// Where publishing has put a case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Inline,
    /// In a stub, or further down a cell's list; and why it is not inline.
    Stub(&'static Reason),
    Table,
}
