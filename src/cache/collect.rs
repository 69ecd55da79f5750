//! Letting a collector keep, move or clear all that a cache holds.

use rustc_hash::{FxHashMap, FxHashSet};

use super::core::Core;
use super::dependents::Owner;
use super::invalidate::Change;
use super::policy::Progress;
use super::site::{Held, Life, Site};
use super::table::{Table, TableEntry};
use super::{Cache, Error, Host, Mode};
use crate::model::{
    Action, Cause, Key, Kind, Layout, Map, Name, Record, Reference, State, Validity,
};

/// What a collector has decided about a [`Reference`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It stays where it is.
    Keep,
    /// It is now this word.
    Move(u64),
    /// It is dead, so the cases that hold it are dropped. A site whose own name is cleared is
    /// disabled, and must not run again.
    Clear,
}

/// The verdicts other than `Keep`.
struct Verdicts(FxHashMap<Reference, Option<u64>>);

impl<H: Host> Cache<H> {
    /// Shows `visitor` each distinct map, name, holder and constant in code, cells and tables, and
    /// then applies its verdicts in one batch. It may be called from a miss, inside
    /// [`Host::perform`] or [`Host::call`].
    ///
    /// Not every word need be a pointer: constants, accessors and keys arrive as the VM gave them.
    ///
    /// To treat references as weak, call it after tracing. To treat some as strong, call it while
    /// tracing too. Each call is complete in itself, so a later one sees the moved words.
    ///
    /// # Safety
    /// Each [`Verdict::Move`] gives the same thing's new word. The visitor runs no site.
    pub unsafe fn visit(&self, visitor: impl FnMut(Reference) -> Verdict) -> Result<(), Error> {
        self.visit_stopped(visitor)
    }
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    pub(super) fn visit_stopped(
        &self,
        mut visitor: impl FnMut(Reference) -> Verdict,
    ) -> Result<(), Error> {
        let references: Vec<Reference> = self.step(|core| core.references());
        let verdict = |reference: Reference| match visitor(reference) {
            Verdict::Move(word) if word != reference.word() => Some((reference, Some(word))),
            Verdict::Clear => Some((reference, None)),
            Verdict::Keep | Verdict::Move(_) => None,
        };
        let verdicts = Verdicts(references.into_iter().filter_map(verdict).collect());
        self.invalidating(|core| core.apply(&verdicts))
    }
}

/// All that a case holds. The key of a named site's case is the site's name.
#[inline]
pub(super) fn references(map: Map, key: Key, action: Action) -> impl Iterator<Item = Reference> {
    let name = if let Key::Name(name) = key { Some(Reference::Name(name)) } else { None };
    [Some(Reference::Map(map)), name, action.reference()].into_iter().flatten()
}

impl Verdicts {
    /// Where `reference` is now, unless it is dead.
    fn word(&self, reference: Reference) -> Option<u64> {
        self.0.get(&reference).copied().unwrap_or(Some(reference.word()))
    }

    fn touch(&self, layout: &Layout, record: &Record) -> bool {
        held_by(layout, record).any(|reference| self.0.contains_key(&reference))
    }

    /// The case after the collection, unless part of it is dead.
    fn case(&self, layout: &Layout, kind: Kind, record: &Record) -> Option<Record> {
        let map = Map(self.word(Reference::Map(record.map))?);
        let key: Key = match record.key() {
            Key::Name(name) => Key::Name(Name(self.word(Reference::Name(name))?)),
            Key::Index => Key::Index,
        };
        let mut action: Action = record.action(layout);
        if let Some(reference) = action.reference() {
            action = action.with_reference(self.word(reference)?);
        }
        Record::new(layout, kind, map, key, &action).ok()
    }
}

fn held_by(layout: &Layout, record: &Record) -> impl Iterator<Item = Reference> {
    references(record.map, record.key(), record.action(layout))
}

