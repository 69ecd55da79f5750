//! What the engine does for a miss. Each miss comes here at most once, by one of four ways:
//! [`learn`](Engine::learn), [`attempt`](Engine::attempt), [`republish`](Engine::republish) or
//! [`skip`](Engine::skip).

use super::Engine;
use super::miss::{Found, Miss};
use crate::case::{Action, Case, Op, Reason, Record, Slot, Steps};
use crate::site::{Embedding, Setback, Site, SiteId, State};
use crate::slab::CaseIndex;
use crate::trace::{Attempt, EventKind, Outcome};

/// How an attempt has gone.
pub(crate) struct Attempted {
    from: State,
    pub(crate) kept: Result<(), Reason>,
    /// What it is to the site, if the case has taken another's place.
    replacement: Option<Setback>,
    /// Whether the case has reached the site's code or cell. Before it is written, this repeats `kept`.
    pub(super) published: Result<(), Reason>,
}

impl Engine {
    /// Teaches a site what the host has found for a miss. It succeeds if the record is right for this
    /// access, whether or not it now hits. `site` is the miss's, as it is now.
    pub(crate) fn learn(&mut self, site: &Site, found: &Found<'_>) -> Result<(), Reason> {
        if let Ok(record) = &found.record
            && self.find_listed(site.id, |it| it == record).is_some()
            && found.ticket == self.sites.directory.ticket()
            && !site.pace().lacks_code
        {
            // The site's one inline case has failed a check, such as of an index. A row lets the next
            // such miss find that case without a lookup. The site's code or cell stays as it is.
            self.publish_row(site);
            self.skip(&found.miss, Some(record));
            self.release(record);
            return Ok(());
        }
        let attempted = self.attempt(site, found);
        if self.log.is_on() {
            self.report(found, &attempted);
        }
        attempted.kept
    }

    /// Keeps a case and publishes it. The attempt has yet to be [reported](Self::report).
    #[inline]
    pub(crate) fn attempt(&mut self, site: &Site, found: &Found<'_>) -> Attempted {
        let mut attempted = self.begin_attempt(site, found);
        attempted.published = attempted.kept.and_then(|()| self.publish(site));
        self.conclude(site.id, &attempted);
        attempted
    }

    /// Gives code back to a site that knows the case for this miss.
    pub(crate) fn republish(&mut self, site: &Site, miss: &Miss, record: &Record) {
        let from = self.sites.state(site.id);
        let attempted =
            Attempted { from, kept: Ok(()), replacement: None, published: self.publish(site) };
        self.conclude(site.id, &attempted);
        if !self.log.is_on() {
            return;
        }
        if attempted.published.is_ok() && self.is_inline(site, record).is_err() {
            // A stub that is only built again is no news about the site.
            self.log_event(site.id, |address| EventKind::Rewrite { address, failure: None });
        } else {
            let ticket = self.sites.directory.ticket();
            let case = &Case::new(record.action(&self.layout));
            self.report(&Found { miss: *miss, ticket, case, record: Ok(*record) }, &attempted);
        }
    }

    /// Counts a miss that makes no attempt, and says why it made none. `known` is the site's case for it.
    pub(crate) fn skip(&mut self, miss: &Miss, known: Option<&Record>) -> Reason {
        let (id, from) = (miss.site.id, self.sites.state(miss.site.id));
        let reason = match known.filter(|_| !miss.site.pace().lacks_code).map(|it| it.op.steps()) {
            _ if from == State::Generic => Reason::Gone,
            Some(Steps::Accessor | Steps::DirectAccessor) => Reason::Accessor,
            Some(_) if self.draining.contains_key(&id) => Reason::InlineInUse,
            Some(_) => Reason::CheckFailed,
            None if self.sites.is_warming_up(id) => Reason::WarmingUp,
            None => Reason::BackingOff,
        };
        self.sites.progress(id).count_miss();
        // A fallback would have done this access for less, so coming here was a setback. But a site has to
        // warm up, and a new one has to show the table's filter each case once.
        let has_fallback =
            matches!(miss.site.embedding, Embedding::Code(at) if self.code.has_fallback(at));
        let is_sighting = reason == Reason::BackingOff && self.sites.progress(id).is_new();
        if has_fallback && reason != Reason::WarmingUp && !is_sighting {
            self.sites.progress(id).set_back(Setback::Failure);
        }
        self.update_pace(id);
        if self.log.is_on() {
            let (to, map) = (self.sites.state(id), miss.shown_map());
            let action = known.map(|record| record.action(&self.layout));
            self.log_event(id, |_| EventKind::Miss { from, to, map, action, reason });
            self.log_state_change(id, from);
        }
        reason
    }

