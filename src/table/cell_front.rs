//! The front for inline cells: rows of cells, which overlap as the rows of packed words do.
//!
//! A case lives at `row + hash(map)`, so a map and a place imply the name. It repeats an entry of the
//! table, and one that finds its place taken is still found there. A cell is several words, so a
//! place that is given up is filled again only after a grace period (rule 3).

use rustc_hash::FxHashSet;

use crate::grace::{Garbage, Grace};
use crate::inline::{FirstCase, InlineCell, RowCell, index_in, row_at};
use crate::model::{Kind, Layout, Record, Row};

#[derive(Debug)]
pub(super) struct CellFront {
    layout: Layout,
    kind: Kind,
    /// A `Vec`, which unlike a `Box` lets code keep pointers into it while it is moved.
    cells: Vec<RowCell>,
    waiting: FxHashSet<usize>,
    bits: u8,
}

impl CellFront {
    /// It has `1 << table_bits` rows. A cell's mask has 16 bits, so no row is longer than that.
    pub(super) fn new(layout: Layout, kind: Kind, table_bits: u8) -> Self {
        let bits = table_bits.min(16);
        let cells = (0..(1 << table_bits) + (1 << bits)).map(|_| RowCell::default()).collect();
        Self { layout, kind, cells, waiting: FxHashSet::default(), bits }
    }

    pub(super) fn row(&self, row: usize) -> Row {
        row_at(self.cells[row..].as_ptr(), self.bits)
    }

    fn place(&self, row: usize, record: &Record) -> Option<(usize, &InlineCell, FirstCase)> {
        let case = FirstCase::new(&self.layout, self.kind, *record).ok()?;
        let at = row + index_in(self.row(row), &case);
        Some((at, &self.cells[at].0, case))
    }

    pub(super) fn insert(&self, row: usize, record: &Record) {
        if let Some((at, cell, case)) = self.place(row, record)
            && cell.is_vacant(&self.layout, self.kind)
            && !self.waiting.contains(&at)
        {
            cell.fill(self.kind, &case);
        }
    }

    pub(super) fn remove(&mut self, row: usize, record: &Record, grace: &mut Grace) {
        if let Some((at, cell, case)) = self.place(row, record)
            && cell.is_for(self.kind, &case)
        {
            cell.withdraw(&case);
            if grace.others_may_run() {
                self.waiting.insert(at);
                grace.retire(Garbage::FrontCell(self.kind, at, record.selector()));
            }
        }
    }

    pub(super) fn end_wait(&mut self, at: usize) {
        self.waiting.remove(&at);
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.cells) + self.waiting.capacity() * size_of::<usize>()
    }

    /// Checks that each case repeats one of `records`, which come with their rows.
    pub(super) fn verify<'a>(&self, records: impl Iterator<Item = (usize, &'a Record)>) {
        let places = records.filter_map(|(row, record)| self.place(row, record));
        let here = places.filter(|(_, cell, case)| cell.is_for(self.kind, case));
        let here = here.inspect(|(_, cell, case)| cell.verify(&self.layout, self.kind, Some(case)));
        let used = self.cells.iter().filter(|it| !it.0.is_vacant(&self.layout, self.kind));
        assert_eq!(used.count(), here.count(), "the front has a stale cell");
    }
}
