//! What a cache remembers of a cell in the VM's memory.

use super::inline::{FirstCase, InlineCell};
use crate::grace::{Garbage, Grace};
use crate::model::{Cases, Kind, Layout, Place, Reason, Record, SiteId};

/// The address of an [`InlineCell`] that the cache may write to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lent(usize);

impl Lent {
    /// # Safety
    /// `cell` stays where it is for as long as a cache keeps the result.
    pub(crate) unsafe fn new(cell: &InlineCell) -> Self {
        Self(std::ptr::from_ref(cell) as usize)
    }

    pub(super) fn cell(&self) -> &InlineCell {
        // SAFETY: the promise made to `new`.
        unsafe { &*(self.0 as *const InlineCell) }
    }

    pub(crate) fn address(self) -> usize {
        self.0
    }
}

pub(super) struct Home {
    pub(super) lent: Lent,
    first: Option<FirstCase>,
    /// How many grace periods have to end before the operands may change (rule 3).
    waits: u32,
}

impl Home {
    pub(super) fn new(lent: Lent) -> Self {
        Self { lent, first: None, waits: 0 }
    }

    pub(super) fn holds(&self, record: &Record) -> bool {
        self.first.is_some_and(|first| first.record == *record)
    }

    /// The first case may have changed since `copy` was made, so it is written afresh.
    pub(super) fn move_to(&mut self, copy: Lent, layout: &Layout, kind: Kind) {
        self.lent = copy;
        copy.cell().empty();
        self.first.inspect(|first| copy.cell().fill(layout, kind, first));
    }

    pub(super) fn end_wait(&mut self) {
        self.waits -= 1;
    }

    /// Takes the first case out, unless it is among `cases`.
    pub(super) fn withdraw(&mut self, site: SiteId, cases: Cases<'_>, grace: &mut Grace) {
        let Some(old) = self.first.take_if(|it| cases.records().all(|now| *now != it.record))
        else {
            return;
        };
        self.lent.cell().withdraw(&old);
        if grace.others_may_run() {
            self.waits += 1;
            grace.retire(Garbage::InlineSlot(site, 0));
        }
    }

    /// Makes `record` the first case, if it can be.
    pub(super) fn place(
        &mut self,
        (layout, kind): (&Layout, Kind),
        record: &Record,
        grace: &Grace,
    ) -> Place {
        match (FirstCase::new(layout, kind, *record), self.first) {
            (Err(reason), _) => Place::Stub(reason),
            (Ok(new), Some(first)) if new == first => Place::Inline,
            (Ok(_), Some(_)) => Place::Stub(&Reason::InlineTaken),
            (Ok(_), None) if self.waits > 0 && grace.others_may_run() => {
                Place::Stub(&Reason::InlineInUse)
            }
            (Ok(new), None) => {
                self.lent.cell().fill(layout, kind, self.first.insert(new));
                Place::Inline
            }
        }
    }

    pub(super) fn verify(&self, layout: &Layout, kind: Kind, cases: Cases<'_>) {
        let is_listed = self.first.is_none() || cases.records().any(|record| self.holds(record));
        assert!(is_listed, "a cell's first case is stale");
        self.lent.cell().verify(layout, kind, self.first.as_ref());
    }
}
