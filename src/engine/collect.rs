//! Following words of the VM's that move or die: in a collection, or as a call's target is replaced.

use rustc_hash::FxHashSet;

use super::Engine;
use super::invalidate::Changes;
use crate::case::{Moves, Name, Reason, Reference};
use crate::error::Error;
use crate::site::{Goal, On, Site};
use crate::slab::{CaseIndex, Scope};
use crate::trace::Cause;

impl Engine {
    /// Starts a collection, and gives each distinct word of the VM's that the cache holds. A case
    /// that was looked up earlier is stale from now on, since its words would not be shown.
    pub(crate) fn begin_visit(&mut self, scope: Scope) -> Vec<Reference> {
        self.sites.directory.advance_epoch();
        let (cases, mut seen) = (&self.sites.cases, FxHashSet::default());
        let names = self.sites.all(scope).filter(Site::holds_name);
        let names = names.map(|site| Reference::Name(site.name));
        let in_cases = cases.all(scope).flat_map(|it| cases[it].record.references(&self.layout));
        names.chain(in_cases).filter(|&it| seen.insert(it)).collect()
    }

    /// Carries out the collector's verdicts.
    pub(crate) fn end_visit(&mut self, scope: Scope, moves: &Moves) -> Result<(), Error> {
        self.change_sites(Goal::Withdraw, Some(Cause::Collection), |engine, changes| {
            if !moves.is_empty() {
                engine.move_names(scope, moves, changes);
                engine.move_cases(engine.sites.cases.all(scope).collect(), moves, changes);
            }
        })
    }

    /// Leaves out of later young visits whatever holds nothing but `old`.
    pub(crate) fn age(&mut self, old: &FxHashSet<Reference>) {
        let has_old_name = |it: &Site| !it.holds_name() || old.contains(&Reference::Name(it.name));
        let sites: Vec<Site> = self.sites.all(Scope::Young).filter(has_old_name).collect();
        sites.iter().for_each(|site| self.sites.census.make_old(site.id));
        for case in self.sites.cases.all(Scope::Young).collect::<Vec<_>>() {
            if self.sites.cases[case].record.references(&self.layout).all(|it| old.contains(&it)) {
                self.sites.cases.census.make_old(case);
            }
        }
    }

    /// Has every case that calls `old` call `new`. New stubs are built before the old ones are left, so
    /// no site misses.
    pub(crate) fn retarget(&mut self, old: usize, new: usize) -> Result<(), Error> {
        if new == 0 {
            return Err(Error::Refused(Reason::InvalidCase("the target is null")));
        }
        let mut moves = Moves::default();
        moves.add(Reference::Target(old), Some(new as u64));
        self.change_sites(Goal::Publish, None, |engine, changes| {
            let callers = engine.sites.cases.resting_on(On::Target, old as u64..=old as u64);
            // The new target is young, for all that we know.
            callers.iter().for_each(|&case| engine.sites.cases.census.add(case));
            engine.move_cases(callers, &moves, changes);
        })
    }

    /// Renames sites, and disables those whose name is dead.
    fn move_names(&mut self, scope: Scope, moves: &Moves, changes: &mut Changes) {
        let now = |site: &Site| moves.now(Reference::Name(site.name));
        let named =
            self.sites.all(scope).filter(|it| it.holds_name() && now(it) != Some(it.name.0));
        for site in named.collect::<Vec<_>>() {
            match now(&site) {
                None => self.reset(site.id, true, changes),
                // A row repeats the name. Any other site changes only if its cases do.
                Some(_) if !site.row.is_null() => _ = self.touch(site.id, changes),
                Some(_) => {}
            }
            let name = now(&site).map_or(site.name, Name);
            self.sites.write(&Site { name, is_nameless: now(&site).is_none(), ..site });
        }
    }

    /// Gives each of `cases` its new words, or drops it if one of them is dead.
    fn move_cases(&mut self, cases: Vec<CaseIndex>, moves: &Moves, changes: &mut Changes) {
        let mut taken_out = Vec::new();
        for case in cases {
            let kept = &self.sites.cases[case];
            match kept.record.moved(&self.layout, moves) {
                None => self.drop_case(case, changes),
                Some(record) if record == *kept.record => {}
                Some(record) => {
                    match kept.table {
                        Some(table) => taken_out.push((table, case)),
                        None => _ = self.touch(kept.site, changes),
                    }
                    self.remove_from_table(case);
                    self.sites.cases.change(case, |kept| kept.record = record.into());
                }
            }
        }
        // All leave their tables before any returns, because one may move to another's old word.
        self.tables.rename(moves);
        taken_out.into_iter().for_each(|(table, case)| _ = self.insert_in_table(table, case));
    }
}
