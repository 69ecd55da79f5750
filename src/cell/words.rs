//! The words of a cell.
//!
//! A cell has two *guards*, so that a hit tests one word and nothing else, as a hand-written cache does:
//! which guard matched says what sort of case it is.

use std::mem::offset_of;

use crate::sync::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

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
/// | Kind | If `FIELD_GUARD` matches | If `OTHER_GUARD` matches, and `SORT` is 0 |
/// |---|---|---|
/// | load, address | an own field at `SLOT` | the constant `WORD` |
/// | store, write address | an own field at `SLOT` | a new field at `SLOT`, and the new map `WORD` |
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
/// - With any other `SORT` the case is another, such as a prototype's field: call the library.
/// - Tag tests, bounds, holes, narrow slots, a growable array's length and the write barrier are left to the
///   code that tests the cell.
/// - In shared mode, read the guard first, with acquire order, and the rest before the next
///   safepoint.
///
/// While several cases fit, or one has a second guard, neither guard matches, and the other words are the library's own.
/// [`Cache::at`](crate::Cache::at) finds those cases without a call.
#[derive(Debug, Default)]
#[repr(C)]
pub struct InlineCell {
    /// A call or a pair has no field, and keeps its callee or its second word in the first of these.
    pub(super) guards: [AtomicU64; 2],
    /// Or the address of the row.
    pub(super) word: AtomicU64,
    pub(super) slot: AtomicU16,
    pub(super) tag: AtomicU8,
    /// The number of the case's op, xor that of its guard's usual one; or `POINTS_TO_ROW`.
    pub(super) sort: AtomicU8,
    /// Which site it is, or else whether it has run. See [`Links`](super::Links).
    pub(super) link: AtomicU32,
}

impl InlineCell {
    /// The offset of the 64-bit guard of a field or an element.
    pub const FIELD_GUARD: i32 = offset_of!(Self, guards) as i32;
    /// The offset of the 64-bit guard of any other case.
    pub const OTHER_GUARD: i32 = Self::FIELD_GUARD + 8;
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
    /// The offset of a byte that is 0 if `OTHER_GUARD` serves its usual sort of case.
    pub const SORT: i32 = offset_of!(Self, sort) as i32;

    pub(crate) const POINTS_TO_ROW: u8 = 127;

    /// A cold cell. Zeroed memory is one too.
    pub const fn new() -> Self {
        // SAFETY: it is all integers.
        unsafe { std::mem::zeroed() }
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }
}
