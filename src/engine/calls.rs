//! Calls whose target is replaced or freed.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Engine;
use super::invalidate::unmoved;
use super::state::cases;
use crate::code::Withdrawal;
use crate::dependents::Dependency;
use crate::error::Error;
use crate::model::{Among, Cause, EventKind, Moves, Reason, Record, Reference};
use crate::sites::{Change, Embedding};
use crate::trace::Phase;

impl Engine {
    /// Has every case that calls `old` call `new`. Inline targets change in one batch, and a stub
    /// serves until its successor is ready, so no site misses.
    pub(crate) fn retarget(&mut self, old: usize, new: usize) -> Result<(), Error> {
        if new == 0 {
            return Err(Error::Refused(Reason::InvalidCase("the target is null")));
        }
        let _timer = self.stats.time(Phase::Invalidation);
        self.advance();
        let overdue = self.withdraw_overdue();
        let (layout, mut moves) = (self.layout, Moves::default());
        moves.add(Reference::Target(old), Some(new as u64));
        self.tables.follow(Among::Callers(old), &moves, &mut self.grace);
        let changes = self.sites.follow(&layout, Among::Callers(old), &moves);
        let sites = || changes.iter().map(|&Change { site, .. }| site);

        let moved = |record: &Record| record.moved(&layout, &moves);
        let refused = self.withdraw(sites(), moved, Withdrawal::keeping_stubs());
        for site in sites().filter(|site| !self.overdue.contains(site)) {
            if let Embedding::Code(at) = self.sites[site].embedding {
                // What cannot be published now is withdrawn below, and published at a miss.
                let cases = cases(&self.sites, &mut self.tables, site);
                _ = self.code.publish(at, cases, &mut self.grace, |_, _| ());
            }
        }
        let mut failed = self.withdraw(sites(), unmoved, Withdrawal::default());
        failed.extend(refused);
        for site in sites() {
            let failure = failed.get(&site).copied();
            self.note(site, |address| EventKind::Rewrite { address, failure });
        }
        failed.into_values().next().map_or(overdue, Err).map_err(Error::StillCached)
    }

    /// Drops every case whose target is in `code`.
    pub(super) fn forget_targets(&mut self, code: Range<usize>) -> Result<(), Error> {
        if !self.has_calls {
            return Ok(());
        }
        self.advance();
        // A call that could not be withdrawn is on no list any more, but is still in the code.
        self.withdraw_overdue().map_err(Error::StillCached)?;
        let targets = self.sites.targets_in(code.clone()).chain(self.tables.targets_in(code));
        let targets: BTreeSet<usize> = targets.collect();
        let drop = |target| self.drop_all(Some(Dependency::Target(target)), Cause::Target(target));
        targets.into_iter().try_for_each(drop)
    }
}
