//! Taking out of a cache what is no longer true: by invalidation, collection or freeing.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::Engine;
use super::state::cases;
use crate::code::Withdrawal;
use crate::dependents::Dependency;
use crate::error::Error;
use crate::model::{Among, Cause, EventKind, Map, Moves, Reason, Record, Reference, Scope};
use crate::model::{SiteId, Validity};
use crate::sites::{Change, Embedding, Setback};
use crate::trace::Phase;

pub(crate) enum Invalidation {
    Map(Map),
    Validity(Validity),
    All,
    Site { site: SiteId, disable: bool },
    Collection(Scope, Moves),
}

pub(super) fn unmoved(record: &Record) -> Option<Record> {
    Some(*record)
}

impl Engine {
    /// Starts a collection, and gives each distinct word of the VM's that the cache holds. A case
    /// that was looked up earlier is stale from now on, since its words would not be shown.
    pub(crate) fn begin_visit(&mut self, scope: Scope) -> Vec<Reference> {
        self.advance();
        let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
        let mut add = |it: Reference| found.extend(seen.insert(it).then_some(it));
        self.sites.references(&self.layout, scope, &mut add);
        self.tables.records(scope).flat_map(|record| record.references(&self.layout)).for_each(add);
        found
    }

    /// Leaves out of later young visits whatever holds nothing but `old`.
    pub(crate) fn age(&mut self, old: &FxHashSet<Reference>) {
        self.sites.age(&self.layout, |it| old.contains(&it));
        self.tables.age(|it| old.contains(&it));
    }

    pub(crate) fn invalidate(&mut self, what: Invalidation) -> Result<(), Error> {
        let _timer = self.stats.time(Phase::Invalidation);
        self.advance();
        let overdue = self.withdraw_overdue().map_err(Error::StillCached);
        let done = match what {
            Invalidation::Map(map) => self.drop_all(Some(Dependency::Map(map)), Cause::Map(map)),
            Invalidation::Validity(cell) => {
                self.drop_all(Some(Dependency::Validity(cell)), Cause::Validity(cell))
            }
            Invalidation::All => self.drop_all(None, Cause::All),
            Invalidation::Site { site, disable } => self.embedding(site).and_then(|_| {
                self.drop_private_entries(site);
                let change = self.sites.clear(site, disable);
                self.carry_out(&[change], Some(Cause::Site), unmoved)
            }),
            Invalidation::Collection(_, moves) if moves.is_empty() => Ok(()),
            Invalidation::Collection(scope, moves) => self.follow(scope, &moves),
        };
        done.and(overdue)
    }

    fn follow(&mut self, scope: Scope, moves: &Moves) -> Result<(), Error> {
        let (layout, among) = (self.layout, Among::Visited(scope));
        let dropped = self.tables.follow(among, moves, &mut self.grace);
        self.note_table(Cause::Collection, dropped);
        let changes = self.sites.follow(&layout, among, moves);
        if moves.names().next().is_some() {
            // A site that has no cases reports no change of its name.
            self.shortcuts.withdraw_all(&mut self.grace);
            self.rename_cells(scope);
        }
        let done = self.carry_out(&changes, Some(Cause::Collection), |it| it.moved(&layout, moves));
        for Change { site, dropped, .. } in changes {
            if dropped > 0 || !self.is_published(site) {
                self.set_back(site, Setback::Churn);
            }
        }
        done
    }

    /// Drops the cases that rest on `dependency`, or else every case.
    pub(super) fn drop_all(
        &mut self,
        dependency: Option<Dependency>,
        cause: Cause,
    ) -> Result<(), Error> {
        let dropped = self.tables.invalidate(dependency, &mut self.grace);
        self.note_table(cause, dropped);
        let changes = match dependency {
            Some(dependency) => self.sites.invalidate(dependency),
            None => self.sites.clear_all(),
        };
        if let Some(strike) = dependency.map(Setback::Invalidation) {
            changes.iter().for_each(|change| self.set_back(change.site, strike));
        }
        self.carry_out(&changes, Some(cause), unmoved)
    }

    /// Threads that are still at sites which are being freed must not go on hitting, for no
    /// invalidation will reach them.
    pub(super) fn disable_for_good(&mut self, sites: &[SiteId]) -> Result<(), Error> {
        sites.iter().for_each(|&site| self.drop_private_entries(site));
        let changes: Vec<_> = sites.iter().map(|&site| self.sites.retire(site)).collect();
        self.carry_out(&changes, None, unmoved)
    }

    /// Withdraws what `changes` took off the lists. Without a cause, only failures are logged.
    fn carry_out(
        &mut self,
        changes: &[Change],
        cause: Option<Cause>,
        moved: impl Fn(&Record) -> Option<Record>,
    ) -> Result<(), Error> {
        let failed =
            self.withdraw(changes.iter().map(|change| change.site), moved, Withdrawal::default());
        for &Change { site, before, dropped } in if self.log.is_on() { changes } else { &[] } {
            let failure = failed.get(&site).copied();
            let only_moved = dropped == 0 && self.sites[site].state() == before;
            if cause == Some(Cause::Collection) && only_moved {
                self.note(site, |address| EventKind::Rewrite { address, failure });
            } else if let Some(cause) = cause.or(failure.map(|_| Cause::Site)) {
                self.note(site, |_| EventKind::Invalidation { cause, dropped, failure });
                self.note_change(site, before);
            }
        }
        failed.into_values().next().map_or(Ok(()), |reason| Err(Error::StillCached(reason)))
    }

    /// Has the code and cells of `sites` hold nothing but their cases. Gives those that failed.
    pub(super) fn withdraw(
        &mut self,
        sites: impl Iterator<Item = SiteId>,
        moved: impl Fn(&Record) -> Option<Record>,
        mut planned: Withdrawal,
    ) -> BTreeMap<SiteId, Reason> {
        for site in sites {
            self.shortcuts.withdraw(site, &mut self.grace);
            let cases = cases(&self.sites, &mut self.tables, site);
            match self.sites[site].embedding {
                Embedding::Code(at) => {
                    self.code.withdraw(at, cases, &moved, &mut planned, &mut self.grace)
                }
                Embedding::Cell(cell) => self.cells.withdraw(cell, cases, &mut self.grace),
            }
        }
        let failed = self.code.commit(planned, &mut self.grace);
        self.overdue.extend(failed.iter().map(|&(site, _)| site));
        failed.into_iter().collect()
    }

    pub(super) fn withdraw_one(&mut self, site: SiteId) -> Result<(), Reason> {
        self.withdraw_again(&[site])
    }

    fn withdraw_again(&mut self, sites: &[SiteId]) -> Result<(), Reason> {
        let failed = self.withdraw(sites.iter().copied(), unmoved, Withdrawal::default());
        failed.into_values().next().map_or(Ok(()), Err)
    }

    /// Tries once more whatever earlier withdrawals could not do.
    pub(super) fn withdraw_overdue(&mut self) -> Result<(), Reason> {
        if self.overdue.is_empty() {
            return Ok(());
        }
        let live = self.overdue.iter().copied().filter(|&site| self.sites.contains(site));
        self.withdraw_again(&live.collect::<Vec<_>>())?;
        self.code.synchronise().map(|()| self.overdue.clear())
    }

    fn note_table(&mut self, cause: Cause, dropped: usize) {
        if dropped > 0 {
            self.log.note(|| EventKind::Invalidation { cause, dropped, failure: None });
        }
    }
}