impl Core {
    fn references(&self) -> Vec<Reference> {
        let mut seen: FxHashSet<Reference> = FxHashSet::default();
        let mut found: Vec<Reference> = Vec::new();
        let mut add =
            |reference: Reference| found.extend(seen.insert(reference).then_some(reference));
        for (_, site) in self.sites.iter().filter(|(_, site)| site.life != Life::Freed) {
            if site.holds_name() {
                add(Reference::Name(site.name));
            }
            for Held { record, .. } in site.cases() {
                held_by(&self.layout, record).for_each(&mut add);
            }
        }
        for address in self.table_entries() {
            // SAFETY: the entry is in a table, and we hold the lock.
            let TableEntry { record, .. } = unsafe { Table::entry(address) };
            held_by(&self.layout, record).for_each(&mut add);
        }
        found
    }

    fn apply(&mut self, verdicts: &Verdicts) -> Result<(), Error> {
        if verdicts.0.is_empty() {
            return Ok(());
        }
        self.apply_to_tables(verdicts);
        let is_touched = |site: &Site| {
            site.life != Life::Freed
                && (site.holds_name() && verdicts.0.contains_key(&Reference::Name(site.name))
                    || site.cases().iter().any(|held| verdicts.touch(&self.layout, &held.record)))
        };
        let touched: Vec<u32> = self
            .sites
            .iter()
            .filter(|(_, site)| is_touched(site))
            .map(|(index, _)| index)
            .collect();
        let changes: Vec<Change> =
            touched.into_iter().filter_map(|index| self.apply_to_site(index, verdicts)).collect();
        self.carry_out(&changes, Cause::Collection, true)
    }

    /// Every touched entry leaves before any returns, because one may move to another's old word.
    fn apply_to_tables(&mut self, verdicts: &Verdicts) {
        let mut moved: Vec<(Kind, Record, Vec<Validity>)> = Vec::new();
        let mut dropped: usize = 0;
        for address in self.table_entries() {
            // SAFETY: the entry is in a table until it is removed below, after its last use.
            let TableEntry { record, kind, chain } = unsafe { Table::entry(address) };
            if verdicts.touch(&self.layout, record) {
                match verdicts.case(&self.layout, *kind, record) {
                    Some(record) => moved.push((*kind, record, self.dependents.cells_of(chain))),
                    None => dropped += 1,
                }
                // SAFETY: as above.
                unsafe { self.remove_from_table(address) };
            }
        }
        for front in self.fronts.iter_mut().flatten() {
            front.rename(|name| verdicts.word(Reference::Name(Name(name))));
        }
        for (kind, record, cells) in moved {
            self.add_to_table(kind, &record, &cells);
        }
        self.note_table(Cause::Collection, dropped);
    }

    /// Gives the change, unless the site holds nothing that needs one.
    fn apply_to_site(&mut self, index: u32, verdicts: &Verdicts) -> Option<Change> {
        let Site { name, kind, progress: before, .. } = self.sites[index];
        if self.sites[index].holds_name() {
            let Some(word) = verdicts.word(Reference::Name(name)) else {
                (self.sites[index].life, self.sites[index].name_is_dead) = (Life::Disabled, true);
                return Some(self.forget(index));
            };
            self.sites[index].name = Name(word);
        }
        self.sites[index].warm.as_ref()?;

        let layout: Layout = self.layout;
        let after = |held: &Held| verdicts.case(&layout, kind, &held.record);
        let dropped: usize = self.drop_cases(index, |_, held| after(held).is_none());
        let warm = self.sites[index].warm();
        // A megamorphic stub holds the name, and its hash.
        warm.stub_is_stale |= before.state == State::Megamorphic && warm.stub.is_some();
        for held in warm.cases.iter_mut().filter(|held| verdicts.touch(&layout, &held.record)) {
            let Some(record) = after(held) else { continue };
            let cells: Vec<Validity> = self.dependents.cells_of(&held.chain);
            self.dependents.remove(&mut held.chain);
            held.chain = self.dependents.add(Owner::Site(index), &record, &cells);
            held.record = record;
            warm.stub_is_stale |= held.in_stub;
        }
        if dropped > 0 {
            let left: Progress = self.policy.holding(before, warm.cases.len());
            self.sites[index].progress = left;
        }
        Some(Change { site: index, before, dropped })
    }
}
