//! Writing to one site, in the order that the rules ask for.

use super::contents::{Contents, Routed};
use super::heap::CodeHeap;
use super::installed::{Installed, Labels, Memory};
use super::stencil::{EncodeStub, Stencils};
use crate::model::{Cases, Place, Probe, Reason, Record};
use crate::patch::{Block, Pool, Write};
use crate::stub::{Aims, Entry, Exits, HitPath, routed_site};
use crate::trace::Phase;

/// A site's code, and all that it takes to change it.
pub(super) struct LiveSite<'a> {
    pub(super) heap: &'a mut CodeHeap,
    pub(super) memory: &'a mut Memory,
    pub(super) contents: &'a mut Contents,
    pub(super) path: &'a HitPath,
    pub(super) start: usize,
    encode_stub: EncodeStub,
    label: (&'a Labels, usize),
    entry: &'a Entry,
    entry_address: usize,
    miss: usize,
}

/// What a withdrawal may do.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) others_may_run: bool,
    /// A stale stub stays until it is replaced.
    pub(super) keeps_stub: bool,
}

impl<'a> LiveSite<'a> {
    #[inline(always)]
    pub(super) fn new(
        heap: &'a mut CodeHeap,
        stencils: &'a Stencils,
        function: &'a mut Installed,
        position: usize,
    ) -> Self {
        let (entry, entry_address) = function.entry(position, stencils);
        let Installed { memory, labels, sites, .. } = function;
        let site = &mut sites[position];
        let (path, label) = (&stencils[site.stencil].path, (&*labels, position));
        let start = memory.range.start + site.offset as usize;
        let miss = entry.miss(entry_address, stencils[site.stencil].thunk);
        let contents = site.contents.get_or_insert_with(|| Box::new(Contents::new(path)));
        let encode_stub = stencils[site.stencil].encode_stub;
        Self { heap, memory, contents, path, start, encode_stub, label, entry, entry_address, miss }
    }

