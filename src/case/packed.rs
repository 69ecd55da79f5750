//! An in-object field and its map in one word, which is read whole (rule 7).

use super::Map;

/// `map << 16 | offset`. The map is sign-extended from 48 bits, which any pointer of a user's is
/// unless the system was asked for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Packed(pub(crate) u64);

impl Packed {
    pub(crate) const OFFSET_BITS: u32 = u16::BITS;

    pub(crate) fn new(map: Map, offset: u32) -> Option<Self> {
        let word = Self(map.0 << Self::OFFSET_BITS | u64::from(u16::try_from(offset).ok()?));
        (word.map() == map).then_some(word)
    }

    #[inline(always)]
    pub(crate) const fn map(self) -> Map {
        Map((self.0 as i64 >> Self::OFFSET_BITS) as u64)
    }

    #[inline(always)]
    pub(crate) const fn offset(self) -> u32 {
        self.0 as u16 as u32
    }
}
