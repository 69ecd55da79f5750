//! One more word that a case can require to have a value.

use super::Width;

/// A word of the VM's that a [case](super::Case::guarded_by) tests at each hit, after the map.
///
/// A collector is not shown its value. If that is a pointer, invalidate the case before it moves or is freed.
///
/// ```
/// use icpatch::{SecondGuard, Width::Bits32};
///
/// const FROZEN: u64 = 4;
/// let not_frozen = SecondGuard::in_receiver(12, Bits32, 0).masked(FROZEN);
/// static VERSION: u32 = 7;
/// let same_keys = SecondGuard::at(&raw const VERSION as usize, Bits32, 7);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct SecondGuard {
    pub(crate) sort: GuardSort,
    pub(crate) words: GuardWords,
}

/// `*at & mask == value`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct GuardWords {
    /// An address, or a signed offset in the receiver.
    pub(crate) at: u64,
    pub(crate) mask: u64,
    pub(crate) value: u64,
}

impl GuardWords {
    pub(crate) const UNUSED: Self = Self { at: 0, mask: 0, value: 0 };
}

/// All that the instructions of a guard depend on, as bits that machine code can test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct GuardSort(pub(crate) u8);

impl GuardSort {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const IN_RECEIVER: u8 = 1;
    pub(crate) const IS_WIDE: u8 = 2;
    pub(crate) const IS_MASKED: u8 = 4;
    const IS_THERE: u8 = 8;

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..Self::IS_THERE).map(|bits| Self(bits | Self::IS_THERE))
    }

    #[inline(always)]
    pub(crate) const fn has(self, bit: u8) -> bool {
        self.0 & bit != 0
    }

    #[inline(always)]
    pub(crate) const fn width(self) -> Width {
        if self.has(Self::IS_WIDE) { Width::Bits64 } else { Width::Bits32 }
    }
}

impl SecondGuard {
    /// The word at `offset` in the untagged receiver has to be `value`.
    pub const fn in_receiver(offset: i32, width: Width, value: u64) -> Self {
        Self::new(GuardSort::IN_RECEIVER, offset as u64, width, value)
    }

    /// The word at `address` has to be `value`. A collector is not shown this address, so before that
    /// word moves or is freed, invalidate the case.
    pub const fn at(address: usize, width: Width, value: u64) -> Self {
        Self::new(0, address as u64, width, value)
    }

    const fn new(place: u8, at: u64, width: Width, value: u64) -> Self {
        let wide = if matches!(width, Width::Bits64) { GuardSort::IS_WIDE } else { 0 };
        let words = GuardWords { at, mask: u64::MAX >> (64 - 8 * width.bytes()), value };
        Self { sort: GuardSort(GuardSort::IS_THERE | place | wide), words }
    }

    /// Tests only the bits of `mask`: `word & mask` has to be the value.
    pub const fn masked(mut self, mask: u64) -> Self {
        if self.words.mask & !mask != 0 {
            self.sort.0 |= GuardSort::IS_MASKED;
            self.words.mask &= mask;
        }
        self
    }

    /// Says what is wrong with it, at a site whose receiver `is_object` or not.
    pub(crate) fn check(self, is_object: bool) -> Result<(), &'static str> {
        let GuardWords { at, mask, value } = self.words;
        match self.sort.has(GuardSort::IN_RECEIVER) {
            true if !is_object => Err("a second guard in a receiver that is no object"),
            true if (at as i64).unsigned_abs() >= 1 << 30 => Err("an offset must be under 1 GiB"),
            false if at == 0 => Err("the second guard's address is null"),
            _ if !at.is_multiple_of(self.sort.width().bytes().into()) => {
                Err("the second guard's word is not aligned to its size")
            }
            _ if value & !mask != 0 => Err("the second guard's value is outside its mask or width"),
            _ => Ok(()),
        }
    }
}
