//! One table's entries, kept in step with its levels, its front and its dependents.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::cell_front::CellFront;
use super::front::Front;
use super::levels::Levels;
use crate::dependents::{Dependency, Dependents};
use crate::grace::{Garbage, Grace, Records};
use crate::model::{Among, Census, EntryIndex, Layout, LinkIndex, Moves, Number, Record};
use crate::model::{Name, Probe, Reference, Row, Scope, Selector, Slab, TableId, Validity};

/// How many times a table can double.
const GROWTH: u8 = 3;

pub(super) struct Table {
    layout: Layout,
    pub(super) id: TableId,
    /// It learns at one miss in this many.
    pub(super) period: u64,
    bits: u8,
    most_bits: u8,
    levels: Levels,
    /// Empty levels, which code that could not be withdrawn may still read.
    outgrown: Vec<Levels>,
    front: Front,
    cell_front: Option<CellFront>,
    entries: Slab<EntryIndex, Entry>,
    /// How many cases it has been taught since it was last emptied.
    learnt: usize,
    census: Census,
    dependents: Dependents<EntryIndex>,
}

struct Entry {
    /// Exactly one.
    record: Records,
    chain: LinkIndex,
}

impl Table {
    pub(super) fn new(layout: Layout, id: TableId, most_bits: u8) -> Self {
        let bits = most_bits.saturating_sub(GROWTH).max(1);
        Self {
            layout,
            id,
            period: 1,
            bits,
            most_bits,
            outgrown: Vec::new(),
            cell_front: None,
            levels: Levels::new(Record::blank(&layout), bits),
            front: Front::new(layout.empty_word(id.kind), bits),
            entries: Slab::new(),
            learnt: 0,
            census: Census::default(),
            dependents: Dependents::new(),
        }
    }

    pub(super) fn held_and_lost(&self) -> (usize, usize) {
        (self.entries.len(), self.learnt.saturating_sub(self.entries.len()))
    }

    /// A row stands for a name alone, so a keyed site has none, and neither has a private table.
    pub(super) fn open_row(&mut self, name: u64) -> Option<usize> {
        if self.id.kind.is_keyed() || self.id.is_private { None } else { self.front.open_row(name) }
    }

    /// Makes the front for inline cells, unless there is one.
    pub(super) fn open_cell_front(&mut self) -> &CellFront {
        if self.cell_front.is_none() {
            let mut front = CellFront::new(self.layout, self.id.kind, self.most_bits);
            self.records_in_rows().for_each(|(row, record)| front.insert(row, record));
            self.cell_front = Some(front);
        }
        self.cell_front.as_ref().expect("it has just been made")
    }

    /// The records whose names have rows, each with its row.
    fn records_in_rows(&self) -> impl Iterator<Item = (usize, &Record)> {
        self.records(Scope::All).filter_map(|it| Some((self.front.row_of(it.name)?, it)))
    }

    fn repeat_for_cells(&mut self, record: &Record) {
        if let Some(front) = &mut self.cell_front
            && let Some(row) = self.front.row_of(record.name)
        {
            front.insert(row, record);
        }
    }

    /// Ends the wait of a place in the front for cells.
    pub(super) fn reopen(&mut self, at: usize) {
        self.cell_front.iter_mut().for_each(|front| front.reopen(at));
    }

    pub(super) fn probe(
        &self,
        name: Name,
        site: u32,
        row: Option<usize>,
        cells: Option<Row>,
    ) -> Probe {
        let (row_number, row) =
            (row.map(|it| it as u32), row.and_then(|it| self.front.address(it)));
        Probe { levels: self.levels.address(), bits: self.bits, name, site, row_number, row, cells }
    }

    fn record(&self, entry: EntryIndex) -> &Record {
        &self.entries[entry].record[0]
    }

    fn indices(&self, scope: Scope) -> impl Iterator<Item = EntryIndex> {
        self.census.positions(scope).map(EntryIndex::at)
    }

    pub(super) fn records(&self, scope: Scope) -> impl Iterator<Item = &Record> {
        self.indices(scope).map(|entry| self.record(entry))
    }

    fn index_of(&self, of: &Selector) -> Option<EntryIndex> {
        self.levels.candidates(of).find(|&entry| self.record(entry).matches(of))
    }

    pub(super) fn find(&self, of: &Selector) -> Option<&Record> {
        self.index_of(of).map(|entry| self.record(entry))
    }

    /// Says whether a different case for this map and key was there.
    pub(super) fn learn(&mut self, record: Record, cells: &[Validity], grace: &mut Grace) -> bool {
        self.learnt = self.learnt.saturating_add(1);
        self.insert(record, cells, true, grace)
    }

    fn insert(
        &mut self,
        record: Record,
        cells: &[Validity],
        is_young: bool,
        grace: &mut Grace,
    ) -> bool {
        let old = self.index_of(&record.selector());
        let differs = old.is_some_and(|old| self.remove(old, grace) != record);
        let chain = self.dependents.add(self.entries.next(), &record, cells);
        let entry = self.entries.insert(Entry { record: [record].into(), chain });
        self.census.add(entry.position());
        if !is_young {
            self.census.make_old(entry.position());
        }
        self.repeat_for_cells(&record);
        self.show(entry, grace);
        differs
    }

    /// Puts an entry where readers find it, at the cost of another if there is no room.
    fn show(&mut self, entry: EntryIndex, grace: &mut Grace) {
        let record = &self.entries[entry].record[0];
        self.front.insert(record);
        // SAFETY: `entries` keeps the record, and after it the grace period.
        if let Some(evicted) = unsafe { self.levels.insert(record, entry) } {
            self.remove(evicted, grace);
        }
    }

