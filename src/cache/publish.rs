//! Putting a site's cases into its code.

use super::core::Core;
use super::reclaim::Garbage;
use super::site::{Held, InlineSlot, Site, Unit};
use crate::asm::{Assembled, Assembler, Span};
use crate::model::{Reason, Record, State};
use crate::patch::{Block, Pool, Write};
use crate::stub::{self, CaseFields, Exits, Reach, Shape};
use crate::trace::Phase;

/// Where a site's code is.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) start: usize,
    entry: usize,
    reach: Reach,
    hop: usize,
    exits: Exits,
}

impl Place {
    #[inline]
    pub(super) fn field(&self, span: &Span, bits: u64) -> Write<'static> {
        Write::Field { address: self.start + span.offset, bits, width: span.width() }
    }

    /// The one store that sends the site to `stub`, or back to its entry (rule 4).
    pub(super) fn dispatch(&self, shape: &Shape, stub: Option<usize>) -> Write<'static> {
        let target: usize = stub.unwrap_or(self.exits.miss);
        match self.reach {
            Reach::Far => Write::Field { address: self.entry, bits: target as u64, width: 8 },
            Reach::Near => {
                let next: usize = self.start + shape.dispatch.instruction.end;
                self.field(&shape.dispatch, target.wrapping_sub(next) as u64)
            }
        }
    }
}

impl Core {
    #[inline(always)]
    pub(super) fn place(&self, site: &Site) -> Place {
        let Unit { range, entries, reach, .. } = &self.units[site.function];
        let shape: &Shape = self.shape(site.template);
        let start: usize = range.start + site.offset as usize;
        let at: usize = entries + site.number as usize * reach.entry_size();
        let entry = shape.entries.get(*reach, site.own_slow_path);
        let exits = Exits {
            stored: start + shape.stored,
            miss: at + entry.miss,
            call: entry.call.map(|call| at + call),
            far: *reach == Reach::Far,
        };
        Place { start, entry: at, reach: *reach, hop: at + entry.hop, exits }
    }

    /// Whether the site's code, or its cell, holds all that the site knows.
    #[inline(always)]
    pub(super) fn is_published(&self, site: &Site) -> bool {
        match &site.warm {
            _ if site.is_cell => true,
            Some(warm) if site.progress.state == State::Megamorphic => {
                warm.stub.is_some() && !warm.stub_is_stale
            }
            _ => site.cases().iter().all(Held::is_published),
        }
    }

    /// Puts what is missing into the site's code: inline if it can, and the rest in a new stub.
    pub(super) fn publish(&mut self, index: u32) -> Result<(), Reason> {
        if self.sites[index].is_cell {
            self.timed(Phase::Patch, |core| core.publish_cell(index));
            return Ok(());
        }
        if self.sites[index].warm().needs_withdrawal() {
            self.withdraw_one(index)?;
        }
        self.fill_inline(index)?;
        if self.is_published(&self.sites[index]) { Ok(()) } else { self.replace_stub(index) }
    }

    /// Checks that the site's bytes are those that we last wrote.
    #[inline(always)]
    fn check_bytes(&self, site: &Site, shape: &Shape, place: &Place) -> Result<(), Reason> {
        let live: &[u8] = &self.live_code(site.function)[site.offset as usize..];
        let Some(warm) = &site.warm else { return Ok(()) };
        let case_is_intact = |(fields, slot): (&CaseFields, &InlineSlot)| {
            fields.map.read(live) == slot.map.unwrap_or(self.layout.map.none).0
                && fields.slot.as_ref().is_none_or(|span| span.read(live) == slot.slot_bits.into())
        };
        let dispatch: usize = match (place.reach, &warm.stub) {
            (Reach::Near, Some(stub)) => stub.range().start,
            _ => place.hop,
        };
        let distance = |target: usize| target.wrapping_sub(place.start) as isize;
        let intact: bool = shape.is_linked(live, distance(dispatch), distance(place.exits.miss))
            && shape.cases.iter().zip(&warm.inline).all(case_is_intact);
        if intact { Ok(()) } else { Err(Reason::UnexpectedBytes) }
    }

    /// Moves cases inline, while there are slots for them.
    #[inline(always)]
    pub(super) fn fill_inline(&mut self, index: u32) -> Result<(), Reason> {
        for case in 0..self.sites[index].cases().len() {
            let site: &Site = &self.sites[index];
            let held: &Held = &site.cases()[case];
            if held.inline.is_none()
                && let Ok(slot) = self.inline_slot_for(site, &held.record)
            {
                self.timed(Phase::Patch, |core| core.write_inline(index, case, slot))?;
            }
        }
        Ok(())
    }

