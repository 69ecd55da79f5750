//! What every VM does with an inline cell.

use icpatch::{Answer, Cache, CellSite, Host, InlineCell, Kind, Missed, Mode};

/// Which of `At`'s ways in is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// `load`, `store` and so on.
    FieldFirst,
    /// `load_method`, `store_new`, and their kin for addresses. Other kinds have only one method.
    FieldLast,
}

/// Calls the method of an `At` or a `TryAt` that is for this entry and kind.
macro_rules! by_kind {
    ($at:expr, $entry:expr, $kind:expr, $operands:expr) => {{
        let (at, is_last, [receiver, key, value]) = ($at, $entry == Entry::FieldLast, $operands);
        match $kind {
            Kind::Load if is_last => at.load_method(receiver),
            Kind::Load => at.load(receiver),
            Kind::Store if is_last => at.store_new(receiver, value),
            Kind::Store => at.store(receiver, value),
            Kind::KeyedLoad => at.keyed_load(receiver, key),
            Kind::KeyedStore => at.keyed_store(receiver, key, value),
            Kind::Address if is_last => at.inherited_address(receiver),
            Kind::Address => at.address(receiver),
            Kind::KeyedAddress => at.keyed_address(receiver, key),
            Kind::WriteAddress if is_last => at.write_address_new(receiver),
            Kind::WriteAddress => at.write_address(receiver),
            Kind::KeyedWriteAddress => at.keyed_write_address(receiver, key),
            Kind::Call => at.call(receiver),
            Kind::WordLoad => at.word_load(receiver),
            Kind::WordCall => at.word_call(receiver),
            Kind::PairLoad => at.pair_load(receiver, key),
            Kind::PairCall => at.pair_call(receiver, key),
            Kind::Global => at.global(),
            Kind::GlobalAddress => at.global_address(),
            Kind::GlobalWriteAddress => at.global_write_address(),
            Kind::GlobalCall => at.global_call(),
            kind => panic!("no cell is {kind:?}"),
        }
    }};
}

impl Entry {
    pub const ALL: [Self; 2] = [Self::FieldFirst, Self::FieldLast];

    /// Runs `cell` as `kind`, on those of the operands that it takes.
    ///
    /// # Safety
    /// As `At`.
    pub unsafe fn run<H: Host<M>, M: Mode>(
        self,
        cache: &Cache<H, M>,
        (cell, kind): (&InlineCell, Kind),
        site: &dyn Fn() -> CellSite,
        operands: [u64; 3],
    ) -> Answer {
        // SAFETY: the caller's promise.
        unsafe { by_kind!(cache.at(cell, site), self, kind, operands) }
    }

    /// As `run`, but only tries the cell.
    ///
    /// # Safety
    /// As `At`.
    pub unsafe fn attempt<H: Host<M>, M: Mode>(
        self,
        cache: &Cache<H, M>,
        (cell, kind): (&InlineCell, Kind),
        site: &dyn Fn() -> CellSite,
        operands: [u64; 3],
    ) -> Result<Answer, Missed> {
        // SAFETY: the caller's promise.
        unsafe { by_kind!(cache.try_at(cell, site), self, kind, operands) }
    }
}

pub type CellBytes = [u8; size_of::<InlineCell>()];

pub const COLD: CellBytes = [0; _];
/// What is left where a cell has moved from. Its link leads nowhere.
pub const VACATED: CellBytes = [0x5A; _];

/// No other thread may be writing to `cell`.
pub fn bytes_of(cell: &InlineCell) -> CellBytes {
    // SAFETY: it is all integers.
    unsafe { std::ptr::from_ref(cell).cast::<CellBytes>().read() }
}

/// # Safety
/// No other thread is using `cell`, and it does not run as something that it is not.
pub unsafe fn set_bytes(cell: &InlineCell, bytes: CellBytes) {
    // SAFETY: the caller's promise. It is all atomics, which a shared reference may write.
    unsafe { std::ptr::from_ref(cell).cast::<CellBytes>().cast_mut().write(bytes) }
}

/// The cache has yet to hear of the result.
pub fn copy_of(cell: &InlineCell) -> InlineCell {
    // SAFETY: it is all integers.
    unsafe { std::mem::transmute(bytes_of(cell)) }
}
