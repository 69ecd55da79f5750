//! When a site's misses get a short way to the VM: passes for its fallback, or else a shortcut.

use super::Engine;
use super::state::cases;
use crate::model::{Cases, Known, Location, Map, Pace, Probe, Reason, Shortcut, SiteId, Turn};
use crate::sites::Embedding;

impl Engine {
    /// The site's code, if its misses can go from there to the VM's own with no call.
    #[inline(always)]
    pub(super) fn fallback_of(&self, site: SiteId) -> Option<Location> {
        let Embedding::Code(at) = self.sites[site].embedding else { return None };
        self.code.has_fallback(at).then_some(at)
    }

    /// Counts a miss of a site with no fallback. Fails if it is not to try to learn.
    #[inline(always)]
    pub(super) fn count_turn(
        &mut self,
        site: SiteId,
        map: Option<Map>,
        turn: Turn,
        period: u64,
    ) -> Result<(), Reason> {
        let counted = self.sites.count_miss(site, map, turn, period);
        match counted {
            Ok(()) if turn.is_for_resting() => self.try_resting(site),
            Ok(()) | Err(Reason::WarmingUp) => {}
            Err(_) if self.pace(site) == Pace::FULL => {}
            Err(_) => self.open_shortcut(site),
        }
        counted
    }

    /// Likewise, for a site that does all its waiting in its fallback.
    #[inline(never)]
    pub(super) fn count_with_passes(
        &mut self,
        (site, at): (SiteId, Location),
        map: Option<Map>,
        turn: Turn,
        period: u64,
    ) -> Result<(), Reason> {
        let (passes, turn) = turn.with_passes();
        let counted = self.sites.count_miss(site, map, turn, period);
        let waits = counted.is_err_and(|why| why != Reason::WarmingUp);
        if waits {
            self.sites.end_wait(site);
        } else if turn.is_for_resting() {
            self.try_resting(site);
        }
        // With no passes the count is set too, or it would fall until it came round.
        self.code.let_pass(at, if waits || self.pace(site) != Pace::FULL { passes } else { 0 });
        counted
    }

    /// The site has a case for this miss, and so will have for others like it.
    #[inline(never)]
    pub(super) fn expect_known_misses(&mut self, site: SiteId, turn: Turn) {
        match self.fallback_of(site) {
            Some(at) => self.code.let_pass(at, turn.with_passes().0),
            None => self.open_shortcut(site),
        }
    }

    /// A log needs the lock, so while anyone listens every miss comes the long way, to the same
    /// decisions.
    #[inline(never)]
    fn open_shortcut(&mut self, site: SiteId) {
        let is_unfit = self.sites[site].is_leaving() || self.overdue.contains(&site);
        if self.log.is_on() || is_unfit || self.shortcuts.get(site).is_some() {
            return;
        }
        if self.sites.cases(site).is_some_and(<[_]>::is_empty) || self.is_published(site) {
            let shortcut = self.shortcut(site);
            self.shortcuts.publish(shortcut, &mut self.grace);
        }
    }

    pub(super) fn pace(&self, site: SiteId) -> Pace {
        self.sites.pace(site, self.table_period(site))
    }

    pub(super) fn shortcut(&mut self, site: SiteId) -> Shortcut {
        let known = match cases(&self.sites, &mut self.tables, site) {
            Cases::Table(Probe { levels, bits, site, .. }) => Known::Table { levels, bits, site },
            list => Known::List(list.records().copied().collect()),
        };
        let (it, pace) = (&self.sites[site], self.pace(site));
        Shortcut {
            site,
            position: it.position,
            kind: it.kind,
            name: it.name,
            is_cell: it.is_cell(),
            pace,
            known,
        }
    }
}
