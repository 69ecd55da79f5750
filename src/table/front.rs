//! The front of a table, which answers the commonest case without a mispredicted branch or a second
//! dependent load: an own in-object field, at a named site.
//!
//! Each name is given a *column*, an offset that no other name has meanwhile, and a case lives in
//! bucket `column + hash(map)`. A map and a bucket therefore imply the name, and a case fits in one
//! [`Packed`] word. A bucket is two words, in order, so a carry flag picks between them.
//!
//! The front only repeats cases of the table. Whatever it has no room for is still found there.

use rustc_hash::FxHashMap;

use super::probe::{Column, bucket_in_column};
use crate::case::{Packed, Record};
use crate::sync::{AtomicU64, Ordering};

#[repr(C, align(16))]
struct Bucket([AtomicU64; 2]);

impl Bucket {
    fn read(&self) -> [u64; 2] {
        self.0.each_ref().map(|word| word.load(Ordering::Relaxed))
    }

    /// Puts `new` in place of `old`, if that is here.
    fn replace(&self, old: Packed, new: Packed) {
        let mut words = self.read();
        if let Some(found) = words.iter_mut().find(|found| **found == old.0) {
            *found = new.0;
            words.sort_unstable();
            // Sequentially consistent: other threads see it before an invalidation returns.
            self.0.iter().zip(words).for_each(|(at, word)| at.store(word, Ordering::SeqCst));
        }
    }
}

pub(super) struct Front {
    /// A `Vec`, which unlike a `Box` lets code keep pointers into it while it is moved.
    buckets: Vec<Bucket>,
    pub(super) empty: Packed,
    bits: u8,
}

impl Front {
    /// It has `1 << bits` columns, and the last is followed by a bucket for every hash.
    pub(super) fn new(empty: Packed, bits: u8) -> Self {
        let buckets = (0..2 << bits).map(|_| Bucket([empty.0; 2].map(AtomicU64::new))).collect();
        Self { buckets, empty, bits }
    }

    pub(super) fn address(&self) -> usize {
        self.buckets.as_ptr() as usize
    }

    /// The bucket and the word for `record`, if it belongs here.
    fn find(&self, column: Column, record: &Record) -> Option<(&Bucket, Packed)> {
        let word = record.packed().filter(|_| column != Column::EMPTY)?;
        Some((&self.buckets[column.0 as usize + bucket_in_column(record.map, self.bits)], word))
    }

    pub(super) fn insert(&self, column: Column, record: &Record) {
        if let Some((bucket, word)) = self.find(column, record) {
            bucket.replace(self.empty, word);
        }
    }

    pub(super) fn remove(&self, column: Column, record: &Record) {
        if let Some((bucket, word)) = self.find(column, record) {
            bucket.replace(word, self.empty);
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.buckets)
    }

    /// Checks that each word repeats one of `records`.
    pub(super) fn verify<'a>(&self, records: impl Iterator<Item = (Column, &'a Record)>) {
        let places = records.filter_map(|(column, record)| self.find(column, record));
        let repeated = places.filter(|(bucket, word)| bucket.read().contains(&word.0)).count();
        let used = self.buckets.iter().flat_map(Bucket::read).filter(|&it| it != self.empty.0);
        assert_eq!(used.count(), repeated, "the front has a stale word");
    }
}

/// The names that a table's sites have, each with its column and the number of those sites.
#[derive(Default)]
pub(crate) struct Columns {
    names: FxHashMap<u64, (Column, usize)>,
    pub(super) highest: u32,
    free: Vec<Column>,
}

impl Columns {
    pub(super) fn of(&self, name: u64) -> Column {
        self.names.get(&name).map_or(Column::EMPTY, |&(column, _)| column)
    }

    /// A name that comes while all `1 << bits` columns are taken goes without.
    pub(super) fn add_site(&mut self, name: u64, bits: u8) {
        let (_, sites) = self.names.entry(name).or_insert_with(|| {
            if self.free.is_empty() && self.highest + 1 < 1 << bits {
                self.highest += 1;
                self.free.push(Column(self.highest));
            }
            (self.free.pop().unwrap_or(Column::EMPTY), 0)
        });
        *sites += 1;
    }

    pub(crate) fn has_one_site(&self, name: u64) -> bool {
        self.names.get(&name).is_some_and(|&(_, sites)| sites == 1)
    }

    /// Gives the name's column if that was its last site.
    pub(crate) fn remove_site(&mut self, name: u64) -> Option<Column> {
        let (column, sites) = self.names.get_mut(&name)?;
        *sites -= 1;
        let unused = (*sites == 0).then_some(*column)?;
        self.names.remove(&name);
        (unused != Column::EMPTY).then_some(unused)
    }

    /// Lets another name have a column that no thread can be reading (rule 5).
    pub(crate) fn free(&mut self, column: Column) {
        self.free.push(column);
    }

    /// Follows names that have moved, and that have no cases in the front at this moment. All leave
    /// before any returns, because one may move to another's old word.
    pub(super) fn rename(&mut self, moves: impl Iterator<Item = (u64, u64)>) {
        let moved = moves.filter_map(|(old, new)| Some((new, self.names.remove(&old)?)));
        for (name, (column, sites)) in moved.collect::<Vec<_>>() {
            self.names.entry(name).or_insert((column, 0)).1 += sites;
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.names.capacity() * size_of::<(u64, (Column, usize))>() + size_of_val(&*self.free)
    }
}