    /// The site's bytes, and the rest of its function.
    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.memory.bytes()[self.start - self.memory.range.start..]
    }

    /// Where the site's branches go at the moment.
    #[inline(always)]
    pub(super) fn aims(&self) -> Aims {
        let dispatch = self.contents.own_stub().map(|block| block.range().start);
        self.aims_with(dispatch)
    }

    /// Where they go if the site has this `stub`.
    #[inline(always)]
    fn aims_with(&self, stub: Option<usize>) -> Aims {
        let direct = stub.filter(|_| self.entry.dispatch.is_none());
        let dispatch = direct.unwrap_or(self.entry_address + self.entry.hop);
        let [dispatch, miss] = [dispatch, self.miss].map(|to| to.wrapping_sub(self.start) as isize);
        Aims { dispatch, miss }
    }

    /// Checks that the site's bytes are those that we last wrote.
    #[inline(always)]
    pub(super) fn check_bytes(&self) -> Result<(), Reason> {
        let is_intact = match self.contents.routed() {
            Some(it) => self.bytes().starts_with(&self.image(it)),
            None if self.path.is_gated => self.has_its_body(),
            None => self.has_its_fields(),
        };
        if is_intact { Ok(()) } else { Err(Reason::UnexpectedBytes) }
    }

    /// The stores that send the site to `target`, each of them complete in itself (rule 4).
    fn dispatch_writes(&self, target: usize, writes: &mut Vec<Write<'static>>) {
        if self.contents.routed().is_some() {
            self.restore(target, writes);
        }
        if let Some(span) = &self.entry.dispatch {
            let (address, bits) =
                (self.entry_address + span.offset, span.wrap(self.entry_address, target));
            return writes.push(Write::Field { address, bits, width: span.width() });
        }
        if self.path.is_gated && self.path.is_shared && self.body().is_none() {
            // This batch may close the gate too. Taking part of that word back would tear it.
            let aims = Aims { dispatch: target.wrapping_sub(self.start) as isize, miss: 0 };
            return writes.extend(self.gate_writes(&self.closed_gate(aims)));
        }
        let branches = self.body().map_or(&self.path.branches, |body| &body.branches);
        writes.extend(branches.to_dispatch.iter().map(|end| self.start + end).map(|end| {
            Write::Field { address: end - 4, bits: target.wrapping_sub(end) as u64, width: 4 }
        }));
    }

    /// The stores that make a routed site its template again, with no case inline.
    fn restore(&self, target: usize, writes: &mut Vec<Write<'static>>) {
        let mut image = self.path.bytes.clone();
        self.path.branches.link(&mut image, self.aims_with(Some(target)));
        let words = (0..image.len()).step_by(8).map(|at| at.min(image.len() - 8));
        writes.extend(words.filter_map(|at| {
            let bits = u64::from_le_bytes(*image[at..].first_chunk()?);
            Some(Write::Field { address: self.start + at, bits, width: 8 })
        }));
    }

    fn image(&self, routed: &Routed) -> Vec<u8> {
        routed_site(self.path, self.start, routed.word, routed.routine.start)
    }

    /// Writes over the whole site, which no other thread runs, and which then has no case inline.
    pub(super) fn call_routine(&mut self, routed: &Routed) -> Result<(), Reason> {
        self.check_bytes()?;
        let _timer = self.heap.stats.time(Phase::Patch);
        let call = Write::Code { address: self.start, bytes: &self.image(routed) };
        self.memory.write(self.heap, &[call])?;
        *self.contents = Contents { stub: self.contents.stub.take(), ..Contents::new(self.path) };
        Ok(())
    }

    /// Adds to `writes` what it takes for the code to hold nothing but `cases`. `moved` says what
    /// each record is now, and `waits` hears of each slot that is emptied while other threads may be
    /// in it. Says whether the site leaves its stub.
    ///
    /// Without its stub, a case that could take an emptied slot misses once and does so. If other
    /// threads may run, it moves when the grace period ends instead.
    #[cfg_attr(optimised, inline(always))]
    pub(super) fn withdraw(
        &mut self,
        cases: Cases<'_>,
        moved: impl Fn(&Record) -> Option<Record>,
        Terms { others_may_run, keeps_stub }: Terms,
        writes: &mut Vec<Write<'static>>,
        mut waits: impl FnMut(usize),
    ) -> bool {
        let (is_in_doubt, none) = (self.contents.is_in_doubt, self.contents.none);
        let now = |old: &Record| moved(old).filter(|new| cases.records().any(|it| it == new));
        let mut has_emptied = false;
        // A routed site has no slots in its bytes, and leaves its routine by being written whole.
        let slots = if self.contents.routed().is_some() { 0 } else { self.contents.slots.len() };
        for slot in 0..slots {
            let old = self.contents.slots[slot].written;
            let new = if old.is_blank(none) { None } else { now(&old) };
            if !is_in_doubt && (old.is_blank(none) || new == Some(old)) {
                continue;
            }
            match self.path.is_gated {
                true => self.withdraw_body(new, others_may_run, writes),
                false => self.withdraw_fields(slot, new, writes),
            }
            if self.contents.slots[slot].written.is_blank(none) {
                has_emptied = true;
                if others_may_run {
                    self.contents.slots[slot].waits += 1;
                    waits(slot);
                }
            }
        }
        let could_move_in = |it: &Record| {
            let fits = it.fits_inline(&self.path.layout, self.path.form.kind).is_ok();
            !self.contents.is_inline(it)
                && if self.path.is_gated { self.body_for(it).is_some() } else { fits }
        };
        let is_stale = |it: &Record| {
            now(it) != Some(*it) || has_emptied && !others_may_run && could_move_in(it)
        };
        let leaves_stub = self.contents.stub.as_ref().is_some_and(|stub| {
            is_in_doubt
                || !keeps_stub && (stub.probe != cases.probe() || stub.records.iter().any(is_stale))
        });
        if leaves_stub {
            self.dispatch_writes(self.miss, writes);
        }
        self.contents.is_in_doubt = false;
        leaves_stub
    }

    /// Moves `record` inline, if it is not there and a slot can take it. Says where it belongs.
    #[cfg_attr(optimised, inline(always))]
    pub(super) fn place(&mut self, record: &Record, others_may_run: bool) -> Result<Place, Reason> {
        if self.contents.is_inline(record) {
            Ok(Place::Inline)
        } else if self.contents.routed().is_some() {
            Ok(Place::Stub(&Reason::InlineTaken))
        } else if self.path.is_gated {
            self.place_body(record, others_may_run)
        } else {
            self.place_fields(record, others_may_run)
        }
    }

    /// Builds a stub for `records`, or else for the table. No thread can reach it yet.
    pub(super) fn build_stub(
        &mut self,
        records: &[Record],
        probe: Option<Probe>,
    ) -> Result<Block, Reason> {
        self.check_bytes()?;
        let _timer = self.heap.stats.time(Phase::StubBuilding);
        let heap = self.heap.patcher.range();
        let exits = Exits {
            stored: Some(self.start + self.path.stored),
            miss: self.miss,
            call: self.entry.call.map(|call| self.entry_address + call),
            heap: [heap.start, heap.end],
        };
        let code = (self.encode_stub)(self.path, records, probe.as_ref(), &exits);
        let code = code.ok_or(Reason::OutOfRange)?;
        let suffix = if probe.is_some() { " (megamorphic)" } else { " (stub)" };
        self.heap.place(Pool::Stubs, code, self.label.0.site(self.label.1, suffix))
    }

    /// Synchronises, and only then points the site at `stub` (rule 4).
    pub(super) fn dispatch_to(&mut self, stub: usize, others_may_run: bool) -> Result<(), Reason> {
        if others_may_run {
            self.heap.synchronise()?;
        }
        let _timer = self.heap.stats.time(Phase::Patch);
        let mut writes = Vec::new();
        self.dispatch_writes(stub, &mut writes);
        self.memory.write(self.heap, &writes)
    }
}
