//! Writing to one site, in the order that the rules ask for.

use super::contents::{Contents, InlineSlot, MOST_FIELDS, Stub};
use super::heap::CodeHeap;
use super::installed::{Installed, Labels, Memory};
use super::stencil::Stencils;
use crate::model::{Cases, Place, Reason, Record};
use crate::patch::{Pool, Write};
use crate::stub::{self, CaseField, Exits, HitPath, Reach};
use crate::trace::Phase;

/// A site's code, and all that it takes to change it.
pub(super) struct LiveSite<'a> {
    heap: &'a mut CodeHeap,
    memory: &'a mut Memory,
    pub(super) contents: &'a mut Contents,
    path: &'a HitPath,
    label: (&'a Labels, usize),
    start: usize,
    /// The address of its entry, and where in that its dispatch jump goes at first.
    entry: (usize, usize),
    exits: Exits,
}

impl<'a> LiveSite<'a> {
    #[inline(always)]
    pub(super) fn new(
        heap: &'a mut CodeHeap,
        stencils: &'a Stencils,
        function: &'a mut Installed,
        position: usize,
    ) -> Self {
        let Installed { memory, labels, entries, reach, sites, .. } = function;
        let site = &mut sites[position];
        let path = &stencils[site.stencil].path;
        let start = memory.range.start + site.offset as usize;
        let at = *entries + position * reach.entry_size();
        let entry = path.entries.get(*reach, site.own_slow_path);
        let exits = Exits {
            stored: start + path.stored,
            miss: at + entry.miss,
            call: entry.call.map(|call| at + call),
            far: *reach == Reach::Far,
        };
        let contents = site.contents.get_or_insert_with(|| Contents::new(path));
        let (label, entry) = ((&*labels, position), (at, at + entry.hop));
        Self { heap, memory, contents, path, label, start, entry, exits }
    }

    /// Checks that the site's bytes are those that we last wrote.
    #[inline(always)]
    pub(super) fn check_bytes(&self) -> Result<(), Reason> {
        let live = &self.memory.bytes()[self.start - self.memory.range.start..];
        let mut changed = 0;
        for (fields, slot) in self.path.cases.iter().zip(&*self.contents.slots) {
            for (field, bits) in fields.iter().zip(&slot.bits) {
                changed |= field.read(live) ^ bits;
            }
        }
        let dispatch = match &self.contents.stub {
            Some(stub) if !self.exits.far => stub.block.range().start,
            _ => self.entry.1,
        };
        let distance = |target: usize| target.wrapping_sub(self.start) as isize;
        let is_linked = self.path.is_linked(live, distance(dispatch), distance(self.exits.miss));
        if is_linked && changed == 0 { Ok(()) } else { Err(Reason::UnexpectedBytes) }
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

    /// The one store that sends the site to `target` (rule 4).
    fn dispatch_write(&self, target: usize) -> Write<'static> {
        if self.exits.far {
            return Write::Field { address: self.entry.0, bits: target as u64, width: 8 };
        }
        let jump = &self.path.dispatch;
        let bits = target.wrapping_sub(self.start + jump.instruction.end) as u64;
        Write::Field { address: self.start + jump.offset, bits, width: jump.width() }
    }

    /// Adds to `writes` what it takes for the code to hold nothing but `cases`. `moved` says what
    /// each record is now, and `changed` hears of each slot that changes. Says whether the site
    /// leaves its stub.
    ///
    /// Without its stub, a case that could take an emptied slot misses once and does so. If
    /// `others_may_run`, it moves when the grace period ends instead.
    #[inline(always)]
    pub(super) fn withdraw(
        &mut self,
        cases: Cases<'_>,
        moved: impl Fn(&Record) -> Option<Record>,
        others_may_run: bool,
        writes: &mut Vec<Write<'static>>,
        mut changed: impl FnMut(usize),
    ) -> bool {
        let is_in_doubt = self.contents.is_in_doubt;
        let now = |old: &Record| moved(old).filter(|new| cases.records().any(|it| it == new));
        let mut emptied = None;
        for slot in 0..self.contents.slots.len() {
            let old = self.contents.slots[slot].written;
            let new = now(&old).unwrap_or(Record { map: self.contents.none, ..old });
            if new != old || is_in_doubt {
                emptied = emptied.or((new.map == self.contents.none).then_some(new.op));
                let bits = self.slot_writes(slot, &new, |write| writes.push(write));
                let waits = self.contents.slots[slot].waits + u32::from(others_may_run);
                self.contents.slots[slot] = InlineSlot { written: new, bits, waits };
                changed(slot);
            }
        }
        let is_stale = |it: &Record| {
            now(it) != Some(*it)
                || !others_may_run && emptied == Some(it.op) && !self.contents.is_inline(it)
        };
        let leaves_stub = self.contents.stub.as_ref().is_some_and(|stub| {
            is_in_doubt || stub.probe != cases.probe() || stub.records.iter().any(is_stale)
        });
        writes.extend(leaves_stub.then(|| self.dispatch_write(self.exits.miss)));
        self.contents.is_in_doubt = false;
        leaves_stub
    }

    /// Moves `record` inline, if it is not there and a slot can take it. Says where it belongs.
    #[inline(always)]
    pub(super) fn place(&mut self, record: &Record, others_may_run: bool) -> Result<Place, Reason> {
        if self.contents.is_inline(record) {
            return Ok(Place::Inline);
        }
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

    /// Builds a stub for all of `cases` that are not inline. No thread can reach it yet.
    pub(super) fn build_stub(&mut self, cases: Cases<'_>) -> Result<Box<Stub>, Reason> {
        self.check_bytes()?;
        let _timer = self.heap.stats.time(Phase::StubBuilding);
        let records = cases.records().filter(|record| !self.contents.is_inline(record));
        let (records, probe): (Vec<Record>, _) = (records.copied().collect(), cases.probe());
        let (asm, suffix) = match &probe {
            Some(probe) => (stub::megamorphic(self.path, probe, &self.exits), " (megamorphic)"),
            None => (stub::polymorphic(self.path, &records, &self.exits), " (stub)"),
        };
        let code = asm.finish().map_err(|_| Reason::OutOfRange)?;
        let block = self.heap.place(Pool::Stubs, code, self.label.0.site(self.label.1, suffix))?;
        Ok(Box::new(Stub { block, records, probe }))
    }

    /// Synchronises, and only then points the site at `stub` (rule 4).
    pub(super) fn dispatch_to(&mut self, stub: &Stub, others_may_run: bool) -> Result<(), Reason> {
        if others_may_run {
            self.heap.synchronise()?;
        }
        let _timer = self.heap.stats.time(Phase::Patch);
        self.memory.write(self.heap, &[self.dispatch_write(stub.block.range().start)])
    }
}
