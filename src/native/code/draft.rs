//! A function's sites, before it has an address.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::stencil::{StencilIndex, Stencils};
use crate::case::{Kind, Name, Reason};
use crate::error::Error;
use crate::native::asm::{Frame, Span};
use crate::native::emit::{Exit, Reach};
use crate::site::{Position, Source};
use crate::slab::Serial;

#[derive(Clone, Debug, Default)]
pub(crate) struct Draft {
    pub(crate) source: Source,
    /// Where other functions begin in the same buffer.
    pub(crate) others: Vec<(usize, Source)>,
    /// Where functions are entered, if that is not at their start.
    pub(crate) entries: Vec<usize>,
    /// Whether any of its sites calls accessors directly.
    pub(crate) calls_accessors: bool,
    pub(crate) frame: Frame,
    pub(crate) sites: Vec<DraftSite>,
    /// Site numbers, and where their slow paths or fallbacks are. A later one counts.
    pub(crate) exits: Vec<(usize, Exit, usize)>,
    /// The text of each site's name, if a profiler or a debugger wants it.
    pub(crate) names: Vec<Arc<str>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DraftSite {
    pub(crate) offset: usize,
    pub(crate) kind: Kind,
    pub(crate) name: Name,
    pub(crate) position: Position,
    pub(crate) cache: Serial,
    pub(crate) stencil: StencilIndex,
}

impl Draft {
    pub(crate) fn tail_size(&self) -> usize {
        let is_long: bool = self.has_fallback() || self.calls_accessors;
        let each = if is_long { Reach::LONGEST } else { Reach::Far.entry_size() };
        self.sites.len() * each + 8
    }

    pub(super) fn has_fallback(&self) -> bool {
        self.exits.iter().any(|&(_, exit, _)| exit == Exit::Fallback)
    }

    /// A function's entries are all as long as its longest.
    pub(super) fn entry_size(&self, reach: Reach, stencils: &Stencils) -> usize {
        let path = |site: &DraftSite| &stencils[site.stencil].path;
        let own = self.exits.iter().map(|it| path(&self.sites[it.0]).entry(reach, it.1));
        let sites = self.sites.iter().filter(|_| self.calls_accessors);
        let plain = sites.map(|site| path(site).entry(reach, Exit::Handler));
        own.chain(plain).map(|entry| entry.bytes.len()).fold(reach.entry_size(), usize::max)
    }

    /// Checks that `code`, which is to run at `base` or a multiple of 16, holds these sites, and that
    /// they are clear of its patchable `fields`.
    pub(super) fn check(
        &self,
        code: &[u8],
        fields: &[Span],
        base: usize,
        stencils: &Stencils,
    ) -> Result<(), Error> {
        if i32::try_from(code.len() + self.tail_size()).is_err() {
            return Err(Error::NotPlaced(Reason::OutOfRange));
        }
        let invalid = |number, problem| Err(Error::InvalidSite { number, problem });
        for (number, site) in self.sites.iter().enumerate() {
            if site.cache != stencils.cache {
                return invalid(number, "its template belongs to another cache");
            }
            let path = &stencils[site.stencil].path;
            if !code.get(site.offset..).is_some_and(|rest| rest.starts_with(&path.bytes)) {
                return invalid(number, "the template's bytes are not at its offset");
            }
            if (base + site.offset) & (path.alignment - 1) != 0 {
                return invalid(number, "it is not aligned as its template asks");
            }
            let next = fields.get(fields.partition_point(|it| it.instruction.end <= site.offset));
            if next.is_some_and(|it| it.instruction.start < site.offset + path.bytes.len()) {
                return invalid(number, "it overlaps a patchable field");
            }
        }
        let mut sorted: Vec<(usize, &DraftSite)> = self.sites.iter().enumerate().collect();
        sorted.sort_by_key(|(_, site)| site.offset);
        let end = |site: &DraftSite| site.offset + stencils[site.stencil].path.bytes.len();
        if let Some(pair) = sorted.windows(2).find(|pair| end(pair[0].1) > pair[1].1.offset) {
            return invalid(pair[1].0, "it overlaps another site");
        }
        for &start in self.others.iter().map(|(start, _)| start).chain(&self.entries) {
            let before = sorted[..sorted.partition_point(|(_, site)| site.offset < start)].last();
            if let Some(&(number, _)) = before.filter(|(_, site)| end(site) > start) {
                return invalid(number, "a function begins, or is entered, inside it");
            } else if start > code.len() {
                return invalid(0, "a function begins, or is entered, past the end of the code");
            }
        }
        let is_outside = |&&(site, _, at): &&_| site >= self.sites.len() || at >= code.len();
        if let Some(&(number, ..)) = self.exits.iter().find(is_outside) {
            return invalid(number, "it, or its slow path or fallback, is not in the function");
        }
        let exits: FxHashMap<usize, Exit> = self.exits.iter().map(|it| (it.0, it.1)).collect();
        let is_stranded = |&number: &usize| {
            self.sites[number].kind == Kind::InvalidationPoint
                && exits.get(&number) != Some(&Exit::SlowPath)
        };
        match (0..self.sites.len()).find(is_stranded) {
            Some(number) => invalid(number, "an invalidation point needs a slow path to leave by"),
            None => Ok(()),
        }
    }
}
