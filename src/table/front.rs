//! A front for the megamorphic table, which answers the commonest case without a mispredicted
//! branch or a second dependent load: an own in-object field, at a named site.
//!
//! Each name is given a *row*, an offset that no other name has meanwhile, and a case lives in bucket
//! `row + hash(map)`. A map and a bucket therefore imply the name, and a case fits in one [`Packed`]
//! word. A bucket is two words, in order, so a carry flag picks between them.
//!
//! The front only repeats entries of the table. Whatever it has no room for is still found there.
//!
//! When rows run short, a sweep takes back those that no site uses. A thread may be paused with such
//! a row's address, so another name gets it only after a grace period (rule 5).

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Map, Packed, Record, front_slot};
use crate::sync::{AtomicU64, Ordering};

#[derive(Debug)]
#[repr(C, align(16))]
struct Bucket([AtomicU64; 2]);

/// The two words among which `map` may be, if `row` is the address of a row of a front that has `bits`
/// bits. A row is followed by a bucket for every hash.
#[inline]
pub(crate) fn bucket(row: usize, map: Map, bits: u8) -> *const [AtomicU64; 2] {
    (row as *const Bucket).wrapping_add(front_slot(map, bits)).cast()
}

#[derive(Debug)]
pub(super) struct Front {
    /// Empty until the first row is given. A `Vec`, which unlike a `Box` lets code keep pointers
    /// into it while it is moved.
    buckets: Vec<Bucket>,
    /// A name that found no row goes without for as long as it is in use.
    rows: FxHashMap<u64, Option<usize>>,
    /// How many rows have ever been given.
    rows_given: usize,
    /// Rows that a collection has left with no name.
    spent: Vec<usize>,
    free: Vec<usize>,
    names_since_sweep: usize,
    /// With none, it only gives out rows, for the [front for cells](super::cell_front).
    empty: Option<Packed>,
    bits: u8,
    /// Empty buckets, which code that could not be withdrawn may still read.
    outgrown: Vec<Vec<Bucket>>,
}

impl Front {
    pub(super) fn new(empty: Option<Packed>, bits: u8) -> Self {
        let (buckets, rows, spent, free, outgrown) = Default::default();
        let (rows_given, names_since_sweep) = (0, 0);
        Self { buckets, rows, rows_given, spent, free, names_since_sweep, empty, bits, outgrown }
    }

    /// Starts again with twice the rows, once its words have been removed. Names keep their rows.
    pub(super) fn grow(&mut self) {
        self.outgrown.push(std::mem::take(&mut self.buckets));
        self.bits += 1;
        self.make_buckets();
    }

    fn make_buckets(&mut self) {
        if let Some(Packed(empty)) = self.empty.filter(|_| self.rows_given > 0) {
            self.buckets.resize_with(2 << self.bits, || Bucket([empty; 2].map(AtomicU64::new)));
        }
    }

    pub(super) fn rows_in_use(&self) -> usize {
        self.rows_given - self.free.len()
    }

    pub(super) fn knows(&self, name: u64) -> bool {
        self.rows.contains_key(&name)
    }

    pub(super) fn row_of(&self, name: u64) -> Option<usize> {
        *self.rows.get(&name)?
    }

    /// Gives `name` a row, unless it has one or the rows had run out.
    pub(super) fn open_row(&mut self, name: u64) -> Option<usize> {
        if !self.knows(name) {
            let row = self.new_row().or_else(|| self.free.pop());
            self.rows.insert(name, row);
            self.names_since_sweep += 1;
        }
        self.row_of(name)
    }

    pub(super) fn address(&self, row: usize) -> Option<usize> {
        self.empty.map(|_| self.buckets[row..].as_ptr() as usize)
    }

    fn new_row(&mut self) -> Option<usize> {
        let row = Some(self.rows_given).filter(|&row| row < 1 << self.bits)?;
        self.rows_given += 1;
        self.make_buckets();
        Some(row)
    }

    /// The last quarter of the rows is for the names that come during a sweep's grace period.
    pub(super) fn is_due_a_sweep(&self, least_new_names: usize) -> bool {
        let count: usize = 1 << self.bits;
        count - self.rows_in_use() <= count / 4
            && self.names_since_sweep > least_new_names.max(count / 16)
    }

