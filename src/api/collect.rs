//! Showing a collector what a cache holds, and following what it decides.

use super::{Cache, Host, Mode, Shared, Stopped};
use crate::case::{Moves, Reference};
use crate::error::Error;
use crate::slab::Scope;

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

/// Whether [`Cache::visit_young`] is to show a [`Reference`] again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Age {
    /// The next minor collection may move or free it.
    Young,
    /// Only a collection that calls [`Cache::visit`] will.
    Old,
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    fn collect(
        &self,
        scope: Scope,
        mut visitor: impl FnMut(Reference) -> (Verdict, Age),
    ) -> Result<(), Error> {
        let (mut moves, mut old) = (Moves::default(), Vec::new());
        for reference in self.step(|engine| engine.begin_visit(scope)) {
            let (verdict, age) = visitor(reference);
            match verdict {
                Verdict::Keep => {}
                Verdict::Move(word) => moves.add(reference, Some(word)),
                Verdict::Clear => moves.add(reference, None),
            }
            old.extend((age == Age::Old).then_some(reference));
        }
        if scope == Scope::All && !moves.is_empty() {
            // A dead map's word may come again as another map, which would pass for its second sight.
            self.inner.filter.forget();
        }
        self.step(|engine| engine.end_visit(scope, &moves, &old))
    }
}

impl<H: Host> Cache<H> {
    /// Shows `visitor` each distinct [`Reference`] in code, cells and tables, and
    /// then applies its verdicts in one batch. It may be called from a miss, inside
    /// [`Host::perform`] or [`Host::call`].
    ///
    /// Not every word need be a pointer: constants, accessors and keys arrive as the VM gave them.
    ///
    /// To treat references as weak, call it after tracing. To treat some as strong, call it while
    /// tracing too. Each call is complete in itself, so a later one sees the moved words.
    ///
    /// Its cost follows the distinct words, and the cases of those that move or die. If one of those is
    /// a name, it also looks at every site.
    ///
    /// # Safety
    /// Each [`Verdict::Move`] gives the same thing's new word. The visitor runs no site.
    /// Meanwhile no thread makes a site, looks up or offers a case, arms a point or retargets a call,
    /// for those words would not be shown.
    pub unsafe fn visit(&self, mut visitor: impl FnMut(Reference) -> Verdict) -> Result<(), Error> {
        self.collect(Scope::All, |reference| (visitor(reference), Age::Young))
    }

    /// As [`visit`](Self::visit), for a minor collection. It shows only the words that are new
    /// since the last such call, or that `visitor` then called [`Age::Young`]. Its cost follows those alone.
    ///
    /// A VM whose names never move or die can call this for every collection, and call only names old.
    ///
    /// An [`Age`] is that of the thing after its verdict. Answer `Old` for a word that is no
    /// pointer, and for every survivor that is promoted. A collector that calls this twice in one
    /// collection answers `Young` the first time. `visit` changes no age, and [`Host::holds`] is
    /// not needed.
    ///
    /// # Safety
    /// As `visit`. What `visitor` has once called old, no later minor collection moves or frees. So
    /// a full one does not move it back among the young.
    pub unsafe fn visit_young(
        &self,
        visitor: impl FnMut(Reference) -> (Verdict, Age),
    ) -> Result<(), Error> {
        self.collect(Scope::Young, visitor)
    }
}

impl<H: Host<Shared>> Stopped<'_, H> {
    /// As [`Cache::visit`].
    ///
    /// # Safety
    /// As [`Cache::visit`].
    pub unsafe fn visit(&self, mut visitor: impl FnMut(Reference) -> Verdict) -> Result<(), Error> {
        self.cache.collect(Scope::All, |reference| (visitor(reference), Age::Young))
    }

    /// As [`Cache::visit_young`].
    ///
    /// # Safety
    /// As [`Cache::visit_young`].
    pub unsafe fn visit_young(
        &self,
        visitor: impl FnMut(Reference) -> (Verdict, Age),
    ) -> Result<(), Error> {
        self.cache.collect(Scope::Young, visitor)
    }
}
