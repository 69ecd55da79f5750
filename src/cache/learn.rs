//! What a miss does under the lock: deciding whether to learn, and learning.

use super::core::Core;
use super::dependents::{Chain, Owner};
use super::policy::Progress;
use super::site::{Held, Life, Site};
use super::table::{Table, TableEntry};
use crate::model::{Action, Attempt, Case, EventKind, InlineForm, Key, Kind, Map};
use crate::model::{Op, Outcome, Reason, Record, Slot, State};

/// What a miss does next.
pub(super) enum Next {
    /// The site already knows the case.
    Execute(Record),
    /// Ask the host, and bring back this epoch.
    LookUp(u64),
    Perform,
}

/// A case on its way into a site.
#[derive(Clone, Copy)]
struct Lesson {
    map: Option<Map>,
    action: Option<Action>,
    before: Progress,
    recomputed: bool,
}

impl Core {
    /// Starts a miss. `map` is `None` if the receiver is not an object.
    #[inline]
    pub(super) fn begin_miss(&mut self, index: u32, map: Option<Map>, key: Key) -> Next {
        let known: Option<(Record, Action)> = map.and_then(|map| self.known_case(index, map, key));
        let site: &Site = &self.sites[index];
        let before: Progress = site.progress;
        if let Some((record, _)) = known.filter(|_| self.is_published(site)) {
            let reason =
                if record.op == Op::Accessor { Reason::Accessor } else { Reason::CheckFailed };
            self.note_miss(index, before, map, reason);
            return Next::Execute(record);
        }
        let lesson =
            Lesson { map, action: known.map(|(_, action)| action), before, recomputed: false };
        match (self.consult_policy(index, map), known, map) {
            (Err(_), ..) => {}
            (Ok(()), Some((record, _)), _) => {
                let published: Result<Record, Reason> = self.publish(index).map(|()| record);
                self.conclude(index, lesson, published);
            }
            (Ok(()), None, Some(_)) => return Next::LookUp(self.epoch),
            (Ok(()), None, None) => _ = self.conclude(index, lesson, Err(Reason::NotAnObject)),
        }
        known.map_or(Next::Perform, |(record, _)| Next::Execute(record))
    }

    /// Counts a miss. If no attempt is to follow, logs it and says why.
    #[inline]
    pub(super) fn consult_policy(&mut self, index: u32, map: Option<Map>) -> Result<(), Reason> {
        let site: &mut Site = &mut self.sites[index];
        let before: Progress = site.progress;
        let skipped: Option<Reason>;
        (site.progress, skipped) = match site.life {
            Life::Attached => self.policy.missed(before),
            Life::Detached | Life::Freed => (before, Some(Reason::Gone)),
        };
        let Some(reason) = skipped else { return Ok(()) };
        self.note_miss(index, before, map, reason);
        Err(reason)
    }

    fn note_miss(&mut self, index: u32, before: Progress, map: Option<Map>, reason: Reason) {
        let (from, to) = (before.state, self.sites[index].progress.state);
        self.note(Some(index), || EventKind::Miss { from, to, map, reason });
        self.note_change(index, before);
    }

    #[inline]
    fn known_case(&self, index: u32, map: Map, key: Key) -> Option<(Record, Action)> {
        let site: &Site = &self.sites[index];
        if site.progress.state != State::Megamorphic {
            return site.case(map, key).map(|held| (held.record, held.action));
        }
        let address: usize =
            self.tables[Table::number(site.kind)].as_ref()?.address_of(map, key)?;
        // SAFETY: the entry is in the table, and we hold the lock.
        let entry: &TableEntry = unsafe { Table::entry(address) };
        Some((entry.record, entry.action))
    }

    /// Teaches a site a case that was looked up at `epoch`. The record, if there is one, is right
    /// for this access, whether or not it could be cached.
    pub(super) fn learn(
        &mut self,
        index: u32,
        epoch: u64,
        map: Map,
        key: Key,
        case: &Case,
    ) -> (Attempt, Option<Record>) {
        let Site { progress: before, kind, life, .. } = self.sites[index];
        let record: Result<Record, Reason> = match case.action {
            _ if life != Life::Attached => Err(Reason::Gone),
            _ if epoch != self.epoch => Err(Reason::Stale),
            _ if before.state == State::Generic => Err(Reason::GaveUp),
            // Two threads could each add a different property to one object (rule 8).
            Action::Transition { .. } if self.shared => Err(Reason::Transition),
            action => Record::new(&self.layout, kind, map, key, action),
        };
        let mut lesson =
            Lesson { map: Some(map), action: Some(case.action), before, recomputed: false };
        let published: Result<Record, Reason> = record.and_then(|record| {
            lesson.recomputed = self.add_case(index, record, case);
            let needed: bool = self.sites[index].progress.state != State::Megamorphic
                || before.state != State::Megamorphic
                || !self.is_published(&self.sites[index]);
            if needed { self.publish(index).map(|()| record) } else { Ok(record) }
        });
        (self.conclude(index, lesson, published), record.ok())
    }

