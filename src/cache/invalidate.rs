//! Telling a cache that something it knows is no longer true, or has moved.

use super::{Cache, Host, Mode};
use crate::engine::Invalidation;
use crate::error::Error;
use crate::model::{Map, Reference, SiteId, Validity};

/// What a collector has decided about a [`Reference`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It stays where it is.
    Keep,
    /// It is now this word.
    Move(u64),
    /// It is dead, so the cases that hold it are dropped. A site whose own name is cleared is
    /// disabled, and must not run again.
    Clear,
}

/// Each invalidation costs in proportion to the cases that it drops. Once it returns, no thread
/// starts a hit on them, and a case that was looked up before it is refused.
///
/// In shared mode, make the change first and then invalidate, so that no lookup can find the old
/// state afterwards. Other threads get old values until the invalidation returns.
impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Drops every case that rests on `cell`.
    pub fn invalidate(&self, cell: Validity) -> Result<(), Error> {
        self.step(|engine| engine.invalidate(Invalidation::Validity(cell)))
    }

    /// Drops every case for `map`, and every transition to it.
    pub fn invalidate_map(&self, map: Map) -> Result<(), Error> {
        self.step(|engine| engine.invalidate(Invalidation::Map(map)))
    }

    /// Clears every site that has learnt anything, and empties the megamorphic table.
    pub fn invalidate_all(&self) -> Result<(), Error> {
        self.step(|engine| engine.invalidate(Invalidation::All))
    }

    /// Makes a site uninitialized again. The megamorphic table, which it may share, is kept.
    pub fn clear(&self, site: SiteId) -> Result<(), Error> {
        self.step(|engine| engine.invalidate(Invalidation::Site { site, disable: false }))
    }

    /// Makes a site cache nothing, for good. Its code still works, so a frame may be in it.
    pub fn disable(&self, site: SiteId) -> Result<(), Error> {
        self.step(|engine| engine.invalidate(Invalidation::Site { site, disable: true }))
    }

    pub(super) fn collect(
        &self,
        mut visitor: impl FnMut(Reference) -> Verdict,
    ) -> Result<(), Error> {
        let verdict = |reference: Reference| match visitor(reference) {
            Verdict::Move(word) if word != reference.word() => Some((reference, Some(word))),
            Verdict::Clear => Some((reference, None)),
            Verdict::Keep | Verdict::Move(_) => None,
        };
        let words =
            self.step(|engine| engine.references()).into_iter().filter_map(verdict).collect();
        self.step(|engine| engine.invalidate(Invalidation::Collection(words)))
    }
}

impl<H: Host> Cache<H> {
    /// Shows `visitor` each distinct map, name, holder and constant in code, cells and tables, and
    /// then applies its verdicts in one batch. It may be called from a miss, inside
    /// [`Host::perform`] or [`Host::call`].
    ///
    /// Not every word need be a pointer: constants, accessors and keys arrive as the VM gave them.
    ///
    /// To treat references as weak, call it after tracing. To treat some as strong, call it while
    /// tracing too. Each call is complete in itself, so a later one sees the moved words.
    ///
    /// # Safety
    /// Each [`Verdict::Move`] gives the same thing's new word. The visitor runs no site.
    pub unsafe fn visit(&self, visitor: impl FnMut(Reference) -> Verdict) -> Result<(), Error> {
        self.collect(visitor)
    }
}
