//! Cells in the VM's own memory.
//!
//! An [`InlineCell`] repeats its site's one case, or points to a [row](super::row) of them, and numbers
//! the data cell that has them all. It has two *guards*, so that a hit tests one word and nothing
//! else, as a hand-written cache does: which guard matched says what sort of case it is.
//!
//! A guard and its operands are several words, so they follow the rules of an inline site: the
//! operands are written before the guard, only the guard is cleared, and while other threads run,
//! the operands change only after a grace period (rules 1 to 3).

use std::hint::{assert_unchecked, cold_path};
use std::mem::offset_of;
use std::num::NonZeroU32;

use super::memory::{Memory, peek};
use crate::model::{Area, Guard, Kind, Layout, Map, Op, Reason, Record, Row};
use crate::sync::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

/// A site of 32 bytes that lies in the VM's own tables, beside its bytecode. It works on every
/// target and under every strategy, and is run through [`Cache::at`](crate::Cache::at).
///
/// All zeros is a cold cell, of which the cache knows nothing. Its first run fixes its
/// [`Kind`](crate::Kind), and gives the cache its address. From then on, until
/// [`free_cells`](crate::Cache::free_cells) or the end of the cache, it belongs to that cache, which
/// writes to it whenever its cases change. A [`CellTable`](crate::CellTable) sees to all that.
///
/// # Its case
///
/// While just one of its site's cases fits it, the cell holds that case. Generated code can test that
/// as the library does, and call the library if the test fails. A guard holds `map ^ none`, which is
/// the map itself if no object has the map 0. An empty guard is 0.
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
///   It is 1 for an out-of-line field, and 2 for one that a store adds; `SLOT` is then an index.
/// - Tag tests, bounds, holes and the write barrier are left to the code that tests the cell.
/// - In shared mode, read the guard first, with acquire order, and the rest before the next
///   safepoint.
///
/// # Its row
///
/// While several fit, neither guard matches and `SORT` is [`HAS_ROW`](Self::HAS_ROW). The cases are
/// then in a row of cells like this one, and a hash picks the one to test in its place:
///
/// ```text
///     hash  = (guard ^ second * ROW_FACTOR) * ROW_FACTOR      ; `second` is 0 but for a pair
///     index = (hash >> 32 >> (WORD & 31)) & SLOT
///     cell  = (WORD & !31) + 32 * index
/// ```
///
/// In shared mode, read `SORT` and then `WORD`, each once and with acquire order.
#[derive(Debug, Default)]
#[repr(C)]
pub struct InlineCell {
    /// A call or a pair has no field, and keeps its callee or its second word in the first of these.
    guards: [AtomicU64; 2],
    word: AtomicU64,
    slot: AtomicU16,
    tag: AtomicU8,
    /// The position of the case's op among those of its guard, or `HAS_ROW`.
    sort: AtomicU8,
    /// The number of its data cell, as its cache has scrambled it; or 0.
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
pub(crate) struct FirstCase {
    pub(crate) record: Record,
    pub(super) guard: u64,
    way: Way,
    sort: u8,
}

impl FirstCase {
    pub(crate) fn new(
        layout: &Layout,
        kind: Kind,
        record: Record,
    ) -> Result<Self, &'static Reason> {
        let fit = |way: Way| {
            let sort = way.ops(layout, kind).iter().position(|&op| op == record.op)? as u8;
            Some(Self { record, guard: guard_word(layout, kind, record.map), way, sort })
        };
        let first = fit(Way::Field).or_else(|| fit(Way::Other)).ok_or(record.unusual(kind))?;
        if record.slot > u16::MAX.into() {
            Err(&Reason::OutOfRange)
        } else if first.guard == 0 || kind == Kind::PairCall && record.word != 0 {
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
    /// The offset of a byte that is 0, unless `GUARD` serves a field that is out of line or the cell
    /// has a row.
    pub const SORT: i32 = offset_of!(Self, sort) as i32;
    /// What is at `SORT` while the cell has a row.
    pub const HAS_ROW: u8 = u8::MAX;
    /// The factor of a row's hash.
    pub const ROW_FACTOR: u64 = Row::FACTOR;

    /// A cold cell. Zeroed memory is one too.
    pub const fn new() -> Self {
        // SAFETY: it is all integers.
        unsafe { std::mem::zeroed() }
    }

    #[inline(always)]
    pub(crate) fn link(&self) -> Option<NonZeroU32> {
        NonZeroU32::new(self.link.load(Ordering::Acquire))
    }

    /// Gives `run` the first case, if `way` has it for `map` and `second`. Each op gets a copy of
    /// `run` to itself, in which that op is a constant.
    ///
    /// # Safety
    /// The cell is cold or of this `kind`. `Private` memory is this thread's alone.
    #[inline(always)]
    pub(crate) unsafe fn hit<T>(
        &self,
        (layout, memory): (&Layout, Memory),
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

    /// The cell of its row that would have the case for `map` and `second`, if it has a row; or
    /// the one `beside` that.
    ///
    /// # Safety
    /// As `hit`. The result is used only before the next safepoint, or the next call of the cache.
    #[inline(always)]
    pub(crate) unsafe fn in_row<'a>(
        &self,
        (layout, memory): (&Layout, Memory),
        kind: Kind,
        (map, second): (Map, u64),
        beside: bool,
    ) -> Option<&'a Self> {
        // SAFETY: the caller's promise. A row outlives such a caller (rule 5).
        unsafe {
            if kind.guard() == Guard::None || peek!(memory, self.sort) != Self::HAS_ROW {
                cold_path();
                return None;
            }
            let row = Row { word: peek!(memory, self.word), mask: peek!(memory, self.slot) };
            let index = row.index(guard_word(layout, kind, map), second) ^ usize::from(beside);
            let at = row.start() + index * size_of::<Self>().next_multiple_of(32);
            // Or else the caller's `Option` costs a test.
            assert_unchecked(at != 0);
            Some(&*(at as *const Self))
        }
    }

