//! Making data cells, and doing accesses through them from Rust.

use super::request::Operands;
use super::{Cache, Host, Mode};
use crate::cells::{DataCell, Done, execute, object_and_map};
use crate::engine::Caller;
use crate::error::Error;
use crate::model::{Kind, Name, Position, Record, SiteId, Source};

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
        let source = source.into();
        let cell = self.step(|engine| engine.add_cell(kind, name, source, position))?;
        // SAFETY: the engine keeps the cell until the cache is dropped, or `free_cell` is called.
        let cell = unsafe { &*cell };
        self.report_name(cell.site(), kind, name);
        Ok(cell)
    }

    /// Frees the cell of `site`: at once, or in shared mode after every thread has passed a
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
        // SAFETY: the caller's promise.
        unsafe { self.through::<false, false>(cell, receiver, 0, 0) }
    }

    /// `receiver.x = value`, through a cell of [`Kind::Store`].
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline]
    pub unsafe fn store(&self, cell: &DataCell, receiver: u64, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.through::<false, true>(cell, receiver, 0, value) };
    }

    /// `receiver[key]`, through a cell of [`Kind::KeyedLoad`] or [`Kind::KeyedAddress`].
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline]
    pub unsafe fn keyed_load(&self, cell: &DataCell, receiver: u64, key: u64) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.through::<true, false>(cell, receiver, key, 0) }
    }

    /// `receiver[key] = value`, through a cell of [`Kind::KeyedStore`].
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline]
    pub unsafe fn keyed_store(&self, cell: &DataCell, receiver: u64, key: u64, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.through::<true, true>(cell, receiver, key, value) };
    }

    /// # Safety
    /// As `load`.
    #[inline(always)]
    unsafe fn through<const KEYED: bool, const STORE: bool>(
        &self,
        cell: &DataCell,
        receiver: u64,
        key: u64,
        value: u64,
    ) -> u64 {
        let layout = &self.inner.layout;
        // SAFETY: the caller's promise. No record is read after the host is called.
        unsafe {
            let (site, cell_kind) = (cell.site(), cell.kind());
            debug_assert!(cell_kind.is_keyed() == KEYED && cell_kind.is_store() == STORE);
            // A constant lets the compiler drop the half of `execute` that is not needed.
            let kind: Kind = match (STORE, cell_kind.is_address()) {
                (true, _) => Kind::Store,
                (false, true) => Kind::Address,
                (false, false) => Kind::Load,
            };
            let operands = Operands { receiver, key, value, registers: None };
            if let Some((object, map)) = object_and_map(layout, receiver) {
                let done: Done = if !KEYED && let Some(slot) = cell.packed_offset(map) {
                    let field = Record { slot, ..Record::blank(layout) };
                    execute(layout, kind, &field, object, key, value)
                } else if let Some(record) =
                    cell.find(map, KEYED.then(|| layout.classify(key)), layout)
                {
                    execute(layout, kind, record, object, key, value)
                } else {
                    Done::Declined
                };
                if let Some(result) = self.finish(done, kind, operands) {
                    return result.word;
                }
            }
            self.cell_miss(site, receiver, key, value)
        }
    }

    /// # Safety
    /// As `load`.
    #[cold]
    #[inline(never)]
    unsafe fn cell_miss(&self, site: SiteId, receiver: u64, key: u64, value: u64) -> u64 {
        let operands = Operands { receiver, key, value, registers: None };
        // SAFETY: the caller's promise.
        unsafe { self.handle_miss(Caller::Id(site), operands) }
            .expect("a cell was used with another cache")
            .word
    }
}
