//! Every case of a cache, each kept once, be it on a site's list or in a table.
//!
//! Rows and tables point to these records, and code and cells copy their operands.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::iter::successors;
use std::ops::Index;

use rustc_hash::FxHashMap;

use super::dependents::{Dependents, On};
use super::pool::Pool;
use crate::case::{Layout, Name, Record, Reference, Validity};
use crate::slab::{CaseIndex, LinkIndex};
use crate::table::{Probe, Records, TableId};

/// Where a case is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    List,
    /// On the list of a keyed site. It may be for any name, and not for the site's own.
    KeyedList,
    Table(TableId),
    /// It has been removed, but readers may still be in its record.
    Gone,
}

/// Other threads read its record, so the rest changes through shared references.
pub(crate) struct KeptCase {
    pub(crate) record: Record,
    /// The position of the site that learnt it. If the case is in a table, that site may have gone since.
    pub(crate) site: u32,
    place: Cell<Place>,
    pub(super) next_on_list: Cell<Option<CaseIndex>>,
    links: Cell<Option<LinkIndex>>,
}

impl KeptCase {
    #[inline]
    pub(super) fn new(record: Record, site: u32, place: Place) -> Self {
        Self { record, site, place: place.into(), next_on_list: None.into(), links: None.into() }
    }

    #[inline]
    pub(crate) fn table(&self) -> Option<TableId> {
        if let Place::Table(table) = self.place.get() { Some(table) } else { None }
    }

    /// The position of the site whose list it is on.
    #[inline]
    pub(crate) fn list_owner(&self) -> Option<usize> {
        self.table().is_none().then_some(self.site as usize)
    }

    /// Gives `each` all that the case rests on, but for its validity words.
    #[inline(always)]
    fn each_word(&self, layout: &Layout, mut each: impl FnMut(On)) {
        self.record.each_reference(layout, |reference| {
            // The site holds that name.
            if !matches!((reference, self.place.get()), (Reference::Name(_), Place::List)) {
                each(On::Reference(reference));
            }
        });
        if self.table().is_some_and(|table| table.is_private) {
            each(On::Site(self.record.site));
        }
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
    /// The address of its row, or 0.
    pub(crate) row: usize,
    /// Where a routine finds the site's row, if the site has a row that suits one.
    pub(crate) base_of_rows: Option<usize>,
    /// The address of its count of slow hits, if it has one.
    pub(crate) counter: Option<usize>,
}

impl<'a> Known<'a> {
    /// Oldest first.
    #[inline]
    pub(crate) fn records(self) -> impl Iterator<Item = &'a Record> {
        self.all.list(self.first).map(|(_, kept)| &kept.record)
    }

    /// Most sites only ever have one case, which `fits` inline, and need no row. One that has a row keeps it.
    #[inline]
    pub(crate) fn needs_row(self, fits: impl FnOnce(&Record) -> bool) -> bool {
        self.row != 0 || !self.is_at_most_one(fits)
    }

    /// Whether there is nothing, or just one case that `fits`.
    #[inline]
    pub(crate) fn is_at_most_one(self, fits: impl FnOnce(&Record) -> bool) -> bool {
        let mut records = self.records();
        self.probe.is_none() && records.next().is_none_or(|it| records.next().is_none() && fits(it))
    }
}

pub(crate) struct Cases {
    pub(crate) layout: Layout,
    pub(crate) kept: Pool<CaseIndex, KeptCase>,
    pub(crate) dependents: Dependents,
}

impl Index<CaseIndex> for Cases {
    type Output = KeptCase;

    #[inline]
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
    pub(super) fn new(layout: Layout) -> Self {
        Self { layout, kept: Pool::default(), dependents: Dependents::default() }
    }

    #[inline]
    pub(super) fn list(
        &self,
        first: Option<CaseIndex>,
    ) -> impl Iterator<Item = (CaseIndex, &KeptCase)> {
        let with_case = |case: CaseIndex| (case, &self.kept[case]);
        successors(first.map(with_case), move |(_, kept)| kept.next_on_list.get().map(with_case))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = CaseIndex> {
        self.kept.numbers().filter(|&case| self.kept[case].place.get() != Place::Gone)
    }

    pub(crate) fn validity(&self, case: CaseIndex) -> Vec<Validity> {
        let words = self.dependents.words(self.kept[case].links.get());
        words.filter_map(|on| if let On::Validity(word) = on { Some(word) } else { None }).collect()
    }

    /// Keeps a case, which no list or table leads to yet.
    #[inline]
    pub(super) fn add(&mut self, kept: KeptCase, validity: &[Validity]) -> CaseIndex {
        let (case, _) = self.kept.add(kept);
        self.set_validity(case, validity);
        case
    }

    /// Has the case rest on these validity words, in place of any others.
    #[inline]
    pub(crate) fn set_validity(&mut self, case: CaseIndex, validity: &[Validity]) {
        let (kept, mut links) = (&self.kept[case], None);
        let mut link = |on: On| links = Some(self.dependents.link(case, on, links));
        kept.each_word(&self.layout, &mut link);
        validity.iter().rev().for_each(|&word| link(On::Validity(word)));
        self.dependents.unlink(kept.links.replace(links));
    }

    /// Keeps a case that is like `old` but for its record. If `old` is on a list, the new case follows it.
    pub(crate) fn add_after(&mut self, old: CaseIndex, record: Record) -> CaseIndex {
        let kept = KeptCase::new(record, self.kept[old].site, self.kept[old].place.get());
        let new = self.add(kept, &self.validity(old));
        self.kept[new].next_on_list.set(self.kept[old].next_on_list.replace(Some(new)));
        new
    }

    /// No list or table leads to the case any more. Its record stays until it is [freed](Pool::free).
    #[inline]
    pub(super) fn remove(&mut self, case: CaseIndex) {
        let kept = &self.kept[case];
        kept.place.set(Place::Gone);
        self.dependents.unlink(kept.links.take());
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.kept.heap_bytes(|_| 0) + self.dependents.heap_bytes()
    }

    /// Checks that the cases are exactly those that are `in_use`, and that each can be invalidated. `names`
    /// are those of the sites.
    pub(crate) fn verify(&self, mut in_use: Vec<CaseIndex>, names: impl Iterator<Item = Name>) {
        let mut words: FxHashMap<On, (usize, u32)> = FxHashMap::default();
        for &case in &in_use {
            let mut count = |on: On| words.entry(on).or_default().0 += 1;
            self.kept[case].each_word(&self.layout, &mut count);
            self.validity(case).into_iter().map(On::Validity).for_each(count);
        }
        names.for_each(|it| words.entry(On::Reference(Reference::Name(it))).or_default().1 += 1);
        self.dependents.verify(&words);
        let mut all: Vec<CaseIndex> = self.all().collect();
        all.sort_unstable();
        in_use.sort_unstable();
        assert!(all == in_use, "a case is lost or left over");
    }
}
