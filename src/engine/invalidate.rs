//! Taking out of a cache what is no longer true.
//!
//! An invalidation has three steps. It makes every lookup that is under way stale. It drops cases, and
//! notes the [`Changes`] to their sites. Then it has those sites' code and cells follow, in one batch.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Engine;
use crate::case::{Map, Reason, Validity};
use crate::error::Error;
use crate::site::{Goal, KeptCase, On, SiteId, State};
use crate::slab::{CaseIndex, Number, Scope};
use crate::trace::{Cause, EventKind, Phase};

/// What has happened to sites whose code and cells have yet to follow.
#[derive(Default)]
pub(super) struct Changes {
    /// By the site's position.
    sites: BTreeMap<usize, Change>,
    dropped_from_tables: usize,
    /// The sites that had learnt those.
    teachers: BTreeSet<SiteId>,
}

struct Change {
    site: SiteId,
    before: State,
    dropped: usize,
    failure: Option<Reason>,
}

impl Engine {
    /// Drops the cases that `cause` names. `Site` and `Collection` only label events, and drop nothing here.
    pub(crate) fn invalidate(&mut self, cause: Cause) -> Result<(), Error> {
        self.change_sites(Goal::Withdraw, Some(cause), |engine, changes| {
            let cases = &engine.sites.cases;
            let doomed: Vec<CaseIndex> = match cause {
                Cause::Map(Map(word)) => cases.resting_on(On::Map, word..=word),
                Cause::Validity(Validity(word)) => cases.resting_on(On::Validity, word..=word),
                Cause::Target(at) => cases.resting_on(On::Target, at as u64..=at as u64),
                Cause::All => cases.all(Scope::All).collect(),
                Cause::Site | Cause::Collection => Vec::new(),
            };
            doomed.into_iter().for_each(|case| engine.drop_case(case, changes));
            if cause == Cause::All {
                let warm: Vec<SiteId> = engine.sites.warm().collect();
                warm.into_iter().for_each(|site| engine.reset(site, false, changes));
            }
        })
    }

    /// Makes a site forget all that it has seen and, if `disable`, never learn again.
    pub(crate) fn clear(&mut self, site: SiteId, disable: bool) -> Result<(), Error> {
        self.site(site)?;
        self.change_sites(Goal::Withdraw, Some(Cause::Site), |engine, changes| {
            engine.reset(site, disable, changes)
        })
    }

    /// Drops every case whose target is in `code`.
    pub(super) fn forget_targets(&mut self, code: Range<usize>) -> Result<(), Error> {
        if !self.has_calls {
            return Ok(());
        }
        // Even with no such case, a lookup may be about to give one, or overdue code may hold one.
        self.change_sites(Goal::Withdraw, None, |_, _| ())?;
        let addresses = code.start as u64..=code.end as u64 - 1;
        let callers = self.sites.cases.resting_on(On::Target, addresses).into_iter();
        let targets: BTreeSet<usize> =
            callers.map(|it| self.sites.cases[it].record.target).collect();
        targets.into_iter().try_for_each(|target| self.invalidate(Cause::Target(target)))
    }

    /// The three steps, of which `change` is the second. It fails if any code is left with stale cases,
    /// be that from this change or an earlier one.
    pub(super) fn change_sites(
        &mut self,
        goal: Goal,
        cause: Option<Cause>,
        change: impl FnOnce(&mut Self, &mut Changes),
    ) -> Result<(), Error> {
        let _timer = self.stats.time(Phase::Invalidation);
        self.sites.directory.advance_epoch();
        let overdue: Vec<SiteId> = self.overdue.iter().copied().collect();
        let failure = self.update(&overdue, Goal::Withdraw).iter().find_map(|&(_, why)| why);
        let mut changes = Changes::default();
        change(self, &mut changes);
        self.carry_out(changes, goal, cause)?;
        failure.map_or(Ok(()), |why| Err(Error::StillCached(why)))
    }

    /// Notes that a site is about to change, and gives its count of dropped cases.
    pub(super) fn touch<'a>(&self, site: SiteId, changes: &'a mut Changes) -> &'a mut usize {
        let new = || Change { site, before: self.sites.state(site), dropped: 0, failure: None };
        &mut changes.sites.entry(site.position()).or_insert_with(new).dropped
    }

    pub(super) fn drop_case(&mut self, case: CaseIndex, changes: &mut Changes) {
        let KeptCase { site, table, .. } = self.sites.cases[case];
        if table.is_some() {
            changes.dropped_from_tables += 1;
            changes.teachers.insert(site);
        } else {
            *self.touch(site, changes) += 1;
        }
        self.forget(case);
    }

    /// Drops a site's cases, and makes it as good as new.
    pub(super) fn reset(&mut self, site: SiteId, disable: bool, changes: &mut Changes) {
        self.touch(site, changes);
        let listed: Vec<CaseIndex> = self.sites.list(site).collect();
        listed.into_iter().for_each(|case| self.drop_case(case, changes));
        self.leave_table(&self.sites.site(site));
        self.sites.clear(site, disable);
    }

    /// Has code and cells follow `changes`, sets back the sites that have lost something, and logs it all.
    /// With no `cause`, cases have only been given new targets, or their sites are being freed.
    pub(super) fn carry_out(
        &mut self,
        mut changes: Changes,
        goal: Goal,
        cause: Option<Cause>,
    ) -> Result<(), Error> {
        if changes.sites.is_empty() && changes.teachers.is_empty() {
            return Ok(());
        }
        let sites: Vec<SiteId> = changes.sites.values().map(|change| change.site).collect();
        for (site, failure) in self.update(&sites, goal) {
            let change = changes.sites.entry(site.position());
            change.and_modify(|it| it.failure = failure.or(it.failure));
        }
        // The VM asks for a fresh start when it clears a site.
        let is_loss = cause.is_some_and(|cause| !matches!(cause, Cause::Site | Cause::All));
        if let Some(cause) = cause.filter(|_| changes.dropped_from_tables > 0) {
            let dropped = changes.dropped_from_tables;
            self.log.note(|| EventKind::Invalidation { cause, dropped, failure: None });
        }
        for teacher in changes.teachers.into_iter().filter(|_| is_loss) {
            if self.sites.get(teacher).is_some_and(|it| it.pace().uses_table) {
                self.set_back(teacher);
            }
        }
        let mut result = Ok(());
        for Change { site, before, dropped, failure } in changes.sites.into_values() {
            if is_loss && (dropped > 0 || self.sites.site(site).pace().lacks_code) {
                self.set_back(site);
            }
            let has_only_moved = dropped == 0 && self.sites.state(site) == before;
            if goal == Goal::Publish || cause == Some(Cause::Collection) && has_only_moved {
                self.log_event(site, |address| EventKind::Rewrite { address, failure });
            } else if let Some(cause) = cause.or(failure.map(|_| Cause::Site)) {
                self.log_event(site, |_| EventKind::Invalidation { cause, dropped, failure });
                self.log_state_change(site, before);
            }
            if let Some(reason) = failure.filter(|_| self.overdue.contains(&site)) {
                result = result.and(Err(Error::StillCached(reason)));
            }
        }
        result
    }
}
