//! A front for the megamorphic table, which answers the commonest case without a mispredicted
//! branch or a second dependent load: an own in-object field, at a named site, with a 32-bit map.
//!
//! Each name is given a *row*, an offset that no other name ever gets, and a case lives in bucket
//! `row + hash(map)`. A map and a bucket therefore imply the name, and a case fits in one word,
//! `map | offset << 32`, which is read whole (rule 7). A bucket is two words, in order of map, so a
//! carry flag picks between them.
//!
//! The front only repeats entries of the table. Whatever it has no room for is still found there.

use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

use crate::model::{Level, Map, Op, Record};

#[derive(Debug)]
#[repr(align(16))]
struct Bucket([AtomicU64; 2]);

/// The two words among which `map` may be.
///
/// # Safety
/// `row` is the address of a row of a live front that has `bits` bits.
#[inline]
pub(crate) unsafe fn bucket<'a>(row: usize, map: Map, bits: u8) -> &'a [AtomicU64; 2] {
    // SAFETY: a row is followed by a bucket for every hash.
    unsafe { &(*(row as *const Bucket).add(Level::BOTH[0].slot(map, 0, bits))).0 }
}

#[derive(Debug)]
pub(super) struct Front {
    /// A `Vec`, which unlike a `Box` lets code keep pointers into it while it is moved.
    buckets: Vec<Bucket>,
    rows: FxHashMap<u64, usize>,
    rows_given: usize,
    none: Map,
    bits: u8,
}

impl Front {
    pub(super) fn new(none: Map, bits: u8) -> Self {
        let empty = |_| Bucket([none.0, none.0].map(AtomicU64::new));
        let buckets: Vec<Bucket> = (0..2 << bits).map(empty).collect();
        Self { buckets, rows: FxHashMap::default(), rows_given: 0, none, bits }
    }

    /// The address of `name`'s row, unless the rows have run out.
    pub(super) fn row_address(&mut self, name: u64) -> Option<usize> {
        let count: usize = 1 << self.bits;
        if self.rows_given < count && !self.rows.contains_key(&name) {
            // An odd step visits each row once, and this one keeps them far apart.
            let step: usize = (count as f64 * 0.381_966) as usize | 1;
            self.rows.insert(name, self.rows_given * step % count);
            self.rows_given += 1;
        }
        self.rows.get(&name).map(|&row| self.buckets[row..].as_ptr() as usize)
    }

    pub(super) fn insert(&self, record: &Record) {
        self.replace(record, self.none, record.packed());
    }

    pub(super) fn remove(&self, record: &Record) {
        self.replace(record, record.map, self.none.0);
    }

    fn bucket_of(&self, record: &Record) -> Option<&[AtomicU64; 2]> {
        let row = self.rows.get(&record.name).filter(|_| record.op == Op::InObject)?;
        Some(&self.buckets[row + Level::BOTH[0].slot(record.map, 0, self.bits)].0)
    }

    /// Puts `word` in place of the word for `old` in `record`'s bucket, if there is one.
    fn replace(&self, record: &Record, old: Map, word: u64) {
        let Some(bucket) = self.bucket_of(record) else { return };
        let mut words: [u64; 2] = bucket.each_ref().map(|word| word.load(Ordering::Relaxed));
        if let Some(found) = words.iter_mut().find(|found| **found as u32 == old.0 as u32) {
            *found = word;
            words.sort_by_key(|&word| word as u32);
            // Sequentially consistent: other threads see it before an invalidation returns.
            bucket.iter().zip(words).for_each(|(slot, word)| slot.store(word, Ordering::SeqCst));
        }
    }

    /// Follows a collection. The names that it moved or cleared have no cases here at this moment.
    pub(super) fn rename(&mut self, moved: impl Fn(u64) -> Option<u64>) {
        let mut renamed: Vec<(u64, usize)> = Vec::new();
        self.rows.retain(|&name, &mut row| {
            let now: Option<u64> = moved(name);
            renamed.extend(now.filter(|&now| now != name).map(|now| (now, row)));
            now == Some(name)
        });
        self.rows.extend(renamed);
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.buckets) + self.rows.capacity() * size_of::<(u64, usize)>()
    }

    /// Checks that each word repeats one of `records`.
    pub(super) fn verify<'a>(&self, records: impl Iterator<Item = &'a Record>) {
        let is_here = |record: &&Record| {
            let mut words = self.bucket_of(record).into_iter().flatten();
            words.any(|word| word.load(Ordering::Relaxed) == record.packed())
        };
        let words = self.buckets.iter().flat_map(|bucket| &bucket.0);
        let used = words.filter(|word| word.load(Ordering::Relaxed) != self.none.0).count();
        assert_eq!(used, records.filter(is_here).count(), "the front has a stale word");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_rows_however_often_they_move() {
        let mut front = Front::new(Map(0), 1);
        let rows = [1, 2].map(|name| front.row_address(name).unwrap());
        assert_ne!(rows[0], rows[1]);
        for step in 1..10 {
            front.rename(|name| Some(name + 1));
            assert_eq!([1, 2].map(|name| front.row_address(name + step)), rows.map(Some));
        }
        assert_eq!(front.row_address(99), None);
    }
}
