//! What a miss does under the lock: deciding whether to learn, and learning.

use super::attempt::Lesson;
use super::core::Core;
use super::dependents::{Chain, Owner};
use super::policy::Progress;
use super::site::{Held, Life, Site};
use super::table::Table;
use crate::model::{Action, Case, EventKind, Key, Kind, Map, Op, Reason, Record, State};

/// What a miss does next.
pub(super) enum Next {
    /// The site already knows the case.
    Execute(Record),
    /// Ask the host, and bring back this epoch.
    LookUp(u64),
    Perform,
}

impl Core {
    /// Starts a miss. `map` is `None` if the receiver is not an object.
    #[inline(always)]
    pub(super) fn begin_miss(&mut self, index: u32, map: Option<Map>, key: Key) -> Next {
        if let Some(record) = map.and_then(|map| self.known_case(index, map, key)).copied() {
            self.miss_known_case(index, &record);
            return Next::Execute(record);
        }
        let before: Progress = self.sites[index].progress;
        match (self.consult_policy(index, map), map) {
            (Ok(()), Some(_)) => return Next::LookUp(self.epoch),
            (Ok(()), None) => self.conclude(index, &Lesson::not_an_object(before, key)),
            (Err(_), _) => {}
        }
        Next::Perform
    }

    /// Either a check in the case's code has failed, or the case has no code at the moment.
    fn miss_known_case(&mut self, index: u32, record: &Record) {
        let site: &Site = &self.sites[index];
        let (before, map) = (site.progress, Some(record.map));
        if self.is_published(site) {
            let reason =
                if record.op == Op::Accessor { Reason::Accessor } else { Reason::CheckFailed };
            self.note_miss(index, before, map, reason);
        } else if std::mem::take(&mut self.sites[index].warm().may_rebuild)
            || self.consult_policy(index, map).is_ok()
        {
            let action: Action = record.action(&self.layout);
            let mut lesson = Lesson::new(before, record.map, record.key(), &action);
            lesson.failure = self.publish(index).err();
            let site: &Site = &self.sites[index];
            let is_inline =
                site.case(record.map, record.key()).is_some_and(|held| held.inline.is_some());
            if lesson.failure.is_some() || is_inline {
                return self.conclude(index, &lesson);
            }
            // A stub that is only built again is no news about the site.
            let address: usize = self.place(site).start;
            self.note(Some(index), || EventKind::Rewrite { address, failure: None });
        }
    }

    /// Counts a miss. If no attempt is to follow, logs it and says why.
    #[inline(always)]
    pub(super) fn consult_policy(&mut self, index: u32, map: Option<Map>) -> Result<(), Reason> {
        let site: &mut Site = &mut self.sites[index];
        let before: Progress = site.progress;
        let skipped: Option<Reason>;
        (site.progress, skipped) = match site.life {
            Life::Attached => self.policy.missed(before),
            Life::Disabled | Life::Freed => (before, Some(Reason::Gone)),
        };
        let Some(reason) = skipped else { return Ok(()) };
        self.note_miss(index, before, map, reason);
        Err(reason)
    }

    #[inline]
    fn note_miss(&mut self, index: u32, before: Progress, map: Option<Map>, reason: Reason) {
        let (from, to) = (before.state, self.sites[index].progress.state);
        self.note(Some(index), || EventKind::Miss { from, to, map, reason });
        self.note_change(index, before);
    }

    #[inline(always)]
    fn known_case(&self, index: u32, map: Map, key: Key) -> Option<&Record> {
        let site: &Site = &self.sites[index];
        if site.progress.state != State::Megamorphic {
            return site.case(map, key).map(|held| &held.record);
        }
        // SAFETY: we hold the lock.
        unsafe { self.tables[Table::number(site.kind)].as_ref()?.find(map, key) }
    }

    /// Teaches a site a case that was looked up at `epoch`. The record, if there is one, is right
    /// for this access, whether or not it could be cached.
    #[inline(always)]
    pub(super) fn learn<'a>(
        &mut self,
        index: u32,
        epoch: u64,
        map: Map,
        key: Key,
        case: &'a Case,
    ) -> (Lesson<'a>, Option<Record>) {
        let Site { progress: before, kind, life, .. } = self.sites[index];
        let record: Result<Record, Reason> = match case.action {
            _ if life != Life::Attached => Err(Reason::Gone),
            _ if epoch != self.epoch => Err(Reason::Stale),
            _ if before.state == State::Generic => Err(Reason::GaveUp),
            // Two threads could each add a different property to one object (rule 8).
            Action::Transition { .. } if self.shared => Err(Reason::Transition),
            _ => Record::new(&self.layout, kind, map, key, &case.action),
        };
        let mut lesson = Lesson::new(before, map, key, &case.action);
        match &record {
            Ok(record) => {
                lesson.recomputed = self.add_case(index, record, case);
                let in_table: bool =
                    before.state == State::Megamorphic && self.is_published(&self.sites[index]);
                if !in_table && let Err(reason) = self.publish(index) {
                    lesson.failure = Some(reason);
                }
            }
            Err(reason) => lesson.failure = Some(*reason),
        }
        self.conclude(index, &lesson);
        (lesson, record.ok())
    }

    /// Puts a case on the site's list, or in the table. Says whether it took another's place.
    #[inline(always)]
    fn add_case(&mut self, index: u32, record: &Record, case: &Case) -> bool {
        let site: &mut Site = &mut self.sites[index];
        let kind: Kind = site.kind;
        if !std::mem::replace(&mut site.listed, true) {
            self.warm_sites.push(index);
        }
        let mut recomputed: bool = false;
        if site.progress.state != State::Megamorphic {
            let mut chain: Chain = self.dependents.add(Owner::Site(index), record, &case.validity);
            // Another thread may have learnt the very same case while we looked it up.
            if let Some(same) = site.warm().cases.iter_mut().find(|held| held.record == *record) {
                std::mem::swap(&mut same.chain, &mut chain);
                self.dependents.remove(&mut chain);
                return false;
            }
            let superseded = |held: &Held| {
                held.record.matches(record.map, record.key())
                    || case.replaces.is_some_and(|old| old != record.map && old == held.record.map)
            };
            recomputed = site.cases().iter().any(superseded);
            if recomputed {
                self.drop_cases(index, |_, held| superseded(held));
            }

            let site: &mut Site = &mut self.sites[index];
            let cases: &mut Vec<Held> = &mut site.warm().cases;
            cases.push(Held { record: *record, chain, inline: None, in_stub: false });
            let count: usize = cases.len();
            site.progress = self.policy.holding(site.progress, count);
            if site.progress.state != State::Megamorphic {
                return recomputed;
            }
            self.move_cases_to_table(index);
        }
        self.add_to_table(kind, record, &case.validity) && !recomputed
    }

    fn move_cases_to_table(&mut self, index: u32) {
        let kind: Kind = self.sites[index].kind;
        for at in 0..self.sites[index].cases().len() - 1 {
            let Held { record, ref chain, .. } = self.sites[index].cases()[at];
            self.add_to_table(kind, &record, &self.dependents.cells_of(chain));
        }
        self.drop_all_cases(index);
    }
}
