//! Where cells live: in tables that look after themselves, or in the VM's own memory.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use super::handle::Inner;
use super::{Cache, Exclusive, Host, Mode};
use crate::cell::InlineCell;
use crate::error::Error;
use crate::site::SiteId;

/// The cells of one function, from [`Cache::cell_table`]. It is a slice of [`InlineCell`]s.
///
/// They stay where they are when the table is moved, and their sites are freed when it is dropped.
/// That may be before its cache is dropped, or after. The host may own it.
pub struct CellTable<H: Host<M>, M: Mode = Exclusive> {
    cells: Arc<[InlineCell]>,
    cache: Weak<Inner<H, M>>,
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// A table of `count` cold cells, to be run in this cache through [`at`](Self::at).
    pub fn cell_table(&self, count: usize) -> CellTable<H, M> {
        // SAFETY: all zeros is a cold cell.
        let cells: Arc<[InlineCell]> = unsafe { Arc::new_zeroed_slice(count).assume_init() };
        self.step(|engine| engine.cells.tables.insert(cells.as_ptr() as usize, Arc::clone(&cells)));
        CellTable { cells, cache: Arc::downgrade(&self.inner) }
    }

    /// The site of `cell`, for invalidation and feedback, if it has run in this cache.
    pub fn site_of(&self, cell: &InlineCell) -> Option<SiteId> {
        self.step(|engine| engine.site_of(cell))
    }

    /// Frees the sites of those of `cells` that have run, and leaves them all cold, so that their
    /// memory can be freed or used again. If the site of one is another cache's, or the cell has moved
    /// unknown to this one, the error is [`Error::Gone`] and nothing is freed.
    ///
    /// # Safety
    /// No access through them is under way on any thread, but for one that is inside
    /// [`Host::perform`], [`Host::call`] or [`Host::resolve`], which never returns to its cell.
    pub unsafe fn free_cells(&self, cells: &[InlineCell]) -> Result<(), Error> {
        self.step(|engine| engine.free_cells(cells))
    }

    /// Says that `cells` have been copied here, as by a moving collector or a `Vec` that grew. The
    /// cache forgets where they were. [`Error::Gone`] means that one of them has been freed, and
    /// is left cold; the others are followed all the same.
    ///
    /// # Safety
    /// Each is a copy of a cold cell or of one of this cache's, and keeps the promises of [`At`](crate::At) from
    /// now on. It is its original's only copy. If that has been freed, no cell has run or been asked
    /// for its site since, for it may have taken over the site's number.
    ///
    /// Neither a copy nor its original has run or been asked for its site since it was made, and
    /// the original never runs again. In shared mode, no other thread was calling the cache while it was
    /// made. If the originals are gone already, no thread has called the cache since they went, or
    /// dropped a [`Stopped`](crate::Stopped), and this one call has all the copies.
    pub unsafe fn cells_moved(&self, cells: &[InlineCell]) -> Result<(), Error> {
        self.step(|engine| engine.follow_cells(cells))
    }
}

impl<H: Host<M>, M: Mode> Deref for CellTable<H, M> {
    type Target = [InlineCell];

    fn deref(&self) -> &[InlineCell] {
        &self.cells
    }
}

impl<H: Host<M>, M: Mode> Drop for CellTable<H, M> {
    fn drop(&mut self) {
        let is_seen_to = match self.cache.upgrade().map(|inner| Cache { inner }) {
            Some(cache) => cache.step(|engine| engine.free_cell_table(&self.cells)).is_ok(),
            // A cache that is still being dropped has yet to leave them cold.
            None => Arc::strong_count(&self.cells) > 1,
        };
        // Such a cell has run in another cache, which may yet write to it.
        if !is_seen_to && self.cells.iter().any(InlineCell::has_site) {
            std::mem::forget(Arc::clone(&self.cells));
        }
    }
}

impl<H: Host<M>, M: Mode> fmt::Debug for CellTable<H, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CellTable").field("len", &self.len()).finish_non_exhaustive()
    }
}
