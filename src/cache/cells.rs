//! Making data cells, and doing accesses through them from Rust.

use super::further::Rest;
use super::{Cache, Host, Mode};
use crate::cells::DataCell;
use crate::error::Error;
use crate::model::{CellSite, Kind, Name, Position, SiteId, Source};

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// A new data cell, which works under every strategy. It stays at its address until
    /// [`free_cell`](Self::free_cell). It is a load, a store or an address of a receiver's property.
    /// A keyed cell ignores `name`.
    pub fn cell(
        &self,
        kind: Kind,
        name: Name,
        source: impl Into<Source>,
        position: Position,
    ) -> Result<&DataCell, Error> {
        if !kind.is_access() {
            return Err(Error::InvalidForm("a data cell loads or stores a receiver's property"));
        }
        let site = CellSite::new(name, source, position);
        let (cell, site) = self.step(|engine| engine.add_cell(kind, site, None))?;
        self.report_name(site, kind, name);
        // SAFETY: the engine keeps the cell until the cache is dropped, or `free_cell` is called.
        Ok(unsafe { self.inner.cells.get(cell) })
    }

    /// Frees the data cell of `site`: at once, or in shared mode after every thread has passed a
    /// safepoint.
    ///
    /// # Safety
    /// No access through the cell is under way, and nothing uses it again. In shared mode other
    /// threads may still use it, provided that each has left it for good before it next passes a
    /// safepoint or steps out.
    pub unsafe fn free_cell(&self, site: SiteId) -> Result<(), Error> {
        self.step(|engine| engine.free_cell(site))
    }

    /// `receiver.x`, through a cell of [`Kind::Load`] or [`Kind::Address`].
    ///
    /// # Safety
    /// The cell is this cache's, and of that kind. Its name and the operands are words that the
    /// host can act on. In shared mode, this thread is registered and has not stepped out.
    #[inline]
    pub unsafe fn load(&self, cell: &DataCell, receiver: u64) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            match cell.kind() {
                Kind::Address => self.through::<{ Kind::Address as usize }>(cell, [receiver, 0, 0]),
                _ => self.through::<{ Kind::Load as usize }>(cell, [receiver, 0, 0]),
            }
        }
    }

    /// `receiver.x = value`, through a cell of [`Kind::Store`].
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline]
    pub unsafe fn store(&self, cell: &DataCell, receiver: u64, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.through::<{ Kind::Store as usize }>(cell, [receiver, 0, value]) };
    }

    /// `receiver[key]`, through a cell of [`Kind::KeyedLoad`] or [`Kind::KeyedAddress`].
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline]
    pub unsafe fn keyed_load(&self, cell: &DataCell, receiver: u64, key: u64) -> u64 {
        let operands = [receiver, key, 0];
        // SAFETY: the caller's promise.
        unsafe {
            match cell.kind() {
                Kind::KeyedAddress => {
                    self.through::<{ Kind::KeyedAddress as usize }>(cell, operands)
                }
                _ => self.through::<{ Kind::KeyedLoad as usize }>(cell, operands),
            }
        }
    }

    /// `receiver[key] = value`, through a cell of [`Kind::KeyedStore`].
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline]
    pub unsafe fn keyed_store(&self, cell: &DataCell, receiver: u64, key: u64, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.through::<{ Kind::KeyedStore as usize }>(cell, [receiver, key, value]) };
    }

    /// # Safety
    /// As `load`.
    #[inline(always)]
    unsafe fn through<const KIND: usize>(&self, cell: &DataCell, operands: [u64; 3]) -> u64 {
        let [receiver, key, value] = operands;
        // SAFETY: the caller's promise.
        unsafe { self.further::<KIND, false>(cell, receiver, key, value, &mut Rest::new()) }
    }
}
