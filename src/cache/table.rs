//! The megamorphic table, which all sites of a kind share, and which is read without a lock.
//!
//! Each (map, name) has one slot in each of two levels. A slot is a pointer to an immutable record
//! (rule 7), or to a record that matches nothing. A new entry that finds both slots taken moves the
//! occupant to its own other slot, as in cuckoo hashing, so little is lost until the table is about
//! half full. A reader that comes by during such a move only misses.

use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use super::dependents::Chain;
use crate::model::{Key, Kind, Layout, Level, Map, Op, Record};

const MOST_MOVES: usize = 32;

/// Readers see only `record`, which comes first.
#[derive(Debug)]
#[repr(C)]
pub(super) struct TableEntry {
    pub(super) record: Record,
    pub(super) kind: Kind,
    pub(super) chain: Chain,
}

/// An entry that is in no table, though a reader may still be looking at its record. A `Box` would
/// claim that nobody is.
#[derive(Debug)]
pub(super) struct Unlinked(AtomicPtr<TableEntry>);

impl Unlinked {
    pub(super) fn new(entry: TableEntry) -> Self {
        Self(AtomicPtr::new(Box::into_raw(Box::new(entry))))
    }

    pub(super) fn address(&self) -> usize {
        self.0.load(Ordering::Relaxed) as usize
    }

    pub(super) fn entry(&self) -> &TableEntry {
        // SAFETY: this owns the entry.
        unsafe { &*self.0.load(Ordering::Relaxed) }
    }

    pub(super) fn chain(&mut self) -> &mut Chain {
        // SAFETY: this owns the entry, and readers never touch its chain.
        unsafe { &mut (**self.0.get_mut()).chain }
    }
}

impl Drop for Unlinked {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the core drops it only once readers have left (rule 5).
        drop(unsafe { Box::from_raw(*self.0.get_mut()) });
    }
}

/// Only the holder of the cache's lock changes it.
#[derive(Debug)]
pub(super) struct Table {
    slots: Box<[AtomicPtr<Record>]>,
    nothing: Arc<Record>,
    bits: u8,
    len: AtomicUsize,
}

impl Table {
    /// A constant means one thing as a value and another as an address, so each has a table.
    pub(super) const KINDS: usize = 3;

    pub(super) fn number(kind: Kind) -> usize {
        usize::from(kind.is_store()) + 2 * usize::from(kind.is_address())
    }

    pub(super) fn new(layout: &Layout, bits: u8) -> Self {
        let nothing = Arc::new(Record::marker(layout, Op::End));
        let empty = |_| AtomicPtr::new(Arc::as_ptr(&nothing).cast_mut());
        Self { slots: (0..2 << bits).map(empty).collect(), nothing, bits, len: AtomicUsize::new(0) }
    }

    /// The address of each level.
    pub(super) fn levels(&self) -> [usize; 2] {
        [0, 1].map(|level: usize| self.slots[level << self.bits..].as_ptr() as usize)
    }

    fn nothing(&self) -> *mut Record {
        Arc::as_ptr(&self.nothing).cast_mut()
    }

    #[inline]
    fn slot(&self, level: usize, map: Map, name: u64) -> &AtomicPtr<Record> {
        &self.slots[(level << self.bits) + Level::BOTH[level].slot(map, name, self.bits)]
    }

    /// # Safety
    /// The caller holds the cache's lock, or is its one thread, or is between two safepoints.
    #[inline]
    pub(super) unsafe fn find(&self, map: Map, key: Key) -> Option<&Record> {
        (0..2).find_map(|level| {
            let slot: &AtomicPtr<Record> = self.slot(level, map, Record::name_of(key));
            // SAFETY: a record is freed only after such callers have left it.
            let record: &Record = unsafe { &*slot.load(Ordering::Acquire) };
            (record.matches(map, key) && record.op != Op::End).then_some(record)
        })
    }

    /// The addresses of all entries.
    pub(super) fn addresses(&self) -> impl Iterator<Item = usize> {
        let entries = self.slots.iter().map(|slot| slot.load(Ordering::Relaxed));
        let entries = entries.filter(|&at| at != self.nothing()).map(|at| at as usize);
        entries.take(self.len.load(Ordering::Relaxed))
    }

    /// # Safety
    /// An entry at `address` is in a table, and stays there while the result is used.
    pub(super) unsafe fn entry<'a>(address: usize) -> &'a TableEntry {
        // SAFETY: the caller's promise.
        unsafe { &*(address as *const TableEntry) }
    }

    /// Adds an entry whose map and key are not here yet. Gives back the one that lost its place.
    pub(super) fn insert(&self, entry: Unlinked) -> Option<Unlinked> {
        let mut homeless: *mut Record = std::mem::ManuallyDrop::new(entry).0.get_mut().cast();
        for moves in 0..MOST_MOVES {
            // SAFETY: the entry is live, and is in no slot at this moment.
            let Record { map, name, .. } = unsafe { *homeless };
            let slots = [0, 1].map(|level| self.slot(level, map, name));
            let free = slots.iter().find(|slot| slot.load(Ordering::Relaxed) == self.nothing());
            homeless = free.unwrap_or(&slots[moves % 2]).swap(homeless, Ordering::Release);
            if free.is_some() {
                self.len.fetch_add(1, Ordering::Relaxed);
                return None;
            }
        }
        Some(Unlinked(AtomicPtr::new(homeless.cast())))
    }

    /// # Safety
    /// The entry at `address` is in this table.
    pub(super) unsafe fn remove(&self, address: usize) -> Unlinked {
        // SAFETY: the caller's promise.
        let Record { map, name, .. } = unsafe { Self::entry(address) }.record;
        for slot in [0, 1].map(|level| self.slot(level, map, name)) {
            if slot.load(Ordering::Relaxed) as usize == address {
                // Sequentially consistent: other threads see it before the invalidation returns.
                slot.store(self.nothing(), Ordering::SeqCst);
            }
        }
        self.len.fetch_sub(1, Ordering::Relaxed);
        Unlinked(AtomicPtr::new(address as *mut TableEntry))
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.slots) + self.len.load(Ordering::Relaxed) * size_of::<TableEntry>()
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.addresses().for_each(|at| drop(Unlinked(AtomicPtr::new(at as *mut TableEntry))));
    }
}
