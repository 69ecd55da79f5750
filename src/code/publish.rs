//! Putting into a site's code what is on its list.

use super::Code;
use super::contents::{Contents, Routed, Server, Stub};
use super::installed::Backing;
use super::live_site::LiveSite;
use crate::grace::{DeadCode, Garbage, Grace};
use crate::model::{Cases, Location, Place, Reason, Record, SiteId, Strategy};
use crate::stub::{Exit, Reach};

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

    /// About how many of the site's misses waste as much time as so many `plain` ones.
    pub(crate) fn misses_worth(&self, at: Location, plain: u64) -> u64 {
        if self.has_fallback(at) {
            plain * 8
        } else if self.stencils[self.site_code(at).1.stencil].path.form.saves_vectors {
            plain.div_ceil(16)
        } else {
            plain
        }
    }

    /// Puts what is missing of `cases` into the site's code: inline if it can, and the rest in a
    /// new stub, or else all in a route. `placed` hears where each case goes.
    #[cfg_attr(optimised, inline(always))]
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
        if is_done {
            return Ok(());
        }
        let inline = cases.records().filter(|record| site.contents.is_inline(record)).last();
        if self.replace_stub(at, cases, grace)? {
            inline.inspect(|record| placed(record, Place::Stub(&Reason::InlineTaken)));
        }
        Ok(())
    }

    /// A site that has a stub of its own may have another.
    fn route(&mut self, at: Location, cases: Cases<'_>) -> Result<Option<Routed>, Reason> {
        let (function, site) = self.site_code(at);
        let (id, stencil) = (self.id(at), &self.stencils[site.stencil]);
        let can_call = function.reach == Reach::Near && site.exit != Exit::SlowPath;
        let has_stub = self.contents(at).is_some_and(|it| it.own_stub().is_some());
        let is_wanted = self.routines.are_wanted() && !has_stub;
        match self.heap.as_mut().filter(|_| is_wanted && can_call && stencil.path.can_route()) {
            Some(heap) => self.routines.route((id, stencil), cases, heap),
            None => Ok(None),
        }
    }

    /// Says whether the site is routed.
    #[inline(never)]
    fn replace_stub(
        &mut self,
        at: Location,
        cases: Cases,
        grace: &mut Grace,
    ) -> Result<bool, Reason> {
        let (route, probe) = (self.route(at, cases)?, cases.probe());
        let (is_routed, mut site) = (route.is_some(), self.site(at));
        let records = cases.records().filter(|it| is_routed || !site.contents.is_inline(it));
        let records: Vec<Record> = records.copied().collect();
        let (done, server) = match route {
            Some(routed) => (site.call_routine(&routed), Server::Routine(routed)),
            None => {
                let block = site.build_stub(&records, probe)?;
                (site.dispatch_to(block.range().start, grace.others_may_run()), Server::Own(block))
            }
        };
        let stub = Box::new(Stub { server, records, probe });
        let unused = if done.is_ok() { site.contents.stub.replace(stub) } else { Some(stub) };
        self.routines.own_stubs += usize::from(!is_routed);
        self.retire_stub(unused, grace);
        done.and_then(|()| self.synchronise()).map(|()| is_routed)
    }

    pub(super) fn retire_stub(&mut self, stub: Option<Box<Stub>>, grace: &mut Grace) {
        match stub.map(|stub| stub.server) {
            Some(Server::Own(block)) => {
                self.routines.own_stubs -= 1;
                grace.retire(Garbage::Code(DeadCode::Stub(self.retired.insert(block))));
            }
            Some(Server::Routine(routed)) => self.routines.free(routed),
            None => {}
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
            // The VM may have unmapped its own code as soon as it was freed.
            assert!(self.functions[at.function].is_retired || self.site(at).check_bytes().is_ok());
        }
    }
}
