//! Taking out of a cache what is no longer true.
//!
//! An invalidation has three steps. It makes every lookup that is under way stale. It drops cases, and
//! notes the [`Changes`] to their sites. Then it has those sites' code and cells follow, in one batch.

use std::ops::Range;

use smallvec::SmallVec;

use super::Engine;
use super::update::Written;
use crate::case::{Reason, Reference};
use crate::error::Error;
use crate::site::{Goal, On, Setback, SiteId, State};
use crate::slab::{CaseIndex, Number};
use crate::trace::{Cause, EventKind, Phase};

/// What has happened to sites whose code and cells have yet to follow.
#[derive(Default)]
pub(super) struct Changes {
    /// A site may come more than once.
    sites: SmallVec<[Change; 1]>,
    /// For each case that was dropped from a table, the position of the site that had learnt it.
    teachers: SmallVec<[u32; 4]>,
}

#[derive(Clone, Copy)]
struct Change {
    site: SiteId,
    /// `None` if nobody listens.
    before: Option<State>,
    dropped: usize,
    failure: Option<Reason>,
}

impl Changes {
    /// Leaves one change for each site, in order of their positions.
    fn merge(&mut self) {
        // The sort is stable, so the first of a site's changes has its state from before them all.
        self.sites.sort_by_key(|change| change.site.position());
        self.sites.dedup_by(|later, first| {
            let is_same = later.site == first.site;
            first.dropped += if is_same { later.dropped } else { 0 };
            is_same
        });
    }
}

impl Engine {
    /// Drops the cases that `cause` names. `Site` and `Collection` only label events, and drop nothing here.
    pub(crate) fn invalidate(&mut self, cause: Cause) -> Result<(), Error> {
        self.change_sites(Goal::Withdraw, Some(cause), |engine, changes| match cause {
            Cause::Map(map) => {
                engine.drop_cases(On::Reference(Reference::Map(map)), changes);
                engine.drop_cases(On::Reference(Reference::Word(map.0)), changes);
            }
            Cause::Validity(word) => engine.drop_cases(On::Validity(word), changes),
            Cause::Target(at) => engine.drop_cases(On::Reference(Reference::Target(at)), changes),
            Cause::All => {
                let cases: Vec<CaseIndex> = engine.sites.cases.all().collect();
                cases.into_iter().for_each(|case| engine.drop_case(case, changes));
                let warm: Vec<SiteId> = engine.sites.warm().collect();
                warm.into_iter().for_each(|site| engine.reset(site, false, changes));
            }
            Cause::Site | Cause::Collection => {}
        })
    }

    #[inline(always)]
    fn drop_cases(&mut self, on: On, changes: &mut Changes) {
        let Some(word) = self.sites.cases.dependents.find(on) else { return };
        while let Some(case) = self.sites.cases.dependents.newest(word) {
            self.drop_case(case, changes);
        }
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
        let targets: Vec<usize> = self.sites.cases.dependents.targets_in(code).collect();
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
        let failure = if self.overdue.is_empty() { None } else { self.withdraw_overdue() };
        let mut changes = Changes::default();
        change(self, &mut changes);
        self.carry_out(&mut changes, goal, cause)?;
        failure.map_or(Ok(()), |why| Err(Error::StillCached(why)))
    }

    #[cold]
    fn withdraw_overdue(&mut self) -> Option<Reason> {
        let overdue: Vec<SiteId> = self.overdue.iter().copied().collect();
        self.update(&overdue, Goal::Withdraw).iter().find_map(|&(_, why)| why)
    }

    /// Notes that a site is about to change, and to lose so many cases.
    #[inline]
    pub(super) fn touch(&self, site: SiteId, dropped: usize, changes: &mut Changes) {
        let before = self.log.is_on().then(|| self.sites.state(site));
        changes.sites.push(Change { site, before, dropped, failure: None });
    }

