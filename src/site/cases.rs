//! Every case of a cache, each kept once, be it on a site's list or in a table.
//!
//! Rows and tables point to these records, and code and cells copy their operands.

#![forbid(unsafe_code)]

use std::collections::BTreeSet;
use std::iter::successors;
use std::ops::{Index, RangeInclusive};
use std::sync::Arc;

use super::SiteId;
use crate::case::{Guard, Record, Reference, Validity};
use crate::slab::{CaseIndex, Census, Number, Scope, Slab};
use crate::table::{Probe, Records, TableId};

/// What sort of word a case rests on. When that word goes, the case goes.
#[derive(Clone, Copy)]
pub(crate) enum On {
    /// Or a word that stands for one.
    Map,
    Validity,
    Target,
    /// A case in a shared table stays only while some site of that table has this name.
    Name,
    /// A case in a private table stays only while the site with this `table_key` uses it.
    Site,
}

impl On {
    /// One number for all three, which sorts by the sort of word, then the word, and then the case.
    fn key(self, word: u64, case: usize) -> u128 {
        (self as u128) << 96 | u128::from(word) << 32 | case as u128
    }
}

pub(crate) struct KeptCase {
    pub(crate) record: Arc<Record>,
    pub(crate) validity: Box<[Validity]>,
    /// The site that learnt it. If the case is in a table, that site may have gone since.
    pub(crate) site: SiteId,
    /// `None` if it is on that site's list.
    pub(crate) table: Option<TableId>,
    pub(super) next_on_list: Option<CaseIndex>,
}

impl KeptCase {
    /// Gives `each` the [key](On::key) of everything that this rests on, if its number is `case`.
    fn each_key(&self, case: CaseIndex, mut each: impl FnMut(u128)) {
        let Self { record, table, validity, .. } = self;
        let mut rests =
            |on: On, word: u64, does: bool| does.then(|| each(on.key(word, case.position())));
        let adds = matches!(record.op.reference(record.word), Some(Reference::Map(_)));
        rests(On::Map, record.map.0, record.guard != Guard::None);
        rests(On::Map, record.second, record.guard == Guard::Pair);
        rests(On::Map, record.word, adds);
        rests(On::Target, record.target as u64, record.called().is_some());
        rests(On::Site, record.site.into(), table.is_some_and(|it| it.is_private));
        rests(On::Name, record.name, table.is_some_and(TableId::has_columns));
        validity.iter().for_each(|word| _ = rests(On::Validity, word.0, true));
    }
}

/// All that one site knows: a list of cases, or else where its table is.
#[derive(Clone, Copy)]
pub(crate) struct Known<'a> {
    pub(super) all: &'a Cases,
    pub(super) first: Option<CaseIndex>,
    /// The name that its row is for. At a keyed site, that is an element's.
    pub(super) name: u64,
    pub(crate) probe: Option<Probe>,
    /// Where a routine finds the site's row, if the site has a row that suits one.
    pub(crate) base_of_rows: Option<usize>,
}

impl<'a> Known<'a> {
    /// Oldest first.
    pub(crate) fn cases(self) -> impl Iterator<Item = (CaseIndex, &'a Arc<Record>)> {
        self.all.list(self.first).map(|case| (case, &self.all[case].record))
    }

    pub(crate) fn records(self) -> impl Iterator<Item = &'a Record> {
        self.cases().map(|(_, record)| &**record)
    }

    /// Whether there is nothing, or just one case that `fits`.
    pub(crate) fn is_at_most_one(self, fits: impl FnOnce(&Record) -> bool) -> bool {
        let mut records = self.records();
        self.probe.is_none() && records.next().is_none_or(|it| records.next().is_none() && fits(it))
    }
}

#[derive(Default)]
pub(crate) struct Cases {
    kept: Slab<CaseIndex, KeptCase>,
    /// A case is young until the collector has called all of its words old.
    pub(crate) census: Census,
    /// Which cases rest on what, as [keys](On::key), so that an invalidation visits no others.
    dependents: BTreeSet<u128>,
}

impl Index<CaseIndex> for Cases {
    type Output = KeptCase;

    fn index(&self, case: CaseIndex) -> &KeptCase {
        &self.kept[case]
    }
}

impl Records for Cases {
    fn record(&self, case: CaseIndex) -> &Record {
        &self.kept[case].record
    }
}

impl Cases {
    pub(super) fn list(&self, first: Option<CaseIndex>) -> impl Iterator<Item = CaseIndex> {
        successors(first, |&case| self.kept[case].next_on_list)
    }

    pub(crate) fn all(&self, scope: Scope) -> impl Iterator<Item = CaseIndex> {
        self.census.positions(scope).map(CaseIndex::at)
    }

    pub(crate) fn resting_on(&self, on: On, words: RangeInclusive<u64>) -> Vec<CaseIndex> {
        let keys = self.dependents.range(on.key(*words.start(), 0)..);
        let keys = keys.take_while(|&&key| key <= on.key(*words.end(), u32::MAX as usize));
        keys.map(|&key| CaseIndex::at(key as u32 as usize)).collect()
    }

    /// Keeps a case for its table, or else at the end of the `list` that starts there.
    pub(super) fn add(&mut self, kept: KeptCase, list: &mut Option<CaseIndex>) -> CaseIndex {
        let case = self.kept.insert(kept);
        self.census.add(case);
        self.kept[case].each_key(case, |key| _ = self.dependents.insert(key));
        if self.kept[case].table.is_none() {
            *self.link_to(None, list) = Some(case);
        }
        case
    }

    pub(super) fn remove(&mut self, case: CaseIndex, list: &mut Option<CaseIndex>) -> KeptCase {
        if self.kept[case].table.is_none() {
            *self.link_to(Some(case), list) = self.kept[case].next_on_list;
        }
        self.census.remove(case);
        self.kept[case].each_key(case, |key| _ = self.dependents.remove(&key));
        self.kept.remove(case)
    }

    /// The link of `list` that points to `case`, or with `None` its end.
    fn link_to<'a>(
        &'a mut self,
        case: Option<CaseIndex>,
        list: &'a mut Option<CaseIndex>,
    ) -> &'a mut Option<CaseIndex> {
        let previous = self.list(*list).find(|&it| self.kept[it].next_on_list == case);
        previous.map_or(list, |previous| &mut self.kept[previous].next_on_list)
    }

    /// Gives a case another record, or other validity words.
    pub(crate) fn change(&mut self, case: CaseIndex, change: impl FnOnce(&mut KeptCase)) {
        self.kept[case].each_key(case, |key| _ = self.dependents.remove(&key));
        change(&mut self.kept[case]);
        self.kept[case].each_key(case, |key| _ = self.dependents.insert(key));
    }

    pub(super) fn heap_bytes(&self) -> usize {
        // An `Arc` starts with two counts, and a B-tree's nodes are about half full.
        self.kept.heap_bytes(|it| size_of::<(Record, [usize; 2])>() + size_of_val(&*it.validity))
            + self.census.heap_bytes()
            + 2 * self.dependents.len() * size_of::<u128>()
    }

    /// Checks that the cases are exactly those that are `in_use`, and that each can be invalidated.
    pub(crate) fn verify(&self, mut in_use: Vec<CaseIndex>) {
        in_use.sort_unstable();
        let mut keys = BTreeSet::new();
        in_use.iter().for_each(|&it| self.kept[it].each_key(it, |key| _ = keys.insert(key)));
        assert!(self.dependents == keys, "a dependent is stale");
        assert!(self.all(Scope::All).eq(in_use), "a case is lost or left over");
    }
}
