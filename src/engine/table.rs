//! Teaching the megamorphic table, and having its sites follow as it grows and slows down.
//!
//! A hit is never counted, so a site that keeps missing cannot tell whether probing pays. Now and then
//! it *rests* instead: it leaves its stub, and every access misses. Its attempts are then a fair sample
//! of its receivers, and it wakes when the table has had several of them in a row.

use super::Engine;
use super::invalidate::unmoved;
use crate::code::Withdrawal;
use crate::dependents::Dependency;
use crate::model::{Case, EventKind, Pace, Place, Reason, Record, Selector, SiteId, Validity};
use crate::sites::Embedding;

impl Engine {
    /// At one miss in how many the site may teach its table: 1 if it has a list.
    #[inline]
    pub(super) fn table_period(&self, site: SiteId) -> u64 {
        let is_listed = self.sites.cases(site).is_some();
        let period = if is_listed { 1 } else { self.tables.period(self.sites.table(site)) };
        match self.sites[site].embedding {
            Embedding::Code(at) if period > 1 => self.code.misses_worth(at, period),
            _ => period,
        }
    }

    pub(super) fn find_in_table(&self, site: SiteId, of: Selector) -> Option<&Record> {
        let of = Selector { site: self.sites.filed_under(site), ..of };
        self.tables.find(self.sites.table(site), &of)
    }

    /// Drops the entries that serve `site` alone. Call it before the site is cleared.
    pub(super) fn drop_private_entries(&mut self, site: SiteId) {
        if self.sites.table(site).is_private {
            self.tables.invalidate(Some(Dependency::Site(site.number())), &mut self.grace);
        }
    }

    /// Moves the cases of a site that has too many. Says whether its newest took another's place.
    pub(super) fn move_to_table(&mut self, site: SiteId) -> bool {
        // Code that could not be withdrawn may still read any row.
        if self.overdue.is_empty() {
            let (sites, table) = (&self.sites, self.sites.table(site));
            let names = sites.users_of(table).map(|user| sites[user].name);
            self.tables.sweep_rows(table, sites.warm_count(), names, &mut self.grace);
        }
        let moved = self.sites.move_to_table(site).into_iter();
        moved.fold(false, |_, (record, cells)| self.add_to_table(site, record, &cells))
    }

    /// Has a site rest, if it probes the table and has been set back or slowed.
    #[cold]
    pub(super) fn try_resting(&mut self, site: SiteId) {
        let probes = self.sites.cases(site).is_none() && !self.sites.is_resting(site);
        if probes && self.pace(site) != Pace::FULL {
            self.sites.rest(site, self.tables.period(self.sites.table(site)));
            let failure = self.withdraw_one(site).err();
            self.note(site, |address| EventKind::Rewrite { address, failure });
        }
    }

    /// Teaches the table a case of one of its sites. Says too whether it took another's place.
    pub(super) fn teach_table(
        &mut self,
        site: SiteId,
        record: &Record,
        case: &Case,
    ) -> (Result<Place, Reason>, bool) {
        if !case.is_for_any_site && !self.sites.table(site).is_private {
            self.sites.make_private(site);
            // If this fails, the site finds only shared cases, which are right, and `publish` tries again.
            _ = self.withdraw_one(site);
        }
        let rests = self.sites.is_resting(site);
        let was_known = rests && self.find_in_table(site, record.selector()).is_some();
        let recomputed = self.add_to_table(site, *record, &case.validity);
        if rests && !was_known {
            self.sites.rest(site, self.tables.period(self.sites.table(site)));
        }
        let wakes = was_known && self.sites.count_known_case(site);
        let is_ready = !wakes && self.is_published(site);
        (if is_ready { Ok(Place::Table) } else { self.publish(site, record, false) }, recomputed)
    }

    /// Says whether the case took another's place.
    fn add_to_table(&mut self, site: SiteId, record: Record, cells: &[Validity]) -> bool {
        let table = self.sites.table(site);
        let record = Record { site: self.sites.filed_under(site), ..record };
        let recomputed = self.tables.insert(table, record, cells, &mut self.grace);
        let (held, lost) = self.tables.held_and_lost(table);
        let period = self.sites.table_period(held, lost);
        if period != self.tables.period(table) {
            self.tables.set_period(table, period);
            // Each has a copy of its table's pace.
            self.shortcuts.withdraw_all(&mut self.grace);
        }
        if self.tables.grow(table, &mut self.grace) {
            let users: Vec<SiteId> = self.sites.users_of(table).collect();
            // A stub that stays finds nothing, and is replaced when its site misses.
            self.withdraw(users.into_iter(), unmoved, Withdrawal::default());
        }
        recomputed
    }
}
