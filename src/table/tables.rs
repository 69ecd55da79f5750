//! The table of each kind of site, made when it is first needed.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::entries::Table;
use crate::dependents::Dependency;
use crate::grace::{Garbage, Grace};
use crate::model::Validity;
use crate::model::{Among, Kind, Layout, Moves, Name, Probe, Record, Reference, Scope, Selector};

pub(crate) struct Tables {
    layout: Layout,
    most_bits: u8,
    tables: [Option<Box<Table>>; NAMED.len()],
    periods: [u64; NAMED.len()],
    has_inline_cells: bool,
}

/// The named kind of each table.
const NAMED: [Kind; 8] = {
    use Kind::*;
    [Load, Store, Address, Call, WordLoad, WordCall, PairLoad, PairCall]
};

/// Kinds share a table if each case of one means the same to the other.
fn number(kind: Kind) -> usize {
    match kind {
        Kind::Load | Kind::KeyedLoad => 0,
        Kind::Store | Kind::KeyedStore => 1,
        Kind::Address | Kind::KeyedAddress => 2,
        Kind::Call => 3,
        Kind::WordLoad => 4,
        Kind::WordCall => 5,
        Kind::PairLoad => 6,
        Kind::PairCall => 7,
        Kind::Global | Kind::GlobalAddress | Kind::GlobalCall | Kind::InvalidationPoint => {
            unreachable!("a site with no guard has one case at most")
        }
    }
}

impl Tables {
    pub(crate) fn new(layout: Layout, most_bits: u8) -> Self {
        let (tables, has_inline_cells) = Default::default();
        Self { layout, most_bits, tables, periods: [1; _], has_inline_cells }
    }

    /// From now on, a table that a named cell probes has a front for them.
    pub(crate) fn serve_inline_cells(&mut self) {
        self.has_inline_cells = true;
    }

    /// The table of a site, and its name's row.
    fn open(&mut self, kind: Kind, name: u64) -> (&mut Table, Option<usize>) {
        let new = || Box::new(Table::new(self.layout, NAMED[number(kind)], self.most_bits));
        let table = self.tables[number(kind)].get_or_insert_with(new);
        let row = if kind.is_keyed() { None } else { table.open_row(name) };
        (table, row)
    }

    /// Code gets no row of cells: a stub is stale once its probe differs, and the front for cells
    /// may open at any time.
    pub(crate) fn probe(&mut self, kind: Kind, name: Name, is_cell: bool) -> Probe {
        let wants_cells = is_cell && self.has_inline_cells;
        let (table, row) = self.open(kind, name.0);
        let cells = row.filter(|_| wants_cells).and_then(|row| table.open_cell_front().row(row));
        table.probe(name, row, cells)
    }

    pub(crate) fn reopen(&mut self, kind: Kind, at: usize) {
        self.tables[number(kind)].iter_mut().for_each(|table| table.reopen(at));
    }

    pub(crate) fn find(&self, kind: Kind, of: &Selector) -> Option<&Record> {
        self.tables[number(kind)].as_ref()?.find(of)
    }

    /// Says whether a different case for this map and key was there.
    pub(crate) fn insert(
        &mut self,
        kind: Kind,
        record: Record,
        cells: &[Validity],
        grace: &mut Grace,
    ) -> bool {
        self.open(kind, record.name).0.learn(record, cells, grace)
    }

    /// How many cases the table of `kind` holds, and has lost since it was last emptied.
    pub(crate) fn held_and_lost(&self, kind: Kind) -> (usize, usize) {
        self.tables[number(kind)].as_ref().map_or((0, 0), |table| table.held_and_lost())
    }

    /// The table of `kind` learns at one miss in this many.
    #[inline]
    pub(crate) fn period(&self, kind: Kind) -> u64 {
        self.periods[number(kind)]
    }

    pub(crate) fn set_period(&mut self, kind: Kind, period: u64) {
        self.periods[number(kind)] = period;
    }

    /// Doubles the table of `kind` if it is crowded, and then gives a test for the kinds that use it.
    pub(crate) fn grow(
        &mut self,
        kind: Kind,
        grace: &mut Grace,
    ) -> Option<impl Fn(Kind) -> bool + use<>> {
        let has_grown = self.tables[number(kind)].as_mut()?.grow(grace);
        has_grown.then_some(move |other| number(other) == number(kind))
    }

    /// Drops the entries that rest on `dependency`, or else all, and counts them.
    pub(crate) fn invalidate(
        &mut self,
        dependency: Option<Dependency>,
        grace: &mut Grace,
    ) -> usize {
        if dependency.is_none() {
            self.periods.fill(1);
        }
        self.tables.iter_mut().flatten().map(|table| table.invalidate(dependency, grace)).sum()
    }

    pub(crate) fn records(&self, scope: Scope) -> impl Iterator<Item = &Record> {
        self.tables.iter().flatten().flat_map(move |table| table.records(scope))
    }

    pub(crate) fn age(&mut self, is_old: impl Fn(Reference) -> bool) {
        self.tables.iter_mut().flatten().for_each(|table| table.age(&is_old));
    }

    pub(crate) fn targets_in(&self, code: Range<usize>) -> impl Iterator<Item = usize> {
        self.tables.iter().flatten().flat_map(move |table| table.targets_in(code.clone()))
    }

    /// Counts the entries that died.
    pub(crate) fn follow(&mut self, among: Among, moves: &Moves, grace: &mut Grace) -> usize {
        self.tables.iter_mut().flatten().map(|table| table.follow(among, moves, grace)).sum()
    }

    /// If a front is running out of rows, retires those that none of `users` has. Going through
    /// them takes `steps`, so it is done seldom enough to cost each new name little.
    pub(crate) fn sweep_rows(
        &mut self,
        kind: Kind,
        steps: usize,
        users: impl Iterator<Item = (Kind, Name)>,
        grace: &mut Grace,
    ) {
        let table = self.tables[number(kind)].as_mut().filter(|it| it.is_due_a_sweep(steps / 1024));
        if let Some(table) = table {
            let users = users.filter(|&(of, _)| of == NAMED[number(kind)]);
            let used: FxHashSet<u64> = users.map(|(_, name)| name.0).collect();
            let rows = table.sweep_rows(&used, grace);
            grace.retire(Garbage::Rows(kind, rows));
        }
    }

    /// Takes back rows that no thread can be reading.
    pub(crate) fn free_rows(&mut self, kind: Kind, rows: Vec<usize>) {
        if let Some(table) = &mut self.tables[number(kind)] {
            table.free_rows(rows);
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.tables.iter().flatten().map(|table| table.heap_bytes()).sum()
    }

    pub(crate) fn verify(&self) {
        self.tables.iter().flatten().for_each(|table| table.verify());
    }
}
