//! Bringing sites' code into line with their lists.

use super::Code;
use super::contents::{Contents, Edit, Stub};
use super::installed::Backing;
use super::live_site::LiveSite;
use crate::grace::{DeadCode, Garbage, Grace};
use crate::model::{Cases, Location, Place, Reason, Record, SiteId};

impl Code {
    #[inline(always)]
    fn site(&mut self, at: Location) -> LiveSite<'_> {
        let heap = self.heap.as_mut().expect("a function is installed only where there is a heap");
        LiveSite::new(heap, &self.stencils, &mut self.functions[at.function], at.position as usize)
    }

    #[inline]
    fn contents(&self, at: Location) -> Option<&Contents> {
        self.functions[at.function].sites[at.position as usize].contents.as_deref()
    }

    fn id(&self, at: Location) -> SiteId {
        self.functions[at.function].handle.sites[at.position as usize]
    }

    /// Whether all of `cases`, of which there are some, hit in the site's code.
    #[inline]
    pub(crate) fn holds(&self, at: Location, cases: Cases<'_>) -> bool {
        self.contents(at).is_some_and(|contents| contents.holds(cases))
    }

    pub(crate) fn is_inline(&self, at: Location, record: &Record) -> bool {
        self.contents(at).is_some_and(|contents| contents.is_inline(record))
    }

    /// Whether the site's stub has been withdrawn since this was last asked.
    pub(crate) fn has_lost_stub(&mut self, at: Location) -> bool {
        std::mem::take(&mut self.site(at).contents.has_lost_stub)
    }

    /// Puts what is missing of `cases` into the site's code: inline if it can, and the rest in a
    /// new stub. `placed` hears where each case goes.
    #[inline(always)]
    pub(crate) fn publish(
        &mut self,
        at: Location,
        cases: Cases<'_>,
        grace: &mut Grace,
        mut placed: impl FnMut(&Record, Place),
    ) -> Result<(), Reason> {
        let (mut site, mut needs_stub) = (self.site(at), cases.probe().is_some());
        for record in cases.records() {
            let place = site.place(record, grace.others_may_run())?;
            needs_stub |= place != Place::Inline;
            placed(record, place);
        }
        let is_done = !needs_stub || site.contents.holds(cases);
        if is_done { Ok(()) } else { self.replace_stub(at, cases, grace) }
    }

    #[inline(never)]
    fn replace_stub(
        &mut self,
        at: Location,
        cases: Cases,
        grace: &mut Grace,
    ) -> Result<(), Reason> {
        let mut site = self.site(at);
        let stub = site.build_stub(cases)?;
        let done = site.dispatch_to(&stub, grace.others_may_run());
        let unused = if done.is_ok() { site.contents.stub.replace(stub) } else { Some(stub) };
        self.retire_stub(unused, grace);
        done.and_then(|()| self.synchronise())
    }

    fn retire_stub(&mut self, stub: Option<Box<Stub>>, grace: &mut Grace) {
        if let Some(stub) = stub {
            grace.retire(Garbage::Code(DeadCode::Stub(self.retired.insert(stub.block))));
        }
    }

    /// Ends one of an inline slot's waits. Says whether one of `cases` has moved inline.
    pub(crate) fn reopen_slot(
        &mut self,
        at: Location,
        slot: usize,
        cases: Cases<'_>,
        grace: &Grace,
    ) -> Result<bool, Reason> {
        let (mut site, mut moved) = (self.site(at), false);
        site.contents.slots[slot].waits -= 1;
        for record in cases.records() {
            moved |= !site.contents.is_inline(record)
                && site.place(record, grace.others_may_run())? == Place::Inline;
        }
        Ok(moved)
    }

    /// Takes out of each site's code what is not among its cases, and synchronises (rule 2). It is
    /// one write for all the sites in the heap, and one for each function of the VM's. `moved` says
    /// what each record is now. Gives the sites that failed.
    ///
    /// These writes are not checked first. A debugger's `int3` sits on an opcode, never in a field,
    /// and a stale case has to go whatever else has happened to the bytes around it.
    pub(crate) fn withdraw(
        &mut self,
        sites: &[(Location, Cases<'_>)],
        moved: impl Fn(&Record) -> Option<Record>,
        grace: &mut Grace,
    ) -> Vec<(SiteId, Reason)> {
        // Each edit, after the function whose writer it needs.
        let mut edits = Vec::with_capacity(sites.len());
        for &(at, cases) in sites {
            let Some(contents) = self.contents(at) else { continue };
            let is_attached =
                matches!(self.functions[at.function].memory.backing, Backing::Writer(_));
            let add = |edit| edits.push((is_attached.then_some(at.function), at, edit));
            contents.plan_withdrawal(cases, &moved, grace.others_may_run(), add);
        }
        edits.sort_by_key(|&(writer, ..)| writer);

        let (mut failed, mut writes) = (Vec::new(), Vec::new());
        for batch in edits.chunk_by(|a, b| a.0 == b.0) {
            writes.clear();
            batch.iter().for_each(|&(_, at, edit)| self.site(at).add_writes(edit, &mut writes));
            match self.write(batch[0].1.function, &writes) {
                Ok(()) => batch.iter().for_each(|&(_, at, edit)| self.record(at, edit, grace)),
                Err(reason) => failed.extend(batch.iter().map(|edit| (self.id(edit.1), reason))),
            }
        }
        if !edits.is_empty()
            && let Err(reason) = self.synchronise()
        {
            failed.extend(edits.iter().map(|edit| (self.id(edit.1), reason)));
        }
        failed
    }

    /// Notes that `edit` has been written.
    fn record(&mut self, at: Location, edit: Edit, grace: &mut Grace) {
        let contents = self.site(at).contents;
        let Edit::Slot(slot, record) = edit else {
            let stub = contents.stub.take();
            contents.has_lost_stub = true;
            return self.retire_stub(stub, grace);
        };
        contents.slots[slot].written = Some(record);
        if grace.others_may_run() {
            contents.slots[slot].waits += 1;
            grace.retire(Garbage::InlineSlot(self.id(at), slot));
        }
    }

    /// Checks that the site's bytes are as recorded, and hold nothing but `cases`.
    pub(crate) fn verify(&mut self, at: Location, cases: Cases<'_>) {
        if let Some(contents) = self.contents(at) {
            let stale = |_| panic!("the code of site {} is stale", self.id(at));
            contents.plan_withdrawal(cases, |record| Some(*record), true, stale);
            assert_eq!(self.site(at).check_bytes(), Ok(()));
        }
    }
}
