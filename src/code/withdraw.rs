//! Taking out of sites' code what is no longer on their lists.
//!
//! These writes are not checked first. A stale case has to go whatever else has happened to the
//! bytes around it, such as a debugger's `int3`.

use std::collections::BTreeMap;

use super::Code;
use super::installed::Backing;
use super::live_site::Terms;
use crate::grace::{Garbage, Grace};
use crate::model::{Cases, FunctionIndex, Location, Reason, Record, SiteId};
use crate::patch::Write;

/// Stores that wait to be done: one batch for the heap, and one for each function of the VM's.
#[derive(Default)]
pub(crate) struct Withdrawal {
    batches: BTreeMap<Option<FunctionIndex>, Batch>,
    keeps_stubs: bool,
}

impl Withdrawal {
    /// One that changes only inline cases, for stubs that are about to be replaced.
    pub(crate) fn keeping_stubs() -> Self {
        Self { keeps_stubs: true, ..Self::default() }
    }
}

#[derive(Default)]
struct Batch {
    writes: Vec<Write<'static>>,
    /// Each site that changes, and whether it leaves its stub.
    sites: Vec<(Location, bool)>,
}

impl Code {
    /// Plans for a site to hold nothing but `cases`. `moved` says what each record is now.
    pub(crate) fn withdraw(
        &mut self,
        at: Location,
        cases: Cases<'_>,
        moved: impl Fn(&Record) -> Option<Record>,
        withdrawal: &mut Withdrawal,
        grace: &mut Grace,
    ) {
        self.let_pass(at, 0);
        if self.contents(at).is_none() {
            return;
        }
        let is_attached = matches!(self.functions[at.function].memory.backing, Backing::Writer(_));
        let Batch { writes, sites } =
            withdrawal.batches.entry(is_attached.then_some(at.function)).or_default();
        let (id, before) = (grace.others_may_run().then(|| self.id(at)), writes.len());
        let wait = |slot| id.into_iter().for_each(|id| grace.retire(Garbage::InlineSlot(id, slot)));
        let terms = Terms { others_may_run: id.is_some(), keeps_stub: withdrawal.keeps_stubs };
        let leaves_stub = self.site(at).withdraw(cases, moved, terms, writes, wait);
        // A body with no guard has no branch to its stub, and so leaves it with no write.
        sites.extend((leaves_stub || writes.len() > before).then_some((at, leaves_stub)));
    }

    /// Does what was planned, and synchronises (rule 2). Gives the sites that failed.
    pub(crate) fn commit(
        &mut self,
        planned: Withdrawal,
        grace: &mut Grace,
    ) -> Vec<(SiteId, Reason)> {
        let mut batches: Vec<_> =
            planned.batches.into_values().map(|batch| (batch, Ok(()))).collect();
        batches.retain(|(batch, _)| !batch.sites.is_empty());
        for (Batch { writes, sites }, written) in &mut batches {
            *written = self.write(sites[0].0.function, writes);
        }
        let synchronised = if batches.is_empty() { Ok(()) } else { self.synchronise() };
        let mut failed = Vec::new();
        for (batch, written) in batches {
            for (at, leaves_stub) in batch.sites {
                if written.is_err() {
                    self.site(at).contents.is_in_doubt = true;
                } else if leaves_stub {
                    let contents = self.site(at).contents;
                    contents.has_lost_stub = true;
                    let stub = contents.stub.take();
                    self.retire_stub(stub, grace);
                }
                failed.extend(written.and(synchronised).err().map(|why| (self.id(at), why)));
            }
        }
        failed
    }
}
