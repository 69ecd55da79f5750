//! The front for inline cells: rows of cells, which overlap as the rows of packed words do.
//!
//! A case's *place* is `2 * row + hash(map)`, and it repeats an entry of the table. A cell is several
//! words, so a place that is given up is filled again only after a grace period (rule 3).
//!
//! A case that cannot have its place yet is still found in the table. It never misses, so nothing
//! would bring it here again: it queues for the place instead. If another case is there, it also takes
//! the cell beside that, where the library looks first, since it is in the same cache line. The two
//! are a *bucket*, and a map and a bucket imply the name.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::grace::{Garbage, Grace};
use crate::inline::{FirstCase, InlineCell, RowCell, index_in, row_at};
use crate::model::{Kind, Layout, Record, Row};

#[derive(Default)]
#[repr(C, align(64))]
struct Bucket([RowCell; 2]);

pub(super) struct CellFront {
    layout: Layout,
    kind: Kind,
    /// A `Vec`, which unlike a `Box` lets code keep pointers into it while it is moved.
    buckets: Vec<Bucket>,
    waiting: FxHashSet<usize>,
    /// By place, with the newest case last. None is empty.
    queues: FxHashMap<usize, Vec<FirstCase>>,
    bits: u8,
}

impl CellFront {
    /// It has `1 << bits` rows, each of as many cells, and never grows. Cells are large, so it stays
    /// smaller than the table may become.
    pub(super) fn new(layout: Layout, kind: Kind, most_table_bits: u8) -> Self {
        let bits = most_table_bits.min(14);
        let buckets = (0..(1 << bits) + (1 << bits) / 2).map(|_| Bucket::default()).collect();
        let (waiting, queues) = Default::default();
        Self { layout, kind, buckets, waiting, queues, bits }
    }

    pub(super) fn row(&self, row: usize) -> Option<Row> {
        (row < 1 << self.bits).then(|| row_at(self.buckets[row..].as_ptr().cast(), self.bits))
    }

    fn cell(&self, at: usize) -> &InlineCell {
        &self.buckets[at / 2].0[at % 2].0
    }

    fn place(&self, row: usize, record: &Record) -> Option<(usize, FirstCase)> {
        let case = FirstCase::new(&self.layout, self.kind, *record).ok()?;
        Some((2 * row + index_in(self.row(row)?, &case), case))
    }

    fn is_free(&self, at: usize) -> bool {
        self.cell(at).is_vacant(&self.layout, self.kind) && !self.waiting.contains(&at)
    }

    pub(super) fn insert(&mut self, row: usize, record: &Record) {
        let Some((at, case)) = self.place(row, record) else { return };
        if self.is_free(at) {
            return self.cell(at).fill(self.kind, &case);
        }
        self.queues.entry(at).or_default().push(case);
        if !self.waiting.contains(&at) && self.is_free(at ^ 1) {
            self.cell(at ^ 1).fill(self.kind, &case);
        }
    }

    pub(super) fn remove(&mut self, row: usize, record: &Record, grace: &mut Grace) {
        let Some((place, case)) = self.place(row, record) else { return };
        self.change_queue(place, |queue| queue.retain(|it| *it != case));
        for at in [place, place ^ 1] {
            if !self.cell(at).is_for(self.kind, &case) {
                continue;
            }
            self.cell(at).withdraw(&case);
            if grace.others_may_run() {
                self.waiting.insert(at);
                grace.retire(Garbage::FrontCell(self.kind, at));
            } else {
                self.reopen(at);
            }
        }
    }

    /// Gives a place that no thread is reading to the newest case that has queued for it.
    pub(super) fn reopen(&mut self, at: usize) {
        self.waiting.remove(&at);
        let mut next = None;
        self.change_queue(at, |queue| next = queue.pop());
        next.inspect(|case| self.cell(at).fill(self.kind, case));
    }

    fn change_queue(&mut self, at: usize, change: impl FnOnce(&mut Vec<FirstCase>)) {
        if let Entry::Occupied(mut queue) = self.queues.entry(at) {
            change(queue.get_mut());
            if queue.get().is_empty() {
                queue.remove();
            }
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let queued: usize = self.queues.values().map(Vec::capacity).sum();
        size_of_val(&*self.buckets)
            + self.waiting.capacity() * size_of::<usize>()
            + self.queues.capacity() * size_of::<(usize, Vec<FirstCase>)>()
            + queued * size_of::<FirstCase>()
    }

    /// Checks that each case, in a cell or in a queue, repeats one of `records`, which come with
    /// their rows.
    pub(super) fn verify<'a>(&self, records: impl Iterator<Item = (usize, &'a Record)>) {
        let (mut here, mut queued) = (0, 0);
        for (place, case) in records.filter_map(|(row, record)| self.place(row, record)) {
            for cell in [place, place ^ 1].map(|at| self.cell(at)) {
                if cell.is_for(self.kind, &case) {
                    cell.verify(&self.layout, self.kind, Some(&case));
                    here += 1;
                }
            }
            if self.queues.get(&place).is_some_and(|queue| queue.contains(&case)) {
                assert!(!self.is_free(place), "a case queues for a free place");
                queued += 1;
            }
        }
        let cells = self.buckets.iter().flat_map(|bucket| &bucket.0);
        let used = cells.filter(|it| !it.0.is_vacant(&self.layout, self.kind));
        assert_eq!(used.count(), here, "the front has a stale cell");
        assert_eq!(self.queues.values().flatten().count(), queued, "a stale case is in a queue");
    }
}
