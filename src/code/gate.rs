//! An inline case that is a whole body, which the jump at the site's start switches on and off.

use super::live_site::LiveSite;
use crate::model::{Place, Reason, Record};
use crate::patch::Write;
use crate::stub::{Aims, Body, GATE, JUMP};
use crate::trace::Phase;

impl<'a> LiveSite<'a> {
    /// The body that runs, if the gate is open.
    #[inline]
    pub(super) fn body(&self) -> Option<&'a Body> {
        self.contents.body.map(|body| &self.path.bodies[usize::from(body)])
    }

    pub(super) fn body_for(&self, record: &Record) -> Option<usize> {
        self.path.bodies.iter().position(|body| body.fits(&self.path.layout, record, self.start))
    }

    pub(super) fn closed_gate(&self, aims: Aims) -> [u8; GATE] {
        let mut gate = [JUMP; GATE];
        self.path.branches.link(&mut gate, aims);
        gate
    }

    pub(super) fn has_its_body(&self) -> bool {
        self.bytes().starts_with(&match self.body() {
            Some(body) => body.image(&self.contents.slots[0].written, self.start, self.aims()),
            None => self.closed_gate(self.aims()).to_vec(),
        })
    }

    /// The stores that make `gate` the site's first bytes. For other threads that is one aligned
    /// word (rule 6), whose other bytes stay as they are.
    pub(super) fn gate_writes(&self, gate: &[u8]) -> impl Iterator<Item = Write<'static>> + use<> {
        let mut word = [0; 8];
        word.copy_from_slice(&self.bytes()[..8]);
        word[..GATE].copy_from_slice(&gate[..GATE]);
        let (word, start) = (u64::from_le_bytes(word), self.start);
        let parts: &[(usize, usize)] =
            if self.path.is_shared { &[(0, 8)] } else { &[(0, 1), (1, 4)] };
        parts.iter().map(move |&(at, width)| Write::Field {
            address: start + at,
            bits: word >> (8 * at),
            width,
        })
    }

    pub(super) fn place_body(
        &mut self,
        record: &Record,
        others_may_run: bool,
    ) -> Result<Place, Reason> {
        let Some(index) = self.body_for(record) else {
            return Ok(Place::Stub(self.lack_of_room(record)));
        };
        if self.contents.body.is_some() {
            return Ok(Place::Stub(&Reason::InlineTaken));
        } else if self.contents.slots[0].waits > 0 {
            // A thread may be paused in the last body (rule 3).
            return Ok(Place::Stub(&Reason::InlineInUse));
        }
        let _timer = self.heap.stats.time(Phase::Patch);
        self.check_bytes()?;
        let image = self.path.bodies[index].image(record, self.start, self.aims());
        // The body, and only then the gate (rule 1).
        let first = if others_may_run { GATE } else { 0 };
        let body = Write::Code { address: self.start + first, bytes: &image[first..] };
        self.memory.write(self.heap, &[body])?;
        if first != 0 {
            self.heap.synchronise()?;
            self.memory.write(self.heap, &self.gate_writes(&image).collect::<Vec<_>>())?;
        }
        (self.contents.body, self.contents.slots[0].written) = (Some(index as u8), *record);
        self.heap.synchronise().map(|()| Place::Inline)
    }

    fn lack_of_room(&self, record: &Record) -> &'static Reason {
        let layout = &self.path.layout;
        let as_object = Record { map: layout.map.none, ..*record };
        match record.immediate(layout) {
            _ if self.path.bodies.is_empty() => &Reason::NoInlineForm,
            Some(_) if self.body_for(&as_object).is_some() => &Reason::Immediate,
            _ => record.unusual(self.path.form.kind),
        }
    }

    /// Adds to `writes` what it takes for the body to hold `now` or, if it cannot, to close the
    /// gate. While other threads may run it, all that can change is a near target.
    pub(super) fn withdraw_body(
        &mut self,
        now: Option<Record>,
        others_may_run: bool,
        writes: &mut Vec<Write<'static>>,
    ) {
        let (old, layout, start) = (self.contents.slots[0].written, &self.path.layout, self.start);
        let can_stay = |(body, new): &(&Body, Record)| {
            let only_retargets =
                body.can_retarget() && Record { target: old.target, ..*new } == old;
            body.fits(layout, new, start) && (!others_may_run || only_retargets)
        };
        match self.body().zip(now).filter(|it| !self.contents.is_in_doubt && can_stay(it)) {
            Some((body, new)) => {
                for ((span, bits), (_, held)) in
                    body.fields(&new, start).zip(body.fields(&old, start))
                {
                    let write =
                        Write::Field { address: start + span.offset, bits, width: span.width() };
                    writes.extend((bits != held).then_some(write));
                }
                self.contents.slots[0].written = new;
            }
            None => {
                writes.extend(self.gate_writes(&self.closed_gate(self.aims())));
                (self.contents.body, self.contents.slots[0].written) =
                    (None, Record::blank(layout));
            }
        }
    }
}
