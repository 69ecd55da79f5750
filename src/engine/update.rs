//! Having a site's row, its code or cell, and its pace follow what it knows.

use smallvec::SmallVec;

use super::Engine;
use super::grace::Garbage;
use crate::case::{Reason, Record};
use crate::cell::{Contents, Published};
use crate::site::{DeadCode, Embedding, Goal, Location, Pace, Prices, Readers, Row, Site, SiteId};
use crate::slab::Scope;
use crate::trace::{EventKind, Phase};

/// A failure costs a lookup, which may be dear.
const PRICE_OF_FAILURE: u8 = 6;

/// The sites that an update wrote to or failed at, each with its failure if it had one. A site can come
/// twice: once for a stub that could not be built, and once for the rest of its change.
pub(super) type Written = SmallVec<[(SiteId, Option<Reason>); 1]>;

impl Engine {
    /// Updates `sites`, each of which comes once. All their code is written in one batch.
    pub(super) fn update(&mut self, sites: &[SiteId], goal: Goal) -> Written {
        let mut written = Written::new();
        sites.iter().for_each(|&id| self.plan(&self.sites.site(id), goal, &mut written));
        self.commit(&mut written);
        sites.iter().for_each(|&id| self.update_pace(id));
        written
    }

    /// Updates the site's row, and its cell. Its code waits for [`commit`](Self::commit).
    pub(super) fn plan(&mut self, site: &Site, goal: Goal, written: &mut Written) {
        match site.embedding {
            Embedding::Code(at) => self.plan_code(site, at, goal, written),
            Embedding::Cell(_) if site.is_placeholder => {}
            Embedding::Cell(_) => self.update_cell(site, goal, written),
        }
    }

    #[inline(never)]
    fn plan_code(&mut self, site: &Site, at: Location, goal: Goal, written: &mut Written) {
        let mut known = self.sites.known(site);
        if known.needs_row(|only| self.code.has_room(at, only).is_ok()) {
            self.publish_row(site);
            known = self.sites.known(site);
        }
        let readers = self.readers(site.id);
        if let Err(reason) = self.code.plan(at, goal, known, readers) {
            written.push((site.id, Some(reason)));
        }
    }

    #[inline]
    pub(super) fn commit(&mut self, written: &mut Written) {
        let others_may_run = self.grace.others_may_run();
        self.code.commit(others_may_run, |updated| {
            let site = updated.site;
            if let Some(stub) = updated.unused_stub {
                self.grace.retire(Garbage::Code(DeadCode::Stub(stub)));
            }
            if updated.has_emptied && others_may_run {
                *self.draining.entry(site).or_default() += 1;
                self.grace.retire(Garbage::InlineCase(site));
            }
            self.overdue.remove(&site);
            self.overdue.extend(updated.is_in_doubt.then_some(site));
            written.push((site, updated.failure));
        });
    }

    /// Puts all that one site knows into its code or its cell. Its pace has yet to follow.
    #[inline]
    pub(super) fn publish(&mut self, site: &Site) -> Result<(), Reason> {
        // A site that leads to its table has nothing to write for one more case there.
        let is_current = |row: &Row| row.shows(self.sites.known(site));
        let was_complete =
            site.pace().uses_table && !site.pace().lacks_code && self.overdue.is_empty();
        if was_complete && self.sites.row(site.id).is_some_and(is_current) {
            return Ok(());
        }
        let mut written = Written::new();
        self.plan(site, Goal::Publish, &mut written);
        self.commit(&mut written);
        written.iter().find_map(|&(_, failure)| failure).map_or(Ok(()), Err)
    }

    #[inline]
    fn readers(&self, site: SiteId) -> Readers {
        match self.grace.others_may_run() {
            false => Readers::None,
            true if self.draining.contains_key(&site) => Readers::InOldCase,
            true => Readers::Running,
        }
    }

    #[inline(never)]
    pub(super) fn publish_row(&mut self, site: &Site) {
        if let Some(old) = self.sites.publish_row(site) {
            self.grace.retire(Garbage::Row(old));
        }
    }

    /// What the cell of `site` is to hold. The site's row is up to date.
    pub(super) fn cell_contents(&self, site: &Site) -> Contents {
        self.cells.wanted(site.kind, self.sites.known(site))
    }

    #[inline]
    fn update_cell(&mut self, site: &Site, goal: Goal, written: &mut Written) {
        let _timer = (goal == Goal::Publish).then(|| self.stats.time(Phase::Patch));
        let (known, readers) = (self.sites.known(site), self.readers(site.id));
        let mut wanted = self.cells.wanted(site.kind, known);
        if known.needs_row(|_| matches!(wanted, Contents::Case(_))) {
            self.publish_row(site);
            wanted = self.cell_contents(site);
        }
        match self.cells.publish(site, &wanted, readers) {
            Published::Unchanged => return,
            Published::Emptied if readers != Readers::None => {
                *self.draining.entry(site.id).or_default() += 1;
                self.grace.retire(Garbage::InlineCase(site.id));
                // The library serves the cell meanwhile, and finds even one case only in a row.
                self.publish_row(site);
            }
            Published::Emptied | Published::Filled => {}
        }
        written.push((site.id, None));
    }

