//! What call sites and invalidation points add to a cache.

use crate::api::{Cache, Host, Mode};
use crate::case::{Action, Case, Key, Reason, Validity};
use crate::error::Error;
use crate::site::{Position, Site, SiteId, Ticket};

/// The site that a frame is in, from [`Cache::site_returning_to`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReturnSite {
    /// Which site it is.
    pub id: SiteId,
    /// Its place in the user's program.
    pub position: Position,
    /// The address just after the site, where its function goes on: the key for the VM's own tables.
    pub end: usize,
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// The addresses that a call site's targets return to, for stack maps: the end of the site, and
    /// one in its function's miss code, which jumps there. They never change. A tail call has none,
    /// and neither has a site that is no call, unless it [calls accessors](crate::Form::calls_accessors).
    pub fn return_addresses(&self, site: SiteId) -> Result<Option<[usize; 2]>, Error> {
        self.step(|it| Ok(it.location(site)?.and_then(|at| it.code.return_addresses(at))))
    }

    /// The site that a frame is in, by the address that it returns to: either of a site's
    /// [two](Self::return_addresses), or that of a miss. It is `None` for any other address, such as that of a
    /// call which is no site. Its cost grows with the logarithm of the number of sites.
    pub fn site_returning_to(&self, address: usize) -> Option<ReturnSite> {
        self.step(|engine| {
            let (id, end) = engine.code.site_with(address.checked_sub(1)?)?;
            Some(ReturnSite { id, position: engine.sites.get(id)?.position, end })
        })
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
