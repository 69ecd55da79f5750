//! The table of each kind of site, made when it is first needed.

use rustc_hash::FxHashSet;

use super::entries::Table;
use crate::dependents::Dependency;
use crate::grace::{Garbage, Grace};
use crate::model::{
    Key, Kind, Layout, Map, Moves, Name, Probe, Record, Reference, Scope, Validity, Width,
};

/// One for loads, one for stores, and one for addresses, to which a constant means another thing.
pub(crate) struct Tables {
    layout: Layout,
    bits: u8,
    tables: [Option<Table>; 3],
}

fn number(kind: Kind) -> usize {
    usize::from(kind.is_store()) + 2 * usize::from(kind.is_address())
}

impl Tables {
    pub(crate) fn new(layout: Layout, bits: u8) -> Self {
        Self { layout, bits, tables: Default::default() }
    }

    /// The table of a site, and its name's row.
    fn open(&mut self, kind: Kind, name: u64) -> (&mut Table, Option<usize>) {
        let table =
            self.tables[number(kind)].get_or_insert_with(|| Table::new(self.layout, self.bits));
        let has_front = !kind.is_keyed() && self.layout.map.width == Width::Bits32;
        let row = if has_front { table.row_address(name) } else { None };
        (table, row)
    }

    pub(crate) fn probe(&mut self, kind: Kind, name: Name) -> Probe {
        let (table, row) = self.open(kind, name.0);
        Probe { levels: table.address(), bits: self.bits, name, row }
    }

    pub(crate) fn find(&self, kind: Kind, map: Map, key: Key) -> Option<&Record> {
        self.tables[number(kind)].as_ref()?.find(map, key)
    }

    /// Says whether a different case for this map and key was there.
    pub(crate) fn insert(
        &mut self,
        kind: Kind,
        record: Record,
        cells: &[Validity],
        grace: &mut Grace,
    ) -> bool {
        self.open(kind, record.name).0.insert(record, cells, true, grace)
    }

    /// Drops the entries that rest on `dependency`, or else all, and counts them.
    pub(crate) fn invalidate(
        &mut self,
        dependency: Option<Dependency>,
        grace: &mut Grace,
    ) -> usize {
        self.tables.iter_mut().flatten().map(|table| table.invalidate(dependency, grace)).sum()
    }

    pub(crate) fn records(&self, scope: Scope) -> impl Iterator<Item = &Record> {
        self.tables.iter().flatten().flat_map(move |table| table.records(scope))
    }

    pub(crate) fn age(&mut self, is_old: impl Fn(Reference) -> bool) {
        self.tables.iter_mut().flatten().for_each(|table| table.age(&is_old));
    }

    /// Follows a collection, and counts the entries that died.
    pub(crate) fn follow(&mut self, scope: Scope, moves: &Moves, grace: &mut Grace) -> usize {
        self.tables.iter_mut().flatten().map(|table| table.follow(scope, moves, grace)).sum()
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
            let users = users.filter(|&(of, _)| number(of) == number(kind) && !of.is_keyed());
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
        self.tables.iter().flatten().map(Table::heap_bytes).sum()
    }

    pub(crate) fn verify(&self) {
        self.tables.iter().flatten().for_each(Table::verify);
    }
}
