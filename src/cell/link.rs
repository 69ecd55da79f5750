//! How a cell says whether it has run, and which site it is.
//!
//! | Top two bits of the link | The cell | The other bits |
//! |---|---|---|
//! | 00 | is cold, or has run once and has no site | 0, or the *mark* of the cache that it ran in |
//! | 01 | has run once, and has a [placeholder](Site::is_placeholder) | the site's position, xor the key |
//! | 10 | has its site | the same |

use super::InlineCell;
use crate::case::{Kind, Name};
use crate::site::{Directory, Embedding, Site};
use crate::slab::{Number, Serial};
use crate::sync::Ordering;

const PLACEHOLDER: u32 = 1 << 30;
const SITE: u32 = 1 << 31;

/// Each cache has a key. So its links are unlike another cache's, and unlike the small numbers that the VM
/// may later keep in the same place.
#[derive(Clone, Copy)]
pub(crate) struct Links {
    key: u32,
}

impl Links {
    pub(crate) fn new() -> Self {
        let mix = |it: u64| (it ^ it >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { key: (mix(mix(Serial::default().0.get())) >> 34) as u32 | 1 }
    }

    /// Marks a cell that has no site as run, and says whether it already had this mark. A different name
    /// counts as a first run again: a collector has moved the name, or the VM has given the cell two. The
    /// stored name is only ever compared, so no collector need see it.
    #[inline]
    pub(crate) fn mark(self, cell: &InlineCell, kind: Kind, Name(name): Name) -> bool {
        let has_name = kind.is_keyed() || cell.word.load(Ordering::Relaxed) == name;
        let is_second_run = has_name && self.marked_as(cell).is_some();
        cell.word.store(name, Ordering::Relaxed);
        cell.tag.store(kind as u8, Ordering::Relaxed);
        cell.link.store(self.key, Ordering::Relaxed);
        is_second_run
    }

    /// What a cell with this cache's mark has run as. No cache writes to a marked cell, so one that has
    /// another's mark is as good as cold.
    #[inline]
    pub(crate) fn marked_as(self, cell: &InlineCell) -> Option<Kind> {
        let kind = Kind::ALL.get(usize::from(cell.tag.load(Ordering::Relaxed)));
        kind.copied().filter(|_| cell.link.load(Ordering::Relaxed) == self.key)
    }

    pub(crate) fn join(self, cell: &InlineCell, site: &Site) {
        let sort = if site.is_placeholder { PLACEHOLDER } else { SITE };
        cell.link.store(sort | site.id.position() as u32 ^ self.key, Ordering::Release);
    }

    /// The site that the link of `cell` names, wherever that site's own cell is. The cell has a site.
    #[inline(always)]
    pub(crate) fn follow(self, cell: &InlineCell, directory: &Directory) -> Option<Site> {
        let position = (cell.link.load(Ordering::Acquire) ^ self.key) % PLACEHOLDER;
        directory.at(position as usize).filter(Site::is_cell)
    }

    /// The same, if the site is this cache's, and the cell has not moved.
    #[inline(always)]
    pub(crate) fn site_of(self, cell: &InlineCell, directory: &Directory) -> Option<Site> {
        self.follow(cell, directory).filter(|it| it.embedding == Embedding::Cell(cell.address()))
    }
}

impl InlineCell {
    /// A placeholder counts as a site.
    #[inline(always)]
    pub(crate) fn has_site(&self) -> bool {
        self.link.load(Ordering::Relaxed) >= PLACEHOLDER
    }

    /// Whether the VM has told the cache what the cell stands for.
    #[inline(always)]
    pub(crate) fn is_introduced(&self) -> bool {
        self.link.load(Ordering::Relaxed) >= SITE
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.link.load(Ordering::Relaxed) == 0
    }
}
