//! What a VM's own slow path calls, in place of the built-in handler.

use super::request::Operands;
use super::{Cache, Host, Mode};
use crate::case::{Answer, Case, Guard, Map, Reason, Target};
use crate::engine::Miss;
use crate::error::Error;
use crate::site::{SiteId, Ticket};
use crate::trace::{Attempt, Phase};

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Handles a miss for the VM's [own slow path](crate::Sites::set_slow_path), just as the
    /// built-in one would, and gives the loaded value. An operand that the site lacks is ignored, and
    /// a site that takes words has them in `receiver` and `key`. The site of a cell that has run only once
    /// may be refused, as [warming up](Reason::WarmingUp).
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
        // SAFETY: the host can act on the name and the operands.
        unsafe { self.miss_at(site, [receiver, key, value]) }.map(Answer::value)
    }

    /// As [`miss`](Self::miss), for a call site: gives what the slow path is to jump to. `words` are
    /// the receiver, or the site's words.
    ///
    /// # Safety
    /// As `miss`, and the site is a call site.
    pub unsafe fn miss_call(&self, site: SiteId, words: [u64; 2]) -> Result<Target, Error> {
        // SAFETY: the host can act on the name and the words.
        unsafe { self.miss_at(site, [words[0], words[1], 0]) }.map(Answer::target)
    }

    /// # Safety
    /// As `miss`.
    pub(crate) unsafe fn miss_at(&self, site: SiteId, operands: [u64; 3]) -> Result<Answer, Error> {
        Self::contained(|| self.check_thread())?;
        self.enter_miss();
        let site = self.inner.directory.get(site).ok_or(Error::Gone)?;
        if site.is_placeholder {
            return Err(Error::Refused(Reason::WarmingUp));
        }
        // SAFETY: the operands are the VM's, and this thread may run sites.
        let reading = unsafe { self.read_site(site, Operands::new(operands)) };
        // A private table's case may be that of a later site at the same position.
        self.inner.directory.get(site.id).ok_or(Error::Gone)?;
        let tries = self.tries(&site, reading.row_case, || reading.miss.selector());
        // SAFETY: neither the host nor the engine has run since `read_site`.
        Ok(unsafe { self.handle_miss(&reading, tries) })
    }

    /// The present moment, for [`offer`](Self::offer) and [`arm`](Self::arm).
    pub fn ticket(&self) -> Ticket {
        self.step(|_| self.inner.directory.ticket())
    }

    /// Counts a miss at `site` and offers it a case, for a VM that looks up and accesses in one go.
    /// If anything has been invalidated or collected since `ticket`, the case is refused as
    /// [stale](Reason::Stale). A case for a known map takes the old one's place.
    ///
    /// The case serves this site alone, unless it is [for any site](Case::for_any_site).
    ///
    /// `key` is ignored at a named site, and `map` at one with no guard. A site that takes words has
    /// them in `map` and `key`. The error says why the site made no attempt. A cell that has run only
    /// once may still be [warming up](Reason::WarmingUp).
    ///
    /// # Safety
    /// When `ticket` was taken or later, [`Host::lookup`] could have returned `case`. If a sink
    /// listens, `key` is still a word that [`Host::name`] can take.
    ///
    /// In shared mode no other thread frees the map, or what the case holds, during this call.
    /// That is so if this thread is registered, and has not stepped out.
    pub unsafe fn offer(
        &self,
        ticket: Ticket,
        site: SiteId,
        map: Map,
        key: u64,
        case: &Case,
    ) -> Result<Attempt, Reason> {
        let _timer = self.inner.stats.time(Phase::Miss);
        let layout = &self.inner.layout;
        let site = self.inner.directory.get(site).ok_or(Reason::Gone)?;
        if site.is_placeholder {
            return Err(Reason::WarmingUp);
        }
        let map = if site.kind.guard() == Guard::None { layout.map.none } else { map };
        let miss = Miss::new(layout, site, Some(map), key);
        if !self.tries(&site, std::ptr::null(), || miss.selector()) {
            return Err(self.tell_engine(&miss, |engine, _| engine.skip(&miss, None))?);
        }
        let found = self.lower(&miss, ticket, case);
        let mut attempt = Err(Reason::Gone);
        _ = self.teach(&found, |engine, site| {
            let attempted = engine.attempt(site, &found);
            attempt = Ok(engine.report(&found, &attempted));
            attempted.kept
        });
        attempt
    }
}