    pub(crate) fn set_link(&self, link: Option<NonZeroU32>) {
        self.link.store(link.map_or(0, NonZeroU32::get), Ordering::Release);
    }

    /// No thread may be between a guard of this cell and its operands.
    pub(crate) fn fill(&self, kind: Kind, first: &FirstCase) {
        let FirstCase { record, guard, way, sort } = *first;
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
        self.guards[way as usize].store(guard, Ordering::Release);
    }

    /// Sequentially consistent, so that other threads see it before an invalidation returns.
    pub(crate) fn withdraw(&self, first: &FirstCase) {
        self.guards[first.way as usize].store(0, Ordering::SeqCst);
    }

    /// As `fill`, unless the cell has a row with the same mask already.
    pub(crate) fn point_to(&self, Row { word, mask }: Row) {
        self.slot.store(mask, Ordering::Relaxed);
        self.word.store(word, Ordering::SeqCst);
        self.sort.store(Self::HAS_ROW, Ordering::Release);
    }

    pub(crate) fn leave_row(&self) {
        self.sort.store(0, Ordering::SeqCst);
    }

    /// Whether neither guard can match.
    pub(crate) fn is_vacant(&self, layout: &Layout, kind: Kind) -> bool {
        let is_open = |way: Way| self.guards[way as usize].load(Ordering::Relaxed) != 0;
        ![Way::Field, Way::Other]
            .into_iter()
            .any(|it| !it.ops(layout, kind).is_empty() && is_open(it))
    }

    /// Whether it holds a case for the same receiver, or the same words.
    pub(crate) fn is_for(&self, kind: Kind, case: &FirstCase) -> bool {
        let guards = self.guards.each_ref().map(|it| it.load(Ordering::Relaxed));
        guards[case.way as usize] == case.guard
            && (kind.guard() != Guard::Pair || guards[0] == case.record.second)
    }

    /// A call's callee and a pair's second word lie here too, and stay when their case is withdrawn.
    pub(crate) fn field_guard(&self) -> u64 {
        self.guards[0].load(Ordering::Relaxed)
    }

    pub(crate) fn clear_field_guard(&self) {
        self.guards[0].store(0, Ordering::Relaxed);
    }

    /// Zeroes all but its link. No thread may be using it.
    pub(crate) fn empty(&self) {
        self.guards.iter().chain([&self.word]).for_each(|it| it.store(0, Ordering::Relaxed));
        [&self.tag, &self.sort].iter().for_each(|it| it.store(0, Ordering::Relaxed));
        self.slot.store(0, Ordering::Relaxed);
    }

    /// No thread may be using it.
    pub(crate) fn make_cold(&self) {
        self.empty();
        self.set_link(None);
    }

    /// Checks that it holds `case`, and no other.
    pub(crate) fn verify(&self, layout: &Layout, kind: Kind, case: Option<&FirstCase>) {
        let Some(case) = case else {
            return assert!(self.is_vacant(layout, kind), "a stale guard");
        };
        let expected = Self::default();
        expected.fill(kind, case);
        assert_eq!(self.words(), expected.words(), "a cell's case is stale");
    }

    pub(crate) fn row(&self) -> Option<Row> {
        let [_, _, word, mask, _, sort] = self.words();
        (sort == Self::HAS_ROW.into()).then_some(Row { word, mask: mask as u16 })
    }

    pub(crate) fn words(&self) -> [u64; 6] {
        let [field, other] = self.guards.each_ref().map(|it| it.load(Ordering::Relaxed));
        let [tag, sort] = [&self.tag, &self.sort].map(|it| it.load(Ordering::Relaxed).into());
        let slot = self.slot.load(Ordering::Relaxed).into();
        [field, other, self.word.load(Ordering::Relaxed), slot, tag, sort]
    }
}