    /// Keeps the case, unless the site is disabled or the case is stale (rule 2).
    #[inline]
    pub(super) fn begin_attempt(&mut self, site: &Site, found: &Found<'_>) -> Attempted {
        let from = self.sites.state(site.id);
        let (kept, has_replaced) = match &found.record {
            _ if from == State::Generic => (Err(Reason::Gone), false),
            _ if found.ticket != self.sites.directory.ticket() => (Err(Reason::Stale), false),
            Ok(record) if record.op.calls_field() && !self.has_callee(site) => {
                (Err(Reason::InvalidCase("the form has no register for a field's callee")), false)
            }
            Ok(record) => (Ok(()), self.keep(site, record, found.case)),
            Err(reason) => (Err(*reason), false),
        };
        // A cell does not wait after a loss, but a second guard may go to and fro at every access.
        let may_flip: bool = site.is_cell() && found.case.second_guard.is_some();
        let setback = if may_flip { Setback::Failure } else { Setback::Loss };
        Attempted { from, kept, replacement: has_replaced.then_some(setback), published: kept }
    }

    /// Whether the site has a place for a callee. Every cell has.
    pub(super) fn has_callee(&self, site: &Site) -> bool {
        !matches!(site.embedding, Embedding::Code(at) if !self.code.has_callee(at))
    }

    /// Puts a case on the site's list, or in its table. Says whether it has taken another's place.
    fn keep(&mut self, site: &Site, record: &Record, case: &Case) -> bool {
        if !case.is_for_any_site {
            self.make_private(site);
        }
        if self.sites.uses_table(site.id) {
            return self.add_to_table(site, record, &case.validity);
        }
        if let Some(same) = self.find_listed(site.id, |old| old == record) {
            self.sites.cases.set_validity(same, &case.validity);
            self.release(record);
            return false;
        }
        let replaced_map = case.replaces.filter(|&map| map != record.map);
        let is_superseded =
            |old: &Record| old.matches(&record.selector()) || Some(old.map) == replaced_map;
        let mut has_replaced = false;
        while let Some(old) = self.find_listed(site.id, is_superseded) {
            self.forget(old);
            has_replaced = true;
        }
        self.sites.add_case(site, record, &case.validity);
        let has_too_many = self.sites.list(site.id).count() > self.sites.policy.max_cases.into();
        if has_too_many { self.move_to_table(site) } else { has_replaced }
    }

    #[inline]
    pub(super) fn find_listed(
        &self,
        site: SiteId,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Option<CaseIndex> {
        self.sites.list(site).find(|(_, record)| is_wanted(record)).map(|(case, _)| case)
    }

    /// The one exit of every attempt: it tells the site's pace how that went.
    #[inline]
    pub(super) fn conclude(&mut self, id: SiteId, attempted: &Attempted) {
        let progress = self.sites.progress(id);
        progress.count_miss();
        match (&attempted.published, attempted.replacement) {
            (Err(Reason::Stale | Reason::Gone), _) => {}
            (Err(_), _) => progress.set_back(Setback::Failure),
            (Ok(()), Some(setback)) => progress.set_back(setback),
            (Ok(()), None) => progress.succeed(),
        }
        self.update_pace(id);
    }

    /// Describes an attempt that has been concluded, and logs that.
    pub(crate) fn report(&mut self, found: &Found<'_>, attempted: &Attempted) -> Attempt {
        let (id, from) = (found.miss.site.id, attempted.from);
        let (to, map) = (self.sites.state(id), found.miss.shown_map());
        let (cached, recomputed) = (attempted.published.is_ok(), attempted.replacement.is_some());
        let action = found.miss.map.map(|_| found.case.action);
        let outcome = self.outcome(found, attempted);
        let direct = match (found.miss.site.embedding, &found.record) {
            (Embedding::Code(at), Ok(record)) => self.code.calls_directly(at, record),
            _ => false,
        };
        let attempt = Attempt { from, to, map, action, outcome, cached, recomputed, direct };
        self.log_event(id, |_| EventKind::Patch(attempt));
        self.log_state_change(id, from);
        attempt
    }

    /// Which of the four trace lines an attempt gets.
    fn outcome(&self, found: &Found<'_>, attempted: &Attempted) -> Outcome {
        // The cell may have moved since the miss read its site.
        let site = &self.sites.site(found.miss.site.id);
        let kept = attempted.kept.and(found.record);
        let room = || self.has_room(site, &kept?);
        let reason = match attempted.published.and(kept) {
            Err(reason) => reason,
            Ok(_) if self.sites.table(site).is_some() => Reason::Megamorphic,
            Ok(record) => match self.is_inline(site, &record) {
                Ok(()) => return Outcome::Patched,
                Err(reason) => room().err().unwrap_or(reason),
            },
        };
        let holds_in_object = self.layout.inline_op(site.kind) == Some(Op::InObject);
        match (found.case.action, reason) {
            (_, Reason::Megamorphic | Reason::InlineTaken | Reason::Accessor)
            | (_, Reason::InvalidCase(_)) => Outcome::NotInlinable(reason),
            _ if room().is_ok() => Outcome::Failed(reason),
            (_, Reason::SecondGuard | Reason::Narrow | Reason::FieldCall | Reason::CheckFailed) => {
                Outcome::NotInlinable(reason)
            }
            (Action::Field(_), _) if site.kind.is_keyed() => Outcome::NotInlinable(reason),
            (Action::Field(Slot::OutOfLine(_)), _) if holds_in_object => {
                Outcome::NotInObject(reason)
            }
            (Action::Field(_) | Action::Element, _) => Outcome::Failed(reason),
            _ => Outcome::NotInlinable(reason),
        }
    }
}
