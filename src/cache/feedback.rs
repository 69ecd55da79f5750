//! Reading what a site has learnt, and what its code looks like.

use std::ops::Range;

use super::site::{Held, Site};
use super::{Cache, Error, Function, Host, Mode};
use crate::asm::Listing;
use crate::model::{Action, Key, Map, SiteId, State, Validity};

/// What a site knew at one moment, for an optimising compiler.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Feedback {
    /// The site's state.
    pub state: State,
    /// Its cases, oldest first. A megamorphic site has none of its own.
    pub cases: Vec<CachedCase>,
}

/// One case of a site.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CachedCase {
    /// The receiver's map.
    pub map: Map,
    /// What is asked for.
    pub key: Key,
    /// What is done.
    pub action: Action,
    /// The validity cells that it rests on.
    pub validity: Vec<Validity>,
    /// Whether it is in the site's own bytes, or is a cell's inline case.
    pub inline: bool,
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// A site's state and cases.
    pub fn feedback(&self, site: SiteId) -> Result<Feedback, Error> {
        self.step(|core| {
            let site: &Site = &core.sites[core.resolve(site)?];
            let case = |held: &Held| CachedCase {
                map: held.record.map,
                key: held.record.key(),
                action: held.record.action(&core.layout),
                validity: core.dependents.cells_of(&held.chain),
                inline: held.inline.is_some(),
            };
            Ok(Feedback {
                state: site.progress.state,
                cases: site.cases().iter().map(case).collect(),
            })
        })
    }

    /// Disassembles a whole function as it is now, miss code included.
    pub fn listing(&self, function: &Function) -> Result<Listing, Error> {
        self.step(|core| {
            let index: u32 = core.resolve_function(function)?;
            let mut fields: Vec<Range<usize>> = core.units[index].fields.ranges().collect();
            for id in function.sites() {
                let Site { offset, template, .. } = core.sites[id.index()];
                let in_function = |field: Range<usize>| {
                    field.start + offset as usize..field.end + offset as usize
                };
                fields.extend(core.shape(template).patchable().into_iter().map(in_function));
            }
            fields.sort_by_key(|field| field.start);
            Ok(Listing::new(function.address(), core.live_code(index), &fields))
        })
    }

    /// Disassembles a site's own bytes as they are now. A data cell has none.
    pub fn site_listing(&self, site: SiteId) -> Result<Listing, Error> {
        self.step(|core| {
            let site: &Site = &core.sites[core.resolve(site)?];
            let unit = &core.units[site.function];
            if site.is_cell {
                return Ok(Listing::new(unit.range.start, &[], &[]));
            }
            if unit.serial == 0 {
                return Err(Error::Gone);
            }
            let shape = core.shape(site.template);
            let code: &[u8] =
                &core.live_code(site.function)[site.offset as usize..][..shape.bytes.len()];
            Ok(Listing::new(code.as_ptr() as usize, code, &shape.patchable()))
        })
    }

    /// Disassembles the stub that holds a site's further cases, if it has one.
    pub fn stub_listing(&self, site: SiteId) -> Result<Option<Listing>, Error> {
        self.step(|core| {
            let site: &Site = &core.sites[core.resolve(site)?];
            Ok(site.warm.as_ref().and_then(|warm| warm.stub.as_ref()).map(|stub| {
                let range: Range<usize> = stub.range();
                // SAFETY: the block is allocated, and only the lock's holder writes to code.
                let code =
                    unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
                Listing::new(range.start, code, &[])
            }))
        })
    }
}
