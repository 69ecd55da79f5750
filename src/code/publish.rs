//! Putting into a site's code what is on its list.

use super::Code;
use super::contents::{Contents, Stub};
use super::installed::Backing;
use super::live_site::LiveSite;
use crate::grace::{DeadCode, Garbage, Grace};
use crate::model::{Cases, Location, Place, Reason, Record, SiteId, Strategy};

impl Code {
    #[inline(always)]
    pub(super) fn site(&mut self, at: Location) -> LiveSite<'_> {
        let heap = self.heap.as_mut().expect("a function is installed only where there is a heap");
        LiveSite::new(heap, &self.stencils, &mut self.functions[at.function], at.position as usize)
    }

    #[inline]
    pub(super) fn contents(&self, at: Location) -> Option<&Contents> {
        self.functions[at.function].sites[at.position as usize].contents.as_deref()
    }

    pub(super) fn id(&self, at: Location) -> SiteId {
        self.functions[at.function].handle.sites[at.position as usize]
    }

    /// Whether all of `cases`, of which there are some, hit in the site's code.
    #[inline]
    pub(crate) fn holds(&self, at: Location, cases: Cases<'_>) -> bool {
        self.contents(at).is_some_and(|contents| contents.holds(cases))
    }

    /// Whether `record` is inline, or in the site's own stub.
    #[inline]
    pub(crate) fn hits(&self, at: Location, record: &Record) -> bool {
        self.contents(at).is_some_and(|contents| contents.hits(record))
    }

    pub(crate) fn is_inline(&self, at: Location, record: &Record) -> bool {
        self.contents(at).is_some_and(|contents| contents.is_inline(record))
    }

    /// Whether the site's stub has been withdrawn, with no try at another since.
    pub(crate) fn has_lost_stub(&self, at: Location) -> bool {
        self.contents(at).is_some_and(|contents| contents.has_lost_stub)
    }

    /// About how many slow accesses cost as much as withdrawing a site's stub and publishing
    /// another. docs/performance.md has the measurements.
    pub(crate) fn price(&self, at: Location) -> u16 {
        match (&self.functions[at.function].memory.backing, self.strategy()) {
            (Backing::Heap(_), Strategy::Dual) if self.stencils.is_shared() => 160,
            (Backing::Heap(_), Strategy::Dual) => 32,
            // For all that we know, a VM's writer changes protections too.
            _ => 640,
        }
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
        site.contents.has_lost_stub = false;
        for record in cases.records() {
            let place = site.place(record, grace.others_may_run())?;
            needs_stub |= place != Place::Inline;
            placed(record, place);
        }
        let is_done = !needs_stub || site.contents.holds(cases) && site.contents.is_within(cases);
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

    pub(super) fn retire_stub(&mut self, stub: Option<Box<Stub>>, grace: &mut Grace) {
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

    /// Checks that the site's bytes are as recorded, and hold nothing but `cases`.
    pub(crate) fn verify(&mut self, at: Location, cases: Cases<'_>) {
        if let Some(contents) = self.contents(at) {
            assert!(contents.is_within(cases), "the code of site {} is stale", self.id(at));
            assert_eq!(self.site(at).check_bytes(), Ok(()));
        }
    }
}
