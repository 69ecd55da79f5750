//! Telling a cache that something it knows is no longer true.

use super::{Cache, Host, Mode};
use crate::case::{Map, Validity};
use crate::error::Error;
use crate::site::SiteId;
use crate::trace::Cause;

/// Each invalidation costs in proportion to the cases that it drops. Once it returns, no thread
/// starts a hit on them, and a case that was looked up before it is refused.
///
/// In shared mode, make the change first and then invalidate, so that no lookup can find the old
/// state afterwards. Other threads get old values until the invalidation returns.
impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Drops every case that rests on `word`.
    pub fn invalidate(&self, word: Validity) -> Result<(), Error> {
        self.step(|engine| engine.invalidate(Cause::Validity(word)))
    }

    /// Drops every case for `map`, every transition to it, and every case of a
    /// [site that takes words](crate::Form::word_call) in which either word is `map`'s.
    pub fn invalidate_map(&self, map: Map) -> Result<(), Error> {
        self.step(|engine| engine.invalidate(Cause::Map(map)))
    }

    /// Clears every site that has learnt anything, and empties the megamorphic table.
    pub fn invalidate_all(&self) -> Result<(), Error> {
        self.step(|engine| engine.invalidate(Cause::All))
    }

    /// Makes every case that calls `old` call `new`, with the same callee. It costs in proportion to
    /// those cases. Their sites do not miss, and are not set back.
    ///
    /// Have [`Host::lookup`] give `new` first. [`Host::holds`] does not hear of `new`. In shared mode, a
    /// thread that is in the middle of a hit may still enter `old`, until its next safepoint; and one
    /// that comes by during this call may miss once, if the site is megamorphic or a target is far.
    ///
    /// # Safety
    /// `new` is right for each of those cases.
    pub unsafe fn retarget(&self, old: usize, new: usize) -> Result<(), Error> {
        self.step(|engine| engine.retarget(old, new))
    }

    /// Makes a site uninitialized again. Cases that it shares with other megamorphic sites are kept.
    pub fn clear(&self, site: SiteId) -> Result<(), Error> {
        self.step(|engine| engine.clear(site, false))
    }

    /// Makes a site cache nothing, for good. Its code still works, so a frame may be in it.
    pub fn disable(&self, site: SiteId) -> Result<(), Error> {
        self.step(|engine| engine.clear(site, true))
    }
}
