//! Keeping the megamorphic tables, their fronts and the lists of dependents in step.

use std::sync::Arc;

use super::core::Core;
use super::dependents::{Chain, Owner};
use super::front::Front;
use super::reclaim::Garbage;
use super::table::{Table, TableEntry, Unlinked};
use crate::model::{Kind, Record, Validity, Width};
use crate::stub::TableAddress;

impl Core {
    pub(super) fn table(&mut self, kind: Kind) -> &Arc<Table> {
        let (layout, bits) = (&self.layout, self.policy.table_bits);
        self.tables[Table::number(kind)].get_or_insert_with(|| Arc::new(Table::new(layout, bits)))
    }

    /// The address of `name`'s row in the front, if a site of `kind` can use one.
    pub(super) fn row(&mut self, kind: Kind, name: u64) -> Option<usize> {
        if kind.is_keyed() || self.layout.map.width != Width::Bits32 {
            return None;
        }
        let new = || Front::new(self.layout.map.none, self.policy.table_bits);
        self.fronts[Table::number(kind)].get_or_insert_with(new).row_address(name)
    }

    pub(super) fn table_address(&mut self, kind: Kind, name: u64) -> TableAddress {
        let (levels, row) = (self.table(kind).levels(), self.row(kind, name));
        TableAddress { levels, row, bits: self.policy.table_bits, shared: self.shared }
    }

    pub(super) fn table_entries(&self) -> Vec<usize> {
        self.tables.iter().flatten().flat_map(|table| table.addresses()).collect()
    }

    /// Says whether a different case for this map and key was there.
    pub(super) fn add_to_table(
        &mut self,
        kind: Kind,
        &record: &Record,
        cells: &[Validity],
    ) -> bool {
        // SAFETY: we hold the lock.
        let old: Option<&Record> = unsafe { self.table(kind).find(record.map, record.key()) };
        // An entry starts with its record.
        let old: Option<usize> = old.map(|old| std::ptr::from_ref(old).addr());
        // SAFETY: the address has just been found in the table.
        let differs: bool = old.is_some_and(|old| unsafe { self.remove_from_table(old) } != record);
        let mut entry = Unlinked::new(TableEntry { record, kind, chain: Chain::EMPTY });
        let owner = Owner::Table(entry.address());
        *entry.chain() = self.dependents.add(owner, &record, cells);
        self.row(kind, record.name);
        self.fronts[Table::number(kind)].iter().for_each(|front| front.insert(&record));
        if let Some(evicted) = self.table(kind).insert(entry) {
            self.retire_entry(evicted);
        }
        differs
    }

    /// # Safety
    /// The entry at `address` is in one of this cache's tables.
    pub(super) unsafe fn remove_from_table(&mut self, address: usize) -> Record {
        // SAFETY: the caller's promise; an entry is in the table of its kind.
        let entry: Unlinked = unsafe { self.table(Table::entry(address).kind).remove(address) };
        let record: Record = entry.entry().record;
        self.retire_entry(entry);
        record
    }

    fn retire_entry(&mut self, mut entry: Unlinked) {
        let TableEntry { record, kind, .. } = entry.entry();
        self.fronts[Table::number(*kind)].iter().for_each(|front| front.remove(record));
        self.dependents.remove(entry.chain());
        self.unlinked.push(Garbage::Entry(entry));
    }
}
