//! Sites that come and go with a function.

use std::sync::Arc;

use super::Engine;
use crate::asm::Listing;
use crate::code::{Function, Origin, Plan, Planned};
use crate::error::Error;
use crate::grace::Garbage;
use crate::model::{Location, SiteId};
use crate::sites::Embedding;

impl Engine {
    pub(crate) fn install(&mut self, origin: Origin, plan: &Plan) -> Result<Function, Error> {
        let function =
            self.code.next_function().filter(|_| self.sites.has_room_for(plan.sites.len()));
        let function = function.ok_or(Error::TooMany("sites"))?;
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
        self.grace.retire(Garbage::Code(self.code.retire(index)));
        Ok(())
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