    /// Tells misses how often the site is to try, and what the engine has to hear of.
    #[inline]
    pub(super) fn update_pace(&mut self, id: SiteId) {
        // Learning a case that is only data costs a few misses. But a shared cache's lock may be busy.
        let loss = if self.grace.is_shared { 5 } else { 0 };
        let of_data = Prices { loss, failure: PRICE_OF_FAILURE };
        let pace = match self.sites.directory.is_cell(id) {
            true => self.sites.pace(id, of_data),
            false => self.pace_in_code(id, of_data),
        };
        self.sites.directory.set_pace(id, pace);
    }

    #[inline(never)]
    fn pace_in_code(&mut self, id: SiteId, of_data: Prices) -> Pace {
        let site = self.sites.site(id);
        let Embedding::Code(at) = site.embedding else { unreachable!("the site is a cell") };
        let lacks_code = self.lacks_code(&site);
        let prices = self.code.prices(at, of_data, !self.sites.uses_table(id) || lacks_code);
        let mut pace = Pace { lacks_code, ..self.sites.pace(id, prices) };
        if self.code.has_fallback(at) {
            // Such a site counts its wait down in its own code, so a miss that comes here has waited.
            let longest = prices.loss.max(prices.failure);
            let wait = if self.sites.is_warming_up(id) { 0 } else { pace.wait.min(longest) };
            self.code.skip_to_fallback(at, self.sites.directory.draw_turn(id).misses_to_skip(wait));
            let wait = if pace.wait == Pace::NEVER { Pace::NEVER } else { 0 };
            pace = Pace { wait, is_settled: false, reports_all: true, ..pace };
        }
        pace
    }

    /// Whether the site knows a case that its code does not hold, and that a miss could put there.
    #[inline]
    pub(super) fn lacks_code(&self, site: &Site) -> bool {
        let Embedding::Code(at) = site.embedding else { return false };
        let has_to_wait = || self.draining.contains_key(&site.id) && self.code.awaits_routine(at);
        !self.code.holds_all(at, self.sites.known(site)) && !has_to_wait()
    }

    /// A grace period has ended for each of `sites`. What had to wait for the last one goes inline now.
    pub(super) fn refill(&mut self, mut sites: Vec<SiteId>) {
        sites.retain(|site| {
            let periods_left = self.draining.remove(site).map_or(0, |periods| periods - 1);
            self.draining.extend((periods_left > 0).then_some((*site, periods_left)));
            periods_left == 0 && self.sites.get(*site).is_some()
        });
        self.rewrite(&sites);
    }

    /// Publishes sites for a reason other than a miss of theirs, and logs each write and each failure.
    pub(super) fn rewrite(&mut self, sites: &[SiteId]) {
        for (site, failure) in self.update(sites, Goal::Publish) {
            self.log_event(site, |address| EventKind::Rewrite { address, failure });
        }
    }

    /// Says why, if `record` is no case that the site could hold inline.
    pub(super) fn has_room(&self, site: &Site, record: &Record) -> Result<(), Reason> {
        match site.embedding {
            Embedding::Code(at) => self.code.has_room(at, record),
            Embedding::Cell(_) => self.cells.fit(site.kind, record).map(drop),
        }
    }

    /// Says why, if the site does not hold `record` inline.
    pub(super) fn is_inline(&self, site: &Site, record: &Record) -> Result<(), Reason> {
        if record.op.is_accessor() && self.sites.counter(site.id).is_some() {
            return Err(Reason::Accessor);
        } else if let Embedding::Code(at) = site.embedding {
            return self.code.is_inline(at, record);
        }
        match (self.cells.contents(site), self.cells.fit(site.kind, record)?) {
            (Contents::Case(held), case) if held == case => Ok(()),
            _ if self.draining.contains_key(&site.id) => Err(Reason::InlineInUse),
            _ => Err(Reason::InlineTaken),
        }
    }

    /// Panics unless lists, tables, dependents, rows, code and cells agree.
    pub(crate) fn verify(&self) {
        let mut in_use = self.sites.tables.verify(&self.sites.cases);
        for site @ Site { id, .. } in self.sites.all(Scope::All) {
            in_use.extend(self.sites.list(id).map(|(case, _)| case));
            let known = self.sites.known(&site);
            let has_its_row = self.sites.row(id).map(|row| row.shows(known));
            let is_current = has_its_row.unwrap_or(known.is_at_most_one(|_| true));
            assert!(is_current, "the row of {id} is stale");
            match site.embedding {
                Embedding::Code(_) if self.overdue.contains(&id) => {}
                Embedding::Code(at) => self.code.verify(at, known),
                Embedding::Cell(_) if site.is_placeholder => {}
                Embedding::Cell(_) => {
                    let held = self.cells.contents(&site);
                    let waits = held == Contents::Nothing && self.draining.contains_key(&id);
                    assert!(waits || held == self.cell_contents(&site), "the cell {id} is stale");
                }
            }
        }
        let named = self.sites.all(Scope::All).filter(Site::holds_name);
        self.sites.cases.verify(in_use, named.map(|site| site.name));
    }
}
