//! Freeing what has been unlinked, once no thread can be in it (rule 5).

use std::sync::Arc;

use super::cell::Records;
use super::core::Core;
use super::site::{Home, Life, Site};
use super::table::Unlinked;
use crate::model::{EventKind, SiteId, State};
use crate::patch::Block;

pub(super) enum Garbage {
    Stub(Block),
    Unit(u32),
    /// An inline slot whose map was cleared. Its offset may change afterwards (rule 3).
    InlineSlot(SiteId, usize),
    Entry(Unlinked),
    Records(Records),
}

impl Core {
    /// Ends each step.
    #[inline]
    pub(super) fn settle(&mut self) {
        if !self.unlinked.is_empty() || !self.waiting.is_empty() {
            self.reclaim();
        }
    }

    fn reclaim(&mut self) {
        // A grace period cannot start while a thread might still fetch the old jump.
        if !self.unlinked.is_empty() && self.synchronise().is_ok() {
            let tick: u64 = if self.shared { self.grace.tick() } else { 0 };
            self.waiting.extend(self.unlinked.drain(..).map(|garbage| (tick, garbage)));
        }
        let horizon: u64 = if self.is_live() { self.grace.horizon() } else { u64::MAX };
        let mut blocks: Vec<Block> = Vec::new();
        while let Some((_, garbage)) = self.waiting.pop_front_if(|(tick, _)| *tick <= horizon) {
            match garbage {
                Garbage::Stub(block) => blocks.push(block),
                Garbage::Unit(unit) => blocks.extend(self.release_unit(unit)),
                Garbage::InlineSlot(site, slot) => self.release_slot(site, slot),
                Garbage::Entry(entry) => drop(entry),
                Garbage::Records(records) => drop(records),
            }
        }
        let (Some(code), Some(first)) = (&mut self.code, blocks.first()) else { return };
        let address: usize = first.range().start;
        blocks.iter().for_each(|block| code.symbols.remove(block.range().start));
        if let Err(reason) = code.patcher.free(blocks) {
            self.note(None, || EventKind::Rewrite { address, failure: Some(reason) });
        }
    }

    fn release_unit(&mut self, index: u32) -> Option<Block> {
        let unit = &mut self.units[index];
        let (ids, address): (Arc<[SiteId]>, usize) =
            (std::mem::take(&mut unit.sites), unit.range.start);
        (unit.serial, unit.fields) = Default::default();
        let home: Home = std::mem::replace(&mut unit.home, Home::Freed);
        self.units.release(index);
        // In reverse, so that the next function gets them in order.
        for site in ids.iter().rev().map(|id| id.index()) {
            (self.sites[site].life, self.sites[site].warm) = (Life::Freed, None);
            self.sites.release(site);
            if let Some(log) = &mut self.log {
                log.names.remove(&site);
            }
        }
        match (home, &mut self.code) {
            (Home::Ours(block), _) => return Some(block),
            (Home::Theirs(_), Some(code)) => code.symbols.remove(address),
            _ => {}
        }
        None
    }

    /// A case that had to wait in a stub can now move inline.
    fn release_slot(&mut self, id: SiteId, slot: usize) {
        let Ok(index) = self.resolve(id) else { return };
        let site: &mut Site = &mut self.sites[index];
        site.warm().inline[slot].waits -= 1;
        if site.progress.state == State::Generic || site.warm().needs_withdrawal() {
            return;
        }
        let inline =
            |core: &Self| core.sites[index].cases().iter().filter(|c| c.inline.is_some()).count();
        let before: usize = inline(self);
        let failure = self.fill_inline(index).err();
        if failure.is_some() || inline(self) != before {
            let address: usize = self.place(&self.sites[index]).start;
            self.note(Some(index), || EventKind::Rewrite { address, failure });
        }
    }
}
