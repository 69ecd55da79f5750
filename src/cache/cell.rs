//! Data cells: sites that patch nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use super::core::Core;
use super::execute::{execute, object_and_map};
use super::function::Planned;
use super::host::Operands;
use super::miss::Caller;
use super::reclaim::Garbage;
use super::site::{Home, Site};
use super::table::Table;
use super::{Cache, Error, Host, Mode};
use crate::model::{
    Key, Kind, Layout, Map, Name, Op, Position, Record, SiteId, Source, State, Width,
};

/// A site that keeps its cases in ordinary memory, with the same policy and log as any other.
///
/// An interpreter calls [`Cache::load`] or [`Cache::store`] with it. Generated code first tests the
/// cell's inline case itself, and calls those only if that fails.
///
/// The inline case is what a patched site would hold inline: a map and a *slot*. The slot is an
/// in-object offset, an index under [`Layout::only_out_of_line`], and 0 for a keyed cell's elements.
/// Tag tests, bounds, holes and the write barrier are left to the code that tests it.
///
/// With a 32-bit map, one word holds both:
///
/// ```text
///     mov  rax, [cell + INLINE]    ; map | slot << 32
///     cmp  eax, [obj + MAP]
///     jne  slow
///     shr  rax, 32
///     mov  rax, [obj + rax]
/// ```
///
/// With either width, they are in an immutable record:
///
/// ```text
///     mov  rax, [cell + RECORD]
///     mov  rcx, [rax + RECORD_MAP]
///     cmp  rcx, [obj + MAP]
///     jne  slow
///     mov  eax, [rax + RECORD_SLOT]
///     mov  rax, [obj + rax]
/// ```
///
/// In shared mode read the word, or the pointer, once. One thread may read the halves apart.
#[derive(Debug)]
#[repr(C)]
pub struct Cell {
    inline: AtomicU64,
    /// The inline case, the others, and then `Op::End` or `Op::Table`.
    records: AtomicPtr<Record>,
    site: SiteId,
    kind: Kind,
}

impl Cell {
    /// The offset in a cell of the word that holds a 32-bit map, and the slot above it.
    pub const INLINE: i32 = std::mem::offset_of!(Self, inline) as i32;
    /// The offset in a cell of the pointer to the inline case's record. It is never null.
    pub const RECORD: i32 = std::mem::offset_of!(Self, records) as i32;
    /// The offset in that record of the map, 64 bits wide.
    pub const RECORD_MAP: i32 = std::mem::offset_of!(Record, map) as i32;
    /// The offset in that record of the slot, 32 bits wide.
    pub const RECORD_SLOT: i32 = std::mem::offset_of!(Record, slot) as i32;

    /// The cell's site, for invalidation and feedback.
    pub fn site(&self) -> SiteId {
        self.site
    }
}

/// Records that readers may be looking at.
pub(super) type Records = Arc<[Record]>;

/// Keeps a cell, and the records that it points to, alive.
pub(super) struct CellOwner {
    cell: Arc<Cell>,
    records: Records,
}

impl CellOwner {
    pub(super) fn heap_bytes(&self) -> usize {
        size_of::<Cell>() + size_of_val(&*self.records)
    }
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// A new data cell, which works under every strategy. Its address never changes. A keyed cell
    /// ignores `name`.
    pub fn cell(
        &self,
        kind: Kind,
        name: Name,
        source: impl Into<Source>,
        position: Position,
    ) -> Result<&Cell, Error> {
        let source: Source = source.into();
        let cell: *const Cell = self.step(|core| core.add_cell(kind, name, source, position))?;
        // SAFETY: the core keeps the cell until the cache is dropped, or `free_cell` is called.
        Ok(unsafe { &*cell })
    }

    /// Frees the cell of `site`: at once, or in shared mode after every thread has passed a
    /// safepoint.
    ///
    /// # Safety
    /// No access through the cell is under way, and nothing uses it again. In shared mode other
    /// threads may still use it, provided that each has left it for good by its next safepoint.
    pub unsafe fn free_cell(&self, site: SiteId) -> Result<(), Error> {
        self.step(|core| {
            let site: &Site = &core.sites[core.resolve(site)?];
            let is_live_cell: bool = core.is_cell(site) && core.units[site.function].serial != 0;
            if is_live_cell { core.free_unit(site.function) } else { Err(Error::Gone) }
        })
    }

