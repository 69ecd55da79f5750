//! Telling a cache that something it knows is no longer true.

use super::core::Core;
use super::dependents::{Dependency, Dependents, Owner};
use super::policy::Progress;
use super::site::{Held, Life, Site};
use super::{Cache, Error, Host, Mode};
use crate::model::{Cause, EventKind, Map, Reason, SiteId, Validity};
use crate::trace::Phase;

/// Each invalidation costs in proportion to the cases that it drops. Once it returns, no thread
/// starts a hit on them, and a case that was looked up before it is refused.
///
/// In shared mode, make the change first and then invalidate, so that no lookup can find the old
/// state afterwards. Other threads get old values until the invalidation returns.
impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Drops every case that rests on `cell`.
    pub fn invalidate(&self, cell: Validity) -> Result<(), Error> {
        self.invalidating(|core| core.invalidate(Dependency::Validity(cell), Cause::Validity(cell)))
    }

    /// Drops every case for `map`, and every transition to it.
    pub fn invalidate_map(&self, map: Map) -> Result<(), Error> {
        self.invalidating(|core| core.invalidate(Dependency::Map(map), Cause::Map(map)))
    }

    /// Clears every site that has learnt anything, and empties the megamorphic table.
    pub fn invalidate_all(&self) -> Result<(), Error> {
        self.invalidating(Core::invalidate_all)
    }

    /// Makes a site uninitialized again. The megamorphic table, which it may share, is kept.
    pub fn clear(&self, site: SiteId) -> Result<(), Error> {
        self.invalidating(|core| core.reset(&[core.resolve(site)?], Cause::Site, true))
    }

    /// Makes a site cache nothing, for good. Its code still works, so a frame may be in it.
    pub fn disable(&self, site: SiteId) -> Result<(), Error> {
        self.invalidating(|core| {
            let index: u32 = core.resolve(site)?;
            core.sites[index].life = Life::Disabled;
            core.reset(&[index], Cause::Site, true)
        })
    }

    pub(super) fn invalidating(
        &self,
        step: impl FnOnce(&mut Core) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.step(|core| {
            core.epoch += 1;
            core.timed(Phase::Invalidation, |core| {
                let overdue = core.withdraw_overdue().map_err(Error::StillCached);
                step(core).and(overdue)
            })
        })
    }
}

/// What an invalidation has done to one site's list.
pub(super) struct Change {
    pub(super) site: u32,
    pub(super) before: Progress,
    pub(super) dropped: usize,
}

impl Core {
    /// Takes cases off a site's list, and counts them. Their code is still to be withdrawn.
    pub(super) fn drop_cases(
        &mut self,
        index: u32,
        mut doomed: impl FnMut(&Dependents, &Held) -> bool,
    ) -> usize {
        let live: bool = self.is_live();
        let inline_form = self.layout.inline_form(self.sites[index].kind);
        let Some(warm) = self.sites[index].warm.as_deref_mut() else { return 0 };
        let (before, mut vacated): (usize, bool) = (warm.cases.len(), false);
        warm.cases.retain_mut(|held| {
            let is_doomed: bool = doomed(&self.dependents, held);
            if is_doomed {
                self.dependents.remove(&mut held.chain);
                warm.stub_is_stale |= held.in_stub;
                vacated |= held.inline.is_some();
            }
            !is_doomed
        });
        // Without its stub, a case that can move inline misses once and does so. With other threads
        // about, it moves when the grace period ends.
        let can_move = |held: &Held| {
            held.in_stub && held.inline.is_none() && inline_form.holds(held.record.op)
        };
        warm.stub_is_stale |= vacated && !live && warm.cases.iter().any(can_move);
        before - warm.cases.len()
    }

    /// As `drop_cases`, for them all. A megamorphic stub, which holds no case, goes too.
    pub(super) fn drop_all_cases(&mut self, index: u32) -> usize {
        let dropped: usize = self.drop_cases(index, |_, _| true);
        if let Some(warm) = &mut self.sites[index].warm {
            warm.stub_is_stale = warm.stub.is_some();
        }
        dropped
    }

    fn invalidate(&mut self, dependency: Dependency, cause: Cause) -> Result<(), Error> {
        let mut changes: Vec<Change> = Vec::new();
        let mut from_table: usize = 0;
        for owner in self.dependents.owners(dependency) {
            match owner {
                Owner::Site(site) => {
                    let before: Progress = self.sites[site].progress;
                    let dropped: usize = self
                        .drop_cases(site, |all, held| all.of(&held.chain).any(|d| d == dependency));
                    let left: Progress =
                        self.policy.holding(before, self.sites[site].cases().len());
                    self.sites[site].progress = self.policy.strike(left);
                    changes.push(Change { site, before, dropped });
                }
                Owner::Table(address) => {
                    // SAFETY: an entry's links are removed when it leaves its table.
                    unsafe { self.remove_from_table(address) };
                    from_table += 1;
                }
            }
        }
        self.note_table(cause, from_table);
        self.carry_out(&changes, cause, true)
    }

    fn invalidate_all(&mut self) -> Result<(), Error> {
        let entries: Vec<usize> = self.table_entries();
        for &address in &entries {
            // SAFETY: each address is in a table, once.
            unsafe { self.remove_from_table(address) };
        }
        self.note_table(Cause::All, entries.len());
        let mut sites: Vec<u32> = std::mem::take(&mut self.warm_sites);
        sites.retain(|&index| {
            let site: &mut Site = &mut self.sites[index];
            site.listed = false;
            site.life == Life::Attached && site.warm.is_some()
        });
        self.reset(&sites, Cause::All, true)
    }

    /// Takes everything out of `sites`.
    pub(super) fn reset(&mut self, sites: &[u32], cause: Cause, log: bool) -> Result<(), Error> {
        let changes: Vec<Change> = sites.iter().map(|&site| self.forget(site)).collect();
        self.carry_out(&changes, cause, log)
    }

    pub(super) fn forget(&mut self, index: u32) -> Change {
        let dropped: usize = self.drop_all_cases(index);
        let site: &mut Site = &mut self.sites[index];
        let after = if site.life == Life::Attached { Progress::NEW } else { Progress::DISABLED };
        Change { site: index, before: std::mem::replace(&mut site.progress, after), dropped }
    }

    /// Withdraws what `changes` took off the lists, in one batch. Failures are always logged.
    pub(super) fn carry_out(
        &mut self,
        changes: &[Change],
        cause: Cause,
        log: bool,
    ) -> Result<(), Error> {
        let sites: Vec<u32> = changes.iter().map(|change| change.site).collect();
        let failed: Vec<(u32, Reason)> = self.withdraw(&sites);
        for &Change { site, before, dropped } in if self.log.is_some() { changes } else { &[] } {
            let failure =
                failed.binary_search_by_key(&site, |&(at, _)| at).ok().map(|at| failed[at].1);
            let was_reset: bool = self.sites[site].progress.state != before.state;
            if cause == Cause::Collection && dropped == 0 && !was_reset {
                let address: usize = self.describe(site).address;
                self.note(Some(site), || EventKind::Rewrite { address, failure });
            } else if log || failure.is_some() {
                self.note(Some(site), || EventKind::Invalidation { cause, dropped, failure });
                self.note_change(site, before);
            }
        }
        failed.first().map_or(Ok(()), |&(_, reason)| Err(Error::StillCached(reason)))
    }

    pub(super) fn note_table(&mut self, cause: Cause, dropped: usize) {
        if dropped > 0 {
            self.note(None, || EventKind::Invalidation { cause, dropped, failure: None });
        }
    }
}
