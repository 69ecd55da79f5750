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
        let mut held: Vec<Reference> = self.sites.cases.dependents.references(scope).collect();
        // Words that wait to be released have to move too. Usually there are none.
        let mut waiting: FxHashSet<Reference> =
            self.grace.words().flat_map(|it| it.clone()).collect();
        held.iter().for_each(|it| _ = waiting.is_empty() || waiting.remove(it));
        held.extend(waiting);
        held
    }

    /// Carries out the collector's verdicts. Later young visits leave out what it has called `old`.
    pub(crate) fn end_visit(
        &mut self,
        scope: Scope,
        moves: &Moves,
        old: &[Reference],
    ) -> Result<(), Error> {
        old.iter().for_each(|&it| self.sites.cases.dependents.set_young(it, false));
        let done = self.change_sites(Goal::Withdraw, Some(Cause::Collection), |engine, changes| {
            engine.follow(scope, moves, changes)
        });
        if old.iter().any(|it| matches!(it, Reference::Name(_))) {
            self.sites.age();
        }
        done
    }

    /// Has every case that calls `old` call `new`. New stubs are built before the old ones are left, so
    /// no site misses.
    pub(crate) fn retarget(&mut self, old: usize, new: usize) -> Result<(), Error> {
        if new == 0 {
            return Err(Error::Refused(Reason::InvalidCase("the target is null")));
        }
        let mut moves = Moves::default();
        moves.add(Reference::Target(old), Some(new as u64));
        // The new target takes this age, and it is young for all that we know.
        self.sites.cases.dependents.set_young(Reference::Target(old), true);
        self.change_sites(Goal::Publish, None, |engine, changes| {
            engine.follow(Scope::All, &moves, changes)
        })
    }

    /// Changes the sites and the cases that hold a word which has moved or died, and no others.
    fn follow(&mut self, scope: Scope, moves: &Moves, changes: &mut Changes) {
        let dependents = &self.sites.cases.dependents;
        let age =
            |(old, now): (Reference, Option<u64>)| Some((old.at(now?), dependents.is_young(old)));
        let mut ages: Vec<(Reference, bool)> = moves.all().filter_map(age).collect();

        let has_names = moves.all().any(|(it, _)| matches!(it, Reference::Name(_)));
        let mut cases = if has_names { self.move_names(scope, moves, changes) } else { Vec::new() };
        let dependents = &self.sites.cases.dependents;
        cases.extend(moves.all().flat_map(|(it, _)| dependents.cases(On::Reference(it))));
        cases.sort_unstable();
        cases.dedup();
        self.move_cases(cases, moves, changes);

        // A word keeps its age as it moves. If a young one and an old one become the same, that is young.
        ages.sort_unstable_by_key(|&(_, is_young)| is_young);
        ages.into_iter()
            .for_each(|(it, is_young)| self.sites.cases.dependents.set_young(it, is_young));
    }

    /// Renames sites, and disables those whose name is dead. Gives the cases on the lists of the former.
    fn move_names(&mut self, scope: Scope, moves: &Moves, changes: &mut Changes) -> Vec<CaseIndex> {
        let now = |site: &Site| moves.now(Reference::Name(site.name)).map(Name);
        let named = self.sites.all(scope).filter(|it| it.holds_name() && now(it) != Some(it.name));
        let mut cases = Vec::new();
        for site in named.collect::<Vec<_>>() {
            match now(&site) {
                None => self.reset(site.id, true, changes),
                // A row repeats the name. Any other site changes only if its cases do.
                Some(_) if !site.row.is_null() => self.touch(site.id, 0, changes),
                Some(_) => {}
            }
            self.sites.rename(&self.sites.site(site.id), now(&site));
            cases.extend(self.sites.list(site.id).map(|(case, _)| case));
        }
        cases
    }

    /// Gives each of `cases` its new words, or drops it if one of them is dead.
    fn move_cases(&mut self, cases: Vec<CaseIndex>, moves: &Moves, changes: &mut Changes) {
        let mut taken_out = Vec::new();
        for case in cases {
            let Some(record) = self.sites.cases[case].record.moved(&self.layout, moves) else {
                self.drop_case(case, changes);
                continue;
            };
            let table = self.sites.cases[case].table();
            self.owner_of(case).inspect(|&owner| self.touch(owner, 0, changes));
            let new = self.sites.cases.add_after(case, record);
            self.take_out(case);
            taken_out.extend(table.map(|table| (table, new)));
        }
        // What has been dropped so far still has its old words.
        for words in self.grace.words().chain([&mut self.dropped]) {
            *words = words.iter().filter_map(|&it| Some(it.at(moves.now(it)?))).collect();
        }
        // All leave their tables before any returns, because one may move to another's old word.
        self.sites.tables.rename(moves);
        taken_out.into_iter().for_each(|(table, case)| _ = self.insert_in_table(table, case));
    }
}
