//! All the sites of a cache, and every change to what they know.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::cases::{Cases, KeptCase, Known, Place};
use super::pace::{Pace, Prices, Progress};
use super::pool::Pool;
use super::{Directory, Embedding, Policy, Position, Row, Site, SiteId, State};
use crate::case::{ANY_SITE, Kind, Layout, Name, Packed, Record, Reference, Validity};
use crate::slab::{CaseIndex, Census, Number, Positions, RowIndex, Scope, Slab};
use crate::sync::AtomicU64;
use crate::table::{TableId, Tables};

/// The part of a site that only the lock's holder reads. Every site pays for this.
#[derive(Default)]
struct Learnt {
    list: Option<CaseIndex>,
    progress: Progress,
}

pub(crate) struct SiteStore {
    pub(crate) policy: Policy,
    /// Only this store writes to its sites, and only through `&mut self`.
    pub(crate) directory: Arc<Directory>,
    learnt: Slab<SiteId, Learnt>,
    pub(crate) cases: Cases,
    pub(crate) tables: Tables,
    pub(crate) rows: Pool<RowIndex, Row>,
    /// That of new sites. No removed site has had it, and no site of another cache.
    generation: u32,
    /// A site is young while its name is.
    census: Census,
    /// The sites that have learnt something since they were last cleared.
    warm: Positions,
    /// The sites whose cases are in a table. Their lists are empty.
    megamorphic: Positions,
    /// The sites with a case that may be wrong at others. Any table that they use is a private one.
    private: Positions,
    /// The megamorphic sites that have a place for a callee.
    with_callee: Positions,
    /// If slow hits are counted, a counter for each site that has had an accessor or a table. Stubs write to these.
    pub(crate) slow_hits: Option<BTreeMap<SiteId, Box<AtomicU64>>>,
}

impl SiteStore {
    pub(crate) fn new(layout: Layout, policy: Policy, counts_slow_hits: bool) -> Self {
        let (directory, learnt, rows, census, warm, megamorphic, private) = Default::default();
        let (cases, generation) = (Cases::new(layout), SiteId::new_generation());
        Self {
            policy,
            directory,
            learnt,
            cases,
            tables: Tables::new(layout, policy.table_bits),
            rows,
            generation,
            census,
            warm,
            megamorphic,
            private,
            with_callee: Positions::default(),
            slow_hits: counts_slow_hits.then(BTreeMap::new),
        }
    }

    pub(crate) fn has_room_for(&self, count: usize) -> bool {
        self.learnt.has_room_for(count)
    }

    /// With no name and position, the site is a [placeholder](Site::is_placeholder).
    pub(crate) fn add(
        &mut self,
        kind: Kind,
        meaning: Option<(Name, Position)>,
        embedding: Embedding,
    ) -> Site {
        let id = SiteId::new(self.learnt.insert(Learnt::default()).position(), self.generation);
        let (pace, row) = (self.pace(id, Prices::default()).to_bits(), std::ptr::null());
        let (name, position, is_nameless, is_placeholder) =
            (Name(0), Position::default(), true, true);
        let site =
            Site { id, kind, name, is_nameless, is_placeholder, position, embedding, pace, row };
        self.introduce(site, meaning)
    }

    /// Gives a placeholder its name and its position.
    #[inline]
    pub(crate) fn introduce(&mut self, mut site: Site, meaning: Option<(Name, Position)>) -> Site {
        if let Some((name, position)) = meaning {
            site = Site { name, position, is_nameless: false, is_placeholder: false, ..site };
        }
        self.census.add(site.id);
        if !site.holds_name() || !self.cases.dependents.add_site(site.name) {
            self.census.make_old(site.id);
        }
        self.write(&site);
        site
    }

    /// Changes what the directory shows of a site.
    pub(crate) fn write(&mut self, site: &Site) {
        // SAFETY: the directory's one writer is borrowed mutably.
        unsafe { self.directory.write(site) }
    }

    /// Follows a name that has moved or, with `None`, died.
    pub(crate) fn rename(&mut self, site: &Site, now: Option<Name>) {
        now.map(|name| self.cases.dependents.add_site(name));
        self.cases.dependents.remove_site(site.name);
        self.write(&Site { name: now.unwrap_or(site.name), is_nameless: now.is_none(), ..*site });
    }

