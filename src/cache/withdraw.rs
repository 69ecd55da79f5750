//! Taking out of code what is no longer on its site's list.
//!
//! These writes are not checked first. A debugger's `int3` sits on an opcode, never in a field, and
//! a stale case has to go whatever else has happened to the bytes around it.

use super::core::Core;
use super::reclaim::Garbage;
use super::site::{Home, Life, Site, Warm};
use crate::model::{Reason, SiteId};
use crate::patch::Write;
use crate::stub::Shape;

impl Core {
    pub(super) fn withdraw_one(&mut self, index: u32) -> Result<(), Reason> {
        self.withdraw(&[index]).first().map_or(Ok(()), |&(_, reason)| Err(reason))
    }

    /// Withdraws from `sites`, with one write for all those in our own memory and one for each
    /// function in the VM's, and synchronises (rule 2). Gives those that failed, in order.
    pub(super) fn withdraw(&mut self, sites: &[u32]) -> Vec<(u32, Reason)> {
        // Each site, after the function whose writer it needs.
        let mut stale: Vec<(Option<u32>, u32)> = Vec::new();
        for &index in sites {
            let site: &Site = &self.sites[index];
            match self.units[site.function].home {
                Home::Cell(_) => self.publish_cell(index),
                _ if !site.warm.as_ref().is_some_and(|warm| warm.needs_withdrawal()) => {}
                Home::Theirs(_) => stale.push((Some(site.function), index)),
                Home::Ours(_) | Home::Freed => stale.push((None, index)),
            }
        }
        stale.sort_unstable();
        stale.dedup();

        let mut failed: Vec<(u32, Reason)> = Vec::new();
        let mut writes: Vec<Write<'static>> = Vec::new();
        for group in stale.chunk_by(|a, b| a.0 == b.0) {
            writes.clear();
            group.iter().for_each(|&(_, index)| self.plan_withdrawal(index, &mut writes));
            match self.write(self.sites[group[0].1].function, &writes) {
                Ok(()) => group.iter().for_each(|&(_, index)| self.record_withdrawal(index)),
                Err(reason) => failed.extend(group.iter().map(|&(_, index)| (index, reason))),
            }
        }
        if self.owes_synchronisation {
            match self.synchronise() {
                Ok(()) => self.owes_synchronisation = false,
                Err(reason) => failed.extend(stale.iter().map(|&(_, index)| (index, reason))),
            }
        }
        failed.sort_by_key(|&(index, _)| index);
        self.overdue.extend(failed.iter().map(|&(index, _)| index));
        self.overdue.sort_unstable();
        self.overdue.dedup();
        failed
    }

    /// Tries once more whatever earlier withdrawals could not do.
    pub(super) fn withdraw_overdue(&mut self) -> Result<(), Reason> {
        if self.overdue.is_empty() && !self.owes_synchronisation {
            return Ok(());
        }
        let mut overdue: Vec<u32> = std::mem::take(&mut self.overdue);
        // A freed site still names its function's number, which may be another's by now.
        overdue.retain(|&index| self.sites[index].life != Life::Freed);
        match self.withdraw(&overdue).first() {
            Some(&(_, reason)) => Err(reason),
            None if self.owes_synchronisation => self.synchronise(),
            None => Ok(()),
        }
    }

    /// A slot gets no map, or the one that a collector has moved its map to. Its offset stays.
    fn plan_withdrawal(&self, index: u32, writes: &mut Vec<Write<'static>>) {
        let site: &Site = &self.sites[index];
        let Some(warm) = &site.warm else { return };
        let (shape, place): (&Shape, _) = (self.shape(site.template), self.place(site));
        for (slot, fields) in shape.cases.iter().enumerate() {
            let map = warm.map_for(slot);
            if warm.inline[slot].map != map {
                writes.push(place.field(&fields.map, map.unwrap_or(self.layout.map.none).0));
            }
        }
        if warm.stub_is_stale {
            writes.push(place.dispatch(shape, None));
        }
    }

    fn record_withdrawal(&mut self, index: u32) {
        let (id, live): (SiteId, bool) = (self.id(index), self.is_live());
        let warm: &mut Warm = self.sites[index].warm();
        for slot in 0..warm.inline.len() {
            let map = warm.map_for(slot);
            if std::mem::replace(&mut warm.inline[slot].map, map) != map && live {
                warm.inline[slot].waits += 1;
                self.unlinked.push(Garbage::InlineSlot(id, slot));
            }
        }
        if std::mem::take(&mut warm.stub_is_stale) {
            warm.cases.iter_mut().for_each(|held| held.in_stub = false);
            warm.may_rebuild = true;
            self.unlinked.extend(warm.stub.take().map(Garbage::Stub));
        }
        self.owes_synchronisation = true;
    }
}
