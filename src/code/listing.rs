//! Disassembling functions, sites and stubs as they are now.

use std::ops::Range;

use super::contents::Server;
use super::installed::SiteCode;
use super::{Code, Function};
use crate::asm::Listing;
use crate::error::Error;
use crate::model::Location;
use crate::stub::GATE;

impl Code {
    pub(crate) fn listing(&self, function: &Function) -> Result<Listing, Error> {
        let installed = &self.functions[self.resolve(function)?];
        let mut bytes = installed.memory.bytes().to_vec();
        let mut fields: Vec<_> = installed.fields.ranges().collect();
        for site in &installed.sites {
            let start = site.offset as usize;
            let own = self.tidy(site, &mut bytes[start..]);
            fields.extend(own.into_iter().map(|field| start + field.start..start + field.end));
        }
        fields.sort_by_key(|field| field.start);
        Ok(Listing::new(function.address(), &bytes, &fields))
    }

    pub(crate) fn site_listing(&self, at: Location) -> Result<Listing, Error> {
        let (function, site) = self.site_code(at);
        self.resolve(&function.handle)?;
        let length = self.stencils[site.stencil].path.bytes.len();
        let mut bytes = function.memory.bytes()[site.offset as usize..][..length].to_vec();
        let fields = self.tidy(site, &mut bytes);
        Ok(Listing::new(self.describe(at).1, &bytes, &fields))
    }

    /// Gives the patchable fields of `copy`, a copy of `site`. What is left behind a closed gate may
    /// start with half an instruction, so it is shown as padding.
    fn tidy(&self, site: &SiteCode, copy: &mut [u8]) -> Vec<Range<usize>> {
        let path = &self.stencils[site.stencil].path;
        if site.contents.as_ref().is_some_and(|contents| contents.routed().is_some()) {
            return Vec::new();
        }
        if let Some(body) = site.contents.as_ref().and_then(|contents| contents.body) {
            return path.bodies[usize::from(body)].patchable();
        }
        if path.is_gated {
            copy[GATE..path.stored].copy_from_slice(&path.bytes[GATE..path.stored]);
        }
        path.patchable()
    }

    pub(crate) fn stub_listing(&self, at: Location) -> Option<Listing> {
        let range = match &self.contents(at)?.stub.as_ref()?.server {
            Server::Own(block) => block.range(),
            Server::Routine(routed) => routed.routine.clone(),
        };
        // SAFETY: the block is allocated, and a write to it borrows this mutably.
        let code = unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
        Some(Listing::new(range.start, code, &[]))
    }
}
