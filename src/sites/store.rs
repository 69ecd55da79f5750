//! All the sites of a cache, and every change to what they know.

use std::ops::{Index, Range};

use super::lists::{List, Lists};
use super::progress::{Pacer, Progress, SHORT_PERIOD};
use super::site::Life;
use super::{Change, Embedding, Policy, Setback, Site};
use crate::dependents::{Dependency, Dependents};
use crate::model::{
    ANY_SITE, Among, Pace, Reference, Scope, SiteId, Slab, State, TableId, Turn, Validity,
};
use crate::model::{
    Case, Census, Kind, Layout, ListedCase, Map, Moves, Name, Number, Position, Reason, Record,
};

/// How many cases in a row wake a site. A table whose size has slowed it is beyond the nearer caches,
/// and pays only if about five receivers in six hit.
const CASES_TO_WAKE: [u8; 2] = [2, 16];

pub(crate) struct SiteStore {
    pacer: Pacer,
    sites: Slab<SiteId, Site>,
    /// That of new sites. No removed site has had it, and no site of another cache.
    generation: u32,
    census: Census,
    lists: Lists,
    dependents: Dependents<SiteId>,
}

impl Index<SiteId> for SiteStore {
    type Output = Site;

    #[inline]
    fn index(&self, id: SiteId) -> &Site {
        &self.sites[id]
    }
}

impl SiteStore {
    pub(crate) fn new(policy: Policy) -> Self {
        let (census, lists) = Default::default();
        Self {
            pacer: Pacer::new(policy),
            sites: Slab::new(),
            generation: SiteId::new_generation(),
            census,
            lists,
            dependents: Dependents::new(),
        }
    }

    pub(crate) fn has_room_for(&self, count: usize) -> bool {
        self.sites.has_room_for(count)
    }

    #[inline]
    pub(crate) fn add(
        &mut self,
        kind: Kind,
        name: Name,
        position: Position,
        embedding: Embedding,
    ) -> SiteId {
        let id = SiteId::new(self.sites.next().position(), self.generation);
        self.census.add(id.position());
        self.sites.insert(Site {
            kind,
            name,
            position,
            embedding,
            life: Life::Enabled,
            generation: self.generation,
            progress: Progress::NEW,
            list: None,
        });
        id
    }

    /// Removes a site that has no cases.
    pub(crate) fn remove(&mut self, id: SiteId) {
        self.drop_list(id);
        self.census.remove(id.position());
        self.sites.remove(id);
        if id.generation() == self.generation {
            self.generation = SiteId::new_generation();
        }
    }

    /// The site that is at `position` now.
    #[inline]
    pub(crate) fn at(&self, position: usize) -> Option<SiteId> {
        Some(SiteId::new(position, self.sites.get(SiteId::at(position))?.generation))
    }

    #[inline]
    pub(crate) fn get(&self, id: SiteId) -> Option<&Site> {
        self.sites.get(id).filter(|site| site.generation == id.generation())
    }

    #[inline]
    pub(crate) fn contains(&self, id: SiteId) -> bool {
        self.get(id).is_some()
    }

    pub(crate) fn ids(&self, scope: Scope) -> impl Iterator<Item = SiteId> {
        self.census.positions(scope).filter_map(|position| self.at(position))
    }

    /// The sites whose cases are in `table`.
    pub(crate) fn users_of(&self, table: TableId) -> impl Iterator<Item = SiteId> {
        let megamorphic = self.lists.in_use().iter().filter(|list| list.is_in_table);
        megamorphic.map(|list| list.site).filter(move |&id| self.table(id) == table)
    }

    /// The table that has the site's cases, or that will if they become too many.
    #[inline]
    pub(crate) fn table(&self, id: SiteId) -> TableId {
        let is_private = self.list(id).is_some_and(|list| list.is_private);
        TableId { kind: self.sites[id].kind, is_cell: self.sites[id].is_cell(), is_private }
    }

