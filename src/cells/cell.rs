//! Data cells: sites that patch nothing.

use std::hint::select_unpredictable;

use crate::model::{Guard, Key, Kind, Layout, Map, Name, Packed, Probe, Record, Selector};
use crate::model::{SiteId, Width};
use crate::sync::{AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use crate::table;

/// A site that keeps its cases in ordinary memory, with the same policy and log as any other.
///
/// The cache allocates it. An [`InlineCell`](crate::InlineCell) is faster, costs nothing until it
/// runs, and serves more kinds of site.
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
    /// With a 64-bit map it is [`Packed`], and only the library reads it.
    inline: AtomicU64,
    /// The inline case or a blank, the other cases, and a last blank. If the site is megamorphic,
    /// that one has its name and site, the table's address for a word, and the table's bits for a slot.
    records: AtomicPtr<Record>,
    /// More in-object fields, each [`Packed`], which repeat records so as to be found fast.
    further: [AtomicU64; 3],
    /// The cell's row in the front of the megamorphic table, or 0. The table's size has to be read
    /// with it, so its low bits say how many times that can still double.
    row: AtomicUsize,
    site: SiteId,
    kind: Kind,
    most_table_bits: u8,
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

    /// The cell points to `records`, which are blank, until it is first filled.
    pub(super) fn new(
        layout: &Layout,
        site: SiteId,
        kind: Kind,
        most_table_bits: u8,
        records: &[Record],
    ) -> Self {
        let [inline, further @ ..] = words(layout, kind, records).map(AtomicU64::new);
        let (records, row) = (AtomicPtr::new(records.as_ptr().cast_mut()), AtomicUsize::new(0));
        Self { inline, records, further, row, site, kind, most_table_bits }
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    /// Replaces each word whole (rule 7). The stores are sequentially consistent, so that other
    /// threads see them before an invalidation returns.
    pub(super) fn fill(&self, layout: &Layout, records: &[Record], probe: Option<Probe>) {
        self.records.store(records.as_ptr().cast_mut(), Ordering::SeqCst);
        let places = [&self.inline].into_iter().chain(&self.further);
        for (place, word) in places.zip(words(layout, self.kind, records)) {
            place.store(word, Ordering::SeqCst);
        }
        let row = |probe: Probe| Some(probe.row? + usize::from(self.most_table_bits - probe.bits));
        self.row.store(probe.and_then(row).unwrap_or(0), Ordering::SeqCst);
    }

    /// The offset of an own in-object field, in a cell whose layout [packs fields](Layout::packs_fields).
    /// The inline word has no room to say whether its case has a tag.
    #[inline(always)]
    pub(crate) fn offset_with_any_tag(&self, map: Map, width: Width) -> Option<u32> {
        let first = self.inline.load(Ordering::Acquire);
        match width {
            Width::Bits32 if first as u32 == map.0 as u32 => Some((first >> 32) as u32),
            Width::Bits64 if Packed(first).map() == map => Some(Packed(first).offset()),
            Width::Bits32 | Width::Bits64 => self.packed_offset(map),
        }
    }

    /// The same for a further case, which then has no tag. Which of several words it is in is as hard
    /// to predict as the receiver, so that is decided without a branch.
    #[inline(always)]
    pub(crate) fn packed_offset(&self, map: Map) -> Option<u32> {
        let pick = |found: Packed, it: Packed| select_unpredictable(it.map() == map, it, found);
        // So is whether the site is megamorphic, to a predictor that sees all sites here.
        let row = self.row.load(Ordering::Acquire);
        let bits = self.most_table_bits - (row % Probe::BUCKET_SIZE) as u8;
        let bucket = table::bucket(row - row % Probe::BUCKET_SIZE, map, bits).cast();
        let start: *const AtomicU64 = select_unpredictable(row == 0, self.further.as_ptr(), bucket);
        // SAFETY: a row is in a front of the cell's cache, which outlives the cell.
        let [a, b, c] = [0, 1, 1 + usize::from(row == 0)]
            .map(|at| Packed(unsafe { &*start.add(at) }.load(Ordering::Acquire)));
        let found = pick(pick(a, b), c);
        (found.map() == map).then_some(found.offset())
    }

    /// The case for `map`, `key` at a keyed site, and a pair's `second` word.
    ///
    /// # Safety
    /// The cell's kind has this `guard`. The result is used only before the next safepoint, or the
    /// next call of the cache.
    #[inline(always)]
    pub(crate) unsafe fn find<'a>(
        &self,
        layout: &Layout,
        guard: Guard,
        (map, key, second): (Map, Option<Key>, u64),
    ) -> Option<&'a Record> {
        // No receiver has the map of a blank, but a word may be anything.
        let is_wanted = |record: &Record| {
            record.map == map
                && key.is_none_or(|key| record.key() == key)
                && (guard == Guard::Map || record.guard == guard && record.second == second)
        };
        let mut at: *const Record = self.records.load(Ordering::Acquire);
        // SAFETY: the list has an end, and it and the table outlive such a caller (rule 5).
        unsafe {
            while !is_wanted(&*at) {
                at = at.add(1);
                if (*at).is_blank(layout.map.none) {
                    let levels = Some((*at).word as usize).filter(|&levels| levels != 0)?;
                    let key = key.unwrap_or(Key::Name(Name((*at).name)));
                    let wanted = Selector { map, key, second, site: (*at).site };
                    return table::find(levels, (*at).slot as u8, &wanted);
                }
            }
            Some(&*at)
        }
    }
}

/// What `inline` and `further` hold for `records`.
fn words(layout: &Layout, kind: Kind, records: &[Record]) -> [u64; 4] {
    let empty = layout.empty_word(kind).map_or(0, |word| word.0);
    let first = match layout.map.width {
        Width::Bits32 => records[0].map.0 | u64::from(records[0].slot) << 32,
        Width::Bits64 => records[0].packed().map_or(empty, |word| word.0),
    };
    let others = records[1..].iter().filter_map(Record::packed).map(|word| word.0);
    let mut words = [first].into_iter().chain(others);
    std::array::from_fn(|_| words.next().unwrap_or(empty))
}
