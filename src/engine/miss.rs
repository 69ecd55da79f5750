//! What the engine is told of a miss.

use crate::case::{ANY_SITE, Case, Guard, Key, Layout, Map, Op, Reason, Record, Selector};
use crate::site::{Site, Ticket};

/// A site that has missed, and what it was asked for.
#[derive(Clone, Copy)]
pub(crate) struct Miss {
    pub(crate) site: Site,
    /// What a case for the receiver is filed under. A value that is no object may have no map.
    pub(crate) map: Option<Map>,
    pub(crate) key: Key,
    /// The second word of a pair, or 0.
    pub(crate) second: u64,
}

impl Miss {
    /// At a pair, `key_word` is the second word.
    #[inline(always)]
    pub(crate) fn new(layout: &Layout, site: Site, map: Option<Map>, key_word: u64) -> Self {
        let second = if site.kind.guard() == Guard::Pair { key_word } else { 0 };
        let key =
            if site.kind.is_keyed() { layout.classify(key_word) } else { Key::Name(site.name) };
        Self { site, map, key, second }
    }

    #[inline(always)]
    pub(crate) fn selector(&self) -> Option<Selector> {
        Some(Selector { map: self.map?, key: self.key, second: self.second, site: ANY_SITE })
    }

    /// Checks and lowers the host's answer to this miss.
    #[inline]
    pub(crate) fn lower(
        &self,
        layout: &Layout,
        case: &Case,
        may_add: bool,
    ) -> Result<Record, Reason> {
        let selector = self.selector().ok_or(Reason::NotAnObject)?;
        let mut record = Record::lower(layout, self.site.kind, &selector, case, may_add)?;
        if record.op == Op::DirectAccessor && self.site.is_cell() {
            (record.op, record.target) = (Op::Accessor, 0);
        }
        Ok(record)
    }

    /// A site with no guard files its case under a map that means nothing to the VM.
    pub(super) fn shown_map(&self) -> Option<Map> {
        self.map.filter(|_| self.site.kind.guard() != Guard::None)
    }
}

/// A miss, and the host's answer to it.
pub(crate) struct Found<'a> {
    pub(crate) miss: Miss,
    /// From before the lookup.
    pub(crate) ticket: Ticket,
    pub(crate) case: &'a Case,
    /// The case, lowered, or why it cannot be cached.
    pub(crate) record: Result<Record, Reason>,
}
