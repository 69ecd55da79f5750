//! What a cache remembers of a cell in the VM's memory.

use crate::grace::{Garbage, Grace};
use crate::inline::{FirstCase, InlineCell, OwnRow};
use crate::model::{Cases, Kind, Layout, Place, Reason, Record, Row, SiteId};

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

/// What the cell's own words say.
enum Contents {
    Nothing,
    Case(FirstCase),
    OwnRow(OwnRow),
    TablesRow(Row),
}

impl Contents {
    fn of(layout: &Layout, kind: Kind, cases: Cases<'_>) -> Self {
        if let Some(probe) = cases.probe() {
            return probe.cells.map_or(Self::Nothing, Self::TablesRow);
        }
        let fitting = || cases.records().filter_map(|it| FirstCase::new(layout, kind, *it).ok());
        match (fitting().next(), fitting().nth(1)) {
            (None, _) => Self::Nothing,
            (Some(only), None) => Self::Case(only),
            _ => Self::OwnRow(OwnRow::new(layout, kind, &fitting().collect::<Vec<_>>())),
        }
    }

    fn case(&self) -> Option<&FirstCase> {
        if let Self::Case(case) = self { Some(case) } else { None }
    }

    fn row(&self) -> Option<Row> {
        match *self {
            Self::Nothing | Self::Case(_) => None,
            Self::OwnRow(OwnRow { row, .. }) | Self::TablesRow(row) => Some(row),
        }
    }

    fn write(&self, cell: &InlineCell, kind: Kind) {
        self.case().inspect(|case| cell.fill(kind, case));
        self.row().inspect(|&row| cell.point_to(row));
    }
}

pub(super) struct Home {
    pub(super) lent: Lent,
    contents: Contents,
    /// How many grace periods have to end before the operands may change (rule 3).
    waits: u32,
    /// What the cell's field guard was last set to, for `abandon`.
    field_guard: u64,
}

impl Home {
    pub(super) fn new(lent: Lent) -> Self {
        Self { lent, contents: Contents::Nothing, waits: 0, field_guard: 0 }
    }

    pub(super) fn holds(&self, record: &Record) -> bool {
        self.contents.case().is_some_and(|case| case.record == *record)
    }

    /// The contents may have changed since `copy` was made, so they are written afresh.
    pub(super) fn move_to(&mut self, copy: Lent, kind: Kind) {
        self.lent = copy;
        copy.cell().empty();
        self.contents.write(copy.cell(), kind);
    }

    /// Makes a static cell cold as its cache ends. The VM may have put that memory to another use, so
    /// only words that are still as we wrote them are cleared.
    pub(super) fn abandon(&self, kind: Kind) {
        let cell = self.lent.cell();
        cell.set_link(None);
        match self.contents.case() {
            Some(case) if cell.is_for(kind, case) => cell.withdraw(case),
            None if cell.row().is_some() && cell.row() == self.contents.row() => cell.leave_row(),
            _ => {}
        }
        if cell.field_guard() == self.field_guard {
            cell.clear_field_guard();
        }
    }

    pub(super) fn end_wait(&mut self) {
        self.waits -= 1;
    }

    /// Makes the cell answer for `cases` and no others, or for none while it has to wait.
    pub(super) fn publish(
        &mut self,
        (layout, kind, site): (&Layout, Kind, SiteId),
        cases: Cases<'_>,
        grace: &mut Grace,
    ) {
        let (new, cell) = (Contents::of(layout, kind, cases), self.lent.cell());
        if new.case().is_some() && new.case() == self.contents.case() {
            return;
        }
        let old = std::mem::replace(&mut self.contents, Contents::Nothing);
        // Such rows differ in one word, so one takes the other's place at once (rule 7).
        let is_swap = old.row().zip(new.row()).is_some_and(|(old, new)| old.mask == new.mask);
        if !is_swap && !matches!(old, Contents::Nothing) {
            old.case().map_or_else(|| cell.leave_row(), |case| cell.withdraw(case));
            if grace.others_may_run() {
                self.waits += 1;
                grace.retire(Garbage::InlineSlot(site, 0));
            }
        }
        if is_swap || self.waits == 0 || !grace.others_may_run() {
            new.write(cell, kind);
            (self.contents, self.field_guard) = (new, cell.field_guard());
        }
        if let Contents::OwnRow(own) = old {
            grace.retire(Garbage::Row(own.cells));
        }
    }

    /// Where one of the cases that were last published is.
    pub(super) fn place(&self, layout: &Layout, kind: Kind, record: &Record) -> Place {
        match (FirstCase::new(layout, kind, *record), &self.contents) {
            (Err(reason), _) => Place::Stub(reason),
            (Ok(_), Contents::Case(_)) => Place::Inline,
            (Ok(_), Contents::Nothing) => Place::Stub(&Reason::InlineInUse),
            (Ok(_), Contents::OwnRow(_) | Contents::TablesRow(_)) => {
                Place::Stub(&Reason::InlineTaken)
            }
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let row =
            if let Contents::OwnRow(it) = &self.contents { size_of_val(&*it.cells) } else { 0 };
        size_of::<Self>() + row
    }

    pub(super) fn verify(&self, layout: &Layout, kind: Kind, cases: Cases<'_>) {
        self.lent.cell().verify(layout, kind, self.contents.case());
        assert_eq!(self.lent.cell().row(), self.contents.row(), "a cell points to a stale row");
        match (&self.contents, Contents::of(layout, kind, cases)) {
            (Contents::Nothing, Contents::Nothing) => {}
            (Contents::Nothing, _) => assert_ne!(self.waits, 0, "a cell is empty for no reason"),
            (Contents::Case(old), Contents::Case(new)) if *old == new => {}
            (Contents::TablesRow(old), Contents::TablesRow(new)) if *old == new => {}
            (Contents::OwnRow(old), Contents::OwnRow(new)) => {
                let [old, new] = [old, &new].map(|row| row.cells.iter().map(|it| it.0.words()));
                assert!(old.eq(new), "a cell's row is stale");
            }
            _ => panic!("a cell is stale"),
        }
    }
}
