//! What a collection, or a new call target, has done to the words that a cache holds.

use rustc_hash::FxHashMap;

use super::Reference;

/// The new word of each reference that has moved, and `None` for each that is dead.
#[derive(Default)]
pub(crate) struct Moves(FxHashMap<Reference, Option<u64>>);

impl Moves {
    pub(crate) fn add(&mut self, reference: Reference, now: Option<u64>) {
        if now != Some(reference.word()) {
            self.0.insert(reference, now);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The word of `reference` now, unless it is dead.
    pub(crate) fn now(&self, reference: Reference) -> Option<u64> {
        self.0.get(&reference).copied().unwrap_or(Some(reference.word()))
    }

    /// Each reference that has moved or died.
    pub(crate) fn all(&self) -> impl Iterator<Item = (Reference, Option<u64>)> {
        self.0.iter().map(|(&reference, &now)| (reference, now))
    }

    /// The old and the new word of each name that has moved.
    pub(crate) fn names(&self) -> impl Iterator<Item = (u64, u64)> {
        let names = self.0.iter().filter(|(reference, _)| matches!(reference, Reference::Name(_)));
        names.filter_map(|(name, &now)| Some((name.word(), now?)))
    }
}
