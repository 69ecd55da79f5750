//! What a miss does under the lock: deciding whether to learn, and learning.

use std::sync::Arc;

use super::attempt::outcome;
use super::state::cases;
use super::{Engine, Ticket};
use crate::model::{ANY_SITE, Place, Position, Turn};
use crate::model::{Action, Attempt, Case, EventKind, Guard, Key, Kind, Layout, Map, Name};
use crate::model::{Reason, Record, Selector, SiteId, State, Steps};
use crate::sites::{Embedding, Setback};
use crate::trace::Phase;

/// How a miss names its site.
#[derive(Clone, Copy)]
pub(crate) enum Caller {
    /// Code has no room for a generation, and needs none: no other site takes this position while
    /// the code can run.
    Position(usize),
    Id(SiteId),
}

/// A site that has missed, and what it was asked for.
#[derive(Clone, Copy)]
pub(crate) struct Miss {
    pub(crate) site: SiteId,
    pub(crate) position: Position,
    pub(crate) kind: Kind,
    pub(crate) is_cell: bool,
    pub(crate) key: Key,
    pub(crate) key_word: u64,
    /// The second word of a pair, or 0.
    pub(crate) second: u64,
}

impl Miss {
    /// At a pair, `key_word` is the second word.
    #[inline(always)]
    pub(crate) fn new(
        layout: &Layout,
        (site, position, kind, name): (SiteId, Position, Kind, Name),
        is_cell: bool,
        key_word: u64,
    ) -> Self {
        let second = if kind.guard() == Guard::Pair { key_word } else { 0 };
        let (key, key_word) = match kind.is_keyed() {
            true => (layout.classify(key_word), key_word),
            false => (Key::Name(name), name.0),
        };
        Self { site, position, kind, is_cell, key, key_word, second }
    }

    #[inline]
    pub(crate) fn selector(&self, map: Map) -> Selector {
        Selector { map, key: self.key, second: self.second, site: ANY_SITE }
    }
}

/// What a miss does next.
pub(crate) enum Next {
    /// The site already knows the case.
    Execute(Record),
    /// Find the case, and bring it back with this ticket.
    LookUp(Ticket),
    /// The same, for a map like one that could not be cached. If this one cannot either, the engine
    /// need not hear of it.
    Retry(Ticket),
    /// The site learns nothing from this miss.
    Skip(Reason),
}

impl Engine {
    /// `None` if there is no such site.
    #[inline(always)]
    pub(crate) fn miss(&self, caller: Caller, key_word: u64) -> Option<Miss> {
        let id = match caller {
            Caller::Position(position) => self.sites.at(position)?,
            Caller::Id(id) => self.sites.contains(id).then_some(id)?,
        };
        let site = &self.sites[id];
        Some(Miss::new(
            &self.layout,
            (id, site.position, site.kind, site.name),
            site.is_cell(),
            key_word,
        ))
    }

    /// Whether the site has a name that is alive, and the log has no text for it.
    pub(crate) fn lacks_text(&self, site: SiteId) -> bool {
        self.sites[site].holds_name() && !self.names.contains_key(&site)
    }

    pub(crate) fn name(&mut self, site: SiteId, text: Arc<str>) {
        if self.sites.contains(site) {
            self.names.insert(site, text);
        }
    }

    /// Whether the host has yet to hear that it gives sites of `kind` cases with this flaw.
    pub(crate) fn is_new_flaw(&mut self, kind: Kind, why: &'static str) -> bool {
        self.flaws.insert((kind, why))
    }

    /// Starts a miss. `map` is `None` if the receiver has none. An offer brings a case that
    /// is newer than any that the site knows.
    #[cfg_attr(optimised, inline(always))]
    pub(crate) fn begin_miss(
        &mut self,
        miss: &Miss,
        map: Option<Map>,
        turn: Turn,
        is_offer: bool,
    ) -> Next {
        if let Some(map) = map
            && let Some(&record) = self.known_case(miss, map)
        {
            if !is_offer {
                self.miss_known_case(miss.site, &record, turn);
                return Next::Execute(record);
            } else if self.is_owed_stub(miss.site) {
                self.republish(miss.site, &record);
            }
        }
        let before = self.sites[miss.site].state();
        match self.count_miss(miss.site, map, turn, self.table_period(miss.site)) {
            Ok(()) if map.is_some() => Next::LookUp(self.now),
            Ok(()) => {
                self.conclude(miss.site, before, None, Err(Reason::NotAnObject), false);
                Next::Skip(Reason::NotAnObject)
            }
            Err(reason) => Next::Skip(reason),
        }
    }