    /// An inline slot that can take `record` now, or why there is none.
    #[inline(always)]
    pub(super) fn inline_slot_for(&self, site: &Site, record: &Record) -> Result<usize, Reason> {
        let shape: &Shape = self.shape(site.template);
        let (Some(warm), true) = (&site.warm, shape.inline == Some(record.op)) else {
            return Err(Reason::NoInlineForm);
        };
        let slots: &[InlineSlot] = &warm.inline[..shape.cases.len()];
        // A thread that is paused after the old check would load this very field (rule 3).
        let is_harmless =
            |slot: &InlineSlot| slot.waits == 0 || slot.slot_bits == shape.slot_bits(record);
        match slots.iter().position(|slot| slot.map.is_none() && is_harmless(slot)) {
            Some(slot) => Ok(slot),
            None if slots.iter().any(|slot| slot.map.is_none()) => Err(Reason::InlineInUse),
            None => Err(Reason::InlineTaken),
        }
    }

    /// The offset, and then the map (rule 1).
    #[inline(always)]
    fn write_inline(&mut self, index: u32, case: usize, slot: usize) -> Result<(), Reason> {
        let site: &Site = &self.sites[index];
        let (shape, place, unit) = (self.shape(site.template), self.place(site), site.function);
        self.check_bytes(site, shape, &place)?;
        let record: Record = site.cases()[case].record;
        let slot_bits: u32 = shape.slot_bits(&record);
        let map: Write<'_> = place.field(&shape.cases[slot].map, record.map.0);
        let offset =
            shape.cases[slot].slot.as_ref().map(|span| place.field(span, slot_bits.into()));
        let unchanged: bool = self.sites[index].warm().inline[slot].slot_bits == slot_bits;
        match offset.filter(|_| !unchanged) {
            Some(offset) if !self.is_live() => self.write(unit, &[offset, map])?,
            offset => {
                self.write(unit, offset.as_slice())?;
                self.sites[index].warm().inline[slot].slot_bits = slot_bits;
                self.synchronise()?;
                self.write(unit, &[map])?;
            }
        }
        let warm = self.sites[index].warm();
        warm.inline[slot] = InlineSlot { map: Some(record.map), slot_bits, ..warm.inline[slot] };
        warm.cases[case].inline = Some(slot as u8);
        self.synchronise()
    }

    /// Builds a stub, synchronises, and only then points the site at it (rule 4).
    #[inline(never)]
    fn replace_stub(&mut self, index: u32) -> Result<(), Reason> {
        let site: &Site = &self.sites[index];
        let (template, place, unit) = (site.template, self.place(site), site.function);
        self.check_bytes(site, self.shape(template), &place)?;
        let stub: Block = self.timed(Phase::StubBuilding, |core| core.build_stub(index))?;
        let jump: Write<'_> = place.dispatch(self.shape(template), Some(stub.range().start));
        let ready: Result<(), Reason> = if self.is_live() { self.synchronise() } else { Ok(()) };
        if let Err(reason) =
            ready.and_then(|()| self.timed(Phase::Patch, |core| core.write(unit, &[jump])))
        {
            self.unlinked.push(Garbage::Stub(stub));
            return Err(reason);
        }
        let warm = self.sites[index].warm();
        warm.cases.iter_mut().for_each(|held| held.in_stub = held.inline.is_none());
        self.unlinked.extend(warm.stub.replace(stub).map(Garbage::Stub));
        self.synchronise()
    }

    fn build_stub(&mut self, index: u32) -> Result<Block, Reason> {
        let Site { kind, name, progress, .. } = self.sites[index];
        let table =
            (progress.state == State::Megamorphic).then(|| self.table_address(kind, name.0));
        let site: &Site = &self.sites[index];
        let (layout, form, exits) =
            (&self.layout, &self.shape(site.template).form, self.place(site).exits);
        let (asm, suffix): (Assembler, &str) = match table {
            Some(table) => {
                (stub::megamorphic(layout, form, site.name, table, &exits), " (megamorphic)")
            }
            None => {
                let outside = site.cases().iter().filter(|held| held.inline.is_none());
                let records: Vec<Record> = outside.map(|held| held.record).collect();
                (stub::polymorphic(layout, form, &records, &exits), " (stub)")
            }
        };
        let code: Assembled = asm.finish().map_err(|_| Reason::OutOfRange)?;
        let name = self.code.as_ref().and_then(|code| code.site_names.get(&index));
        let name: Option<String> = name.map(|name| self.symbol_name(index, name, suffix));
        self.code
            .as_mut()
            .ok_or(Reason::Gone)?
            .place(Pool::Stubs, code, || name.unwrap_or_default())
    }
}
