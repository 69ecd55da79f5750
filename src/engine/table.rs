//! Sites joining and leaving the megamorphic tables, and the cases that they keep there.

use super::Engine;
use super::grace::Garbage;
use crate::case::{Record, Validity};
use crate::site::{KeptCase, On, Site, SiteId};
use crate::slab::CaseIndex;
use crate::table::TableId;

impl Engine {
    /// Moves the cases of a site that has too many. Says whether its newest took another's place.
    pub(super) fn move_to_table(&mut self, site: &Site) -> bool {
        let listed: Vec<CaseIndex> = self.sites.list(site.id).collect();
        let cases: Vec<KeptCase> = listed.iter().map(|&it| self.sites.remove_case(it)).collect();
        self.join_table(site);
        cases.iter().fold(false, |_, it| self.add_to_table(site, *it.record, &it.validity))
    }

    /// Has the site keep its cases to itself from now on.
    pub(super) fn make_private(&mut self, site: &Site) {
        if self.sites.table(site).is_some_and(|(table, _)| !table.is_private) {
            self.leave_table(site);
            self.sites.make_private(site.id);
            self.join_table(site);
        }
        self.sites.make_private(site.id);
    }

    fn join_table(&mut self, site: &Site) {
        let id = self.sites.use_table(site);
        self.tables.open(id).add_site(site.name);
    }

    /// Drops the cases that no other site of the table can use, and lets their column go.
    pub(super) fn leave_table(&mut self, site: &Site) {
        let Some((id, filed_under)) = self.sites.table(site) else { return };
        let (name, number) = (site.name.0, u64::from(filed_under));
        let is_last = id.has_columns() && self.tables.get(id).columns.has_one_site(name);
        let unused = match id.is_private {
            true => self.sites.cases.resting_on(On::Site, number..=number),
            false if is_last => self.sites.cases.resting_on(On::Name, name..=name),
            false => Vec::new(),
        };
        for case in unused {
            if self.sites.cases[case].table == Some(id) {
                self.forget(case);
            }
        }
        if let Some(column) = self.tables.open(id).columns.remove_site(site.name.0) {
            self.grace.retire(Garbage::Column(id, column));
        }
    }

    /// Keeps a case of a megamorphic site. Says whether it took the place of a different one.
    pub(super) fn add_to_table(&mut self, site: &Site, record: Record, words: &[Validity]) -> bool {
        let Some((id, _)) = self.sites.table(site) else { return false };
        let case = self.sites.add_case(site, record, words);
        let has_replaced = self.insert_in_table(id, case);
        if let Some(cases) = self.tables.open(id).grow(&self.sites.cases) {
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
        let record = *self.sites.cases[case].record;
        let old = self.tables.get(id).find(&record.selector(), &self.sites.cases);
        let differs = old.is_some_and(|old| *self.sites.cases[old].record != record);
        old.into_iter().for_each(|old| self.forget(old));
        let evicted = self.tables.open(id).insert(case, &self.sites.cases);
        evicted.into_iter().for_each(|evicted| self.forget(evicted));
        differs
    }

    /// Keeps readers from finding a case, if it is in a table. Its record outlives them.
    pub(super) fn remove_from_table(&mut self, case: CaseIndex) {
        let kept = &self.sites.cases[case];
        if let Some(id) = kept.table {
            self.tables.open(id).remove(case, &kept.record);
            self.grace.retire(Garbage::Record(kept.record.clone()));
        }
    }

    /// Drops a case. If it was on a list, its site has yet to be updated.
    pub(super) fn forget(&mut self, case: CaseIndex) {
        self.remove_from_table(case);
        self.sites.remove_case(case);
    }
}