    #[inline(always)]
    fn known_case(&self, miss: &Miss, map: Map) -> Option<&Record> {
        let selector = miss.selector(map);
        match self.sites.cases(miss.site) {
            Some(list) => list.iter().map(|it| &it.record).find(|it| it.matches(&selector)),
            None if self.sites.is_resting(miss.site) => None,
            None => self.find_in_table(miss.site, selector),
        }
    }

    /// Either a check in the case's code has failed, or the case has no code at the moment.
    fn miss_known_case(&mut self, site: SiteId, record: &Record, turn: Turn) {
        let (before, map) = (self.sites[site].state(), record.map);
        let has_code =
            matches!(self.sites[site].embedding, Embedding::Code(at) if self.code.hits(at, record));
        if has_code || self.is_published(site) {
            let is_accessor = record.op.steps() == Steps::Accessor;
            let reason = if is_accessor { Reason::Accessor } else { Reason::CheckFailed };
            self.expect_known_misses(site, turn);
            return self.note_miss(site, before, Some(map), Some(record), reason);
        }
        // The table has nothing to learn, so its pace does not count.
        if self.is_owed_stub(site) || self.count_miss(site, Some(map), turn, 1).is_ok() {
            self.republish(site, record);
        }
    }

    fn republish(&mut self, site: SiteId, record: &Record) {
        let before = self.sites[site].state();
        match self.publish(site, record, false) {
            // A stub that is only built again is no news about the site.
            Ok(Place::Stub(_) | Place::Table) => {
                self.note(site, |address| EventKind::Rewrite { address, failure: None });
            }
            placed => {
                let case = Some((record.map, &record.action(&self.layout)));
                self.conclude(site, before, case, placed, false);
            }
        }
    }

    /// A site that may give up keeps what it knows, however long it waits to learn more.
    fn is_owed_stub(&self, site: SiteId) -> bool {
        self.sites.may_give_up()
            && matches!(self.sites[site].embedding, Embedding::Code(at) if self.code.has_lost_stub(at))
    }

    /// If no attempt is to follow, logs the miss and says why.
    #[inline(always)]
    fn count_miss(
        &mut self,
        site: SiteId,
        map: Option<Map>,
        turn: Turn,
        period: u64,
    ) -> Result<(), Reason> {
        let before = self.sites[site].state();
        let counted = match self.fallback_of(site) {
            Some(at) => self.count_with_passes((site, at), map, turn, period),
            None => self.count_turn(site, map, turn, period),
        };
        counted.inspect_err(|&why| self.note_miss(site, before, map, None, why))
    }

    #[inline(always)]
    fn note_miss(
        &mut self,
        site: SiteId,
        from: State,
        map: Option<Map>,
        known: Option<&Record>,
        reason: Reason,
    ) {
        if self.log.is_on() {
            let (to, map) = (self.sites[site].state(), self.shown(site, map));
            let action = known.map(|record| record.action(&self.layout));
            self.note(site, |_| EventKind::Miss { from, to, map, action, reason });
            self.note_change(site, from);
        }
    }

    /// A site with no guard files its case under a map that means nothing to the VM.
    #[inline]
    fn shown(&self, site: SiteId, map: Option<Map>) -> Option<Map> {
        map.filter(|_| self.sites[site].kind.guard() != Guard::None)
    }

    /// Teaches a site a case that was found after `ticket`; `None` if the site has gone. The
    /// record, if there is one, is right for this access, whether or not it could be cached.
    #[cfg_attr(optimised, inline(always))]
    pub(crate) fn learn(
        &mut self,
        miss @ &Miss { site, kind, .. }: &Miss,
        ticket: Ticket,
        map: Map,
        case: &Case,
    ) -> Option<(Attempt, Option<Record>)> {
        let (before, is_disabled) =
            self.sites.get(site).map(|it| (it.state(), it.is_disabled()))?;
        let record =
            match Record::lower(&self.layout, kind, &miss.selector(map), case, self.may_add) {
                _ if is_disabled => Err(Reason::Gone),
                _ if (ticket.cache, ticket.epoch) != (self.now.cache, self.now.epoch) => {
                    Err(Reason::Stale)
                }
                _ if before == State::Generic => Err(Reason::GaveUp),
                lowered => lowered,
            };
        let (placed, recomputed) = match &record {
            Ok(record) => self.add_case(site, record, case),
            Err(reason) => (Err(*reason), false),
        };
        let attempt = self.conclude(site, before, Some((map, &case.action)), placed, recomputed);
        Some((attempt, record.ok()))
    }

