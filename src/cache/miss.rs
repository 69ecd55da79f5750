//! The miss path: look the case up, install it, then do the access. No lock spans two of them.

use std::marker::PhantomData;
use std::sync::Arc;

use super::collect::references;
use super::core::Core;
use super::execute::{Done, execute, object_and_map};
use super::handle::Inner;
use super::host::Operands;
use super::learn::Next;
use super::template::Convention;
use super::{Access, Cache, Call, Error, Host, Lookup, Mode, SavedRegisters};
use crate::model::{Attempt, Case, Key, Kind, Map, Position, Reason, Record, SiteId};
use crate::stub::ACCESSOR_CALL;
use crate::trace::Phase;

/// A moment in a cache's history. Take one before looking a case up for [`Cache::offer`].
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    cache: u64,
    epoch: u64,
}

/// How a miss names its site. Code has no room for a generation, and needs none: a site's number is
/// not reused while its code can run.
#[derive(Clone, Copy)]
pub(super) enum Caller {
    Number(u32),
    Id(SiteId),
}

/// A site that has missed, and what it was asked for.
#[derive(Clone, Copy)]
struct Missed {
    site: SiteId,
    position: Position,
    kind: Kind,
    key: Key,
    key_word: u64,
}

/// What a thunk calls.
///
/// # Safety
/// The arguments are those that `Cache::template` gave the thunk, and the thunk's own frame.
pub(super) unsafe extern "C-unwind" fn from_thunk<H: Host<M>, M: Mode>(
    cache: *const Inner<H, M>,
    convention: &Convention,
    registers: &SavedRegisters,
) {
    // SAFETY: whoever entered the code promised that the cache is alive.
    let cache = unsafe { Cache::borrow_raw(cache) };
    let word = |at: usize| registers.words[at].get();
    let operands = Operands {
        receiver: word(convention.receiver),
        key: word(convention.key),
        value: word(convention.value),
        registers: Some(registers),
    };
    let result: u64 = match word(convention.s0) as u32 {
        ACCESSOR_CALL => cache.call(word(convention.s1), convention.kind, operands),
        // SAFETY: they promised that the operands are values of the VM's, too.
        site => unsafe { cache.handle_miss(Caller::Number(site), operands) }
            .expect("a site ran after its function was freed"),
    };
    registers.words[convention.result].set(result);
}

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
        // SAFETY: the caller's promise.
        unsafe {
            self.handle_miss(Caller::Id(site), Operands { receiver, key, value, registers: None })
        }
        .ok_or(Error::Gone)
    }

    /// The present moment, for [`offer`](Self::offer).
    pub fn ticket(&self) -> Ticket {
        self.step(|core| Ticket { cache: core.serial, epoch: core.epoch })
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
        let _timer = self.time(Phase::Miss);
        self.label(Caller::Id(site), key);
        let (attempt, missed) = self.step(|core| {
            let missed: Missed = core.missed(Caller::Id(site), key).ok_or(Reason::Gone)?;
            core.consult_policy(site.index(), Some(map))?;
            // No cache reaches this epoch, so another's ticket is always stale.
            let epoch: u64 = if ticket.cache == core.serial { ticket.epoch } else { u64::MAX };
            let (lesson, record) = core.learn(site.index(), epoch, map, missed.key, case);
            Ok((core.attempt(site.index(), &lesson), record.map(|_| missed)))
        })?;
        missed.inspect(|missed| self.report_references(missed, map, case));
        Ok(attempt)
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
        let Inner { layout, host, .. } = &*self.inner;
        let _timer = self.time(Phase::Miss);
        // SAFETY: the caller's promise.
        let object: Option<(u64, Map)> = unsafe { object_and_map(layout, operands.receiver) };
        self.label(caller, operands.key);
        let (missed, next): (Missed, Next) = self.step(|core| {
            let missed: Missed = core.missed(caller, operands.key)?;
            let next = core.begin_miss(missed.site.index(), object.map(|(_, map)| map), missed.key);
            Some((missed, next))
        })?;
        let Missed { site, position, kind, key_word, .. } = missed;
        operands.key = key_word;

        if let Some((object, map)) = object {
            let record: Option<Record> = match next {
                Next::Execute(record) => Some(record),
                Next::LookUp(epoch) => self.look_up(&missed, operands.receiver, map, epoch),
                Next::Perform => None,
            };
            if let Some(record) = &record {
                // SAFETY: the record is the host's own answer for this map, and is not stale.
                let done =
                    unsafe { execute(layout, kind, record, object, key_word, operands.value) };
                if let Some(result) = self.finish(done, kind, operands) {
                    return Some(result);
                }
            }
        }
        let _timer = self.time(Phase::Handler);
        Some(host.perform(self, &Access { site, position, kind, operands }))
    }

    #[inline(always)]
    fn look_up(&self, missed: &Missed, receiver: u64, map: Map, epoch: u64) -> Option<Record> {
        let Missed { site, kind, key, .. } = *missed;
        let case: Case = {
            let _timer = self.time(Phase::Handler);
            self.host().lookup(&Lookup { site, kind, receiver, map, key, during_miss: PhantomData })
        };
        let record =
            self.step(|core| core.learn(core.resolve(site).ok()?, epoch, map, key, &case).1)?;
        self.report_references(missed, map, &case);
        Some(record)
    }

    #[inline]
    fn report_references(&self, missed: &Missed, map: Map, case: &Case) {
        references(map, missed.key, case.action)
            .for_each(|held| self.host().holds(missed.site, held));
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

    fn call(&self, accessor: u64, kind: Kind, operands: Operands<'_>) -> u64 {
        self.host().call(self, &Call { accessor, kind, operands })
    }

    /// Asks the host what the site's name is, if someone listens and does not know.
    #[inline]
    fn label(&self, caller: Caller, key: u64) {
        if !self.inner.tracer.is_listening() {
            return;
        }
        let unnamed: Option<Missed> = self.step(|core| {
            let missed: Missed = core.missed(caller, key)?;
            let is_named: bool = core.log.as_ref()?.names.contains_key(&missed.site.index());
            (missed.kind.is_keyed() || !is_named).then_some(missed)
        });
        if let Some(Missed { site, key, .. }) = unnamed {
            let text: Arc<str> = match key {
                Key::Name(name) => self.host().name(name).into(),
                Key::Index => "[index]".into(),
            };
            self.step(|core| {
                let index: u32 = core.resolve(site).ok()?;
                core.log.as_mut()?.names.insert(index, text)
            });
        }
    }
}

impl Core {
    #[inline(always)]
    fn missed(&self, caller: Caller, key: u64) -> Option<Missed> {
        let index: u32 = match caller {
            Caller::Number(index) => index,
            Caller::Id(id) => self.resolve(id).ok()?,
        };
        let site = self.sites.get(index)?;
        let (key, key_word): (Key, u64) = if site.kind.is_keyed() {
            (self.layout.classify(key), key)
        } else {
            (Key::Name(site.name), site.name.0)
        };
        let (kind, position) = (site.kind, site.position);
        Some(Missed { site: SiteId::new(index, site.generation), position, kind, key, key_word })
    }
}
