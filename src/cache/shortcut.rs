//! Deciding a miss from its site's shortcut, with no lock and no shared write.

use super::request::Operands;
use super::{Cache, Host, Mode};
use crate::engine::{Caller, Miss, Next};
use crate::inline::Memory;
use crate::model::{Answer, Kind, Known, Map, Number, Reason, Shortcut, Turn};
use crate::shortcuts::known_case;

/// A miss, its receiver's address and map unless it has none, and what it does next.
type Begun = (Miss, Option<(u64, Map)>, Next);

impl<H: Host<M>, M: Mode> Cache<H, M> {
    #[inline(always)]
    pub(super) fn draw(&self) -> Turn {
        Turn(M::draw(&self.inner.turns))
    }

    /// Handles the miss of a site of `kind` that has just tried all its cases. If it knows one for
    /// the receiver, a check has failed, so that is for the host too.
    ///
    /// # Safety
    /// As `Cache::miss`.
    #[cfg_attr(optimised, inline(always))]
    pub(super) unsafe fn after_trying(
        &self,
        caller: Caller,
        kind: Kind,
        operands: Operands<'_>,
    ) -> Option<Answer> {
        if let Err(error) = self.check_thread() {
            // Neither machine code nor a cell has a way to return an error.
            Self::contained(|| panic!("{error}"));
        }
        let turn = self.draw();
        // SAFETY: the caller's promise. The shortcut is not read once the host has run.
        unsafe {
            if !self.inner.stats.is_on()
                && let Some(shortcut) = self.shortcut(caller)
                && let miss = self.miss_of(shortcut, kind, operands.key)
                && let subject =
                    self.objects(Memory::Shared).subject(kind.guard(), operands.receiver)
                && let map = subject.map(|(_, map)| map)
                && (shortcut.pace.waits(map, turn)
                    || map.is_some_and(|map| known_case(shortcut, &miss.selector(map)).is_some()))
            {
                return Some(self.leave_to_host(&miss, operands));
            }
            self.handle_miss(caller, operands, turn)
        }
    }

    /// Starts a miss as the engine would, unless that might change what the engine knows.
    ///
    /// # Safety
    /// As `Cache::miss`.
    #[cfg_attr(optimised, inline(always))]
    pub(super) unsafe fn begin_by_shortcut(
        &self,
        caller: Caller,
        operands: Operands<'_>,
        turn: Turn,
    ) -> Option<Begun> {
        // SAFETY: the caller's promise. The host does not run here.
        unsafe {
            let shortcut = self.shortcut(caller)?;
            // Before the map is read, which an invalidation may overtake.
            let ticket = self.inner.first_ticket.renewed(&self.inner.signposts);
            let miss = self.miss_of(shortcut, shortcut.kind, operands.key);
            let subject =
                self.objects(Memory::Shared).subject(miss.kind.guard(), operands.receiver);
            let map = subject.map(|(_, map)| map);
            let next = match map.and_then(|map| known_case(shortcut, &miss.selector(map))) {
                Some(&record) => Next::Execute(record),
                None if shortcut.pace.waits(map, turn) => Next::Skip(Reason::BackingOff),
                None if !shortcut.pace.has_refused(map) => return None,
                None if turn.is_for_resting() && matches!(shortcut.known, Known::Table { .. }) => {
                    return None;
                }
                None => Next::Retry(ticket),
            };
            Some((miss, subject, next))
        }
    }

    /// # Safety
    /// As `Signposts::get`.
    #[inline(always)]
    unsafe fn shortcut<'a>(&self, caller: Caller) -> Option<&'a Shortcut> {
        let signposts = &self.inner.signposts;
        // SAFETY: the caller's promise.
        unsafe {
            match caller {
                Caller::Position(position) => signposts.get(position),
                Caller::Id(id) => signposts.get(id.position()).filter(|it| it.site == id),
            }
        }
    }

    #[inline(always)]
    fn miss_of(&self, shortcut: &Shortcut, kind: Kind, key: u64) -> Miss {
        let Shortcut { site, position, name, is_cell, .. } = *shortcut;
        Miss::new(self.objects(Memory::Shared).layout, (site, position, kind, name), is_cell, key)
    }
}
