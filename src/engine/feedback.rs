//! What a VM can read of a site.

use super::Engine;
use crate::case::{Action, Guard, Key, Map, Op, SecondGuard, Validity};
use crate::error::Error;
use crate::site::{SiteId, State};

/// What a site knew at one moment, for an optimising compiler.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Feedback {
    /// The site's state.
    pub state: State,
    /// Its cases, oldest first. A megamorphic site has none of its own.
    pub cases: Vec<CachedCase>,
}

/// One case of a site.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CachedCase {
    /// The receiver's map, or the first word. A site with neither has the map that nothing has.
    pub map: Map,
    /// The second word, at a site that takes two.
    pub second_word: Option<u64>,
    /// What is asked for.
    pub key: Key,
    /// What is done.
    pub action: Action,
    /// What a field's or an accessor's case [ends by calling](crate::Case::calling).
    pub target: Option<usize>,
    /// Its [second guard](crate::Case::guarded_by).
    pub second_guard: Option<SecondGuard>,
    /// Its [tag](crate::Case::with_tag).
    pub tag: u8,
    /// The validity words that it rests on.
    pub validity: Vec<Validity>,
    /// Whether it is in the site's own bytes, or is a cell's inline case.
    pub inline: bool,
}

impl Engine {
    pub(crate) fn feedback(&self, id: SiteId) -> Result<Feedback, Error> {
        let site = self.site(id)?;
        let cases = self.sites.list(id).map(|(case, record)| CachedCase {
            map: record.map,
            second_word: (record.guard == Guard::Pair).then_some(record.second),
            key: record.key(),
            action: record.action(&self.layout),
            target: record.called().filter(|_| record.op != Op::Call),
            second_guard: record.second_guard(),
            tag: record.tag,
            validity: self.sites.cases.validity(case),
            inline: self.is_inline(&site, record).is_ok(),
        });
        Ok(Feedback { state: self.sites.state(id), cases: cases.collect() })
    }
}
