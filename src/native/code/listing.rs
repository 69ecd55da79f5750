//! Disassembling functions, sites and stubs as they are now.

use std::ops::Range;

use super::{Code, Function};
use crate::error::Error;
use crate::native::asm::{Listing, Span};
use crate::native::emit::{GATE, HitPath, Link};
use crate::site::Location;

impl Code {
    pub(crate) fn listing(&self, function: &Function) -> Result<Listing, Error> {
        let index = self.resolve(function)?;
        let sites =
            (0..function.sites.len() as u32).map(|at| Location { function: index, index: at });
        Ok(self.list(&function.range, sites, self.functions[index].fields.ranges().collect()))
    }

    pub(crate) fn site_listing(&self, at: Location) -> Result<Listing, Error> {
        let site = self.site(at);
        self.resolve(&site.function.handle)?;
        let code = site.start..site.start + site.path.bytes.len();
        Ok(self.list(&code, [at].into_iter(), Vec::new()))
    }

    pub(crate) fn stub_listing(&self, at: Location) -> Option<Listing> {
        let site = self.site(at);
        let mut routines = self.routines.values().flatten().map(|(_, code)| code.clone());
        let code = match site.contents.stub {
            Some(stub) => self.stubs[stub].block.range(),
            None if !site.is_routed(&site.contents.inline) => return None,
            None => routines.find(|code| code.start == site.contents.inline.operands.target)?,
        };
        Some(self.list(&code, std::iter::empty(), Vec::new()))
    }

    /// Disassembles live `code`, and marks `fields` and those of its `sites`.
    fn list(
        &self,
        code: &Range<usize>,
        sites: impl Iterator<Item = Location>,
        mut fields: Vec<Range<usize>>,
    ) -> Listing {
        // SAFETY: the code has not been freed, and a write to it borrows `self` mutably.
        let mut bytes =
            unsafe { std::slice::from_raw_parts(code.start as *const u8, code.len()) }.to_vec();
        for site in sites.map(|at| self.site(at)) {
            let (start, body) = (site.start - code.start, site.body(&site.contents.inline));
            if site.contents.inline.body == HitPath::CLOSED {
                // What is behind the gate may start with half an instruction, so it is shown as padding.
                bytes[start..][GATE..site.path.room].copy_from_slice(&body.bytes[GATE..]);
            }
            let operands = body.fields.iter().map(|(span, _)| span);
            let patchable = operands.chain(body.links.to(Link::Dispatch)).map(Span::bytes);
            fields.extend(patchable.map(|field| start + field.start..start + field.end));
        }
        fields.sort_by_key(|field| field.start);
        Listing::new(code.start, &bytes, &fields)
    }
}