    /// Puts a case on the site's list, or in the table. Says whether it took another's place.
    fn add_case(&mut self, index: u32, record: Record, case: &Case) -> bool {
        let site: &mut Site = &mut self.sites[index];
        let kind: Kind = site.kind;
        if !std::mem::replace(&mut site.listed, true) {
            self.warm_sites.push(index);
        }
        let mut recomputed: bool = false;
        if site.progress.state != State::Megamorphic {
            let chain: Chain =
                self.dependents.add(Owner::Site(index), record.map, case.action, &case.validity);
            // Another thread may have learnt the very same case while we looked it up.
            if let Some(same) = site.warm().cases.iter_mut().find(|held| held.record == record) {
                self.dependents.remove(&mut std::mem::replace(&mut same.chain, chain));
                return false;
            }
            let superseded = |held: &Held| {
                held.record.matches(record.map, record.key())
                    || case.replaces.is_some_and(|old| old != record.map && old == held.record.map)
            };
            recomputed = self.drop_cases(index, |_, held| superseded(held)) > 0;

            let site: &mut Site = &mut self.sites[index];
            let cases: &mut Vec<Held> = &mut site.warm().cases;
            cases.push(Held { record, action: case.action, chain, inline: None, in_stub: false });
            let count: usize = cases.len();
            site.progress = self.policy.holding(site.progress, count);
            if site.progress.state != State::Megamorphic {
                return recomputed;
            }
            self.move_cases_to_table(index);
        }
        self.add_to_table(kind, record, case.action, &case.validity) && !recomputed
    }

    fn move_cases_to_table(&mut self, index: u32) {
        let kind: Kind = self.sites[index].kind;
        for at in 0..self.sites[index].cases().len() - 1 {
            let Held { record, action, ref chain, .. } = self.sites[index].cases()[at];
            self.add_to_table(kind, record, action, &self.dependents.cells_of(chain));
        }
        self.drop_cases(index, |_, _| true);
        let warm = self.sites[index].warm();
        warm.stub_is_stale = warm.stub.is_some();
    }

    /// The one exit of every attempt: it counts a strike, and logs.
    fn conclude(
        &mut self,
        index: u32,
        lesson: Lesson,
        published: Result<Record, Reason>,
    ) -> Attempt {
        let site: &Site = &self.sites[index];
        let is_strike: bool = match published {
            Ok(_) | Err(Reason::Stale | Reason::Gone | Reason::GaveUp) => false,
            // A megamorphic site patches nothing more, so it has nothing to back off from.
            Err(_) => site.progress.state != State::Megamorphic || !self.is_published(site),
        };
        let not_inline: Option<Reason> =
            published.map_or_else(Some, |record| self.why_not_inline(site, &record, lesson));
        let outcome: Outcome =
            classify(self.layout.inline_form(site.kind), site.kind, lesson.action, not_inline);
        if is_strike {
            self.sites[index].progress = self.policy.strike(site.progress);
        }
        let attempt = Attempt {
            from: lesson.before.state,
            to: self.sites[index].progress.state,
            map: lesson.map,
            action: lesson.action,
            outcome,
            cached: published.is_ok(),
            recomputed: lesson.recomputed,
        };
        self.note(Some(index), || EventKind::Patch(attempt));
        self.note_change(index, lesson.before);
        attempt
    }

    /// Why a case that is cached is not inline, if it is not.
    fn why_not_inline(&self, site: &Site, record: &Record, lesson: Lesson) -> Option<Reason> {
        let Some(held) = site.case(record.map, record.key()) else {
            return Some(Reason::Megamorphic);
        };
        if held.inline.is_some() {
            return None;
        }
        let inline: InlineForm = self.layout.inline_form(site.kind);
        Some(match lesson.action.unwrap_or(held.action) {
            Action::Inherited { .. } => Reason::Inherited,
            Action::Constant(_) => Reason::Constant,
            Action::Absent(_) => Reason::Absent,
            Action::Accessor(_) => Reason::Accessor,
            Action::Transition { .. } => Reason::Transition,
            Action::Field(_) if site.kind.is_keyed() => Reason::KeyedByName,
            Action::Field(Slot::OutOfLine(_)) if inline == InlineForm::InObject => {
                Reason::NotInObject
            }
            _ if !inline.holds(record.op) => Reason::NoInlineForm,
            _ if self.is_cell(site) => Reason::InlineTaken,
            _ => self.inline_slot_for(site, record).err().unwrap_or(Reason::InlineInUse),
        })
    }
}

/// Which of the four trace lines an attempt gets.
fn classify(
    inline: InlineForm,
    kind: Kind,
    action: Option<Action>,
    not_inline: Option<Reason>,
) -> Outcome {
    let Some(reason) = not_inline else {
        return Outcome::Patched;
    };
    match (action, reason) {
        (_, Reason::Megamorphic | Reason::InlineTaken | Reason::InvalidCase(_)) => {
            Outcome::NotInlinable(reason)
        }
        (Some(Action::Field(_)), _) if kind.is_keyed() => Outcome::NotInlinable(reason),
        (Some(Action::Field(Slot::OutOfLine(_))), _) if inline == InlineForm::InObject => {
            Outcome::NotInObject(reason)
        }
        (Some(Action::Field(_) | Action::Element), _) => Outcome::Failed(reason),
        _ => Outcome::NotInlinable(reason),
    }
}
