//! All the cells of a cache, and putting cases into them.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::DataCell;
use super::arena::{Arena, Directory, Identity};
use super::home::{Home, Lent};
use crate::grace::{Garbage, Grace, Records};
use crate::inline::InlineCell;
use crate::model::{Cases, CellIndex, Kind, Layout, Place, Probe, Reason, Record, SiteId};
use crate::model::{Name, Number, Slab, Source};
use crate::os;
use crate::sync::Ordering;

pub(crate) struct Cells {
    layout: Layout,
    most_table_bits: u8,
    arena: Arena,
    cells: Slab<CellIndex, Owned>,
    /// What every new cell points to.
    blank: Records,
    /// The cells of each `CellTable` that has not been dropped, by their address.
    tables: BTreeMap<usize, Arc<[InlineCell]>>,
}

/// Keeps the records that a data cell points to alive.
struct Owned {
    records: Records,
    source: Source,
    user: User,
}

/// How the VM reaches a data cell.
enum User {
    Direct,
    Through(Box<Home>),
    /// It has freed it.
    Gone,
}

impl Cells {
    pub(crate) fn new(layout: Layout, most_table_bits: u8) -> Self {
        let blank = [Record::blank(&layout); 2].into();
        Self {
            layout,
            most_table_bits,
            arena: Arena::new(),
            cells: Slab::new(),
            blank,
            tables: BTreeMap::new(),
        }
    }

    pub(crate) fn directory(&self) -> Arc<Directory> {
        Arc::clone(self.arena.directory())
    }

    pub(crate) fn next(&self) -> CellIndex {
        self.cells.next()
    }

    fn data(&self, cell: CellIndex) -> &DataCell {
        assert!(self.cells.get(cell).is_some(), "a live cell");
        // SAFETY: it has been added, and freeing it takes `&mut self`.
        unsafe { self.arena.directory().get(cell) }
    }

    /// Makes the [`next`](Self::next) data cell, and links `lent` to it.
    pub(crate) fn add(
        &mut self,
        site: SiteId,
        kind: Kind,
        name: Name,
        source: Source,
        lent: Option<Lent>,
    ) {
        let user = lent.map_or(User::Direct, |lent| User::Through(Box::new(Home::new(lent))));
        let cell = self.cells.insert(Owned { records: Arc::clone(&self.blank), source, user });
        let data = DataCell::new(&self.layout, site, kind, self.most_table_bits, &self.blank);
        // SAFETY: a number is used again only after `free`, and so after a grace period.
        unsafe { self.arena.put(cell, data) };
        self.set_name(cell, name);
        if let Some(lent) = lent {
            self.identity(cell).address.store(lent.address(), Ordering::Relaxed);
            lent.cell().set_link(self.arena.directory().link_to(cell));
        }
    }

    fn identity(&self, cell: CellIndex) -> &Identity {
        self.arena.directory().identity(cell).expect("a cell that has been added")
    }

    pub(crate) fn set_name(&mut self, cell: CellIndex, name: Name) {
        self.identity(cell).name.store(name.0, Ordering::Relaxed);
    }

    /// Keeps the memory of a `CellTable` alive, so that its cells can be left cold as the cache ends.
    pub(crate) fn add_table(&mut self, table: Arc<[InlineCell]>) {
        self.tables.insert(table.as_ptr() as usize, table);
    }

    pub(crate) fn remove_table(&mut self, table: &[InlineCell]) {
        self.tables.remove(&(table.as_ptr() as usize));
    }

    /// Whether the VM has this data cell from `Cache::cell`, and has not freed it.
    pub(crate) fn is_direct(&self, cell: CellIndex) -> bool {
        matches!(self.cells[cell].user, User::Direct)
    }

    pub(crate) fn has_home(&self, cell: CellIndex) -> bool {
        self.home(cell).is_some()
    }

    fn home(&self, cell: CellIndex) -> Option<&Home> {
        if let User::Through(home) = &self.cells.get(cell)?.user { Some(home) } else { None }
    }

    fn home_mut(&mut self, cell: CellIndex) -> Option<&mut Home> {
        if let User::Through(home) = &mut self.cells[cell].user { Some(home) } else { None }
    }

    fn number_of(&self, inline: &InlineCell) -> Option<CellIndex> {
        self.arena.directory().number_of(inline)
    }

    /// The site of a cell that has run in this cache, and has not moved since.
    pub(crate) fn site_of(&self, inline: &InlineCell) -> Option<SiteId> {
        // SAFETY: freeing a cell takes `&mut self`.
        unsafe { self.arena.directory().behind(inline) }.map(|(data, _)| data.site())
    }

    /// Has `copy` take the place of the cell that it is a copy of, or else leaves it cold.
    pub(crate) fn follow(&mut self, copy: Lent) -> Option<CellIndex> {
        let Some(cell) = self.number_of(copy.cell()).filter(|&cell| self.has_home(cell)) else {
            copy.cell().make_cold();
            return None;
        };
        let kind = self.data(cell).kind();
        self.home_mut(cell)?.move_to(copy, kind);
        self.identity(cell).address.store(copy.address(), Ordering::Relaxed);
        Some(cell)
    }