    /// What the site's entries in that table are filed under, beside their map and name.
    pub(crate) fn filed_under(&self, id: SiteId) -> u32 {
        if self.table(id).is_private { id.number() } else { ANY_SITE }
    }

    /// Has a megamorphic site use a private table from now on.
    pub(crate) fn make_private(&mut self, id: SiteId) {
        if let Some(list) = self.sites[id].list {
            self.lists[list].is_private = true;
        }
    }

    /// How many sites have learnt something.
    pub(crate) fn warm_count(&self) -> usize {
        self.lists.in_use().len()
    }

    #[inline(always)]
    fn list(&self, id: SiteId) -> Option<&List> {
        self.sites[id].list.map(|list| &self.lists[list])
    }

    /// `None` if they are in the megamorphic table.
    #[inline]
    pub(crate) fn cases(&self, id: SiteId) -> Option<&[ListedCase]> {
        self.list(id).map_or(Some(&[]), |list| (!list.is_in_table).then_some(&list.cases))
    }

    #[inline]
    pub(crate) fn is_resting(&self, id: SiteId) -> bool {
        self.list(id).is_some_and(|list| list.rest > 0)
    }

    /// Has a site whose cases are in the table stop looking there, or start its count again.
    pub(crate) fn rest(&mut self, id: SiteId, period: u64) {
        let cases = CASES_TO_WAKE[usize::from(period > SHORT_PERIOD)];
        self.sites[id].list.inspect(|&list| self.lists[list].rest = cases);
    }

    /// Counts a case of a site that rests, which the table had. Says whether it wakes.
    pub(crate) fn count_known_case(&mut self, id: SiteId) -> bool {
        self.sites[id].list.inspect(|&list| self.lists[list].rest -= 1);
        !self.is_resting(id)
    }

    pub(crate) fn validity(&self, case: &ListedCase) -> Vec<Validity> {
        self.dependents.cells(case.chain)
    }

    /// Counts a miss. If the site is not to try to learn, says why.
    #[inline(always)]
    pub(crate) fn count_miss(
        &mut self,
        id: SiteId,
        map: Option<Map>,
        turn: Turn,
        period: u64,
    ) -> Result<(), Reason> {
        let site = &mut self.sites[id];
        if site.is_disabled() {
            Err(Reason::Gone)
        } else {
            self.pacer.miss(&mut site.progress, map, turn, period)
        }
    }

    /// Its misses have been let pass elsewhere.
    pub(crate) fn end_wait(&mut self, id: SiteId) {
        self.sites[id].progress.end_wait();
    }

    pub(crate) fn pace(&self, id: SiteId, period: u64) -> Pace {
        self.pacer.pace(&self.sites[id].progress, period)
    }

    pub(crate) fn table_period(&self, held: usize, lost: usize) -> u64 {
        self.pacer.period(held, lost)
    }

    pub(crate) fn may_give_up(&self) -> bool {
        self.pacer.may_give_up()
    }

    pub(crate) fn set_back(&mut self, id: SiteId, setback: Setback, price: u16) {
        // An invalidation point never misses, and the VM arms it as often as it likes.
        if self.sites[id].kind != Kind::InvalidationPoint {
            self.pacer.set_back(&mut self.sites[id].progress, setback, price);
        }
    }

    /// Puts a case on the site's list. Says whether it took another's place.
    #[inline(always)]
    pub(crate) fn add_case(&mut self, id: SiteId, record: &Record, case: &Case) -> bool {
        let recomputed = self.cases(id).is_some_and(|cases| !cases.is_empty())
            && self.make_way(id, record, case);
        let (site, chain) = (&mut self.sites[id], self.dependents.add(id, record, &case.validity));
        let list = *site.list.get_or_insert_with(|| self.lists.add(id));
        self.lists[list].is_private |= !case.is_for_any_site;
        let cases = &mut self.lists[list].cases;
        // Another thread may have learnt the very same case while we looked it up.
        match cases.iter_mut().find(|listed| listed.record == *record) {
            Some(same) => self.dependents.remove(std::mem::replace(&mut same.chain, chain)),
            None => cases.push(ListedCase { record: *record, chain, is_young: true }),
        }
        self.pacer.hold(&mut site.progress, cases.len());
        self.census.make_young(id.position());
        recomputed
    }

