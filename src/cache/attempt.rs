//! How an attempt to learn ends: its strike, its outcome and its event.

use super::core::Core;
use super::policy::Progress;
use super::site::Site;
use crate::model::{
    Action, Attempt, EventKind, InlineForm, Key, Map, Outcome, Reason, Slot, State,
};

/// What an attempt set out to teach a site, and how that went.
pub(super) struct Lesson<'a> {
    before: Progress,
    key: Key,
    case: Option<(Map, &'a Action)>,
    pub(super) recomputed: bool,
    /// Why the case is not cached, if it is not.
    pub(super) failure: Option<Reason>,
}

impl<'a> Lesson<'a> {
    #[inline]
    pub(super) fn new(before: Progress, map: Map, key: Key, action: &'a Action) -> Self {
        Self { before, key, case: Some((map, action)), recomputed: false, failure: None }
    }

    pub(super) fn not_an_object(before: Progress, key: Key) -> Self {
        Self { before, key, case: None, recomputed: false, failure: Some(Reason::NotAnObject) }
    }
}

impl Core {
    /// The one exit of every attempt.
    #[inline]
    pub(super) fn conclude(&mut self, index: u32, lesson: &Lesson<'_>) {
        let site: &Site = &self.sites[index];
        let is_strike: bool = match lesson.failure {
            None | Some(Reason::Stale | Reason::Gone | Reason::GaveUp) => false,
            // A megamorphic site patches nothing more, so it has nothing to back off from.
            Some(_) => site.progress.state != State::Megamorphic || !self.is_published(site),
        };
        if is_strike {
            self.sites[index].progress = self.policy.strike(site.progress);
        }
        if self.log.is_some() {
            let attempt: Attempt = self.attempt(index, lesson);
            self.note(Some(index), || EventKind::Patch(attempt));
            self.note_change(index, lesson.before);
        }
    }

    /// Describes the attempt that has just concluded.
    pub(super) fn attempt(&self, index: u32, lesson: &Lesson<'_>) -> Attempt {
        let site: &Site = &self.sites[index];
        let (map, action) = lesson.case.map(|(map, &action)| (map, action)).unzip();
        let not_inline =
            lesson.failure.or_else(|| self.why_not_inline(site, map?, lesson.key, action?));
        Attempt {
            from: lesson.before.state,
            to: site.progress.state,
            map,
            action,
            outcome: not_inline
                .map_or(Outcome::Patched, |reason| self.classify(site, action, reason)),
            cached: lesson.failure.is_none(),
            recomputed: lesson.recomputed,
        }
    }

    /// Why a case that is cached is not inline, if it is not.
    fn why_not_inline(&self, site: &Site, map: Map, key: Key, action: Action) -> Option<Reason> {
        let Some(held) = site.case(map, key) else {
            return Some(Reason::Megamorphic);
        };
        let inline: InlineForm = self.layout.inline_form(site.kind);
        Some(match action {
            _ if held.inline.is_some() => return None,
            Action::Inherited { .. } => Reason::Inherited,
            Action::Constant(_) => Reason::Constant,
            Action::Absent(_) => Reason::Absent,
            Action::Accessor(_) => Reason::Accessor,
            Action::Transition { .. } => Reason::Transition,
            Action::Field(_) if site.kind.is_keyed() => Reason::KeyedByName,
            Action::Field(Slot::OutOfLine(_)) if inline == InlineForm::InObject => {
                Reason::NotInObject
            }
            _ if !inline.holds(held.record.op) => Reason::NoInlineForm,
            _ if site.is_cell => Reason::InlineTaken,
            _ => self.inline_slot_for(site, &held.record).err().unwrap_or(Reason::InlineInUse),
        })
    }

    /// Which of the three `no inline patch` lines an attempt gets.
    fn classify(&self, site: &Site, action: Option<Action>, reason: Reason) -> Outcome {
        let holds_in_object: bool = self.layout.inline_form(site.kind) == InlineForm::InObject;
        match (action, reason) {
            (_, Reason::Megamorphic | Reason::InlineTaken | Reason::InvalidCase(_)) => {
                Outcome::NotInlinable(reason)
            }
            (Some(Action::Field(_)), _) if site.kind.is_keyed() => Outcome::NotInlinable(reason),
            (Some(Action::Field(Slot::OutOfLine(_))), _) if holds_in_object => {
                Outcome::NotInObject(reason)
            }
            (Some(Action::Field(_) | Action::Element), _) => Outcome::Failed(reason),
            _ => Outcome::NotInlinable(reason),
        }
    }
}
