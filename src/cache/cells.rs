//! Making data cells, and doing accesses through them from Rust.

use super::request::Operands;
use super::{Cache, Host, Mode};
use crate::cells::{DataCell, Memory};
use crate::engine::Caller;
use crate::error::Error;
use crate::model::{Answer, CellSite, Guard, Kind, Name, Position, Record, SiteId, Source};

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
    /// threads may still use it, provided that each has left it for good by its next safepoint.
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
        let kind = if cell.kind().is_address() { Kind::Address } else { Kind::Load };
        // SAFETY: the caller's promise.
        unsafe { self.through::<true>(cell, kind, [receiver, 0, 0]) }.word
    }

    /// `receiver.x = value`, through a cell of [`Kind::Store`].
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline]
    pub unsafe fn store(&self, cell: &DataCell, receiver: u64, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.through::<true>(cell, Kind::Store, [receiver, 0, value]) };
    }

    /// `receiver[key]`, through a cell of [`Kind::KeyedLoad`] or [`Kind::KeyedAddress`].
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline]
    pub unsafe fn keyed_load(&self, cell: &DataCell, receiver: u64, key: u64) -> u64 {
        let kind = if cell.kind().is_address() { Kind::KeyedAddress } else { Kind::KeyedLoad };
        // SAFETY: the caller's promise.
        unsafe { self.through::<true>(cell, kind, [receiver, key, 0]) }.word
    }

    /// `receiver[key] = value`, through a cell of [`Kind::KeyedStore`].
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline]
    pub unsafe fn keyed_store(&self, cell: &DataCell, receiver: u64, key: u64, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.through::<true>(cell, Kind::KeyedStore, [receiver, key, value]) };
    }

    /// Does an access with any of the cell's cases, or else misses. `kind` is passed in so that it
    /// is a constant. `TRIES_FIRST` is false if the inline case is unlikely, having been tried.
    ///
    /// # Safety
    /// As `load`.
    #[inline(always)]
    pub(super) unsafe fn through<const TRIES_FIRST: bool>(
        &self,
        cell: &DataCell,
        kind: Kind,
        [receiver, key, value]: [u64; 3],
    ) -> Answer {
        debug_assert_eq!(cell.kind(), kind, "a cell was run as another kind");
        let objects = self.objects(Memory::Shared);
        let (layout, guard) = (objects.layout, kind.guard());
        let operands = Operands { receiver, key, value, registers: None };
        // SAFETY: the caller's promise. No record is read after the host is called.
        unsafe {
            if let Some((object, map)) = objects.subject(guard, receiver) {
                let run = |record: &Record| self.run(objects, kind, record, object, operands);
                let answer = if layout.packs_fields(kind)
                    && let Some(slot) = cell.packed_offset::<TRIES_FIRST>(map)
                {
                    run(&Record { slot, ..Record::blank(layout) })
                } else {
                    let second = if guard == Guard::Pair { key } else { 0 };
                    let key = kind.is_keyed().then(|| layout.classify(key));
                    cell.find(layout, guard, (map, key, second)).and_then(run)
                };
                if let Some(answer) = answer {
                    return answer;
                }
            }
            self.cell_miss(cell.site(), receiver, key, value)
        }
    }

    /// # Safety
    /// As `load`.
    #[cold]
    #[inline(never)]
    unsafe fn cell_miss(&self, site: SiteId, receiver: u64, key: u64, value: u64) -> Answer {
        let operands = Operands { receiver, key, value, registers: None };
        // SAFETY: the caller's promise.
        unsafe { self.handle_miss(Caller::Id(site), operands) }
            .expect("a cell was used with another cache")
    }
}