    /// Drops the cases that `record` supersedes, if it is new, and says whether there were any.
    fn make_way(&mut self, id: SiteId, record: &Record, case: &Case) -> bool {
        let is_superseded = |old: &Record| {
            old.matches(&record.selector())
                || case.replaces.is_some_and(|map| map != record.map && map == old.map)
        };
        self.cases(id).unwrap_or_default().iter().all(|listed| listed.record != *record)
            && self.drop_cases(id, |_, listed| is_superseded(&listed.record)).dropped > 0
    }

    /// Gives up the site's cases, oldest first, for the table to keep.
    pub(crate) fn move_to_table(&mut self, id: SiteId) -> Vec<(Record, Vec<Validity>)> {
        let cases = self.cases(id).unwrap_or_default();
        let moved = cases.iter().map(|case| (case.record, self.validity(case))).collect();
        self.drop_cases(id, |_, _| true);
        self.sites[id].list.inspect(|&list| self.lists[list].is_in_table = true);
        moved
    }

    fn drop_cases(
        &mut self,
        id: SiteId,
        is_doomed: impl Fn(&Dependents<SiteId>, &ListedCase) -> bool,
    ) -> Change {
        let site = &mut self.sites[id];
        let mut change = Change { site: id, before: site.state(), dropped: 0 };
        let Some(list) = site.list.map(|list| &mut self.lists[list]) else { return change };
        list.cases.retain(|case| {
            let is_doomed = is_doomed(&self.dependents, case);
            if is_doomed {
                self.dependents.remove(case.chain);
                change.dropped += 1;
            }
            !is_doomed
        });
        if change.dropped > 0 {
            self.pacer.hold(&mut site.progress, list.cases.len());
        }
        change
    }

    fn drop_list(&mut self, id: SiteId) {
        if let Some(list) = self.sites[id].list {
            self.sites[self.lists.remove(list)].list = Some(list);
            self.sites[id].list = None;
        }
    }

    /// Drops the cases that rest on `dependency`.
    pub(crate) fn invalidate(&mut self, dependency: Dependency) -> Vec<Change> {
        self.pacer.count_invalidation(dependency);
        let sites = self.dependents.owners(dependency);
        let invalidate = |id| self.drop_cases(id, |all, case| all.rests_on(case.chain, dependency));
        sites.into_iter().map(invalidate).collect()
    }

    /// Makes a site forget all that it has seen and, if `disable`, never learn again.
    pub(crate) fn clear(&mut self, id: SiteId, disable: bool) -> Change {
        let change = self.drop_cases(id, |_, _| true);
        let site = &mut self.sites[id];
        if let Some(list) = site.list {
            self.lists[list].reset(id);
        }
        site.life = site.life.max(if disable { Life::Disabled } else { Life::Enabled });
        site.progress = if site.is_disabled() { Progress::DISABLED } else { Progress::NEW };
        change
    }

    /// Disables a site that the VM has freed.
    pub(crate) fn retire(&mut self, id: SiteId) -> Change {
        self.sites[id].life = self.sites[id].life.max(Life::Freed);
        self.clear(id, true)
    }

    /// Clears each site that has learnt something since the last time.
    pub(crate) fn clear_all(&mut self) -> Vec<Change> {
        let sites: Vec<SiteId> = self.lists.in_use().iter().map(|list| list.site).collect();
        let clear = |&id: &SiteId| (!self.sites[id].is_disabled()).then(|| self.clear(id, false));
        let changes = sites.iter().filter_map(clear).collect();
        sites.iter().rev().for_each(|&id| self.drop_list(id));
        changes
    }

