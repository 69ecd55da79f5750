//! Data cells: sites that patch nothing.

use std::hint::select_unpredictable;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering};

use super::Error;
use super::core::Core;
use super::front::Front;
use super::function::Planned;
use super::reclaim::Garbage;
use super::site::{Home, Site};
use super::table::Table;
use crate::model::{
    InlineForm, Key, Kind, Map, Name, Op, Position, Record, SiteId, Source, State, Width,
};

/// A site that keeps its cases in ordinary memory, with the same policy and log as any other.
///
/// An interpreter calls [`Cache::load`](crate::Cache::load) or
/// [`Cache::store`](crate::Cache::store) with it. Generated code first tests the cell's inline case
/// itself, and calls those only if that fails.
///
/// The inline case is what a patched site would hold inline: a map and a *slot*. The slot is an
/// in-object offset, an index under [`only_out_of_line`](crate::Layout::only_out_of_line),
/// and 0 for a keyed cell's elements.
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
/// A store tests its cell in the same way. In shared mode, read the word or the pointer exactly
/// once; in exclusive mode, two 32-bit loads of the word will do.
#[derive(Debug)]
#[repr(C)]
pub struct DataCell {
    inline: AtomicU64,
    /// The inline case, the others, and then `Op::End` or `Op::Table`.
    records: AtomicPtr<Record>,
    /// More in-object fields, packed as `inline` is, which repeat records so as to be found fast.
    further: [AtomicU64; 3],
    /// The cell's row in the front of the megamorphic table, or 0.
    row: AtomicUsize,
    site: SiteId,
    pub(super) kind: Kind,
    table_bits: u8,
    /// Whether the packed words hold in-object fields, under a 32-bit map.
    is_packed: bool,
}

impl DataCell {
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
    cell: Arc<DataCell>,
    records: Records,
}

impl CellOwner {
    pub(super) fn heap_bytes(&self) -> usize {
        size_of::<DataCell>() + size_of_val(&*self.records)
    }
}

impl DataCell {
    /// The offset of an own in-object field, if a packed word has it. Which of several words it is
    /// in is as hard to predict as the receiver, so that is decided without a branch.
    #[inline(always)]
    pub(super) fn packed_offset(&self, map: Map) -> Option<u32> {
        if !self.is_packed {
            return None;
        }
        let matches = |word: u64| word as u32 == map.0 as u32;
        let pick = |found: u64, word: &AtomicU64| {
            let word: u64 = word.load(Ordering::Acquire);
            select_unpredictable(matches(word), word, found)
        };
        let mut found: u64 = self.inline.load(Ordering::Acquire);
        if !matches(found) {
            found = match self.row.load(Ordering::Acquire) {
                0 => self.further.iter().fold(found, pick),
                // SAFETY: the row is in a front of the cell's cache, which outlives the cell.
                row => unsafe { Front::bucket(row, map, self.table_bits) }.iter().fold(found, pick),
            };
        }
        matches(found).then_some((found >> 32) as u32)
    }

    /// `key` is `None` at a named site, all of whose records have its name.
    ///
    /// # Safety
    /// The result is used only before the next safepoint, or the next call of the cache.
    #[inline(always)]
    pub(super) unsafe fn find<'a>(&self, map: Map, key: Option<Key>) -> Option<&'a Record> {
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
    pub(super) fn add_cell(
        &mut self,
        kind: Kind,
        name: Name,
        source: Source,
        position: Position,
    ) -> Result<*const DataCell, Error> {
        if !self.sites.has_room_for(1) || !self.units.has_room_for(1) {
            return Err(Error::TooMany("sites"));
        }
        let unit: u32 = self.add_unit(source, 0..0, Home::Freed);
        let planned = Planned { offset: 0, name, position, cache: self.serial, template: 0 };
        let site: SiteId = self.add_site(unit, 0, kind, &planned);
        self.sites[site.index()].is_cell = true;
        let records: Records = [Record::marker(&self.layout, Op::End)].into();
        let cell = Arc::new(DataCell {
            inline: AtomicU64::new(records[0].packed()),
            records: AtomicPtr::new(records.as_ptr().cast_mut()),
            further: [records[0].packed(); 3].map(AtomicU64::new),
            row: AtomicUsize::new(0),
            site,
            kind,
            table_bits: self.policy.table_bits,
            is_packed: self.layout.map.width == Width::Bits32
                && self.layout.inline_form(kind) == InlineForm::InObject,
        });
        let address: *const DataCell = Arc::as_ptr(&cell);
        self.units[unit].range = address as usize..address as usize + size_of::<DataCell>();
        self.units[unit].sites = [site].into();
        self.units[unit].home = Home::Cell(CellOwner { cell, records });
        self.note_code(unit);
        Ok(address)
    }

    /// Makes a cell hold exactly its site's list. Each word is replaced whole (rule 7).
    pub(super) fn publish_cell(&mut self, index: u32) {
        let Site { kind, name, progress, function, .. } = self.sites[index];
        let mut row: Option<usize> = None;
        let last: Record = if progress.state == State::Megamorphic {
            row = self.row(kind, name.0);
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
            owner.cell.inline.store(records[0].packed(), Ordering::SeqCst);
            let mut fields = records[1..].iter().filter(|record| record.op == Op::InObject);
            for word in &owner.cell.further {
                word.store(
                    fields.next().map_or(self.layout.map.none.0, Record::packed),
                    Ordering::SeqCst,
                );
            }
            owner.cell.row.store(row.unwrap_or(0), Ordering::SeqCst);
            self.unlinked.push(Garbage::Records(std::mem::replace(&mut owner.records, records)));
        }
    }
}