    /// Leaves out of young visits the sites whose names have grown old.
    pub(crate) fn age(&mut self) {
        let is_young =
            |it: &Site| it.holds_name() && self.cases.dependents.is_young(Reference::Name(it.name));
        let old: Vec<SiteId> =
            self.all(Scope::Young).filter(|it| !is_young(it)).map(|it| it.id).collect();
        old.into_iter().for_each(|id| self.census.make_old(id));
    }

    /// Removes a site that has been cleared. Gives its row, which readers may still be in.
    pub(crate) fn remove(&mut self, id: SiteId) -> Option<RowIndex> {
        let site = self.site(id);
        if site.holds_name() {
            self.cases.dependents.remove_site(site.name);
        }
        self.directory.vacate(id);
        self.census.remove(id);
        self.learnt.remove(id);
        self.slow_hits.as_mut().map(|counts| counts.remove(&id));
        if id.generation() == self.generation {
            self.generation = SiteId::new_generation();
        }
        self.swap_row(id, std::ptr::null())
    }

    #[inline]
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
    #[inline]
    pub(crate) fn list(&self, id: SiteId) -> impl Iterator<Item = (CaseIndex, &Record)> {
        self.cases.list(self.learnt[id].list).map(|(case, kept)| (case, &kept.record))
    }

    pub(crate) fn state(&self, id: SiteId) -> State {
        let progress = self.learnt[id].progress;
        match self.list(id).take(2).count() {
            _ if progress.is_disabled() => State::Generic,
            _ if self.uses_table(id) => State::Megamorphic,
            0 if progress.has_run() => State::Premonomorphic,
            0 => State::Uninitialized,
            1 => State::Monomorphic,
            _ => State::Polymorphic,
        }
    }

