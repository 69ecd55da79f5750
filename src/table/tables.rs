//! The tables of a cache, each made when it is first needed.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::entries::Table;
use crate::dependents::Dependency;
use crate::grace::{Garbage, Grace};
use crate::model::{Among, Kind, Layout, Moves, Name, Probe, Record, Reference, Scope, Selector};
use crate::model::{TableId, Validity};

pub(crate) struct Tables {
    layout: Layout,
    most_bits: u8,
    tables: Vec<Table>,
    has_inline_cells: bool,
}

impl Tables {
    pub(crate) fn new(layout: Layout, most_bits: u8) -> Self {
        Self { layout, most_bits, tables: Vec::new(), has_inline_cells: false }
    }

    /// From now on, a table that a named cell probes has a front for them.
    pub(crate) fn serve_inline_cells(&mut self) {
        self.has_inline_cells = true;
    }

    fn get(&self, id: TableId) -> Option<&Table> {
        self.tables.iter().find(|table| table.id == id)
    }

    fn open(&mut self, id: TableId) -> &mut Table {
        let at = self.tables.iter().position(|table| table.id == id).unwrap_or_else(|| {
            self.tables.push(Table::new(self.layout, id, self.most_bits));
            self.tables.len() - 1
        });
        &mut self.tables[at]
    }

    /// `site` is what the entries are filed under, beside their map and name.
    pub(crate) fn probe(&mut self, id: TableId, name: Name, site: u32) -> Probe {
        let wants_cells = id.is_cell && self.has_inline_cells;
        let table = self.open(id);
        let row = table.open_row(name.0);
        let cells = row.filter(|_| wants_cells).and_then(|row| table.open_cell_front().row(row));
        table.probe(name, site, row, cells)
    }

    /// Ends the wait of a place in the front for cells of `kind`.
    pub(crate) fn reopen(&mut self, kind: Kind, at: usize) {
        self.open(TableId { kind, is_cell: true, is_private: false }).reopen(at);
    }

    pub(crate) fn find(&self, id: TableId, of: &Selector) -> Option<&Record> {
        self.get(id)?.find(of)
    }

    /// Says whether a different case for this map and key was there.
    pub(crate) fn insert(
        &mut self,
        id: TableId,
        record: Record,
        cells: &[Validity],
        grace: &mut Grace,
    ) -> bool {
        let table = self.open(id);
        table.open_row(record.name);
        table.learn(record, cells, grace)
    }

    /// How many cases the table holds, and has lost since it was last emptied.
    pub(crate) fn held_and_lost(&self, id: TableId) -> (usize, usize) {
        self.get(id).map_or((0, 0), Table::held_and_lost)
    }

    /// The table learns at one miss in this many.
    #[inline]
    pub(crate) fn period(&self, id: TableId) -> u64 {
        self.get(id).map_or(1, |table| table.period)
    }

    pub(crate) fn set_period(&mut self, id: TableId, period: u64) {
        self.open(id).period = period;
    }

    /// Doubles the table if it is crowded, and says whether it has.
    pub(crate) fn grow(&mut self, id: TableId, grace: &mut Grace) -> bool {
        self.open(id).grow(grace)
    }

    /// Drops the entries that rest on `dependency`, or else all, and counts them.
    pub(crate) fn invalidate(
        &mut self,
        dependency: Option<Dependency>,
        grace: &mut Grace,
    ) -> usize {
        self.tables.iter_mut().map(|table| table.invalidate(dependency, grace)).sum()
    }

    pub(crate) fn records(&self, scope: Scope) -> impl Iterator<Item = &Record> {
        self.tables.iter().flat_map(move |table| table.records(scope))
    }

    pub(crate) fn age(&mut self, is_old: impl Fn(Reference) -> bool) {
        self.tables.iter_mut().for_each(|table| table.age(&is_old));
    }

    pub(crate) fn targets_in(&self, code: Range<usize>) -> impl Iterator<Item = usize> {
        self.tables.iter().flat_map(move |table| table.targets_in(code.clone()))
    }

    /// Counts the entries that died.
    pub(crate) fn follow(&mut self, among: Among, moves: &Moves, grace: &mut Grace) -> usize {
        self.tables.iter_mut().map(|table| table.follow(among, moves, grace)).sum()
    }

    /// If a front is running out of rows, retires those that none of `users` has. Going through
    /// them takes `steps`, so it is done seldom enough to cost each new name little.
    pub(crate) fn sweep_rows(
        &mut self,
        id: TableId,
        steps: usize,
        users: impl Iterator<Item = Name>,
        grace: &mut Grace,
    ) {
        let table = self.open(id);
        if table.is_due_a_sweep(steps / 1024) {
            let used: FxHashSet<u64> = users.map(|name| name.0).collect();
            let rows = table.sweep_rows(&used, grace);
            grace.retire(Garbage::Rows(id, rows));
        }
    }

    /// Takes back rows that no thread can be reading.
    pub(crate) fn free_rows(&mut self, id: TableId, rows: Vec<usize>) {
        self.open(id).free_rows(rows);
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.tables.iter().map(|table| table.heap_bytes()).sum()
    }

    pub(crate) fn verify(&self) {
        self.tables.iter().for_each(|table| table.verify());
    }
}
