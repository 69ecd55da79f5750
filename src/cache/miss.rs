//! The miss path: look the case up, learn it, then do the access. No lock spans two of them.

use std::marker::PhantomData;

use super::handle::Inner;
use super::request::Operands;
use super::{Access, Cache, Call, Host, Lookup, Mode};
use crate::cells::{Done, Objects};
use crate::engine::{Caller, Miss, Next, Ticket};
use crate::error::Error;
use crate::inline::Memory;
use crate::model::{Answer, CaseKind};
use crate::model::{Attempt, Case, Guard, Key, Kind, Map, Reason, Record, SiteId, Target};
use crate::trace::Phase;

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Handles a miss for the VM's [own slow path](crate::Sites::set_slow_path), just as the
    /// built-in one would, and gives the loaded value. An operand that the site lacks is ignored, and
    /// a site that takes words has them in `receiver` and `key`.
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
        // SAFETY: the caller's promise.
        unsafe { self.miss_at(site, [receiver, key, value]) }.map(Answer::value).ok_or(Error::Gone)
    }

    /// As [`miss`](Self::miss), for a call site: gives what the slow path is to jump to. `words` are
    /// the receiver, or the site's words.
    ///
    /// # Safety
    /// As `miss`, and the site is a call site.
    pub unsafe fn miss_call(&self, site: SiteId, words: [u64; 2]) -> Result<Target, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.miss_at(site, [words[0], words[1], 0]) }
            .map(Answer::target)
            .ok_or(Error::Gone)
    }

    /// # Safety
    /// As `miss`.
    pub(crate) unsafe fn miss_at(&self, site: SiteId, operands: [u64; 3]) -> Option<Answer> {
        let [receiver, key, value] = operands;
        let operands = Operands { receiver, key, value, registers: None };
        // SAFETY: the caller's promise.
        unsafe { self.handle_miss(Caller::Id(site), operands) }
    }

    /// The present moment, for [`offer`](Self::offer) and [`arm`](Self::arm).
    pub fn ticket(&self) -> Ticket {
        self.step(|engine| engine.ticket())
    }

    /// Counts a miss at `site` and offers it a case, for a VM that looks up and accesses in one go.
    /// If anything has been invalidated or collected since `ticket`, the case is refused as
    /// [stale](Reason::Stale). A case for a known map takes the old one's place.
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
        let begun = self.begin_miss(Caller::Id(site), filed, key, true);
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
    pub(super) unsafe fn handle_miss(
        &self,
        caller: Caller,
        operands: Operands<'_>,
    ) -> Option<Answer> {
        let (Inner { host, stats, .. }, mut object) = (&*self.inner, 0);
        let objects = self.objects(Memory::Shared);
        let _timer = stats.time(Phase::Miss);
        let read_map = |guard| {
            // SAFETY: the caller's promise.
            let (address, map) = unsafe { objects.subject(guard, operands.receiver) }?;
            object = address;
            Some(map)
        };
        let (miss, map, next) = Self::contained(
            #[inline(always)]
            || self.begin_miss(caller, read_map, operands.key, false),
        )?;
        let Miss { site, position, kind, key, key_word, second } = miss;
        let (receiver, value) = match kind.guard() {
            Guard::Map | Guard::Word => (operands.receiver, operands.value),
            Guard::Pair => (operands.receiver, second),
            Guard::None => (0, operands.value),
        };
        // Made anew: a copy of one whose fields were just written stalls on those stores.
        let operands = Operands { receiver, key: key_word, value, ..operands };

        if let Some(map) = map {
            let record = match next {
                Next::Execute(record) => Some(record),
                Next::LookUp(ticket) => Self::contained(
                    #[inline(always)]
                    || {
                        let timer = stats.time(Phase::Handler);
                        let case = host.lookup(&Lookup {
                            site,
                            kind,
                            receiver,
                            map,
                            key,
                            second,
                            during_miss: PhantomData,
                        });
                        drop(timer);
                        self.learn(&miss, ticket, map, &case).and_then(|(_, record)| record)
                    },
                ),
                Next::Skip(_) => None,
            };
            // SAFETY: the record is the host's own answer for this map, and is not stale.
            let run = |it| unsafe { self.run(objects, kind, &it, object, operands) };
            if let Some(answer) = record.and_then(run) {
                return Some(answer);
            }
        }
        let (_timer, access) =
            (stats.time(Phase::Handler), Access { site, position, kind, operands });
        Some(if kind.is_call() {
            Answer::calling(host.resolve(self, &access))
        } else {
            Answer::of(host.perform(self, &access))
        })
    }

    /// The first half of every way to learn. Also gives the map that the case is filed under.
    #[inline(always)]
    fn begin_miss(
        &self,
        caller: Caller,
        filed_under: impl FnOnce(Guard) -> Option<Map>,
        key: u64,
        is_offer: bool,
    ) -> Option<(Miss, Option<Map>, Next)> {
        if self.inner.tracer.is_listening() {
            self.ask_for_name(caller, key);
        }
        self.step(|engine| {
            let miss = engine.miss(caller, key)?;
            let map = filed_under(miss.kind.guard());
            Some((miss, map, engine.begin_miss(&miss, map, is_offer)))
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

    /// Does an access by `record`, with the host's part of it, unless one of its checks fails.
    ///
    /// # Safety
    /// `record` is live, and right for a site of `kind`, and for `object` if it needs one. The host
    /// may free it, which a reference among the arguments would forbid.
    #[inline(always)]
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

    /// Asks the host for the text of the site's name, unless the log has it.
    #[cold]
    pub(super) fn ask_for_name(&self, caller: Caller, key: u64) {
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