    /// All that the site knows: its list, or else its table.
    #[inline]
    pub(crate) fn known(&self, site @ &Site { id, .. }: &Site) -> Known<'_> {
        let probe = self.table(site).map(|(id, key)| self.tables.get(id).probe(site.name, key));
        let name = if site.kind.is_keyed() { Record::ELEMENT } else { site.name.0 };
        let row = self.row(id);
        let counter = self.counter(id).map(|it| std::ptr::from_ref(it) as usize);
        let is_routable =
            !site.is_cell() && counter.is_none() && row.is_some_and(Row::suits_routine);
        let base_of_rows = is_routable.then(|| self.directory.base_of_rows(id));
        let row = row.map_or(0, |row| std::ptr::from_ref(row) as usize);
        let (all, first) = (&self.cases, self.learnt[id].list);
        Known { all, first, name, probe, row, base_of_rows, counter }
    }

    #[inline]
    pub(crate) fn counter(&self, id: SiteId) -> Option<&AtomicU64> {
        self.slow_hits.as_ref()?.get(&id).map(Box::as_ref)
    }

    #[inline]
    pub(crate) fn uses_table(&self, id: SiteId) -> bool {
        self.megamorphic.contains(id.position())
    }

    /// The site's table if it is megamorphic, and what its cases are filed under there.
    #[inline]
    pub(crate) fn table(&self, site: &Site) -> Option<(TableId, u32)> {
        let table = self.uses_table(site.id).then(|| self.table_for(site))?;
        Some((table, if table.is_private { site.id.table_key() } else { ANY_SITE }))
    }

    fn table_for(&self, site: &Site) -> TableId {
        let is_private = self.private.contains(site.id.position());
        let has_callee = self.with_callee.contains(site.id.position());
        TableId { kind: site.kind, is_cell: site.is_cell(), has_callee, is_private }
    }

    /// Makes a site megamorphic.
    pub(crate) fn join_table(&mut self, site: &Site, has_callee: bool) {
        if has_callee {
            self.with_callee.insert(site.id.position());
        }
        self.megamorphic.insert(site.id.position());
        self.tables.open(self.table_for(site)).add_site(site.name);
    }

    pub(crate) fn make_private(&mut self, id: SiteId) {
        self.private.insert(id.position());
    }

    /// Keeps a case for the site's table, if it has one, or else on its list.
    #[inline]
    pub(crate) fn add_case(
        &mut self,
        site: &Site,
        record: &Record,
        words: &[Validity],
    ) -> CaseIndex {
        let (place, filed_under) = match self.table(site) {
            Some((table, filed_under)) => (Place::Table(table), filed_under),
            None if site.kind.is_keyed() => (Place::KeyedList, ANY_SITE),
            None => (Place::List, ANY_SITE),
        };
        let (record, position) = (Record { site: filed_under, ..*record }, site.id.position());
        self.warm.insert(position);
        if let Some(counts) = &mut self.slow_hits
            && (record.op.is_accessor() || matches!(place, Place::Table(_)))
        {
            counts.entry(site.id).or_default();
        }
        let case = self.cases.add(KeptCase::new(record, position as u32, place), words);
        if !matches!(place, Place::Table(_)) {
            self.relink(position, None, Some(case));
        }
        case
    }

    /// Takes a case out of its table or its list. It has yet to be freed.
    #[inline]
    pub(crate) fn remove_case(&mut self, case: CaseIndex) {
        let kept = &self.cases[case];
        match kept.table() {
            Some(table) => self.tables.open(table).remove(case, &kept.record),
            None => self.relink(kept.site as usize, Some(case), kept.next_on_list.get()),
        }
        self.cases.remove(case);
    }

    /// On the list of the site at `position`, has the link to `old` lead to `new`. `None` is the list's end.
    #[inline]
    fn relink(&mut self, position: usize, old: Option<CaseIndex>, new: Option<CaseIndex>) {
        let mut link = Cell::from_mut(&mut self.learnt[SiteId::at(position)].list);
        while let Some(case) = link.get().filter(|&it| Some(it) != old) {
            link = &self.cases[case].next_on_list;
        }
        link.set(new);
    }

    /// Whether a row or a table may point to the case's record.
    #[inline]
    pub(crate) fn is_published(&self, case: CaseIndex) -> bool {
        self.cases[case].list_owner().is_none_or(|at| !self.directory.row(at).is_null())
    }

    /// Makes a site that has no cases as good as new. Once it is disabled, it stays so.
    pub(crate) fn clear(&mut self, id: SiteId, disable: bool) {
        self.progress(id).clear(disable);
        for set in [&mut self.warm, &mut self.megamorphic, &mut self.private, &mut self.with_callee]
        {
            set.remove(id.position());
        }
        self.directory.set_pace(id, self.pace(id, Prices::default()));
    }

    #[inline]
    pub(crate) fn progress(&mut self, id: SiteId) -> &mut Progress {
        &mut self.learnt[id].progress
    }

    pub(crate) fn is_warming_up(&self, id: SiteId) -> bool {
        self.learnt[id].progress.is_warming_up(&self.policy)
    }

    /// The pace that the site's progress calls for.
    #[inline]
    pub(crate) fn pace(&self, id: SiteId, prices: Prices) -> Pace {
        let pace = self.learnt[id].progress.pace(&self.policy, prices);
        Pace { uses_table: self.uses_table(id), ..pace }
    }

    #[inline]
    pub(crate) fn row(&self, id: SiteId) -> Option<&Row> {
        // SAFETY: the row is in the pool, and freeing it takes `&mut self`.
        unsafe { self.directory.row(id.position()).as_ref() }
    }

    /// Makes the site's row show all that it knows. Gives the old row, which readers may still be in.
    pub(crate) fn publish_row(&mut self, site: &Site) -> Option<RowIndex> {
        let Known { first, name, probe, row, base_of_rows, counter, .. } = self.known(site);
        let known = Known { all: &self.cases, first, name, probe, row, base_of_rows, counter };
        if self.row(site.id).is_some_and(|row| row.shows(known)) {
            return None;
        }
        let empty = self.cases.layout.empty_word(site.kind).unwrap_or(Packed(0));
        let (_, row) = self.rows.add(Row::blank(name, empty));
        row.fill(known, empty);
        let row: *const Row = row;
        self.swap_row(site.id, row)
    }

    fn swap_row(&mut self, id: SiteId, new: *const Row) -> Option<RowIndex> {
        let old = self.directory.row(id.position());
        if old != new {
            self.directory.set_row(id, new);
        }
        (!old.is_null()).then(|| self.rows.number_of(old))
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let sets = [&self.warm, &self.megamorphic, &self.private, &self.with_callee];
        self.rows.heap_bytes(Row::heap_bytes)
            + self.directory.heap_bytes()
            + self.learnt.heap_bytes(|_| 0)
            + self.cases.heap_bytes()
            + self.tables.heap_bytes()
            + self.census.heap_bytes()
            + sets.into_iter().map(Positions::heap_bytes).sum::<usize>()
    }
}
