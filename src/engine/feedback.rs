//! What a VM can read of a site.

use crate::model::{Action, Key, Map, State, Validity};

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
    /// Its [tag](crate::Case::with_tag).
    pub tag: u8,
    /// The validity cells that it rests on.
    pub validity: Vec<Validity>,
    /// Whether it is in the site's own bytes, or is a cell's inline case.
    pub inline: bool,
}
