//! Sites that come and go with a function.

use std::sync::Arc;

use super::{Caller, Engine, Ticket};
use crate::asm::Listing;
use crate::code::{Function, Origin, Plan, Planned};
use crate::error::Error;
use crate::grace::Garbage;
use crate::model::{Case, Kind, Location, Reason, SiteId};
use crate::sites::Embedding;

impl Engine {
    pub(crate) fn install(&mut self, origin: Origin, plan: &Plan) -> Result<Function, Error> {
        let function =
            self.code.next_function().filter(|_| self.sites.has_room_for(plan.sites.len()));
        let function = function.ok_or(Error::TooMany("sites"))?;
        self.has_calls |= plan.sites.iter().any(|site| site.kind.is_call());
        let add = |(position, site): (usize, &Planned)| {
            let at = Embedding::Code(Location { function, position: position as u32 });
            self.sites.add(site.kind, site.name, site.position, at)
        };
        let sites: Arc<[SiteId]> = plan.sites.iter().enumerate().map(add).collect();
        let installed = self.code.install(origin, plan, Arc::clone(&sites), &mut self.log);
        installed.inspect_err(|_| self.remove_sites(&sites))
    }

    pub(crate) fn free(&mut self, function: &Function) -> Result<(), Error> {
        let index = self.code.resolve(function)?;
        self.disable_for_good(function.sites())?;
        self.forget_targets(function.address()..function.address() + function.size())?;
        self.grace.retire(Garbage::Code(self.code.retire(index)));
        Ok(())
    }

    /// Teaches an invalidation point its one case, whatever the policy says.
    pub(crate) fn arm(&mut self, site: SiteId, ticket: Ticket, case: &Case) -> Result<(), Reason> {
        let miss = self.miss(Caller::Id(site), 0).ok_or(Reason::Gone)?;
        if miss.kind != Kind::InvalidationPoint {
            return Err(Reason::InvalidCase("the site is no invalidation point"));
        }
        let (attempt, _) =
            self.learn(&miss, ticket, self.layout.map.none, case).ok_or(Reason::Gone)?;
        attempt.outcome.reason().filter(|_| !attempt.cached).map_or(Ok(()), Err)
    }

    pub(crate) fn return_addresses(&self, site: SiteId) -> Result<Option<[usize; 2]>, Error> {
        let Embedding::Code(at) = self.embedding(site)? else { return Ok(None) };
        Ok(self.code.return_addresses(at))
    }

    pub(crate) fn site_listing(&self, site: SiteId) -> Result<Listing, Error> {
        match self.embedding(site)? {
            Embedding::Code(at) => self.code.site_listing(at),
            Embedding::Cell(cell) => Ok(Listing::new(self.cells.describe(cell).1, &[], &[])),
        }
    }

    pub(crate) fn stub_listing(&self, site: SiteId) -> Result<Option<Listing>, Error> {
        let Embedding::Code(at) = self.embedding(site)? else { return Ok(None) };
        Ok(self.code.stub_listing(at))
    }
}
