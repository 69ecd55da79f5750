//! The tables of a cache, each made when it is first needed.

use std::mem::replace;

use super::front::{Columns, Front};
use super::levels::{Levels, Records};
use super::{Probe, TableId};
use crate::case::{Layout, Moves, Name, Record, Selector};
use crate::slab::CaseIndex;

/// How many times a table can double.
const GROWTH: u8 = 6;

pub(crate) struct Tables {
    layout: Layout,
    most_bits: u8,
    tables: Vec<Table>,
}

impl Tables {
    pub(crate) fn new(layout: Layout, most_bits: u8) -> Self {
        Self { layout, most_bits, tables: Vec::new() }
    }

    /// A table that has been opened.
    pub(crate) fn get(&self, id: TableId) -> &Table {
        self.tables.iter().find(|table| table.id == id).expect("a table that a site has joined")
    }

    pub(crate) fn open(&mut self, id: TableId) -> &mut Table {
        let at = self.tables.iter().position(|table| table.id == id).unwrap_or_else(|| {
            self.tables.push(Table::new(id, &self.layout, self.most_bits));
            self.tables.len() - 1
        });
        &mut self.tables[at]
    }

    /// Follows names that have moved. Their cases have been removed for the while.
    pub(crate) fn rename(&mut self, moves: &Moves) {
        self.tables.iter_mut().for_each(|table| table.columns.rename(moves.names()));
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.tables.iter().map(Table::heap_bytes).sum()
    }

    /// Checks each table, and gives all their cases.
    pub(crate) fn verify(&self, records: &impl Records) -> Vec<CaseIndex> {
        for Table { levels, front, columns, len, .. } in &self.tables {
            levels.verify(records);
            assert_eq!(levels.cases().count(), *len, "a case is uncounted");
            if let Some(front) = front {
                let all = levels.cases().map(|case| records.record(case));
                front.verify(all.map(|it| (columns.of(it.name), it)));
            }
        }
        self.tables.iter().flat_map(|table| table.levels.cases()).collect()
    }
}

pub(crate) struct Table {
    id: TableId,
    most_bits: u8,
    levels: Levels,
    front: Option<Front>,
    /// These are empty. They are kept because old code may still look in them.
    outgrown: Vec<(Levels, Option<Front>)>,
    pub(crate) columns: Columns,
    len: usize,
}

impl Table {
    fn new(id: TableId, layout: &Layout, most_bits: u8) -> Self {
        let bits = most_bits.saturating_sub(GROWTH).max(1);
        let has_front = layout.packs_fields(id.kind) && !id.is_private;
        let front = layout.empty_word(id.kind).filter(|_| has_front).map(|it| Front::new(it, bits));
        let (levels, columns) = (Levels::new(bits), Columns::default());
        Self { id, most_bits, levels, front, outgrown: Vec::new(), columns, len: 0 }
    }

    fn heap_bytes(&self) -> usize {
        let levels = self.outgrown.iter().map(|(levels, _)| levels).chain([&self.levels]);
        let fronts = self.outgrown.iter().flat_map(|(_, front)| front).chain(&self.front);
        let arrays = levels.map(Levels::heap_bytes).chain(fronts.map(Front::heap_bytes));
        arrays.sum::<usize>() + self.columns.heap_bytes()
    }

    /// `site` is what the cases are filed under, beside their map and name.
    pub(crate) fn probe(&self, name: Name, site: u32) -> Probe {
        let Self { levels, front, .. } = self;
        let (front, column) = (front.as_ref().map(Front::address), self.columns.of(name.0));
        Probe { levels: levels.address(), bits: levels.bits, name, site, front, column }
    }

    /// Only sites that are told apart by their names alone have columns.
    pub(crate) fn add_site(&mut self, name: Name) {
        if !self.id.is_private && !self.id.kind.is_keyed() {
            self.columns.add_site(name.0, self.levels.bits);
        }
    }

    pub(crate) fn find(&self, of: &Selector, records: &impl Records) -> Option<CaseIndex> {
        self.levels.find(of, records)
    }

    /// Adds a case whose map and key are not here yet. If the table is full, it gives a case that has
    /// lost its place, and that is to be [removed](Self::remove).
    pub(crate) fn insert(&mut self, case: CaseIndex, records: &impl Records) -> Option<CaseIndex> {
        self.len += 1;
        if let Some(front) = &self.front {
            front.insert(self.columns.of(records.record(case).name), records.record(case));
        }
        self.levels.insert(case, records)
    }

    pub(crate) fn remove(&mut self, case: CaseIndex, record: &Record) {
        self.len -= 1;
        self.levels.remove(case, record);
        if let Some(front) = &self.front {
            front.remove(self.columns.of(record.name), record);
        }
    }

    /// Doubles a table that is crowded, and gives its cases to be inserted again. Its old probes then
    /// find nothing.
    pub(crate) fn grow(&mut self, records: &impl Records) -> Option<Vec<CaseIndex>> {
        let bits = self.levels.bits;
        // A sparse table has fewer collisions, so a small one grows early.
        let most = if bits < 14 { (1 << bits) / 8 } else { (1 << bits) / 2 };
        if bits == self.most_bits || self.len.max(self.columns.highest as usize) <= most {
            return None;
        }
        let cases: Vec<CaseIndex> = self.levels.cases().collect();
        cases.iter().for_each(|&case| self.remove(case, records.record(case)));
        let levels = replace(&mut self.levels, Levels::new(bits + 1));
        let front = self.front.as_mut().map(|it| replace(it, Front::new(it.empty, bits + 1)));
        self.outgrown.push((levels, front));
        Some(cases)
    }
}
