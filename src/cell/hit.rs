//! The test of a cell that is inlined into a VM. `capi/hits.h` is the same test in C.
//!
//! The layout and the kind are constants there, so all that is left of each function here is a few loads
//! and comparisons.

use super::InlineCell;
use crate::case::{Guard, Kind, Layout, Map, Memory, Objects, Op, Record, peek};
use crate::site::Row;
use crate::sync::Ordering;

/// One of a cell's two guards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Field,
    Other,
}

impl Way {
    #[inline(always)]
    pub(crate) fn other(self) -> Self {
        if self == Self::Field { Self::Other } else { Self::Field }
    }

    /// The ops that this guard stands for at a site of `kind`.
    #[inline(always)]
    pub(super) fn ops(self, layout: &Layout, kind: Kind) -> &'static [Op] {
        use Op::*;
        let is_in_object = layout.inline_op(Kind::Load) == Some(InObject);
        let has_both = is_in_object && layout.allows(OutOfLine);
        match (self, kind.guard()) {
            (Self::Field, _) if kind.is_call() => &[],
            (Self::Other, _) if kind.is_call() => &[Call],
            (Self::Field, _) if kind.is_keyed() => &[Element],
            (Self::Other, _) if kind == Kind::KeyedStore && layout.allows(Append) => &[Append],
            (Self::Other, _) if kind.is_keyed() => &[],
            (Self::Field, Guard::Map) if is_in_object => &[InObject],
            (Self::Field, Guard::Map) => &[OutOfLine],
            (Self::Field, Guard::None) if is_in_object => &[InheritedInObject],
            (Self::Field, Guard::None) => &[InheritedOutOfLine],
            (Self::Field, Guard::Word | Guard::Pair) => &[],
            (Self::Other, _) if kind.is_store() => match (has_both, is_in_object) {
                (true, _) => &[AddInObject, OutOfLine, AddOutOfLine],
                (false, true) => &[AddInObject],
                (false, false) => &[AddOutOfLine],
            },
            (Self::Other, Guard::Map) if has_both => &[Constant, OutOfLine],
            (Self::Other, _) => &[Constant],
        }
    }
}

/// What a guard holds for `map`. An empty guard is 0, which stands for the map that no object has.
#[inline(always)]
pub(super) fn guard_word(layout: &Layout, kind: Kind, map: Map) -> u64 {
    if kind.guard() == Guard::None { 1 } else { map.0 ^ layout.map.none.0 }
}

/// What one access looks for.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) objects: Objects<'a>,
    pub(crate) kind: Kind,
    pub(crate) map: Map,
    /// The second word of a pair.
    pub(crate) second: Option<u64>,
}

impl Subject<'_> {
    /// Gives `run` the cell's own case, if `way` has it.
    ///
    /// # Safety
    /// The cell is cold or of this kind. If the memory is `Private`, no other thread writes to it.
    #[inline(always)]
    pub(crate) unsafe fn try_cell<T>(
        self,
        cell: &InlineCell,
        way: Way,
        run: impl Fn(&Record) -> Option<T>,
    ) -> Option<T> {
        let Self { objects: Objects { layout, memory }, kind, map, second } = self;
        let (ops, wanted) = (way.ops(layout, kind), guard_word(layout, kind, map));
        let spare = &cell.guards[0];
        // SAFETY: a load is plain only if no other thread writes to the cell.
        unsafe {
            if ops.is_empty()
                || peek!(memory, cell.guards[way as usize]) != wanted
                || kind.guard() != Guard::Map && wanted == 0
                || second.is_some_and(|second| peek!(memory, spare) != second)
            {
                return None;
            }
            let (slot, tag) = (peek!(memory, cell.slot).into(), peek!(memory, cell.tag));
            let (word, target) = match kind {
                Kind::PairCall => (0, peek!(memory, cell.word) as usize),
                _ if kind.is_call() => (peek!(memory, spare), peek!(memory, cell.word) as usize),
                _ if way == Way::Field && kind.guard() == Guard::Map => (0, 0),
                _ => (peek!(memory, cell.word), 0),
            };
            let sort: u8 = if ops.len() == 1 { 0 } else { peek!(memory, cell.sort) };
            run_as(ops, sort.into(), Record { slot, tag, word, target, ..Record::NONE }, run)
        }
    }

    /// # Safety
    /// As `try_cell`. The result is used only before the next safepoint, or the next call of the cache.
    #[inline(always)]
    pub(crate) unsafe fn row_of<'a>(self, cell: &InlineCell) -> Option<&'a Row> {
        let memory = self.objects.memory;
        // SAFETY: a cell points to a live row, which is freed only after a grace period (rule 5).
        unsafe {
            if self.kind.guard() == Guard::None
                || peek!(memory, cell.sort) != InlineCell::POINTS_TO_ROW
            {
                return None;
            }
            let address = peek!(memory, cell.word) as usize;
            // Or else the caller's `Option` costs a test.
            std::hint::assert_unchecked(address != 0);
            Some(&*(address as *const Row))
        }
    }

    /// Gives `run` the case that is in the receiver's place, if a cell could have held it.
    ///
    /// # Safety
    /// The row is from `row_of`. The host may free it, which a reference among the arguments would forbid.
    #[inline(always)]
    pub(crate) unsafe fn try_row<T>(
        self,
        row: *const Row,
        likely: Way,
        run: impl Fn(&Record) -> Option<T> + Copy,
    ) -> Option<T> {
        let Self { objects: Objects { layout, memory }, kind, map, second } = self;
        if likely == Way::Field && layout.packs_fields(kind) {
            // SAFETY: the row's cache is alive while its cell runs.
            if let Some(slot) = unsafe { (*row).field_for(memory, map) } {
                return run(&Record { op: Op::InObject, slot, ..Record::NONE });
            }
            std::hint::cold_path();
        }
        // SAFETY: as above.
        let record = *unsafe { (*row).record_for(memory, map, second) }?;
        let [first, second] = [likely.ops(layout, kind), likely.other().ops(layout, kind)];
        match first.iter().position(|&op| op == record.op) {
            Some(sort) => run_as(first, sort, record, run),
            None => run_as(second, second.iter().position(|&op| op == record.op)?, record, run),
        }
    }
}

/// Runs `operands` as `ops[sort]`. Each op gets a copy of `run` to itself, in which that op is a constant.
#[inline(always)]
fn run_as<T>(
    ops: &[Op],
    sort: usize,
    operands: Record,
    run: impl Fn(&Record) -> Option<T>,
) -> Option<T> {
    match (sort, ops) {
        (0, &[op, ..]) => run(&Record { op, ..operands }),
        (1, &[_, op, ..]) => run(&Record { op, ..operands }),
        (_, &[_, _, op]) => run(&Record { op, ..operands }),
        _ => None,
    }
}
