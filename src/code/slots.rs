//! Inline cases that are a few fields, which their map switches on and off.

use super::contents::{InlineSlot, MOST_FIELDS};
use super::live_site::LiveSite;
use crate::model::{Place, Reason, Record};
use crate::patch::Write;
use crate::stub::CaseField;
use crate::trace::Phase;

impl LiveSite<'_> {
    #[inline(always)]
    pub(super) fn has_its_fields(&self) -> bool {
        let (live, mut changed) = (self.bytes(), 0);
        for (fields, slot) in self.path.cases.iter().zip(&*self.contents.slots) {
            for (field, bits) in fields.iter().zip(&slot.bits) {
                changed |= field.read(live) ^ bits;
            }
        }
        self.path.is_linked(live, self.aims()) && changed == 0
    }

    /// Gives `write` the stores that make `slot` hold `record`, with the map last. Gives what the
    /// fields hold afterwards.
    #[inline(always)]
    fn slot_writes(
        &self,
        slot: usize,
        record: &Record,
        mut write: impl FnMut(Write<'static>),
    ) -> [u64; MOST_FIELDS] {
        let mut held = self.contents.slots[slot].bits;
        for (field @ CaseField { span, .. }, held) in self.path.cases[slot].iter().zip(&mut held) {
            let bits = field.bits(record);
            if std::mem::replace(held, bits) != bits || self.contents.is_in_doubt {
                write(Write::Field {
                    address: self.start + span.offset,
                    bits,
                    width: span.width(),
                });
            }
        }
        held
    }

    /// Adds to `writes` what it takes for `slot` to hold `now`, or else nothing.
    #[inline(always)]
    pub(super) fn withdraw_fields(
        &mut self,
        slot: usize,
        now: Option<Record>,
        writes: &mut Vec<Write<'static>>,
    ) {
        let old = self.contents.slots[slot].written;
        let written = now.unwrap_or(Record { map: self.contents.none, ..old });
        let bits = self.slot_writes(slot, &written, |write| writes.push(write));
        let slot = &mut self.contents.slots[slot];
        (slot.written, slot.bits) = (written, bits);
    }

    #[inline(always)]
    pub(super) fn place_fields(
        &mut self,
        record: &Record,
        others_may_run: bool,
    ) -> Result<Place, Reason> {
        let slot = match self.free_slot(record) {
            Ok(slot) => slot,
            Err(why) => return Ok(Place::Stub(why)),
        };
        let _timer = self.heap.stats.time(Phase::Patch);
        self.check_bytes()?;
        // The body, and only then the map (rule 1).
        if others_may_run {
            self.write_slot(slot, &Record { map: self.contents.none, ..*record })?;
        }
        self.write_slot(slot, record).map(|()| Place::Inline)
    }

    /// An inline slot that can take `record` now, or why there is none.
    #[inline(always)]
    fn free_slot(&self, record: &Record) -> Result<usize, &'static Reason> {
        record.fits_inline(&self.path.layout, self.path.form.kind)?;
        let (slots, body) = (&self.contents.slots, Record { map: self.contents.none, ..*record });
        let mut why = if slots.is_empty() { &Reason::NoInlineForm } else { &Reason::InlineTaken };
        for (slot, InlineSlot { written, waits, .. }) in slots.iter().enumerate() {
            if written.map != body.map {
                continue;
            }
            // A thread that is paused after the old check may run the same body (rule 3).
            if *waits == 0 || *written == body {
                return Ok(slot);
            }
            why = &Reason::InlineInUse;
        }
        Err(why)
    }

    #[inline(always)]
    fn write_slot(&mut self, slot: usize, record: &Record) -> Result<(), Reason> {
        let (mut writes, mut count) = ([Write::Traps { address: 0, size: 0 }; MOST_FIELDS], 0);
        let bits =
            self.slot_writes(slot, record, |write| (writes[count], count) = (write, count + 1));
        self.memory.write(self.heap, &writes[..count])?;
        let slot = &mut self.contents.slots[slot];
        (slot.written, slot.bits) = (*record, bits);
        self.heap.synchronise()
    }
}
