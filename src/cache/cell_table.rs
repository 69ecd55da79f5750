//! Inline cells that look after themselves.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use super::handle::Inner;
use super::{Cache, Exclusive, Host, Mode};
use crate::inline::InlineCell;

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
        self.step(|engine| engine.add_cell_table(Arc::clone(&cells)));
        CellTable { cells, cache: Arc::downgrade(&self.inner) }
    }
}

impl<H: Host<M>, M: Mode> Deref for CellTable<H, M> {
    type Target = [InlineCell];

    #[inline]
    fn deref(&self) -> &[InlineCell] {
        &self.cells
    }
}

impl<H: Host<M>, M: Mode> Drop for CellTable<H, M> {
    fn drop(&mut self) {
        let is_seen_to = match self.cache.upgrade() {
            Some(inner) => {
                Cache { inner }.step(|engine| engine.free_cell_table(&self.cells)).is_ok()
            }
            // A cache that is still being dropped has yet to leave them cold.
            None => Arc::strong_count(&self.cells) > 1,
        };
        // Such a cell has run in another cache, which may yet write to it.
        if !is_seen_to && self.cells.iter().any(|cell| cell.link().is_some()) {
            std::mem::forget(Arc::clone(&self.cells));
        }
    }
}

impl<H: Host<M>, M: Mode> fmt::Debug for CellTable<H, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CellTable").field("len", &self.len()).finish_non_exhaustive()
    }
}
