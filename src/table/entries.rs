//! One table's entries, kept in step with its levels, its front and its dependents.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::front::Front;
use super::levels::Levels;
use crate::dependents::{Dependency, Dependents};
use crate::grace::{Garbage, Grace, Records};
use crate::model::{Among, Census, EntryIndex, Layout, LinkIndex, Moves, Number, Record};
use crate::model::{Reference, Scope, Selector, Slab, Validity};

pub(super) struct Table {
    layout: Layout,
    levels: Levels,
    front: Front,
    entries: Slab<EntryIndex, Entry>,
    census: Census,
    dependents: Dependents<EntryIndex>,
}

struct Entry {
    /// Exactly one.
    record: Records,
    chain: LinkIndex,
}

impl Table {
    pub(super) fn new(layout: Layout, bits: u8) -> Self {
        Self {
            layout,
            levels: Levels::new(Record::blank(&layout), bits),
            front: Front::new(layout.map.none, bits),
            entries: Slab::new(),
            census: Census::default(),
            dependents: Dependents::new(),
        }
    }

    pub(super) fn address(&self) -> usize {
        self.levels.address()
    }

    pub(super) fn row_address(&mut self, name: u64) -> Option<usize> {
        self.front.row_address(name)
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
    pub(super) fn insert(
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
        self.front.insert(&record);
        // SAFETY: `entries` keeps the record, and after it the grace period.
        if let Some(evicted) = unsafe { self.levels.insert(&self.entries[entry].record[0], entry) }
        {
            self.remove(evicted, grace);
        }
        differs
    }

    fn remove(&mut self, entry: EntryIndex, grace: &mut Grace) -> Record {
        let Entry { record: records, chain } = self.entries.remove(entry);
        let record = records[0];
        self.census.remove(entry.position());
        self.levels.remove(&records[0]);
        self.front.remove(&record);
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
        self.levels.heap_bytes()
            + self.front.heap_bytes()
            + self.entries.heap_bytes(|_| size_of::<Record>())
            + self.census.heap_bytes()
            + self.dependents.heap_bytes()
    }

    pub(super) fn verify(&self) {
        assert_eq!(self.indices(Scope::All).count(), self.entries.len(), "an entry is uncounted");
        self.levels.verify(self.indices(Scope::All).map(|entry| (entry, self.record(entry))));
        self.front.verify(self.records(Scope::All));
        let link = |entry| (entry, self.record(entry), self.entries[entry].chain);
        self.dependents.verify(self.indices(Scope::All).map(link));
    }
}