    /// `receiver.x`, through a cell of [`Kind::Load`] or [`Kind::Address`].
    ///
    /// # Safety
    /// The cell is this cache's, and of that kind. The operands are values that the host can act
    /// on. In shared mode, this thread is registered and has not stepped out.
    #[inline]
    pub unsafe fn load(&self, cell: &Cell, receiver: u64) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.through::<false, false>(cell, receiver, 0, 0) }
    }

    /// `receiver.x = value`, through a cell of [`Kind::Store`].
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline]
    pub unsafe fn store(&self, cell: &Cell, receiver: u64, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.through::<false, true>(cell, receiver, 0, value) };
    }

    /// `receiver[key]`, through a cell of [`Kind::KeyedLoad`] or [`Kind::KeyedAddress`].
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline]
    pub unsafe fn keyed_load(&self, cell: &Cell, receiver: u64, key: u64) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.through::<true, false>(cell, receiver, key, 0) }
    }

    /// `receiver[key] = value`, through a cell of [`Kind::KeyedStore`].
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline]
    pub unsafe fn keyed_store(&self, cell: &Cell, receiver: u64, key: u64, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.through::<true, true>(cell, receiver, key, value) };
    }

    /// # Safety
    /// As `load`.
    #[inline(always)]
    unsafe fn through<const KEYED: bool, const STORE: bool>(
        &self,
        cell: &Cell,
        receiver: u64,
        key: u64,
        value: u64,
    ) -> u64 {
        let layout: &Layout = &self.inner.layout;
        // SAFETY: the caller's promise. No record is read after the host is called.
        unsafe {
            let (site, cell_kind) = (cell.site, cell.kind);
            debug_assert!(cell_kind.is_keyed() == KEYED && cell_kind.is_store() == STORE);
            // A constant lets the compiler drop the half of `execute` that is not needed.
            let kind: Kind = match (STORE, cell_kind.is_address()) {
                (true, _) => Kind::Store,
                (false, true) => Kind::Address,
                (false, false) => Kind::Load,
            };
            let operands = Operands { receiver, key, value, registers: None };
            if let Some((object, map)) = object_and_map(layout, receiver)
                && let Some(record) = cell.find(map, KEYED.then(|| layout.classify(key)))
                && let Some(result) =
                    self.finish(execute(layout, kind, record, object, key, value), kind, operands)
            {
                return result;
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
        unsafe { self.handle_miss(Caller::Number(site.index()), operands) }
            .expect("a cell was used with another cache")
    }
}

impl Cell {
    /// `key` is `None` at a named site, all of whose records have its name.
    ///
    /// # Safety
    /// The result is used only before the next safepoint, or the next call of the cache.
    #[inline(always)]
    unsafe fn find<'a>(&self, map: Map, key: Option<Key>) -> Option<&'a Record> {
        let mut at: *const Record = self.records.load(Ordering::Acquire);
        // SAFETY: the list ends with a marker, and it and the table outlive such a caller (rule 5).
        unsafe {
            loop {
                let record: &Record = &*at;
                if record.map == map && key.is_none_or(|key| record.key() == key) {
                    return Some(record);
                }
                match record.op {
                    Op::End => return None,
                    Op::Table => {
                        let table: &Table = &*(record.word as *const Table);
                        return table.find(map, key.unwrap_or(Key::Name(Name(record.name))));
                    }
                    _ => at = at.add(1),
                }
            }
        }
    }
}

impl Core {
    fn add_cell(
        &mut self,
        kind: Kind,
        name: Name,
        source: Source,
        position: Position,
    ) -> Result<*const Cell, Error> {
        if !self.sites.has_room_for(1) || !self.units.has_room_for(1) {
            return Err(Error::TooMany("sites"));
        }
        let unit: u32 = self.add_unit(source, 0..0, Home::Freed);
        let planned = Planned { offset: 0, name, position, cache: self.serial, template: 0 };
        let site: SiteId = self.add_site(unit, 0, kind, &planned);
        let records: Records = [Record::marker(&self.layout, Op::End)].into();
        let cell = Arc::new(Cell {
            inline: AtomicU64::new(inline_word(&self.layout, &records[0])),
            records: AtomicPtr::new(records.as_ptr().cast_mut()),
            site,
            kind,
        });
        let address: *const Cell = Arc::as_ptr(&cell);
        self.units[unit].range = address as usize..address as usize + size_of::<Cell>();
        self.units[unit].sites = [site].into();
        self.units[unit].home = Home::Cell(CellOwner { cell, records });
        self.note_code(unit);
        Ok(address)
    }

    /// Makes a cell hold exactly its site's list. Each word is replaced whole (rule 7).
    pub(super) fn publish_cell(&mut self, index: u32) {
        let Site { kind, name, progress, function, .. } = self.sites[index];
        let last: Record = if progress.state == State::Megamorphic {
            let word = Arc::as_ptr(self.table(kind)) as u64;
            Record { name: name.0, word, ..Record::marker(&self.layout, Op::Table) }
        } else {
            Record::marker(&self.layout, Op::End)
        };
        let inline_form = self.layout.inline_form(kind);
        let cases = self.sites[index].warm.as_mut().map_or(&mut [][..], |warm| &mut warm.cases);
        let first: Option<usize> = cases.iter().position(|held| inline_form.holds(held.record.op));
        for (at, held) in cases.iter_mut().enumerate() {
            held.inline = (Some(at) == first).then_some(0);
        }
        // Generated code takes the first record for the inline case, so no other kind may be first.
        let filler = (!cases.is_empty()).then(|| Record::marker(&self.layout, Op::InObject));
        let others = cases.iter().filter(|held| held.inline.is_none()).map(|held| held.record);
        let records: Records = first
            .map(|at| cases[at].record)
            .or(filler)
            .into_iter()
            .chain(others)
            .chain([last])
            .collect();

        if let Home::Cell(owner) = &mut self.units[function].home {
            // Sequentially consistent: other threads see these before an invalidation returns.
            owner.cell.records.store(records.as_ptr().cast_mut(), Ordering::SeqCst);
            owner.cell.inline.store(inline_word(&self.layout, &records[0]), Ordering::SeqCst);
            self.unlinked.push(Garbage::Records(std::mem::replace(&mut owner.records, records)));
        }
    }
}

fn inline_word(layout: &Layout, record: &Record) -> u64 {
    match layout.map.width {
        Width::Bits32 => record.map.0 | u64::from(record.slot) << 32,
        Width::Bits64 => 0,
    }
}
