//! What call sites and invalidation points add to a cache.

use crate::api::{Cache, Host, Mode};
use crate::case::{Action, Case, Key, Reason, Validity};
use crate::error::Error;
use crate::site::{Site, SiteId, Ticket};

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// The addresses that a call site's targets return to, for stack maps: the end of the site, and
    /// one in its function's miss code, which jumps there. They never change. A tail call has none,
    /// and neither has a site that is no call.
    pub fn return_addresses(&self, site: SiteId) -> Result<Option<[usize; 2]>, Error> {
        self.step(|it| Ok(it.location(site)?.and_then(|at| it.code.return_addresses(at))))
    }

    /// Makes [invalidation points](crate::Form::invalidation_point) do nothing until one of `validity`
    /// is invalidated, or they are cleared, as [`invalidate_all`](Self::invalidate_all) does too.
    /// For a point that is armed already, these words take the place of its last.
    ///
    /// Take `ticket`, check that the facts still hold, and then arm. If anything has been invalidated
    /// or collected since, the error is [`Reason::Stale`]: do all three again. The points are written in
    /// one batch, up to the first that is refused. A point may leave by its exit while its
    /// words still hold, but never goes on once one has been invalidated.
    pub fn arm(
        &self,
        ticket: Ticket,
        points: &[SiteId],
        validity: &[Validity],
    ) -> Result<(), Reason> {
        let sites = points.iter().filter_map(|&point| self.inner.directory.get(point));
        let with_text = |it: Site| Some((it.id, self.text_for_log(&it, Key::Name(it.name))?));
        let names: Vec<_> = sites.filter(Site::holds_name).filter_map(with_text).collect();
        let case = validity.iter().copied().fold(Case::new(Action::Continue), Case::valid_while);
        self.step(|engine| {
            names.into_iter().for_each(|(point, text)| engine.set_name(point, text));
            engine.arm(points, ticket, &case)
        })
    }
}
