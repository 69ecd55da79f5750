//! A miss at a cell that is only tried: the VM does the access itself, and may offer its case.

use super::miss::Reading;
use super::request::Operands;
use super::{Cache, Host, Mode};
use crate::case::{Answer, Case, Kind, Map, Memory, Reason};
use crate::cell::{InlineCell, Likely};
use crate::engine::Miss;
use crate::site::{CellSite, SiteId, Ticket};

/// Says that a cell which was [tried](Cache::try_at) had no case that did the access. Nothing has changed,
/// so the VM does the whole access itself.
#[derive(Clone, Copy, Debug)]
#[must_use = "the access has not been done"]
pub struct Missed(pub(crate) Option<Wish>);

/// What a site would like a case for, and when it said so.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wish {
    pub(crate) ticket: Ticket,
    pub(crate) site: SiteId,
    pub(crate) map: Map,
    pub(crate) key: u64,
}

impl Missed {
    /// Whether the cell would learn a case now. If not, the VM need not work one out.
    #[inline]
    pub fn wants_case(&self) -> bool {
        self.0.is_some()
    }

    /// Teaches the cell the case for the map that the receiver had when it was tried. That can be before the
    /// VM's own access or after it, and the cell may have been freed meanwhile. The error says why the case
    /// was not kept: it is [stale](Reason::Stale) if anything has been invalidated or collected since.
    ///
    /// The case serves this cell alone, unless it is [for any site](Case::for_any_site).
    ///
    /// # Safety
    /// When the cell was tried or later, [`Host::lookup`] could have returned `case`. If a sink listens to a
    /// keyed cell, its key is still a word that [`Host::name`] can take.
    ///
    /// In shared mode no other thread frees the map, or what the case holds, during this call.
    /// That is so if this thread is registered, and has not stepped out.
    pub unsafe fn offer<H: Host<M>, M: Mode>(
        self,
        cache: &Cache<H, M>,
        case: &Case,
    ) -> Result<(), Reason> {
        let Wish { ticket, site, map, key } = self.0.ok_or(Reason::BackingOff)?;
        let site = cache.inner.directory.get(site).ok_or(Reason::Gone)?;
        let miss = Miss::new(&cache.inner.layout, site, Some(map), key);
        cache.learn(&cache.lower(&miss, ticket, case))
    }
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Looks for a case that the cell's own test could not find. `KIND` is the number of `kind`, unless that
    /// is not known as this is compiled.
    ///
    /// # Safety
    /// See `At`.
    #[inline(never)]
    pub(crate) unsafe fn try_in_library<const KIND: usize>(
        &self,
        cell: &InlineCell,
        kind: Kind,
        site: impl FnOnce() -> CellSite,
        receiver: u64,
        key: u64,
        value: u64,
    ) -> Result<Answer, Missed> {
        let (kind, words) = (Kind::ALL.get(KIND).copied().unwrap_or(kind), [receiver, key, value]);
        if !cell.is_introduced() && self.mark_or_introduce(cell, kind, site()).is_some() {
            return Err(Missed(None));
        }
        let site = self.site_to_run(cell, kind).unwrap_or_else(|| self.refuse_cell(cell, kind));
        // SAFETY: the site has just been read, and a row's case is right for what it matches. One that declines
        // has run nothing of the host's.
        unsafe {
            // C may not have tested the cell, whose one case is in no row.
            if const { H::IS_FOREIGN }
                && let Some(hit) =
                    self.try_cell::<KIND, false, false>(cell, kind, Likely::Field, words)
            {
                return Ok(hit);
            }
            let Reading { miss, row_case, object, operands, ticket } =
                self.read_site(site, Operands::new(words));
            let (objects, map) = (self.objects(Memory::Atomic), miss.map.ok_or(Missed(None))?);
            if !row_case.is_null()
                && let Some(hit) = self.run::<false>(objects, kind, row_case, object, operands)
            {
                if self.inner.counts_slow_hits {
                    self.count_hit(site.id, site.pace(), hit.case);
                }
                return Ok(hit);
            } else if self.tries(&site, row_case, || miss.selector()) {
                return Err(Missed(Some(Wish { ticket, site: site.id, map, key })));
            } else if site.pace().reports_all || self.inner.tracer.is_listening() {
                self.republish_or_skip(&miss, row_case.as_ref().copied().as_ref(), false);
            }
        }
        Err(Missed(None))
    }
}