    /// Doubles a table whose front is crowded, and says whether it has. Its old probes then find
    /// nothing.
    pub(super) fn grow(&mut self, grace: &mut Grace) -> bool {
        let is_crowded = self.entries.len().max(self.front.rows_in_use()) > 1 << (self.bits - 1);
        if !is_crowded || self.bits == self.most_bits {
            return false;
        }
        let entries: Vec<EntryIndex> = self.indices(Scope::All).collect();
        for record in entries.iter().map(|&entry| &self.entries[entry].record[0]) {
            self.levels.remove(record);
            self.front.remove(record);
        }
        self.bits += 1;
        let levels = Levels::new(Record::blank(&self.layout), self.bits);
        self.outgrown.push(std::mem::replace(&mut self.levels, levels));
        self.front.grow();
        entries.into_iter().for_each(|entry| self.show(entry, grace));
        true
    }

    fn remove(&mut self, entry: EntryIndex, grace: &mut Grace) -> Record {
        let Entry { record: records, chain } = self.entries.remove(entry);
        let record = records[0];
        self.census.remove(entry.position());
        self.levels.remove(&records[0]);
        self.front.remove(&record);
        if let Some(front) = &mut self.cell_front
            && let Some(row) = self.front.row_of(record.name)
        {
            front.remove(row, &record, grace);
        }
        self.dependents.remove(chain);
        grace.retire(Garbage::Records(records));
        record
    }

    fn remove_all(&mut self, doomed: &[EntryIndex], grace: &mut Grace) {
        doomed.iter().for_each(|&entry| _ = self.remove(entry, grace));
    }

    pub(super) fn invalidate(
        &mut self,
        dependency: Option<Dependency>,
        grace: &mut Grace,
    ) -> usize {
        let all = || self.indices(Scope::All).collect();
        let doomed = dependency.map_or_else(all, |it| self.dependents.owners(it));
        self.remove_all(&doomed, grace);
        if dependency.is_none() {
            (self.learnt, self.period) = (0, 1);
        }
        doomed.len()
    }

    pub(super) fn age(&mut self, is_old: impl Fn(Reference) -> bool) {
        let is_old = |&entry: &_| self.record(entry).references(&self.layout).all(&is_old);
        let old: Vec<_> = self.indices(Scope::Young).filter(is_old).collect();
        old.iter().for_each(|entry| self.census.make_old(entry.position()));
    }

    pub(super) fn targets_in(&self, code: Range<usize>) -> impl Iterator<Item = usize> {
        self.dependents.targets_in(code)
    }

    /// Every entry that it touches leaves before any returns, because one may move to another's old
    /// word.
    pub(super) fn follow(&mut self, among: Among, moves: &Moves, grace: &mut Grace) -> usize {
        let (entries, are_young) = match among {
            Among::Visited(scope) => (self.indices(scope).collect(), false),
            Among::Callers(target) => (self.dependents.owners(Dependency::Target(target)), true),
        };
        let touched = entries.into_iter().filter_map(|entry| {
            let old = *self.record(entry);
            let is_young = are_young || self.census.is_young(entry.position());
            let new = old.moved(&self.layout, moves);
            let cells = || self.dependents.cells(self.entries[entry].chain);
            (new != Some(old)).then(|| (entry, new, cells(), is_young))
        });
        let touched: Vec<_> = touched.collect();
        touched.iter().for_each(|&(entry, ..)| _ = self.remove(entry, grace));
        self.front.rename(moves.names());
        let mut dropped = 0;
        for (_, new, cells, is_young) in touched {
            match new {
                Some(record) => _ = self.insert(record, &cells, is_young, grace),
                None => dropped += 1,
            }
        }
        dropped
    }

    pub(super) fn is_due_a_sweep(&self, least_new_names: usize) -> bool {
        self.front.is_due_a_sweep(least_new_names)
    }

    /// Gives up the rows of all names but `used`. Their entries go too, so that each is in the
    /// front again if it is learnt again.
    pub(super) fn sweep_rows(&mut self, used: &FxHashSet<u64>, grace: &mut Grace) -> Vec<usize> {
        let is_unused = |name| self.front.knows(name) && !used.contains(&name);
        let doomed = self.indices(Scope::All).filter(|&entry| is_unused(self.record(entry).name));
        self.remove_all(&doomed.collect::<Vec<_>>(), grace);
        self.front.sweep(used)
    }

    pub(super) fn free_rows(&mut self, rows: Vec<usize>) {
        self.front.free_rows(rows);
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.outgrown.iter().chain([&self.levels]).map(Levels::heap_bytes).sum::<usize>()
            + self.front.heap_bytes()
            + self.cell_front.as_ref().map_or(0, CellFront::heap_bytes)
            + self.entries.heap_bytes(|_| size_of::<Record>())
            + self.census.heap_bytes()
            + self.dependents.heap_bytes()
    }

    pub(super) fn verify(&self) {
        assert_eq!(self.indices(Scope::All).count(), self.entries.len(), "an entry is uncounted");
        self.levels.verify(self.indices(Scope::All).map(|entry| (entry, self.record(entry))));
        self.front.verify(self.records(Scope::All));
        self.cell_front.as_ref().inspect(|front| front.verify(self.records_in_rows()));
        let link = |entry| (entry, self.record(entry), self.entries[entry].chain);
        self.dependents.verify(self.indices(Scope::All).map(link));
    }
}
