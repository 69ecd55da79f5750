//! The slots that readers see.
//!
//! Each (map, name) has one slot in each of two levels. A slot is a pointer to an immutable record
//! (rule 7), or to a record that matches nothing. A new entry that finds both slots taken moves the
//! occupant to its own other slot, as in cuckoo hashing, so little is lost until the table is about
//! half full. A reader that comes by during such a move only misses.

use std::sync::Arc;

use crate::model::{EntryIndex, Level, Op, Record, Selector};
use crate::sync::{AtomicPtr, Ordering};

const MOST_MOVES: usize = 32;

#[inline]
fn position(level: usize, bits: u8, of: &Selector) -> usize {
    (level << bits) + Level::BOTH[level].slot(of.map, of.hashed_name(), bits)
}

/// # Safety
/// `levels` and `bits` are a live table's. The result is used only before the next safepoint, or
/// the next call of the cache.
#[inline]
pub(crate) unsafe fn find<'a>(levels: usize, bits: u8, of: &Selector) -> Option<&'a Record> {
    for level in 0..2 {
        let at = position(level, bits, of);
        // SAFETY: the slot is in the table, and a record outlives such a caller (rule 5).
        let record =
            unsafe { &*(*(levels as *const AtomicPtr<Record>).add(at)).load(Ordering::Acquire) };
        if record.matches(of) {
            return Some(record);
        }
    }
    None
}

pub(super) struct Levels {
    /// A `Vec`, which unlike a `Box` lets code keep pointers into it while it is moved.
    slots: Vec<AtomicPtr<Record>>,
    /// The entry that each slot's record belongs to.
    entries: Vec<Option<EntryIndex>>,
    blank: Arc<Record>,
    bits: u8,
}

impl Levels {
    pub(super) fn new(blank: Record, bits: u8) -> Self {
        // A site's word may be the map that nothing has, but no such site asks for an element.
        let blank = Arc::new(Record { op: Op::Element, ..blank });
        let empty = |_| AtomicPtr::new(Arc::as_ptr(&blank).cast_mut());
        let (slots, entries) = ((0..2 << bits).map(empty).collect(), vec![None; 2 << bits]);
        Self { slots, entries, blank, bits }
    }

    pub(super) fn address(&self) -> usize {
        self.slots.as_ptr() as usize
    }

    fn positions(&self, of: &Selector) -> [usize; 2] {
        [0, 1].map(|level| position(level, self.bits, of))
    }

    /// Whichever of `record`'s slots points to `occupant`.
    fn slot_with(&self, record: &Record, occupant: &Record) -> Option<usize> {
        let holds = |&at: &usize| std::ptr::eq(self.slots[at].load(Ordering::Relaxed), occupant);
        self.positions(&record.selector()).into_iter().find(holds)
    }

    /// The entries among which the one for `of` is, if there is one.
    pub(super) fn candidates(&self, of: &Selector) -> impl Iterator<Item = EntryIndex> {
        self.positions(of).into_iter().filter_map(|at| self.entries[at])
    }

    /// Adds a record whose map and key are not here yet. Gives the entry that lost its place.
    ///
    /// # Safety
    /// `record` lives until it has been removed, or given back, and readers have left it.
    pub(super) unsafe fn insert(
        &mut self,
        record: &Record,
        mut entry: EntryIndex,
    ) -> Option<EntryIndex> {
        let mut homeless = record;
        for moves in 0..MOST_MOVES {
            let free = self.slot_with(homeless, &self.blank);
            let at = free.unwrap_or(self.positions(&homeless.selector())[moves % 2]);
            let ousted = self.slots[at].load(Ordering::Relaxed);
            self.slots[at].store(std::ptr::from_ref(homeless).cast_mut(), Ordering::Release);
            entry = self.entries[at].replace(entry)?;
            // SAFETY: whoever inserted it made the same promise.
            homeless = unsafe { &*ousted };
        }
        Some(entry)
    }

    pub(super) fn remove(&mut self, record: &Record) {
        if let Some(at) = self.slot_with(record, record) {
            // Sequentially consistent: other threads see it before the invalidation returns.
            self.slots[at].store(Arc::as_ptr(&self.blank).cast_mut(), Ordering::SeqCst);
            self.entries[at] = None;
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.slots) + size_of_val(&*self.entries)
    }

    /// Checks that readers find `records`, and nothing else.
    pub(super) fn verify<'a>(&self, records: impl Iterator<Item = (EntryIndex, &'a Record)>) {
        let entry_of = |record| self.slot_with(record, record).and_then(|at| self.entries[at]);
        let count = records.inspect(|&(entry, it)| assert_eq!(entry_of(it), Some(entry))).count();
        let blank = Arc::as_ptr(&self.blank).cast_mut();
        let used = self.slots.iter().filter(|slot| slot.load(Ordering::Relaxed) != blank).count();
        assert_eq!([used, self.entries.iter().flatten().count()], [count; 2], "a slot is stale");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Key, Layout, MapWord, Name, Tag};

    #[test]
    fn an_empty_slot_is_no_case_for_the_word_that_no_map_is() {
        let layout = Layout::new(Tag::none(), MapWord::bits32(0, 0));
        let levels = Levels::new(Record::blank(&layout), 1);
        for name in [0, Record::ELEMENT] {
            let of =
                Selector { map: layout.map.none, key: Key::Name(Name(name)), second: 0, site: 0 };
            // SAFETY: the table is live.
            assert_eq!(unsafe { find(levels.address(), 1, &of) }, None);
        }
    }
}