    /// Forgets all names but `used`, which alone have cases here, and gives the rows that are left.
    pub(super) fn sweep(&mut self, used: &FxHashSet<u64>) -> Vec<usize> {
        let unused = self.rows.extract_if(|name, _| !used.contains(name));
        self.spent.extend(unused.filter_map(|(_, row)| row));
        self.names_since_sweep = 0;
        std::mem::take(&mut self.spent)
    }

    pub(super) fn free_rows(&mut self, rows: Vec<usize>) {
        self.free.extend(rows);
    }

    pub(super) fn insert(&self, record: &Record) {
        self.find(record).inspect(|&(bucket, [word, empty])| replace(bucket, empty, word));
    }

    pub(super) fn remove(&self, record: &Record) {
        self.find(record).inspect(|&(bucket, [word, empty])| replace(bucket, word, empty));
    }

    /// The bucket for `record`, its word, and the empty one.
    fn find(&self, record: &Record) -> Option<(&Bucket, [u64; 2])> {
        let words = [record.packed()?.0, self.empty?.0];
        let row = self.row_of(record.name)?;
        Some((&self.buckets[row + front_slot(record.map, self.bits)], words))
    }

    /// Follows a collection. The names that it moved or cleared have no cases here at this moment.
    pub(super) fn rename(&mut self, names: impl Iterator<Item = (u64, Option<u64>)>) {
        let left: Vec<_> =
            names.filter_map(|(old, new)| Some((self.rows.remove(&old)?, new))).collect();
        for (row, new) in left {
            // Two names may have become one, or the word may be that of a name no site uses.
            match new.filter(|&new| !self.knows(new)) {
                Some(new) => _ = self.rows.insert(new, row),
                None => self.spent.extend(row),
            }
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.outgrown.iter().chain([&self.buckets]).map(|it| size_of_val(&**it)).sum::<usize>()
            + self.rows.capacity() * size_of::<(u64, Option<usize>)>()
            + (self.spent.capacity() + self.free.capacity()) * size_of::<usize>()
    }

    /// Checks that no row has two uses, and that each word repeats one of `records`.
    pub(super) fn verify<'a>(&self, records: impl Iterator<Item = &'a Record>) {
        let mut rows = self.rows.values().flatten().chain(&self.spent).chain(&self.free);
        let mut seen = FxHashSet::default();
        assert!(rows.all(|row| seen.insert(row)), "a row is used twice");
        let is_here = |record: &&Record| {
            self.find(record).is_some_and(|(bucket, [word, _])| read(bucket).contains(&word))
        };
        let words = self.outgrown.iter().flatten().chain(&self.buckets).flat_map(read);
        let used = words.filter(|&word| Some(Packed(word)) != self.empty).count();
        assert_eq!(used, records.filter(is_here).count(), "the front has a stale word");
    }
}

fn read(bucket: &Bucket) -> [u64; 2] {
    bucket.0.each_ref().map(|word| word.load(Ordering::Relaxed))
}

/// Puts `new` in place of `old`, if that is in the bucket.
fn replace(bucket: &Bucket, old: u64, new: u64) {
    let mut words = read(bucket);
    if let Some(found) = words.iter_mut().find(|found| **found == old) {
        *found = new;
        words.sort_unstable();
        // Sequentially consistent: other threads see it before an invalidation returns.
        bucket.0.iter().zip(words).for_each(|(slot, word)| slot.store(word, Ordering::SeqCst));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_rows_however_often_they_move() {
        let mut front = Front::new(Some(Packed(0)), 1);
        let rows = [1, 2].map(|name| front.open_row(name).unwrap());
        assert_ne!(rows[0], rows[1]);
        for step in 1..10 {
            front.rename([step, step + 1].into_iter().map(|name| (name, Some(name + 1))));
            assert_eq!([1, 2].map(|name| front.open_row(name + step)), rows.map(Some));
        }
        assert_eq!(front.open_row(99), None);
    }
}
