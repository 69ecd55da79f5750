//! Cells in the VM's own memory.
//!
//! An [`InlineCell`] repeats one of its site's cases, and numbers the [`DataCell`](super::DataCell)
//! that has them all. It has two *guards*, so that a hit tests one word and nothing else, as a
//! hand-written cache does: which guard matched says what sort of case it is.
//!
//! A guard and its operands are several words, so they follow the rules of an inline site: the
//! operands are written before the guard, only the guard is cleared, and while other threads run,
//! the operands change only after a grace period (rules 1 to 3).

use std::mem::offset_of;

use super::execute::Objects;
use super::memory::{Memory, peek};
use crate::model::{Area, CellIndex, Guard, Kind, Layout, Map, Op, Reason, Record};
use crate::sync::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

/// A site of 32 bytes that lies in the VM's own tables, beside its bytecode. It works on every
/// target and under every strategy, and is run through [`Cache::at`](crate::Cache::at).
///
/// All zeros is a cold cell, of which the cache knows nothing. Its first run fixes its
/// [`Kind`](crate::Kind), and gives the cache its address. From then on, until
/// [`free_cells`](crate::Cache::free_cells) or the end of the cache, it belongs to that cache, which
/// writes to it whenever its cases change.
///
/// # Its first case
///
/// The cell holds the first of its cases that fits it. Generated code can test that as the library
/// does, and call the library if the test fails. A guard holds `map ^ none`, which is the map itself
/// if no object has the map 0. An empty guard is 0.
///
/// | Kind | If `FIELD_GUARD` matches | If `GUARD` matches |
/// |---|---|---|
/// | load, address | an own field at `SLOT` | the constant `WORD` |
/// | store | an own field at `SLOT` | a new field at `SLOT`, and the new map `WORD` |
/// | keyed | an element | at a store, an element that may be appended |
/// | call | | the target `WORD`, and `CALLEE` |
/// | word or pair | | the same constant or target. The first word stands for a map, and never matches if it is `none`; the other has to equal `SECOND`. A pair has no callee |
/// | global; a guard matches if it is 1 | the field at `SLOT` in the untagged object `WORD` | the same constant or target |
///
/// ```text
///     mov   rax, [obj + MAP]           ; or eax
///     cmp   rax, [cell + FIELD_GUARD]
///     jne   slow
///     movzx eax, word [cell + SLOT]
///     mov   rax, [obj + rax]
/// ```
///
/// - `SLOT` is an offset in the object or, under
///   [`only_out_of_line`](crate::Layout::only_out_of_line), an index. A slot over 65,535 does not
///   fit.
/// - If the layout has fields in both places, then at a load, an address or a store, `GUARD` also
///   serves those that are out of line. What the table says of it then holds only if `SORT` is 0.
/// - Tag tests, bounds, holes and the write barrier are left to the code that tests the cell.
/// - In shared mode, read the guard first, with acquire order, and the rest before the next
///   safepoint.
#[derive(Debug, Default)]
#[repr(C)]
pub struct InlineCell {
    /// A call or a pair has no field, and keeps its callee or its second word in the first of these.
    guards: [AtomicU64; 2],
    word: AtomicU64,
    slot: AtomicU16,
    tag: AtomicU8,
    /// The position of the case's op among those of its guard.
    sort: AtomicU8,
    /// The number of its data cell, or 0.
    link: AtomicU32,
}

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
    fn ops(self, layout: &Layout, kind: Kind) -> &'static [Op] {
        use Op::*;
        let is_in_object = layout.inline_op(Kind::Load) == Some(InObject);
        let has_both = is_in_object && layout.has(Area::OutOfLine);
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

/// A case that fits a cell, and where.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FirstCase {
    pub(super) record: Record,
    way: Way,
    sort: u8,
}

impl FirstCase {
    pub(super) fn new(
        layout: &Layout,
        kind: Kind,
        record: Record,
    ) -> Result<Self, &'static Reason> {
        let fit = |way: Way| {
            let sort = way.ops(layout, kind).iter().position(|&op| op == record.op)? as u8;
            Some(Self { record, way, sort })
        };
        let first = fit(Way::Field).or_else(|| fit(Way::Other)).ok_or(record.unusual(kind))?;
        if record.slot > u16::MAX.into() {
            Err(&Reason::OutOfRange)
        } else if guard_word(layout, kind, record.map) == 0
            || kind == Kind::PairCall && record.word != 0
        {
            Err(&Reason::NoInlineForm)
        } else {
            Ok(first)
        }
    }
}

#[inline(always)]
fn guard_word(layout: &Layout, kind: Kind, map: Map) -> u64 {
    if kind.guard() == Guard::None { 1 } else { map.0 ^ layout.map.none.0 }
}

