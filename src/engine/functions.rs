//! Sites that come and go with a function.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::grace::Garbage;
use super::invalidate::Changes;
use super::{Engine, Found, Miss};
use crate::case::{Case, Kind, Reason};
use crate::error::Error;
use crate::native::code::{Draft, DraftSite, Function, Origin};
use crate::site::{Embedding, Goal, Location, SiteId, State, Ticket};

impl Engine {
    pub(crate) fn install(&mut self, origin: Origin, draft: &Draft) -> Result<Function, Error> {
        let function =
            self.code.next_function().filter(|_| self.sites.has_room_for(draft.sites.len()));
        let function = function.ok_or(Error::TooMany("sites"))?;
        self.has_calls |=
            draft.calls_accessors || draft.sites.iter().any(|site| site.kind.is_call());
        let add = |(index, site): (usize, &DraftSite)| {
            let at = Embedding::Code(Location { function, index: index as u32 });
            self.sites.add(site.kind, Some((site.name, site.position)), at).id
        };
        let sites: Arc<[SiteId]> = draft.sites.iter().enumerate().map(add).collect();
        let installed = self.code.install(origin, draft, Arc::clone(&sites), &mut self.log);
        installed.inspect_err(|_| self.remove_sites(&sites))
    }

    pub(crate) fn free(&mut self, function: &Function) -> Result<(), Error> {
        let (index, mut changes) = (self.code.resolve(function)?, Changes::default());
        // Threads that are still in it must not go on hitting, for no invalidation will reach them.
        for &site in function.sites() {
            self.log_count(site);
            match self.sites.state(site) {
                State::Uninitialized if !self.overdue.contains(&site) => {
                    self.sites.clear(site, true)
                }
                _ => self.reset(site, true, &mut changes),
            }
        }
        self.carry_out(&mut changes, Goal::Withdraw, None)?;
        self.forget_targets(function.address()..function.address() + function.size())?;
        self.grace.retire(Garbage::Code(self.code.retire(index)));
        Ok(())
    }

    /// Teaches invalidation points their one case, whatever their pace, and writes them in one batch.
    pub(crate) fn arm(
        &mut self,
        points: &[SiteId],
        ticket: Ticket,
        case: &Case,
    ) -> Result<(), Reason> {
        let mut attempts = BTreeMap::new();
        let kept = points.iter().try_for_each(|&point| {
            let site = self.sites.get(point).ok_or(Reason::Gone)?;
            if site.kind != Kind::InvalidationPoint {
                return Err(Reason::InvalidCase("the site is no invalidation point"));
            }
            let miss = Miss::new(&self.layout, site, Some(self.layout.map.none), 0);
            let found = Found { miss, ticket, case, record: miss.lower(&self.layout, case, false) };
            let attempted = self.begin_attempt(&site, &found);
            let kept = attempted.kept;
            attempts.entry(point).or_insert((found, attempted));
            kept
        });
        let sites: Vec<SiteId> = attempts.keys().copied().collect();
        let written = self.update(&sites, Goal::Publish).into_iter();
        let failures: BTreeMap<SiteId, Reason> =
            written.filter_map(|(site, failure)| Some((site, failure?))).collect();
        for (site, (found, mut attempted)) in attempts {
            attempted.published =
                attempted.kept.and(failures.get(&site).copied().map_or(Ok(()), Err));
            self.conclude(site, &attempted);
            self.report(&found, &attempted);
        }
        kept.and(failures.into_values().next().map_or(Ok(()), Err))
    }

    /// `None` for a cell.
    pub(crate) fn location(&self, site: SiteId) -> Result<Option<Location>, Error> {
        Ok(if let Embedding::Code(at) = self.site(site)?.embedding { Some(at) } else { None })
    }
}
