//! Sites joining and leaving the megamorphic tables, and the cases that they keep there.

use super::Engine;
use super::grace::Garbage;
use crate::case::{Record, Reference, Validity};
use crate::site::{On, Site, SiteId};
use crate::slab::CaseIndex;
use crate::table::TableId;

impl Engine {
    /// Moves the cases of a site that has too many. Says whether its newest took another's place.
    pub(super) fn move_to_table(&mut self, site: &Site) -> bool {
        let mut cases: Vec<(Record, Vec<Validity>)> = Vec::new();
        while let Some(case) = self.find_listed(site.id, |_| true) {
            cases.push((self.sites.cases[case].record, self.sites.cases.validity(case)));
            self.take_out(case);
        }
        self.sites.join_table(site, self.has_callee(site));
        cases.iter().fold(false, |_, (record, validity)| self.add_to_table(site, record, validity))
    }

    /// Has the site keep its cases to itself from now on.
    pub(super) fn make_private(&mut self, site: &Site) {
        if self.sites.table(site).is_some_and(|(table, _)| !table.is_private) {
            self.leave_table(site);
            self.sites.make_private(site.id);
            self.sites.join_table(site, self.has_callee(site));
        }
        self.sites.make_private(site.id);
    }

    /// Drops the cases that no other site of the table can use, and lets their column go.
    pub(super) fn leave_table(&mut self, site: &Site) {
        let Some((id, filed_under)) = self.sites.table(site) else { return };
        let is_last = self.sites.tables.get(id).columns.has_one_site(site.name.0);
        let own = match id.is_private {
            true => Some(On::Site(filed_under)),
            false => is_last.then_some(On::Reference(Reference::Name(site.name))),
        };
        let cases = &self.sites.cases;
        let resting = own.into_iter().flat_map(|on| cases.dependents.cases(on));
        let unused: Vec<CaseIndex> = resting.filter(|&it| cases[it].table() == Some(id)).collect();
        unused.into_iter().for_each(|case| self.forget(case));
        if let Some(column) = self.sites.tables.open(id).columns.remove_site(site.name.0) {
            self.grace.retire(Garbage::Column(id, column));
        }
    }

    /// Keeps a case of a megamorphic site. Says whether it took the place of a different one.
    pub(super) fn add_to_table(
        &mut self,
        site: &Site,
        record: &Record,
        words: &[Validity],
    ) -> bool {
        let Some((id, _)) = self.sites.table(site) else { return false };
        let case = self.sites.add_case(site, record, words);
        let has_replaced = self.insert_in_table(id, case);
        if let Some(cases) = self.sites.tables.open(id).grow(&self.sites.cases) {
            cases.into_iter().for_each(|case| _ = self.insert_in_table(id, case));
            let uses_it =
                |&it: &SiteId| self.sites.table(&self.sites.site(it)).is_some_and(|it| it.0 == id);
            // This site is published next. Any other that cannot have a new probe now gets one when it misses.
            let others = self.sites.warm().filter(|&it| it != site.id).filter(uses_it);
            self.rewrite(&others.collect::<Vec<_>>());
        }
        has_replaced
    }

    /// Lets readers find a case that is kept for this table. Says whether it took the place of a
    /// different one.
    pub(super) fn insert_in_table(&mut self, id: TableId, case: CaseIndex) -> bool {
        let record = self.sites.cases[case].record;
        let old = self.sites.tables.get(id).find(&record.selector(), &self.sites.cases);
        let differs = old.is_some_and(|old| self.sites.cases[old].record != record);
        old.into_iter().for_each(|old| self.forget(old));
        let evicted = self.sites.tables.open(id).insert(case, &self.sites.cases);
        evicted.into_iter().for_each(|evicted| self.forget(evicted));
        differs
    }

    /// Drops a case. If it was on a list, its site has yet to be updated.
    pub(super) fn forget(&mut self, case: CaseIndex) {
        self.release(&{ self.sites.cases[case].record });
        self.take_out(case);
    }

    /// Takes a case out of its list or its table, and frees its record once no reader can be in that.
    #[inline]
    pub(super) fn take_out(&mut self, case: CaseIndex) {
        let is_published = self.sites.is_published(case);
        self.sites.remove_case(case);
        match is_published {
            true => self.grace.retire(Garbage::Case(case)),
            false => self.sites.cases.kept.free(case),
        }
    }
}
