//! The tables of a cache, each made when it is first needed.

use super::front::{Columns, Front};
use super::levels::{Levels, Records};
use super::{Probe, TableId};
use crate::case::{Layout, Moves, Name, Packed, Record, Selector};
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
            let has_front = self.layout.packs_fields(id.kind) && !id.is_private;
            let empty = self.layout.empty_word(id.kind).filter(|_| has_front);
            self.tables.push(Table::new(id, empty, self.most_bits));
            self.tables.len() - 1
        });
        &mut self.tables[at]
    }

    /// Follows names that have moved. Their cases have been removed for the while.
    pub(crate) fn rename(&mut self, moves: &Moves) {
        self.tables.iter_mut().for_each(|table| table.columns.rename(moves.names()));
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let arrays = self.tables.iter().flat_map(|it| it.outgrown.iter().chain([&it.arrays]));
        let front = |arrays: &Arrays| arrays.front.as_ref().map_or(0, Front::heap_bytes);
        arrays.map(|it| it.levels.heap_bytes() + front(it)).sum::<usize>()
            + self.tables.iter().map(|table| table.columns.heap_bytes()).sum::<usize>()
    }

    /// Checks each table, and gives all their cases.
    pub(crate) fn verify(&self, records: &impl Records) -> Vec<CaseIndex> {
        for Table { arrays: Arrays { levels, front }, columns, len, .. } in &self.tables {
            levels.verify(records);
            assert_eq!(levels.cases().count(), *len, "a case is uncounted");
            if let Some(front) = front {
                front.verify(
                    levels
                        .cases()
                        .map(|case| records.record(case))
                        .map(|it| (columns.of(it.name), it)),
                );
            }
        }
        self.tables.iter().flat_map(|table| table.arrays.levels.cases()).collect()
    }
}

/// What readers look in.
struct Arrays {
    levels: Levels,
    front: Option<Front>,
}

impl Arrays {
    fn new(empty: Option<Packed>, bits: u8) -> Self {
        Self { levels: Levels::new(bits), front: empty.map(|empty| Front::new(empty, bits)) }
    }
}

pub(crate) struct Table {
    id: TableId,
    /// The word that fills its front, if it has one.
    empty: Option<Packed>,
    most_bits: u8,
    arrays: Arrays,
    /// These are empty. They are kept because old code may still look in them.
    outgrown: Vec<Arrays>,
    pub(crate) columns: Columns,
    len: usize,
}

impl Table {
    fn new(id: TableId, empty: Option<Packed>, most_bits: u8) -> Self {
        let arrays = Arrays::new(empty, most_bits.saturating_sub(GROWTH).max(1));
        let columns = Columns::default();
        Self { id, empty, most_bits, arrays, outgrown: Vec::new(), columns, len: 0 }
    }

    /// `site` is what the cases are filed under, beside their map and name.
    pub(crate) fn probe(&self, name: Name, site: u32) -> Probe {
        let Arrays { levels, front } = &self.arrays;
        let (front, column) = (front.as_ref().map(Front::address), self.columns.of(name.0));
        Probe { levels: levels.address(), bits: levels.bits, name, site, front, column }
    }

    pub(crate) fn add_site(&mut self, name: Name) {
        if self.id.has_columns() {
            self.columns.add_site(name.0, self.arrays.levels.bits);
        }
    }

    pub(crate) fn find(&self, of: &Selector, records: &impl Records) -> Option<CaseIndex> {
        self.arrays.levels.find(of, records)
    }

    /// Adds a case whose map and key are not here yet. If the table is full, it gives a case that has
    /// lost its place, and that is to be [removed](Self::remove).
    pub(crate) fn insert(&mut self, case: CaseIndex, records: &impl Records) -> Option<CaseIndex> {
        self.len += 1;
        if let Some(front) = &self.arrays.front {
            front.insert(self.columns.of(records.record(case).name), records.record(case));
        }
        self.arrays.levels.insert(case, records)
    }

    pub(crate) fn remove(&mut self, case: CaseIndex, record: &Record) {
        self.len -= 1;
        self.arrays.levels.remove(case, record);
        if let Some(front) = &self.arrays.front {
            front.remove(self.columns.of(record.name), record);
        }
    }

    /// Doubles a table that is crowded, and gives its cases to be inserted again. Its old probes then
    /// find nothing.
    pub(crate) fn grow(&mut self, records: &impl Records) -> Option<Vec<CaseIndex>> {
        let bits = self.arrays.levels.bits;
        // A sparse table has fewer collisions, so a small one grows early.
        let most = if bits < 14 { (1 << bits) / 8 } else { (1 << bits) / 2 };
        if bits == self.most_bits || self.len.max(self.columns.highest as usize) <= most {
            return None;
        }
        let cases: Vec<CaseIndex> = self.arrays.levels.cases().collect();
        cases.iter().for_each(|&case| self.remove(case, records.record(case)));
        self.outgrown.push(std::mem::replace(&mut self.arrays, Arrays::new(self.empty, bits + 1)));
        Some(cases)
    }
}
