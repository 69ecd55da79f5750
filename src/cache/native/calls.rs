//! What call sites and invalidation points add to a cache.

use crate::cache::{Cache, Host, Mode};
use crate::engine::{Caller, Ticket};
use crate::error::Error;
use crate::model::{Action, Case, Reason, SiteId, Validity};

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// The addresses that a call site's targets return to, for stack maps: the end of the site, and
    /// one in its function's miss code, which jumps there. They never change. A tail call has none,
    /// and neither has a site that is no call.
    pub fn return_addresses(&self, site: SiteId) -> Result<Option<[usize; 2]>, Error> {
        self.step(|engine| engine.return_addresses(site))
    }

    /// Makes [invalidation points](crate::Form::invalidation_point) do nothing until one of `cells`
    /// is invalidated, or they are cleared, as [`invalidate_all`](Self::invalidate_all) does too.
    /// For a point that is armed already, these cells take the place of its last.
    ///
    /// Take `ticket`, check that the facts still hold, and then arm. If anything has been invalidated
    /// or collected since, the error is [`Reason::Stale`]: do all three again. After any error the
    /// points beyond the one that failed are as they were. A point may leave by its exit while its
    /// cells still hold, but never goes on once one has been invalidated.
    pub fn arm(&self, ticket: Ticket, points: &[SiteId], cells: &[Validity]) -> Result<(), Reason> {
        if self.inner.tracer.is_listening() {
            points.iter().for_each(|&point| self.ask_for_name(Caller::Id(point), None));
        }
        let case = cells.iter().copied().fold(Case::new(Action::Continue), Case::valid_while);
        self.step(|engine| points.iter().try_for_each(|&point| engine.arm(point, ticket, &case)))
    }
}
