//! The tables' entries, kept in step with their levels, their fronts and their dependents.

use rustc_hash::FxHashMap;

use super::front::Front;
use super::levels::Levels;
use crate::dependents::{Dependency, Dependents};
use crate::grace::{Garbage, Grace, Records};
use crate::model::{Key, Kind, Layout, LinkIndex, Map, Name, Probe, Record, Reference};
use crate::model::{Validity, Width};

/// One for loads, one for stores, and one for addresses, to which a constant means another thing.
pub(crate) struct Tables {
    layout: Layout,
    bits: u8,
    tables: [Option<Table>; 3],
}

struct Table {
    levels: Levels,
    front: Option<Front>,
    /// Each entry's one record, and its chain.
    entries: FxHashMap<(Map, Key), (Records, LinkIndex)>,
    dependents: Dependents<(Map, Key)>,
}

fn number(kind: Kind) -> usize {
    usize::from(kind.is_store()) + 2 * usize::from(kind.is_address())
}

impl Tables {
    pub(crate) fn new(layout: Layout, bits: u8) -> Self {
        Self { layout, bits, tables: Default::default() }
    }

    /// The table of a site, and its name's row. Each is made when it is first needed.
    fn open(&mut self, kind: Kind, name: u64) -> (&mut Table, Option<usize>) {
        let table = self.tables[number(kind)].get_or_insert_with(|| Table {
            levels: Levels::new(Record::blank(&self.layout), self.bits),
            front: None,
            entries: FxHashMap::default(),
            dependents: Dependents::new(),
        });
        if kind.is_keyed() || self.layout.map.width != Width::Bits32 {
            return (table, None);
        }
        let front = table.front.get_or_insert_with(|| Front::new(self.layout.map.none, self.bits));
        let row = front.row_address(name);
        (table, row)
    }

    pub(crate) fn probe(&mut self, kind: Kind, name: Name) -> Probe {
        let (table, row) = self.open(kind, name.0);
        Probe { levels: table.levels.address(), bits: self.bits, name, row }
    }

    pub(crate) fn find(&self, kind: Kind, map: Map, key: Key) -> Option<&Record> {
        Some(&self.tables[number(kind)].as_ref()?.entries.get(&(map, key))?.0[0])
    }

    /// Says whether a different case for this map and key was there.
    pub(crate) fn insert(
        &mut self,
        kind: Kind,
        record: Record,
        cells: &[Validity],
        grace: &mut Grace,
    ) -> bool {
        self.open(kind, record.name).0.insert(record, cells, grace)
    }

    /// Drops the entries that rest on `dependency`, or else all, and counts them.
    pub(crate) fn invalidate(
        &mut self,
        dependency: Option<Dependency>,
        grace: &mut Grace,
    ) -> usize {
        let drop_from = |table: &mut Table| {
            let keys = match dependency {
                Some(dependency) => table.dependents.owners(dependency),
                None => table.entries.keys().copied().collect(),
            };
            keys.into_iter().filter_map(|key| table.remove(key, grace)).count()
        };
        self.tables.iter_mut().flatten().map(drop_from).sum()
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Record> {
        self.tables.iter().flatten().flat_map(Table::records)
    }

    /// Follows a collection, and counts the entries that died. Every entry that it touches leaves
    /// before any returns, because one may move to another's old word.
    pub(crate) fn follow(
        &mut self,
        now: &impl Fn(Reference) -> Option<u64>,
        grace: &mut Grace,
    ) -> usize {
        let mut dropped = 0;
        for table in self.tables.iter_mut().flatten() {
            let touched = table.entries.iter().filter_map(|(&key, (old, chain))| {
                let new = old[0].moved(&self.layout, now);
                (new != Some(old[0])).then(|| (key, new, table.dependents.cells(*chain)))
            });
            let touched: Vec<_> = touched.collect();
            touched.iter().for_each(|&(key, ..)| _ = table.remove(key, grace));
            if let Some(front) = &mut table.front {
                front.rename(|name| now(Reference::Name(Name(name))));
            }
            for (_, new, cells) in touched {
                match new {
                    Some(record) => _ = table.insert(record, &cells, grace),
                    None => dropped += 1,
                }
            }
        }
        dropped
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let bytes = |table: &Table| {
            table.levels.heap_bytes()
                + table.front.as_ref().map_or(0, Front::heap_bytes)
                + table.entries.capacity() * size_of::<((Map, Key), (Records, LinkIndex))>()
                + table.entries.len() * size_of::<Record>()
                + table.dependents.heap_bytes()
        };
        self.tables.iter().flatten().map(bytes).sum()
    }

    pub(crate) fn verify(&self) {
        for table in self.tables.iter().flatten() {
            table.levels.verify(table.records());
            table.front.iter().for_each(|front| front.verify(table.records()));
            table.dependents.verify(table.entries.iter().map(|(&key, it)| (key, &it.0[0], it.1)));
        }
    }
}

impl Table {
    fn records(&self) -> impl Iterator<Item = &Record> {
        self.entries.values().map(|(record, _)| &record[0])
    }

    fn insert(&mut self, record: Record, cells: &[Validity], grace: &mut Grace) -> bool {
        let key = (record.map, record.key());
        let differs = self.remove(key, grace).is_some_and(|old| old != record);
        let entry = (Records::from([record]), self.dependents.add(key, &record, cells));
        self.front.iter().for_each(|front| front.insert(&record));
        // SAFETY: `entries` keeps the record, and after it the grace period.
        let evicted = unsafe { self.levels.insert(&entry.0[0]) };
        self.entries.insert(key, entry);
        if let Some(evicted) = evicted {
            self.remove((evicted.map, evicted.key()), grace);
        }
        differs
    }

    fn remove(&mut self, key: (Map, Key), grace: &mut Grace) -> Option<Record> {
        let (records, chain) = self.entries.remove(&key)?;
        let record = records[0];
        self.levels.remove(&records[0]);
        self.front.iter().for_each(|front| front.remove(&record));
        self.dependents.remove(chain);
        grace.retire(Garbage::Records(records));
        Some(record)
    }
}
