//! The miss path: look the case up, learn it, then do the access. No lock spans two of them.

use std::marker::PhantomData;

use super::handle::Inner;
use super::request::Operands;
use super::{Access, Cache, Call, Host, Lookup, Mode};
use crate::cells::{Done, execute, object_and_map};
use crate::engine::{Caller, Miss, Next, Ticket};
use crate::error::Error;
use crate::model::{Attempt, Case, Key, Kind, Map, Reason, Record, SiteId};
use crate::trace::Phase;

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Handles a miss for the VM's [own slow path](crate::Sites::set_slow_path), just as the
    /// built-in one would, and gives the loaded value. `key` and `value` are ignored where the site
    /// has none.
    ///
    /// # Safety
    /// The operands are values that the host can act on. In shared mode, this thread is registered
    /// and has not stepped out.
    pub unsafe fn miss(
        &self,
        site: SiteId,
        receiver: u64,
        key: u64,
        value: u64,
    ) -> Result<u64, Error> {
        let operands = Operands { receiver, key, value, registers: None };
        // SAFETY: the caller's promise.
        unsafe { self.handle_miss(Caller::Id(site), operands) }.ok_or(Error::Gone)
    }

    /// The present moment, for [`offer`](Self::offer).
    pub fn ticket(&self) -> Ticket {
        self.step(|engine| engine.ticket())
    }

    /// Counts a miss at `site` and offers it a case, for a VM that looks up and accesses in one go.
    /// If anything has been invalidated or collected since `ticket`, the case is refused as
    /// [stale](Reason::Stale). A case for a known map takes the old one's place.
    ///
    /// `key` is ignored at a named site. The error says why the site made no attempt.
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
        match self.begin_miss(Caller::Id(site), Some(map), key, true).ok_or(Reason::Gone)? {
            (_, Next::Skip(reason)) => Err(reason),
            (miss, _) => Ok(self.learn(&miss, ticket, map, case).ok_or(Reason::Gone)?.0),
        }
    }

    /// `None` if there is no such site.
    ///
    /// # Safety
    /// As `miss`.
    pub(super) unsafe fn handle_miss(
        &self,
        caller: Caller,
        mut operands: Operands<'_>,
    ) -> Option<u64> {
        let (Inner { layout, host, stats, .. }, receiver) = (&*self.inner, operands.receiver);
        let _timer = stats.time(Phase::Miss);
        // SAFETY: the caller's promise.
        let object = unsafe { object_and_map(layout, receiver) };
        let (miss, next) = self.begin_miss(caller, object.map(|it| it.1), operands.key, false)?;
        let Miss { site, position, kind, key, key_word } = miss;
        operands.key = key_word;

        if let Some((object, map)) = object {
            let record = match next {
                Next::Execute(record) => Some(record),
                Next::LookUp(ticket) => {
                    let timer = stats.time(Phase::Handler);
                    let during_miss = PhantomData;
                    let case = host.lookup(&Lookup { site, kind, receiver, map, key, during_miss });
                    drop(timer);
                    self.learn(&miss, ticket, map, &case).and_then(|(_, record)| record)
                }
                Next::Skip(_) => None,
            };
            // SAFETY: the record is the host's own answer for this map, and is not stale.
            let run = |it| unsafe { execute(layout, kind, &it, object, key_word, operands.value) };
            if let Some(result) = record.and_then(|it| self.finish(run(it), kind, operands)) {
                return Some(result);
            }
        }
        let _timer = stats.time(Phase::Handler);
        Some(host.perform(self, &Access { site, position, kind, operands }))
    }

    /// The first half of every way to learn.
    #[inline(always)]
    fn begin_miss(
        &self,
        caller: Caller,
        map: Option<Map>,
        key: u64,
        is_offer: bool,
    ) -> Option<(Miss, Next)> {
        if self.inner.tracer.is_listening() {
            self.ask_for_name(caller, key);
        }
        self.step(|engine| {
            let miss = engine.miss(caller, key)?;
            Some((miss, engine.begin_miss(&miss, map, is_offer)))
        })
    }

    /// The second half, once the VM has found the case.
    #[inline(always)]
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

    /// Does the host's part of an access that a record has served, unless it has not.
    #[inline]
    pub(super) fn finish(&self, done: Done, kind: Kind, operands: Operands<'_>) -> Option<u64> {
        match done {
            Done::Loaded(value) => Some(value),
            Done::Stored => {
                self.host().write_barrier(operands.receiver, operands.value);
                Some(operands.value)
            }
            Done::Call(accessor) => Some(self.call(accessor, kind, operands)),
            Done::Declined => None,
        }
    }

    pub(super) fn call(&self, accessor: u64, kind: Kind, operands: Operands<'_>) -> u64 {
        self.host().call(self, &Call { accessor, kind, operands })
    }

    /// Asks the host for the text of the site's name, unless the log has it.
    #[cold]
    fn ask_for_name(&self, caller: Caller, key: u64) {
        let unnamed = self.step(|engine| {
            engine.miss(caller, key).filter(|it| it.kind.is_keyed() || !engine.is_named(it.site))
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