    /// The site whose list a case is on.
    #[inline]
    pub(super) fn owner_of(&self, case: CaseIndex) -> Option<SiteId> {
        Some(self.sites.directory.id_at(self.sites.cases[case].list_owner()?))
    }

    pub(super) fn drop_case(&mut self, case: CaseIndex, changes: &mut Changes) {
        match self.owner_of(case) {
            Some(site) => self.touch(site, 1, changes),
            None => changes.teachers.push(self.sites.cases[case].site),
        }
        self.forget(case);
    }

    /// Drops a site's cases, and makes it as good as new.
    pub(super) fn reset(&mut self, site: SiteId, disable: bool, changes: &mut Changes) {
        self.touch(site, self.sites.list(site).count(), changes);
        self.empty(site, disable);
    }

    /// As `reset`, for a site whose code or cell need not follow.
    pub(super) fn empty(&mut self, site: SiteId, disable: bool) {
        while let Some(case) = self.find_listed(site, |_| true) {
            self.forget(case);
        }
        if self.sites.uses_table(site) {
            self.leave_table(&self.sites.site(site));
        }
        self.sites.clear(site, disable);
    }

    /// Has code and cells follow `changes`, sets back the sites that have lost something, and logs it all.
    /// With no `cause`, cases have only been given new targets, or their sites are being freed.
    pub(super) fn carry_out(
        &mut self,
        changes: &mut Changes,
        goal: Goal,
        cause: Option<Cause>,
    ) -> Result<(), Error> {
        if changes.sites.len() > 1 {
            changes.merge();
        }
        let Changes { sites: changes, teachers } = changes;
        let mut written = Written::new();
        changes
            .iter()
            .for_each(|change| self.plan(&self.sites.site(change.site), goal, &mut written));
        self.commit(&mut written);
        for &(site, failure) in written.iter().filter(|(_, failure)| failure.is_some()) {
            let at = changes.partition_point(|it| it.site.position() < site.position());
            changes[at].failure = failure;
        }
        // The VM asks for a fresh start when it clears a site.
        let is_loss = cause.is_some_and(|cause| !matches!(cause, Cause::Site | Cause::All));
        if let Some(cause) = cause.filter(|_| !teachers.is_empty()) {
            let dropped = teachers.len();
            self.log.note(|| EventKind::Invalidation { cause, dropped, failure: None });
            if is_loss {
                self.set_back_teachers(teachers);
            }
        }
        let mut result = Ok(());
        for change @ &Change { site, dropped, failure, .. } in changes.iter() {
            if is_loss && (dropped > 0 || self.lacks_code(&self.sites.site(site))) {
                self.sites.progress(site).set_back(Setback::Loss);
            }
            self.update_pace(site);
            change.before.inspect(|&before| self.log_change(change, before, goal, cause));
            if let Some(reason) = failure.filter(|_| self.overdue.contains(&site)) {
                result = result.and(Err(Error::StillCached(reason)));
            }
        }
        result
    }

    /// A teacher may have gone, and left its position to a site that then waits for no reason, once.
    fn set_back_teachers(&mut self, positions: &mut [u32]) {
        positions.sort_unstable();
        for same in positions.chunk_by(|a, b| a == b) {
            let site = self.sites.directory.id_at(same[0] as usize);
            if self.sites.uses_table(site) {
                self.sites.progress(site).set_back(Setback::Loss);
                self.update_pace(site);
            }
        }
    }

    fn log_change(&mut self, change: &Change, before: State, goal: Goal, cause: Option<Cause>) {
        let &Change { site, dropped, failure, .. } = change;
        let has_only_moved = dropped == 0 && self.sites.state(site) == before;
        if goal == Goal::Publish || cause == Some(Cause::Collection) && has_only_moved {
            self.log_event(site, |address| EventKind::Rewrite { address, failure });
        } else if let Some(cause) = cause.or(failure.map(|_| Cause::Site)) {
            self.log_event(site, |_| EventKind::Invalidation { cause, dropped, failure });
            self.log_state_change(site, before);
        }
    }
}
