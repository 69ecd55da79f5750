//! All the sites of a cache, and every change to what they know.

use std::sync::Arc;

use super::cases::{Cases, KeptCase, Known};
use super::pace::{Pace, Price, Progress};
use super::pool::RowPool;
use super::{Directory, Embedding, Policy, Position, Row, Site, SiteId, State};
use crate::case::{ANY_SITE, Kind, Layout, Name, Packed, Record, Validity};
use crate::slab::{CaseIndex, Census, Number, Positions, RowIndex, Scope, Slab};
use crate::table::{Probe, TableId};

/// The part of a site that only the lock's holder reads. Every site pays for this.
#[derive(Default)]
struct Learnt {
    list: Option<CaseIndex>,
    progress: Progress,
    /// Its cases are in a table, and its list is empty.
    uses_table: bool,
    /// One of its cases may be wrong at other sites, so any table that it uses is a private one.
    is_private: bool,
    is_disabled: bool,
}

#[derive(Default)]
pub(crate) struct SiteStore {
    policy: Policy,
    /// Only this store writes to its sites, and only through `&mut self`.
    pub(crate) directory: Arc<Directory>,
    learnt: Slab<SiteId, Learnt>,
    pub(crate) cases: Cases,
    pub(crate) rows: RowPool,
    /// That of new sites. No removed site has had it, and no site of another cache.
    generation: u32,
    /// A site is young while its name is. Its cases have ages of their own.
    pub(crate) census: Census,
    /// The sites that have learnt something since they were last cleared.
    warm: Positions,
}

impl SiteStore {
    pub(crate) fn new(policy: Policy) -> Self {
        Self { policy, generation: SiteId::new_generation(), ..Self::default() }
    }

    pub(crate) fn has_room_for(&self, count: usize) -> bool {
        self.learnt.has_room_for(count)
    }

    pub(crate) fn add(
        &mut self,
        kind: Kind,
        name: Name,
        position: Position,
        embedding: Embedding,
    ) -> SiteId {
        let id = SiteId::new(self.learnt.insert(Learnt::default()).position(), self.generation);
        let (pace, row) =
            (Progress::default().pace(&self.policy, Price::MAX).to_bits(), std::ptr::null());
        self.census.add(id);
        self.write(&Site { id, kind, name, is_nameless: false, position, embedding, pace, row });
        id
    }

    /// Changes a site's name or address.
    pub(crate) fn write(&mut self, site: &Site) {
        // SAFETY: the directory's one writer is borrowed mutably.
        unsafe { self.directory.write(site) }
    }

    /// Removes a site that has been cleared. Gives its row, which readers may still be in.
    pub(crate) fn remove(&mut self, id: SiteId) -> Option<RowIndex> {
        self.directory.vacate(id);
        self.census.remove(id);
        self.learnt.remove(id);
        if id.generation() == self.generation {
            self.generation = SiteId::new_generation();
        }
        self.swap_row(id, std::ptr::null())
    }

    pub(crate) fn get(&self, id: SiteId) -> Option<Site> {
        self.directory.at(id.position()).filter(|site| site.id == id)
    }

    /// A site that is known to be there.
    #[inline(always)]
    pub(crate) fn site(&self, id: SiteId) -> Site {
        self.directory.at(id.position()).expect("a live site")
    }

    pub(crate) fn all(&self, scope: Scope) -> impl Iterator<Item = Site> {
        self.census.positions(scope).filter_map(|position| self.directory.at(position))
    }

    pub(crate) fn warm(&self) -> impl Iterator<Item = SiteId> {
        self.warm.iter().filter_map(|position| Some(self.directory.at(position)?.id))
    }

    /// The cases on the site's list, oldest first.
    pub(crate) fn list(&self, id: SiteId) -> impl Iterator<Item = CaseIndex> {
        self.cases.list(self.learnt[id].list)
    }

    pub(crate) fn state(&self, id: SiteId) -> State {
        let learnt = &self.learnt[id];
        match self.list(id).take(2).count() {
            _ if learnt.is_disabled => State::Generic,
            _ if learnt.uses_table => State::Megamorphic,
            0 if learnt.progress.has_run() => State::Premonomorphic,
            0 => State::Uninitialized,
            1 => State::Monomorphic,
            _ => State::Polymorphic,
        }
    }

