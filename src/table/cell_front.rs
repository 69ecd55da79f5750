//! The front for inline cells: rows of cells, which overlap as the rows of packed words do.
//!
//! A case lives at `row + hash(map)`, so a map and a place imply the name. It repeats an entry of the
//! table. A cell is several words, so a place that is given up is filled again only after a grace
//! period (rule 3).
//!
//! A case that cannot have its place yet is still found in the table. It never misses, so nothing
//! would bring it here again: it queues for the place instead.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::grace::{Garbage, Grace};
use crate::inline::{FirstCase, InlineCell, RowCell, index_in, row_at};
use crate::model::{Kind, Layout, Record, Row};

pub(super) struct CellFront {
    layout: Layout,
    kind: Kind,
    /// A `Vec`, which unlike a `Box` lets code keep pointers into it while it is moved.
    cells: Vec<RowCell>,
    waiting: FxHashSet<usize>,
    /// By place, with the newest case last. None is empty.
    queues: FxHashMap<usize, Vec<FirstCase>>,
    bits: u8,
}

impl CellFront {
    /// It has `1 << table_bits` rows. A cell's mask has 16 bits, so no row is longer than that.
    pub(super) fn new(layout: Layout, kind: Kind, table_bits: u8) -> Self {
        let bits = table_bits.min(16);
        let cells = (0..(1 << table_bits) + (1 << bits)).map(|_| RowCell::default()).collect();
        let (waiting, queues) = Default::default();
        Self { layout, kind, cells, waiting, queues, bits }
    }

    pub(super) fn row(&self, row: usize) -> Row {
        row_at(self.cells[row..].as_ptr(), self.bits)
    }

    fn place(&self, row: usize, record: &Record) -> Option<(usize, &InlineCell, FirstCase)> {
        let case = FirstCase::new(&self.layout, self.kind, *record).ok()?;
        let at = row + index_in(self.row(row), &case);
        Some((at, &self.cells[at].0, case))
    }

    fn is_free(&self, at: usize) -> bool {
        self.cells[at].0.is_vacant(&self.layout, self.kind) && !self.waiting.contains(&at)
    }

    pub(super) fn insert(&mut self, row: usize, record: &Record) {
        match self.place(row, record) {
            Some((at, cell, case)) if self.is_free(at) => cell.fill(self.kind, &case),
            Some((at, _, case)) => self.queues.entry(at).or_default().push(case),
            None => {}
        }
    }

    pub(super) fn remove(&mut self, row: usize, record: &Record, grace: &mut Grace) {
        let Some((at, cell, case)) = self.place(row, record) else { return };
        if !cell.is_for(self.kind, &case) {
            return self.change_queue(at, |queue| queue.retain(|it| *it != case));
        }
        cell.withdraw(&case);
        if grace.others_may_run() {
            self.waiting.insert(at);
            grace.retire(Garbage::FrontCell(self.kind, at));
        } else {
            self.reopen(at);
        }
    }

    /// Gives a place that no thread is reading to the newest case that has queued for it.
    pub(super) fn reopen(&mut self, at: usize) {
        self.waiting.remove(&at);
        let mut next = None;
        self.change_queue(at, |queue| next = queue.pop());
        next.inspect(|case| self.cells[at].0.fill(self.kind, case));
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
        size_of_val(&*self.cells)
            + self.waiting.capacity() * size_of::<usize>()
            + self.queues.capacity() * size_of::<(usize, Vec<FirstCase>)>()
            + queued * size_of::<FirstCase>()
    }

    /// Checks that each case, in a cell or in a queue, repeats one of `records`, which come with
    /// their rows.
    pub(super) fn verify<'a>(&self, records: impl Iterator<Item = (usize, &'a Record)>) {
        let (mut here, mut queued) = (0, 0);
        for (at, cell, case) in records.filter_map(|(row, record)| self.place(row, record)) {
            if cell.is_for(self.kind, &case) {
                cell.verify(&self.layout, self.kind, Some(&case));
                here += 1;
            } else if self.queues.get(&at).is_some_and(|queue| queue.contains(&case)) {
                assert!(!self.is_free(at), "a case queues for a free place");
                queued += 1;
            }
        }
        let used = self.cells.iter().filter(|it| !it.0.is_vacant(&self.layout, self.kind));
        assert_eq!(used.count(), here, "the front has a stale cell");
        assert_eq!(self.queues.values().flatten().count(), queued, "a stale case is in a queue");
    }
}
