//! The slots that readers see.
//!
//! Each (map, name) has one slot in each of two levels. A slot is a pointer to an immutable record
//! (rule 7), or to a record that matches nothing. A new entry that finds both slots taken moves the
//! occupant to its own other slot, as in cuckoo hashing, so little is lost until the table is about
//! half full. A reader that comes by during such a move only misses.

use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::model::{Key, Level, Map, Record};

const MOST_MOVES: usize = 32;

#[inline]
fn position(level: usize, bits: u8, map: Map, name: u64) -> usize {
    (level << bits) + Level::BOTH[level].slot(map, name, bits)
}

/// # Safety
/// `levels` and `bits` are a live table's. The result is used only before the next safepoint, or
/// the next call of the cache.
#[inline]
pub(crate) unsafe fn find<'a>(levels: usize, bits: u8, map: Map, key: Key) -> Option<&'a Record> {
    (0..2).find_map(|level| {
        let at = position(level, bits, map, Record::name_of(key));
        // SAFETY: the slot is in the table, and a record outlives such a caller (rule 5).
        let record =
            unsafe { &*(*(levels as *const AtomicPtr<Record>).add(at)).load(Ordering::Acquire) };
        record.matches(map, key).then_some(record)
    })
}

pub(super) struct Levels {
    /// A `Vec`, which unlike a `Box` lets code keep pointers into it while it is moved.
    slots: Vec<AtomicPtr<Record>>,
    blank: Arc<Record>,
    bits: u8,
}

impl Levels {
    pub(super) fn new(blank: Record, bits: u8) -> Self {
        let blank = Arc::new(blank);
        let empty = |_| AtomicPtr::new(Arc::as_ptr(&blank).cast_mut());
        Self { slots: (0..2 << bits).map(empty).collect(), blank, bits }
    }

    pub(super) fn address(&self) -> usize {
        self.slots.as_ptr() as usize
    }

    fn slots(&self, record: &Record) -> [&AtomicPtr<Record>; 2] {
        [0, 1].map(|level| &self.slots[position(level, self.bits, record.map, record.name)])
    }

    /// Whichever of `record`'s slots points to `occupant`.
    fn slot_with(&self, record: &Record, occupant: &Record) -> Option<&AtomicPtr<Record>> {
        self.slots(record).into_iter().find(|it| std::ptr::eq(it.load(Ordering::Relaxed), occupant))
    }

    /// Adds a record whose map and key are not here yet. Gives the one that lost its place.
    ///
    /// # Safety
    /// `record` lives until it has been removed, or given back, and readers have left it.
    pub(super) unsafe fn insert(&self, record: &Record) -> Option<Record> {
        let mut homeless = record;
        for moves in 0..MOST_MOVES {
            let free = self.slot_with(homeless, &self.blank);
            let slot = free.unwrap_or(self.slots(homeless)[moves % 2]);
            let ousted = slot.swap(std::ptr::from_ref(homeless).cast_mut(), Ordering::Release);
            if free.is_some() {
                return None;
            }
            // SAFETY: whoever inserted it made the same promise.
            homeless = unsafe { &*ousted };
        }
        Some(*homeless)
    }

    pub(super) fn remove(&self, record: &Record) {
        if let Some(slot) = self.slot_with(record, record) {
            // Sequentially consistent: other threads see it before the invalidation returns.
            slot.store(Arc::as_ptr(&self.blank).cast_mut(), Ordering::SeqCst);
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.slots)
    }

    /// Checks that readers find `records`, and nothing else.
    pub(super) fn verify<'a>(&self, records: impl Iterator<Item = &'a Record>) {
        let count = records.inspect(|it| assert!(self.slot_with(it, it).is_some())).count();
        let blank = Arc::as_ptr(&self.blank).cast_mut();
        let used = self.slots.iter().filter(|slot| slot.load(Ordering::Relaxed) != blank).count();
        assert_eq!(used, count, "the table has a stale slot");
    }
}
