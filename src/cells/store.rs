//! All the cells of a cache, and putting cases into them.

#![forbid(unsafe_code)]

use std::sync::Arc;

use super::DataCell;
use crate::grace::{Garbage, Grace, Records};
use crate::model::{Cases, CellIndex, Kind, Layout, Place, Reason, Record, SiteId, Slab, Source};

pub(crate) struct Cells {
    layout: Layout,
    table_bits: u8,
    cells: Slab<CellIndex, Owned>,
    /// What every new cell points to.
    blank: Records,
}

/// Keeps a cell, and the records that it points to, alive.
struct Owned {
    cell: Arc<DataCell>,
    records: Records,
    source: Source,
    is_retired: bool,
}

impl Cells {
    pub(crate) fn new(layout: Layout, table_bits: u8) -> Self {
        Self { layout, table_bits, cells: Slab::new(), blank: [Record::blank(&layout); 2].into() }
    }

    pub(crate) fn next(&self) -> CellIndex {
        self.cells.next()
    }

    pub(crate) fn add(&mut self, site: SiteId, kind: Kind, source: Source) -> *const DataCell {
        let records = Arc::clone(&self.blank);
        let cell = Arc::new(DataCell::new(&self.layout, site, kind, self.table_bits, &records));
        let address = Arc::as_ptr(&cell);
        self.cells.insert(Owned { cell, records, source, is_retired: false });
        address
    }

    pub(crate) fn is_retired(&self, cell: CellIndex) -> bool {
        self.cells[cell].is_retired
    }

    pub(crate) fn retire(&mut self, cell: CellIndex, grace: &mut Grace) {
        self.cells[cell].is_retired = true;
        grace.retire(Garbage::Cell(cell));
    }

    /// Frees a cell that no thread can be using, and gives its site.
    pub(crate) fn free(&mut self, cell: CellIndex) -> SiteId {
        self.cells.remove(cell).cell.site()
    }

    /// The function that a cell belongs to, and the cell's address.
    pub(crate) fn describe(&self, cell: CellIndex) -> (&Source, usize) {
        (&self.cells[cell].source, Arc::as_ptr(&self.cells[cell].cell) as usize)
    }

    pub(crate) fn is_inline(&self, cell: CellIndex, record: &Record) -> bool {
        self.cells[cell].records[0] == *record
    }

    /// Makes a cell hold exactly `cases`, and tells `placed` where each of them went.
    pub(crate) fn publish(
        &mut self,
        cell: CellIndex,
        cases: Cases<'_>,
        grace: &mut Grace,
        placed: impl FnMut(&Record, Place),
    ) {
        let records = self.arrange(cell, cases, placed);
        let owned = &mut self.cells[cell];
        owned.cell.fill(&records, self.layout.map.none, cases.probe());
        grace.retire(Garbage::Records(std::mem::replace(&mut owned.records, records)));
    }

    /// Takes out of a cell what is not among `cases`. It cannot fail, so it puts the rest in too.
    pub(crate) fn withdraw(&mut self, cell: CellIndex, cases: Cases<'_>, grace: &mut Grace) {
        self.publish(cell, cases, grace, |_, _| ());
    }

    /// Generated code takes the first record for the inline case, so no other kind may be first.
    fn arrange(
        &self,
        cell: CellIndex,
        cases: Cases<'_>,
        mut placed: impl FnMut(&Record, Place),
    ) -> Records {
        let (kind, blank) = (self.cells[cell].cell.kind(), self.blank[0]);
        let mut records = vec![blank];
        for record in cases.records() {
            let room = (records[0] == blank).then_some(()).ok_or(&Reason::InlineTaken);
            let room = record.fits_inline(&self.layout, kind).and(room);
            match room {
                Ok(()) => records[0] = *record,
                Err(_) => records.push(*record),
            }
            placed(record, room.map_or_else(Place::Stub, |()| Place::Inline));
        }
        let (name, word) = cases.probe().map_or((0, 0), |it| (it.name.0, it.levels as u64));
        records.into_iter().chain([Record { name, word, ..blank }]).collect()
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.cells.heap_bytes(|owned| size_of::<DataCell>() + size_of_val(&*owned.records))
    }

    pub(crate) fn verify(&self, cell: CellIndex, cases: Cases<'_>) {
        let expected = self.arrange(cell, cases, |_, _| ());
        assert_eq!(self.cells[cell].records, expected, "a cell differs from its site's list");
    }
}