    /// Each word of the VM's that a site holds, perhaps more than once.
    pub(crate) fn references(
        &self,
        layout: &Layout,
        scope: Scope,
        mut show: impl FnMut(Reference),
    ) {
        for site in self.ids(scope).map(|id| &self.sites[id]) {
            site.holds_name().then(|| show(Reference::Name(site.name)));
            for case in site.list.iter().flat_map(|&list| &self.lists[list].cases) {
                if scope == Scope::All || case.is_young {
                    case.record.references(layout).for_each(&mut show);
                }
            }
        }
    }

    /// Leaves out of later young visits whatever holds only old references.
    pub(crate) fn age(&mut self, layout: &Layout, is_old: impl Fn(Reference) -> bool) {
        for id in self.ids(Scope::Young).collect::<Vec<_>>() {
            let site = &self.sites[id];
            let mut is_young = site.holds_name() && !is_old(Reference::Name(site.name));
            for case in site.list.map_or(&mut [][..], |list| &mut self.lists[list].cases) {
                case.is_young = case.is_young && !case.record.references(layout).all(&is_old);
                is_young |= case.is_young;
            }
            if !is_young {
                self.census.make_old(id.position());
            }
        }
    }

    pub(crate) fn targets_in(&self, code: Range<usize>) -> impl Iterator<Item = usize> {
        self.dependents.targets_in(code)
    }

    pub(crate) fn follow(&mut self, layout: &Layout, among: Among, moves: &Moves) -> Vec<Change> {
        let sites: Vec<SiteId> = match among {
            Among::Visited(scope) => self.ids(scope).collect(),
            Among::Callers(target) => self.dependents.owners(Dependency::Target(target)),
        };
        let follow = |id: SiteId| {
            let (site, mut is_touched) = (&mut self.sites[id], false);
            if site.holds_name() {
                let Some(word) = moves.now(Reference::Name(site.name)) else {
                    site.life = Life::Nameless;
                    return Some(self.clear(id, true));
                };
                is_touched = std::mem::replace(&mut site.name.0, word) != word;
            }
            for case in &mut self.lists[site.list?].cases {
                let record = case.record.moved(layout, moves).unwrap_or(Record::blank(layout));
                if std::mem::replace(&mut case.record, record) != record {
                    let cells = self.dependents.cells(case.chain);
                    self.dependents.remove(case.chain);
                    (case.chain, is_touched) = (self.dependents.add(id, &record, &cells), true);
                    if let Among::Callers(_) = among {
                        case.is_young = true;
                        self.census.make_young(id.position());
                    }
                }
            }
            is_touched.then(|| self.drop_cases(id, |_, case| case.record.is_blank(layout.map.none)))
        };
        sites.into_iter().filter_map(follow).collect()
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.sites.heap_bytes(|_| 0)
            + self.census.heap_bytes()
            + self.lists.heap_bytes()
            + self.dependents.heap_bytes()
    }

    /// Checks that sites, lists, states and dependents agree.
    pub(crate) fn verify(&self) {
        assert_eq!(self.ids(Scope::All).count(), self.sites.len(), "the census has lost a site");
        for id in self.ids(Scope::All) {
            assert!(self.list(id).is_none_or(|list| list.site == id), "{id} has another's list");
            let count = self.cases(id).map(<[ListedCase]>::len);
            let agrees = match self.sites[id].state() {
                State::Uninitialized | State::Premonomorphic => count == Some(0),
                State::Monomorphic => count == Some(1),
                State::Polymorphic => count > Some(1),
                State::Megamorphic => count.is_none(),
                State::Generic => !self.sites[id].is_disabled() || count == Some(0),
            };
            assert!(agrees, "{id} is {:?}, with {count:?} cases", self.sites[id].state());
        }
        self.dependents.verify(
            self.lists.in_use().iter().flat_map(|list| {
                list.cases.iter().map(|case| (list.site, &case.record, case.chain))
            }),
        );
    }
}