    /// Leaves the VM's own memory cold, and never touches it again.
    pub(crate) fn retire(&mut self, cell: CellIndex, grace: &mut Grace) {
        if let User::Through(home) = std::mem::replace(&mut self.cells[cell].user, User::Gone) {
            home.lent.cell().make_cold();
        }
        self.identity(cell).address.store(0, Ordering::Relaxed);
        grace.retire(Garbage::Cell(cell));
    }

    /// Frees a cell that no thread can be using, and gives its site.
    pub(crate) fn free(&mut self, cell: CellIndex) -> SiteId {
        let site = self.data(cell).site();
        self.cells.remove(cell);
        site
    }

    /// The function that a cell belongs to, and the address that the VM knows it by.
    pub(crate) fn describe(&self, cell: CellIndex) -> (&Source, usize) {
        let own = std::ptr::from_ref(self.data(cell)) as usize;
        (&self.cells[cell].source, self.home(cell).map_or(own, |home| home.lent.address()))
    }

    pub(crate) fn is_inline(&self, cell: CellIndex, record: &Record) -> bool {
        self.home(cell).map_or(self.cells[cell].records[0] == *record, |home| home.holds(record))
    }

    /// Makes a cell hold exactly `cases`, and tells `placed` where each of them went.
    pub(crate) fn publish(
        &mut self,
        cell: CellIndex,
        cases: Cases<'_>,
        grace: &mut Grace,
        mut placed: impl FnMut(&Record, Place),
    ) {
        let is_direct = !self.has_home(cell);
        let records =
            self.arrange(cell, cases, |record, at| _ = is_direct.then(|| placed(record, at)));
        self.data(cell).fill(&self.layout, &records, cases.probe());
        grace.retire(Garbage::Records(std::mem::replace(&mut self.cells[cell].records, records)));
        self.publish_at_home(cell, cases, grace, placed);
    }

    /// Takes out of a cell what is not among `cases`. It cannot fail, so it puts the rest in too.
    pub(crate) fn withdraw(&mut self, cell: CellIndex, cases: Cases<'_>, grace: &mut Grace) {
        self.publish(cell, cases, grace, |_, _| ());
    }

    /// Ends one of an inline cell's waits. Says whether one of `cases` has moved into it.
    pub(crate) fn reopen(&mut self, cell: CellIndex, cases: Cases<'_>, grace: &mut Grace) -> bool {
        let has_case = |cells: &Self| cases.records().any(|record| cells.is_inline(cell, record));
        let had_case = has_case(self);
        self.home_mut(cell).map(Home::end_wait);
        self.publish_at_home(cell, cases, grace, |_, _| ());
        has_case(self) != had_case
    }

    fn publish_at_home(
        &mut self,
        cell: CellIndex,
        cases: Cases<'_>,
        grace: &mut Grace,
        mut placed: impl FnMut(&Record, Place),
    ) {
        let (kind, site) = (self.data(cell).kind(), self.data(cell).site());
        if let User::Through(home) = &mut self.cells[cell].user {
            home.publish((&self.layout, kind, site), cases, grace);
            cases.records().for_each(|it| placed(it, home.place(&self.layout, kind, it)));
        }
    }

    /// Generated code takes the first record for the inline case, so no other kind may be first.
    fn arrange(
        &self,
        cell: CellIndex,
        cases: Cases<'_>,
        mut placed: impl FnMut(&Record, Place),
    ) -> Records {
        let (kind, blank) = (self.data(cell).kind(), self.blank[0]);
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
        let last = |Probe { name, site, levels, bits, .. }| Record {
            name: name.0,
            site,
            word: levels as u64,
            slot: bits.into(),
            ..blank
        };
        records.into_iter().chain([cases.probe().map_or(blank, last)]).collect()
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.cells.heap_bytes(|owned| {
            let home = if let User::Through(home) = &owned.user { home.heap_bytes() } else { 0 };
            size_of::<DataCell>() + size_of::<Identity>() + size_of_val(&*owned.records) + home
        })
    }

    pub(crate) fn verify(&self, cell: CellIndex, cases: Cases<'_>) {
        let expected = self.arrange(cell, cases, |_, _| ());
        assert_eq!(self.cells[cell].records, expected, "a cell differs from its site's list");
        self.home(cell).inspect(|home| home.verify(&self.layout, self.data(cell).kind(), cases));
    }
}

impl Drop for Cells {
    /// Leaves cold, for the next cache, the cells whose memory is sure to be there still. The VM may
    /// have freed any other.
    fn drop(&mut self) {
        let statics = LazyCell::new(os::static_memory);
        for cell in self.cells.iter().map(|(position, _)| CellIndex::at(position)) {
            let Some(home) = self.home(cell) else { continue };
            let address = home.lent.address();
            let table = self.tables.range(..=address).next_back();
            if table.is_some_and(|(start, cells)| address < start + size_of_val(&**cells)) {
                home.lent.cell().make_cold();
            } else if statics.iter().any(|it| it.contains(&address))
                && self.number_of(home.lent.cell()) == Some(cell)
            {
                home.abandon(self.data(cell).kind());
            }
        }
    }
}
