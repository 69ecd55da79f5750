//! What one site's code holds at this moment, and how that differs from the site's list.

use std::ops::{Deref, DerefMut};

use crate::model::{Cases, Map, Probe, Record};
use crate::patch::Block;

pub(super) struct Contents {
    /// The map that an empty slot holds.
    pub(super) none: Map,
    pub(super) slots: Slots,
    pub(super) stub: Option<Box<Stub>>,
    pub(super) has_lost_stub: bool,
}

/// The fields of one inline case.
#[derive(Clone, Copy, Default)]
pub(super) struct InlineSlot {
    /// What was last written. Withdrawing changes only the map.
    pub(super) written: Option<Record>,
    /// How many grace periods must still end before anything but the map may change (rule 3).
    pub(super) waits: u32,
}

/// Most sites have one slot, which then takes no allocation and no pointer to reach.
pub(super) enum Slots {
    One([InlineSlot; 1]),
    Other(Box<[InlineSlot]>),
}

impl Deref for Slots {
    type Target = [InlineSlot];

    fn deref(&self) -> &[InlineSlot] {
        match self {
            Self::One(slots) => slots,
            Self::Other(slots) => slots,
        }
    }
}

impl DerefMut for Slots {
    fn deref_mut(&mut self) -> &mut [InlineSlot] {
        match self {
            Self::One(slots) => slots,
            Self::Other(slots) => slots,
        }
    }
}

pub(super) struct Stub {
    pub(super) block: Block,
    pub(super) records: Vec<Record>,
    pub(super) probe: Option<Probe>,
}

/// One step of a withdrawal.
#[derive(Clone, Copy)]
pub(super) enum Edit {
    /// An inline slot gets no map, or the words that a collector has moved its case to.
    Slot(usize, Record),
    DropStub,
}

impl Contents {
    /// The case that hits in `slot`, if one does.
    #[inline]
    pub(super) fn case(&self, slot: usize) -> Option<&Record> {
        self.slots[slot].written.as_ref().filter(|record| record.map != self.none)
    }

    #[inline]
    pub(super) fn is_inline(&self, record: &Record) -> bool {
        self.slots.iter().any(|slot| slot.written.as_ref() == Some(record))
    }

    /// Whether all of `cases` hit.
    #[inline]
    pub(super) fn holds(&self, cases: Cases<'_>) -> bool {
        let in_stub = |record| self.stub.as_ref().is_some_and(|it| it.records.contains(record));
        match cases {
            Cases::Table(probe) => self.stub.as_ref().is_some_and(|it| it.probe == Some(probe)),
            Cases::List(_) => cases.records().all(|it| self.is_inline(it) || in_stub(it)),
        }
    }

    /// Gives `edit` what it takes for the code to hold nothing but `cases`. `moved` says what each
    /// record is now.
    ///
    /// Without its stub, a case that could take an emptied slot misses once and does so. If
    /// `others_may_run`, it moves when the grace period ends instead.
    pub(super) fn plan_withdrawal(
        &self,
        cases: Cases<'_>,
        moved: impl Fn(&Record) -> Option<Record>,
        others_may_run: bool,
        mut edit: impl FnMut(Edit),
    ) {
        let now = |old: &Record| moved(old).filter(|new| cases.records().any(|it| it == new));
        let mut emptied = None;
        for slot in 0..self.slots.len() {
            let Some(old) = self.case(slot) else { continue };
            let new =
                now(old).unwrap_or_else(|| *emptied.insert(Record { map: self.none, ..*old }));
            if new != *old {
                edit(Edit::Slot(slot, new));
            }
        }
        let Some(stub) = &self.stub else { return };
        let is_stale = |record: &Record| now(record) != Some(*record);
        let can_move = |record: &Record| {
            !others_may_run
                && emptied.is_some_and(|it| it.op == record.op)
                && !self.is_inline(record)
        };
        if stub.probe != cases.probe() || stub.records.iter().any(|it| is_stale(it) || can_move(it))
        {
            edit(Edit::DropStub);
        }
    }
}