impl InlineCell {
    /// The offset of the 64-bit guard of a field or an element.
    pub const FIELD_GUARD: i32 = offset_of!(Self, guards) as i32;
    /// The offset of the 64-bit guard of any other case.
    pub const GUARD: i32 = Self::FIELD_GUARD + 8;
    /// The offset of the 64-bit constant, target, new map or holder.
    pub const WORD: i32 = offset_of!(Self, word) as i32;
    /// The offset of a call's 64-bit [callee](crate::Target::with_callee).
    pub const CALLEE: i32 = Self::FIELD_GUARD;
    /// The offset of a pair's second word.
    pub const SECOND: i32 = Self::FIELD_GUARD;
    /// The offset of the 16-bit slot. For a constant it is 1 if the property is absent, and else 0.
    pub const SLOT: i32 = offset_of!(Self, slot) as i32;
    /// The offset of the case's 8-bit [tag](crate::Case::with_tag).
    pub const TAG: i32 = offset_of!(Self, tag) as i32;
    /// The offset of a byte that is 0 unless `GUARD` serves a field that is out of line.
    pub const SORT: i32 = offset_of!(Self, sort) as i32;

    /// A cold cell. Zeroed memory is one too.
    pub const fn new() -> Self {
        // SAFETY: it is all integers.
        unsafe { std::mem::zeroed() }
    }

    #[inline(always)]
    pub(crate) fn link(&self) -> Option<CellIndex> {
        CellIndex::from_bits(self.link.load(Ordering::Acquire))
    }

    /// Gives `run` the first case, if `way` has it for `map` and `second`. Each op gets a copy of
    /// `run` to itself, in which that op is a constant.
    ///
    /// # Safety
    /// The cell is cold or of this `kind`. `Private` memory is this thread's alone.
    #[inline(always)]
    pub(crate) unsafe fn hit<T>(
        &self,
        Objects { layout, memory }: Objects<'_>,
        (kind, way): (Kind, Way),
        (map, second): (Map, u64),
        run: impl Fn(&Record) -> Option<T>,
    ) -> Option<T> {
        let (ops, wanted) = (way.ops(layout, kind), guard_word(layout, kind, map));
        let (guard, spare) = (kind.guard(), &self.guards[0]);
        // SAFETY: the caller's promise.
        unsafe {
            if ops.is_empty()
                || peek!(memory, self.guards[way as usize]) != wanted
                || guard != Guard::Map && wanted == 0
                || guard == Guard::Pair && peek!(memory, spare) != second
            {
                return None;
            }
            let (slot, tag) = (peek!(memory, self.slot).into(), peek!(memory, self.tag));
            let record = Record { slot, tag, ..Record::blank(layout) };
            let (word, target) = match kind {
                Kind::PairCall => (0, peek!(memory, self.word) as usize),
                _ if kind.is_call() => (peek!(memory, spare), peek!(memory, self.word) as usize),
                _ if way == Way::Field && guard == Guard::Map => (0, 0),
                _ => (peek!(memory, self.word), 0),
            };
            let sort: u8 = if ops.len() == 1 { 0 } else { peek!(memory, self.sort) };
            match (sort, ops) {
                (0, &[op, ..]) => run(&Record { op, word, target, ..record }),
                (1, &[_, op, ..]) => run(&Record { op, word, target, ..record }),
                (_, &[_, _, op]) => run(&Record { op, word, target, ..record }),
                _ => None,
            }
        }
    }

    pub(super) fn set_link(&self, link: Option<CellIndex>) {
        self.link.store(link.map_or(0, CellIndex::to_bits), Ordering::Release);
    }

    /// No thread may be between a guard of this cell and its operands.
    pub(super) fn fill(&self, layout: &Layout, kind: Kind, first: &FirstCase) {
        let FirstCase { record, way, sort } = *first;
        let word = record.called().map_or(record.word, |target| target as u64);
        self.word.store(word, Ordering::Relaxed);
        self.slot.store(record.slot as u16, Ordering::Relaxed);
        self.tag.store(record.tag, Ordering::Relaxed);
        self.sort.store(sort, Ordering::Relaxed);
        if kind.guard() == Guard::Pair {
            self.guards[0].store(record.second, Ordering::Relaxed);
        } else if kind.is_call() {
            self.guards[0].store(record.word, Ordering::Relaxed);
        }
        self.guards[way as usize].store(guard_word(layout, kind, record.map), Ordering::Release);
    }

    /// Sequentially consistent, so that other threads see it before an invalidation returns.
    pub(super) fn withdraw(&self, first: &FirstCase) {
        self.guards[first.way as usize].store(0, Ordering::SeqCst);
    }

    /// Zeroes all but its link. No thread may be using it.
    pub(super) fn empty(&self) {
        self.guards.iter().chain([&self.word]).for_each(|it| it.store(0, Ordering::Relaxed));
        [&self.tag, &self.sort].iter().for_each(|it| it.store(0, Ordering::Relaxed));
        self.slot.store(0, Ordering::Relaxed);
    }

    /// Checks that its guards are open for `first` alone.
    pub(super) fn verify(&self, layout: &Layout, kind: Kind, first: Option<&FirstCase>) {
        for way in
            [Way::Field, Way::Other].into_iter().filter(|it| !it.ops(layout, kind).is_empty())
        {
            let first = first.filter(|first| first.way == way);
            let expected = first.map_or(0, |first| guard_word(layout, kind, first.record.map));
            assert_eq!(
                self.guards[way as usize].load(Ordering::Relaxed),
                expected,
                "a stale guard"
            );
        }
    }
}