    /// Keeps and publishes a case. Says where it went, and whether it took another's place.
    #[cfg_attr(optimised, inline(always))]
    fn add_case(
        &mut self,
        site: SiteId,
        record: &Record,
        case: &Case,
    ) -> (Result<Place, Reason>, bool) {
        if self.sites.cases(site).is_none() {
            return self.teach_table(site, record, case);
        }
        let mut recomputed = self.sites.add_case(site, record, case);
        let has_overflowed = self.sites[site].state() == State::Megamorphic;
        if has_overflowed {
            recomputed = self.move_to_table(site);
        }
        (self.publish(site, record, recomputed || has_overflowed), recomputed)
    }

    /// Whether the site's code, or its cell, holds all that the site knows.
    pub(super) fn is_published(&mut self, site: SiteId) -> bool {
        match self.sites[site].embedding {
            Embedding::Code(at) => self.code.holds(at, cases(&self.sites, &mut self.tables, site)),
            Embedding::Cell(_) => true,
        }
    }

    /// Publishes all that a site knows, and says where `record` went.
    #[cfg_attr(optimised, inline(always))]
    pub(super) fn publish(
        &mut self,
        site: SiteId,
        record: &Record,
        lost_cases: bool,
    ) -> Result<Place, Reason> {
        self.shortcuts.withdraw(site, &mut self.grace);
        if lost_cases || !self.overdue.is_empty() && self.overdue.contains(&site) {
            self.withdraw_one(site)?;
        }
        let (cases, mut place) = (cases(&self.sites, &mut self.tables, site), Place::Table);
        let placed = |it: &Record, at: Place| place = if it == record { at } else { place };
        match self.sites[site].embedding {
            Embedding::Code(at) => self.code.publish(at, cases, &mut self.grace, placed)?,
            Embedding::Cell(cell) => {
                let _timer = self.stats.time(Phase::Patch);
                self.cells.publish(cell, cases, &mut self.grace, placed);
            }
        }
        Ok(place)
    }

    /// The one exit of every attempt: its setback, if it is one, and its event.
    #[inline(always)]
    fn conclude(
        &mut self,
        site: SiteId,
        from: State,
        case: Option<(Map, &Action)>,
        placed: Result<Place, Reason>,
        recomputed: bool,
    ) -> Attempt {
        let (map, action) = case.map(|(map, &action)| (map, action)).unzip();
        match placed {
            Ok(Place::Inline | Place::Stub(_)) if recomputed => {
                self.set_back(site, Setback::Churn);
            }
            Ok(_) | Err(Reason::Stale | Reason::Gone | Reason::GaveUp) => {}
            Err(Reason::Refused { .. } | Reason::CodeSpaceFull) => {
                self.set_back(site, Setback::Refusal(map))
            }
            Err(Reason::UnexpectedBytes) => self.refuse(site, Setback::Refusal(map)),
            // One receiver is no reason to give up all the others that the table serves.
            Err(_)
                if self.sites.may_give_up()
                    && self.sites[site].state() == State::Megamorphic
                    && self.is_published(site) => {}
            Err(_) => self.refuse(site, Setback::Uncacheable(map)),
        }
        let (now, cached) = (&self.sites[site], placed.is_ok());
        let has_gate = || match now.embedding {
            Embedding::Code(at) => self.code.has_gate(at),
            Embedding::Cell(cell) => self.cells.has_home(cell),
        };
        let (to, outcome) =
            (now.state(), outcome(&self.layout, now.kind, action, placed, has_gate));
        let map = self.shown(site, map);
        let attempt = Attempt { from, to, map, action, outcome, cached, recomputed };
        self.note(site, |_| EventKind::Patch(attempt));
        self.note_change(site, from);
        attempt
    }
}
