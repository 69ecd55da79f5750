//! The test of a cell that is inlined into a VM. `capi/hits.h` is the same test in C.
//!
//! The layout and the kind are constants there, so all that is left of each function here is a few loads
//! and comparisons.

use std::hint::cold_path;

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

    /// The one op of a field's guard, or the commonest of the other, at a site of `kind`.
    #[inline(always)]
    pub(crate) fn usual_op(self, layout: &Layout, kind: Kind) -> Option<Op> {
        use Op::*;
        let is_in_object = layout.inline_op(Kind::Load) == Some(InObject);
        let by_area = |in_object, out_of_line| if is_in_object { in_object } else { out_of_line };
        let op = match (self, kind.guard()) {
            (Self::Field, Guard::None) => by_area(InheritedInObject, InheritedOutOfLine),
            (Self::Field, _) => layout.inline_op(kind)?,
            (Self::Other, _) if kind.is_call() => Call,
            (Self::Other, _) if kind.is_keyed() => Append,
            (Self::Other, Guard::Map) if kind.writes() => by_area(AddInObject, AddOutOfLine),
            (Self::Other, _) => Constant,
        };
        can_hold(layout, kind, op).then_some(op)
    }
}

/// What the VM expects of a cell. That is tested first, and is on the straight path.
#[derive(Clone, Copy)]
pub(crate) enum Likely {
    Field,
    Other,
    Inherited,
}

impl Likely {
    #[inline(always)]
    pub(crate) fn way(self) -> Way {
        if matches!(self, Self::Field) { Way::Field } else { Way::Other }
    }

    #[inline(always)]
    pub(crate) fn op(self, layout: &Layout, kind: Kind) -> Option<Op> {
        // A global's field is always another object's.
        let is_inherited = matches!(self, Self::Inherited);
        if is_inherited {
            Way::Field.usual_op(layout, Kind::Global)
        } else {
            self.way().usual_op(layout, kind)
        }
    }
}

/// Whether a cell of `kind` does `op` in the VM's own code. A name at a keyed site would need one more word.
#[inline(always)]
pub(crate) const fn can_hold(layout: &Layout, kind: Kind, op: Op) -> bool {
    op.serves(kind)
        && layout.allows(op)
        && op.is_indexed() == kind.is_keyed()
        && !matches!(op, Op::DirectAccessor)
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
    /// The receiver's address, or 0 if it is no object.
    pub(crate) object: u64,
    pub(crate) map: Map,
    /// The second word of a pair.
    pub(crate) second: Option<u64>,
}

/// The number of a case's op, and a record with its operands.
type Hit = (u8, Record);

impl Subject<'_> {
    /// Tries the `likely` guard of the cell; then, if `IN_ROW`, its row; then its other guard. Each has a copy of
    /// `run`, which is given the case and the op that it is expected to have.
    ///
    /// # Safety
    /// The cell is cold or of this kind. If the memory is `Private`, no other thread writes to it.
    #[cfg_attr(optimised, inline(always))]
    pub(crate) unsafe fn find<const IN_ROW: bool, T>(
        self,
        cell: &InlineCell,
        likely: Likely,
        run: impl Fn(Hit, Option<Op>) -> Option<T>,
    ) -> Option<T> {
        let Self { objects: objects @ Objects { layout, memory }, kind, object, map, second } =
            self;
        let (way, expected) = (likely.way(), likely.op(layout, kind));
        // SAFETY: a load is plain only if no other thread writes to the cell. That points to a live row, which
        // is freed only after a grace period (rule 5). The record is for the receiver's map.
        unsafe {
            if let Some(hit) = self.behind_guard(cell, way) {
                return run(hit, expected);
            }
            cold_path();
            if !IN_ROW || peek!(memory, cell.sort) != InlineCell::POINTS_TO_ROW {
                cold_path();
                return run(
                    self.behind_guard(cell, way.other())?,
                    way.other().usual_op(layout, kind),
                );
            }
            let row = &*(peek!(memory, cell.word) as *const Row);
            if way == Way::Field && layout.packs_fields(kind) {
                if let Some(slot) = row.field_for(memory, map) {
                    return run((Op::InObject as u8, Record { slot, ..Record::NONE }), expected);
                }
                cold_path();
            }
            let record = row.record_for(memory, map, second)?;
            if objects.admits(record, object) {
                run((record.op as u8, *record), expected)
            } else {
                None
            }
        }
    }

    /// # Safety
    /// As `find`.
    #[inline(always)]
    unsafe fn behind_guard(self, cell: &InlineCell, way: Way) -> Option<Hit> {
        let Self { objects: Objects { layout, memory }, kind, map, second, .. } = self;
        let (usual, wanted) = (way.usual_op(layout, kind)?, guard_word(layout, kind, map));
        let spare = &cell.guards[0];
        // SAFETY: a load is plain only if no other thread writes to the cell.
        unsafe {
            if peek!(memory, cell.guards[way as usize]) != wanted
                || kind.guard() != Guard::Map && wanted == 0
                || second.is_some_and(|second| peek!(memory, spare) != second)
            {
                cold_path();
                return None;
            }
            let (slot, tag) = (peek!(memory, cell.slot).into(), peek!(memory, cell.tag));
            let (word, target) = match kind {
                Kind::PairCall => (0, peek!(memory, cell.word) as usize),
                _ if kind.is_call() => (peek!(memory, spare), peek!(memory, cell.word) as usize),
                _ if way == Way::Field && kind.guard() == Guard::Map => (0, 0),
                _ => (peek!(memory, cell.word), 0),
            };
            let has_one_op: bool = way == Way::Field || kind.is_keyed();
            let sort: u8 = if has_one_op { 0 } else { peek!(memory, cell.sort) };
            Some((usual as u8 ^ sort, Record { slot, tag, word, target, ..Record::NONE }))
        }
    }
}
