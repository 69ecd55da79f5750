//! How a cell says which site it is.

use super::InlineCell;
use crate::site::{Directory, Embedding, Site, SiteId};
use crate::slab::{Number, Serial};
use crate::sync::Ordering;

/// A cell's link is its site's position, xor a key of the cache's. So it is unlike another cache's links,
/// and unlike the small numbers that the VM may later keep in the same place.
#[derive(Clone, Copy)]
pub(crate) struct Links {
    /// Its top bit is set, and that of a position is not, so a link is never 0.
    key: u32,
}

impl Links {
    pub(crate) fn new() -> Self {
        let mix = |it: u64| (it ^ it >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { key: (mix(mix(Serial::default().0.get())) >> 32) as u32 | 1 << 31 }
    }

    pub(crate) fn join(self, cell: &InlineCell, site: SiteId) {
        cell.link.store(site.position() as u32 ^ self.key, Ordering::Release);
    }

    /// The site that the link of `cell` names, wherever that site's own cell is.
    #[inline(always)]
    pub(crate) fn follow(self, cell: &InlineCell, directory: &Directory) -> Option<Site> {
        directory.at((cell.link.load(Ordering::Acquire) ^ self.key) as usize).filter(Site::is_cell)
    }

    /// The site of a cell that has run in this cache, and has not moved since.
    #[inline(always)]
    pub(crate) fn site_of(self, cell: &InlineCell, directory: &Directory) -> Option<Site> {
        self.follow(cell, directory).filter(|it| it.embedding == Embedding::Cell(cell.address()))
    }
}

impl InlineCell {
    #[inline(always)]
    pub(crate) fn is_cold(&self) -> bool {
        self.link.load(Ordering::Relaxed) == 0
    }
}