    /// The site's list. The engine adds the probe, if the site has a [table](Self::table).
    pub(crate) fn known(&self, site @ &Site { id, .. }: &Site, probe: Option<Probe>) -> Known<'_> {
        let name = if site.kind.is_keyed() { Record::ELEMENT } else { site.name.0 };
        let routable = self.row(id).filter(|row| row.suits_routine());
        let base_of_rows = routable.map(|_| self.directory.base_of_rows(id));
        Known { all: &self.cases, first: self.learnt[id].list, name, probe, base_of_rows }
    }

    /// The site's table if it is megamorphic, and what its cases are filed under there.
    pub(crate) fn table(&self, site: &Site) -> Option<(TableId, u32)> {
        let Learnt { uses_table, is_private, .. } = self.learnt[site.id];
        let table = TableId { kind: site.kind, is_cell: site.is_cell(), is_private };
        uses_table.then_some((table, if is_private { site.id.table_key() } else { ANY_SITE }))
    }

    pub(crate) fn has_too_many_cases(&self, id: SiteId) -> bool {
        self.list(id).count() > self.policy.max_cases.into()
    }

    /// Makes a site megamorphic, and gives its table.
    pub(crate) fn use_table(&mut self, site: &Site) -> TableId {
        let learnt = &mut self.learnt[site.id];
        learnt.uses_table = true;
        TableId { kind: site.kind, is_cell: site.is_cell(), is_private: learnt.is_private }
    }

    pub(crate) fn make_private(&mut self, id: SiteId) {
        self.learnt[id].is_private = true;
    }

    /// Keeps a case for the site's table, if it has one, or else on its list.
    pub(crate) fn add_case(
        &mut self,
        site: &Site,
        record: Record,
        words: &[Validity],
    ) -> CaseIndex {
        let (table, filed_under) = self.table(site).unzip();
        let record = Arc::new(Record { site: filed_under.unwrap_or(ANY_SITE), ..record });
        let validity = words.into();
        let kept = KeptCase { record, validity, site: site.id, table, next_on_list: None };
        self.warm.insert(site.id.position());
        self.cases.add(kept, &mut self.learnt[site.id].list)
    }

    pub(crate) fn remove_case(&mut self, case: CaseIndex) -> KeptCase {
        let kept = &self.cases[case];
        let list = if kept.table.is_none() { &mut self.learnt[kept.site].list } else { &mut None };
        self.cases.remove(case, list)
    }

    /// Makes a site that has no cases as good as new. Once it is disabled, it stays so.
    pub(crate) fn clear(&mut self, id: SiteId, disable: bool) {
        let is_disabled = disable || self.learnt[id].is_disabled;
        self.learnt[id] = Learnt { is_disabled, ..Learnt::default() };
        self.directory.set_pace(id, self.pace(id, Price::MAX));
        self.warm.remove(id.position());
    }

    pub(crate) fn progress(&mut self, id: SiteId) -> &mut Progress {
        &mut self.learnt[id].progress
    }

    pub(crate) fn is_warming_up(&self, id: SiteId) -> bool {
        !self.learnt[id].is_disabled && self.learnt[id].progress.is_warming_up(&self.policy)
    }

    /// The pace that the site's progress calls for.
    pub(crate) fn pace(&self, id: SiteId, price: Price) -> Pace {
        let Learnt { progress, uses_table, is_disabled, .. } = self.learnt[id];
        let pace = Pace { uses_table, ..progress.pace(&self.policy, price) };
        if is_disabled { Pace::DISABLED } else { pace }
    }

    pub(crate) fn row(&self, id: SiteId) -> Option<&Row> {
        // SAFETY: the row is in the pool, and freeing it takes `&mut self`.
        unsafe { self.directory.row(id.position()).as_ref() }
    }

    /// Makes the site's row show all that it knows. Gives the old row, which readers may still be in.
    pub(crate) fn publish_row(
        &mut self,
        layout: &Layout,
        site: &Site,
        probe: Option<Probe>,
    ) -> Option<RowIndex> {
        if self.row(site.id).is_some_and(|row| row.shows(self.known(site, probe))) {
            return None;
        }
        let mut rows = std::mem::take(&mut self.rows);
        let row =
            rows.add(layout.empty_word(site.kind).unwrap_or(Packed(0)), self.known(site, probe));
        self.rows = rows;
        self.swap_row(site.id, row)
    }

    fn swap_row(&mut self, id: SiteId, new: *const Row) -> Option<RowIndex> {
        let old = self.row(id).map(|row| row.index);
        self.directory.set_row(id, new);
        old
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.rows.heap_bytes()
            + self.directory.heap_bytes()
            + self.learnt.heap_bytes(|_| 0)
            + self.cases.heap_bytes()
            + self.census.heap_bytes()
            + self.warm.heap_bytes()
    }
}
