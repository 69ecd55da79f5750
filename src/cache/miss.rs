//! The miss path: look the case up, learn it, then do the access. No lock spans two of them.

use super::handle::Inner;
use super::request::Operands;
use super::{Access, Cache, Call, Host, Lookup, Mode};
use crate::cells::{Done, Objects};
use crate::engine::{Caller, Miss, Next, Ticket};
use crate::error::Error;
use crate::inline::Memory;
use crate::model::{Answer, CaseKind, Turn};
use crate::model::{Attempt, Case, Guard, Key, Kind, Map, Reason, Record, SiteId, Target};
use crate::os::SavedErrno;
use crate::trace::Phase;

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Handles a miss for the VM's [own slow path](crate::Sites::set_slow_path), just as the
    /// built-in one would, and gives the loaded value. An operand that the site lacks is ignored, and
    /// a site that takes words has them in `receiver` and `key`.
    ///
    /// # Safety
    /// The site's name and the operands are words that the host can act on.
    pub unsafe fn miss(
        &self,
        site: SiteId,
        receiver: u64,
        key: u64,
        value: u64,
    ) -> Result<u64, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.miss_at(site, [receiver, key, value]) }.map(Answer::value)
    }

    /// As [`miss`](Self::miss), for a call site: gives what the slow path is to jump to. `words` are
    /// the receiver, or the site's words.
    ///
    /// # Safety
    /// As `miss`, and the site is a call site.
    pub unsafe fn miss_call(&self, site: SiteId, words: [u64; 2]) -> Result<Target, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.miss_at(site, [words[0], words[1], 0]) }.map(Answer::target)
    }

    /// # Safety
    /// As `miss`.
    pub(crate) unsafe fn miss_at(&self, site: SiteId, operands: [u64; 3]) -> Result<Answer, Error> {
        Self::contained(|| self.check_thread())?;
        let [receiver, key, value] = operands;
        let operands = Operands { receiver, key, value, registers: None };
        // SAFETY: the caller's promise.
        unsafe { self.handle_miss(Caller::Id(site), operands, self.draw()) }.ok_or(Error::Gone)
    }

    /// The present moment, for [`offer`](Self::offer) and [`arm`](Self::arm).
    pub fn ticket(&self) -> Ticket {
        self.step(|engine| engine.ticket())
    }

    /// Counts a miss at `site` and offers it a case, for a VM that looks up and accesses in one go.
    /// If anything has been invalidated or collected since `ticket`, the case is refused as
    /// [stale](Reason::Stale). A case for a known map takes the old one's place.
    ///
    /// The case serves this site alone, unless it is [for any site](Case::for_any_site).
    ///
    /// `key` is ignored at a named site, and `map` at one with no guard. A site that takes words has
    /// them in `map` and `key`. The error says why the site made no attempt.
    ///
    /// # Safety
    /// When `ticket` was taken or later, [`Host::lookup`] could have returned `case`. If a sink
    /// listens, `key` is still a word that [`Host::name`] can take.
    pub unsafe fn offer(
        &self,
        ticket: Ticket,
        site: SiteId,
        map: Map,
        key: u64,
        case: &Case,
    ) -> Result<Attempt, Reason> {
        let _timer = self.inner.stats.time(Phase::Miss);
        let filed =
            |guard| Some(if guard == Guard::None { self.inner.layout.map.none } else { map });
        let begun = self.begin_miss(Caller::Id(site), filed, key, self.draw(), true);
        match begun.ok_or(Reason::Gone)? {
            (.., Next::Skip(reason)) => Err(reason),
            (miss, filed, _) => {
                Ok(self.learn(&miss, ticket, filed.unwrap_or(map), case).ok_or(Reason::Gone)?.0)
            }
        }
    }

    /// `None` if there is no such site.
    ///
    /// # Safety
    /// As `miss`.
    #[inline(never)]
    pub(super) unsafe fn handle_miss(
        &self,
        caller: Caller,
        operands: Operands<'_>,
        turn: Turn,
    ) -> Option<Answer> {
        self.timed(
            Phase::Miss,
            #[cfg_attr(optimised, inline(always))]
            // SAFETY: the caller's promise.
            || unsafe { self.learn_and_access(caller, operands, turn) },
        )
    }

    /// # Safety
    /// As `miss`.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn learn_and_access(
        &self,
        caller: Caller,
        operands: Operands<'_>,
        turn: Turn,
    ) -> Option<Answer> {
        let objects = self.objects(Memory::Shared);
        let long_way = || {
            let mut object = 0;
            let read_map = |guard| {
                // SAFETY: the caller's promise.
                let (address, map) = unsafe { objects.subject(guard, operands.receiver) }?;
                object = address;
                Some(map)
            };
            let (miss, map, next) = self.begin_miss(caller, read_map, operands.key, turn, false)?;
            Some((miss, map.map(|map| (object, map)), next))
        };
        // SAFETY: the caller's promise.
        let (miss, subject, next) = match unsafe { self.begin_by_shortcut(caller, operands, turn) }
        {
            Some(begun) => begun,
            None => Self::contained(long_way)?,
        };
        if let Some((object, map)) = subject {
            let (operands, is_retry) = (operands.at(&miss), matches!(next, Next::Retry(_)));
            let record = match next {
                Next::Execute(record) => Some(record),
                Next::LookUp(ticket) | Next::Retry(ticket) => Self::contained(
                    #[inline(always)]
                    || self.look_up(&miss, operands.receiver, map, ticket, is_retry),
                ),
                Next::Skip(_) => None,
            };
            // SAFETY: the record is the host's own answer for this map, and is not stale.
            let run = |it| unsafe { self.run(objects, miss.kind, &it, object, operands) };
            if let Some(answer) = record.and_then(run) {
                return Some(answer);
            }
        }
        Some(self.timed(Phase::Handler, || self.leave_to_host(&miss, operands)))
    }

    /// Counts the time that `part` takes, unless the host is C's. A timer has to be dropped as a C++
    /// exception passes, and that aborts a program which has its own copy of the unwinder.
    #[inline(always)]
    fn timed<T>(&self, phase: Phase, part: impl FnOnce() -> T) -> T {
        if H::IS_FOREIGN {
            return part();
        }
        let _timer = self.inner.stats.time(phase);
        part()
    }

    /// Asks the host for the case, and learns it. In a retry, the engine hears only of a case that
    /// can be cached.
    #[cfg_attr(optimised, inline(always))]
    fn look_up(
        &self,
        miss: &Miss,
        receiver: u64,
        map: Map,
        ticket: Ticket,
        is_retry: bool,
    ) -> Option<Record> {
        let lookup = Lookup::new(&self.inner.layout, miss, receiver, map);
        let mut case = self.timed(Phase::Handler, || self.host().lookup(&lookup));
        case.is_for_any_site |= !lookup.has_given_site();
        if (!is_retry || self.can_cache(miss, map, &case))
            && let (_, Some(record)) = self.learn(miss, ticket, map, &case)?
        {
            return Some(record);
        }
        if let Some(why) = lookup.flaw_of(&case)
            && self.step(|engine| engine.is_new_flaw(miss.kind, why))
        {
            self.host().refused(&lookup, &case, why);
        }
        None
    }

    #[cold]
    fn can_cache(&self, miss: &Miss, map: Map, case: &Case) -> bool {
        let Inner { layout, may_add, .. } = &*self.inner;
        Record::lower(layout, miss.kind, &miss.selector(map), case, *may_add).is_ok()
    }

    /// Has the host do the whole access.
    #[inline(always)]
    pub(super) fn leave_to_host(&self, miss: &Miss, operands: Operands<'_>) -> Answer {
        let &Miss { site, position, kind, is_cell, .. } = miss;
        let access = Access { site, position, kind, is_cell, operands: operands.at(miss) };
        if kind.is_call() {
            Answer::calling(self.host().resolve(self, &access))
        } else {
            Answer::of(self.host().perform(self, &access))
        }
    }

    /// The first half of every way to learn. Also gives the map that the case is filed under.
    #[cfg_attr(optimised, inline(always))]
    fn begin_miss(
        &self,
        caller: Caller,
        filed_under: impl FnOnce(Guard) -> Option<Map>,
        key: u64,
        turn: Turn,
        is_offer: bool,
    ) -> Option<(Miss, Option<Map>, Next)> {
        if self.inner.tracer.is_listening() {
            self.ask_for_name(caller, Some(key));
        }
        self.step(|engine| {
            let miss = engine.miss(caller, key)?;
            let map = filed_under(miss.kind.guard());
            Some((miss, map, engine.begin_miss(&miss, map, turn, is_offer)))
        })
    }

    /// The second half, once the VM has found the case.
    #[cfg_attr(optimised, inline(always))]
    fn learn(
        &self,
        miss: &Miss,
        ticket: Ticket,
        map: Map,
        case: &Case,
    ) -> Option<(Attempt, Option<Record>)> {
        // Inlined, so that a miss does not build the attempt that only an offer returns.
        let (attempt, record) = self.step(
            #[inline(always)]
            |engine| engine.learn(miss, ticket, map, case),
        )?;
        if let Some(record) = &record {
            record.references(&self.inner.layout).for_each(|it| self.host().holds(miss.site, it));
        }
        Some((attempt, record))
    }

    /// Does an access by `record`, with the host's part of it, unless one of its checks fails.
    ///
    /// # Safety
    /// `record` is live, and right for a site of `kind`, and for `object` if it needs one. The host
    /// may free it, which a reference among the arguments would forbid.
    #[cfg_attr(optimised, inline(always))]
    pub(super) unsafe fn run(
        &self,
        objects: Objects<'_>,
        kind: Kind,
        record: *const Record,
        object: u64,
        operands @ Operands { receiver, key, value, .. }: Operands<'_>,
    ) -> Option<Answer> {
        // SAFETY: the caller's promise. It is not read once the host has run.
        let record = unsafe { &*record };
        let case = (CaseKind::of(record), record.tag);
        // SAFETY: the caller's promise.
        let answer = match unsafe { objects.execute(kind, record, object, key, value) } {
            Done::Loaded(value) => Answer::of(value),
            Done::Stored => {
                self.host().write_barrier(receiver, value);
                Answer::of(value)
            }
            Done::Accessor(accessor) => Answer::of(self.call(accessor, kind, operands)),
            Done::Call(target) => Answer::calling(target),
            Done::Declined => return None,
        };
        Some(answer.by(case))
    }

    pub(super) fn call(&self, accessor: u64, kind: Kind, operands: Operands<'_>) -> u64 {
        self.host().call(self, &Call { accessor, kind, operands })
    }

    /// Asks the host for the text of the site's name, unless the log has it; or for that of `key`.
    #[cold]
    pub(super) fn ask_for_name(&self, caller: Caller, key: Option<u64>) {
        let _errno = SavedErrno::new();
        let unnamed = self.step(|engine| {
            let miss = engine.miss(caller, key.unwrap_or(0))?;
            let is_wanted =
                if miss.kind.is_keyed() { key.is_some() } else { engine.lacks_text(miss.site) };
            is_wanted.then_some(miss)
        });
        if let Some(Miss { site, key, .. }) = unnamed {
            let text = match key {
                Key::Name(name) => self.host().name(name).into(),
                Key::Index => "[index]".into(),
            };
            self.step(|engine| engine.name(site, text));
        }
    }
}
