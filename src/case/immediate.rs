//! Values that are no objects, and have a map all the same.

/// A set of values that are no objects, such as the small integers, for
/// [`Layout::immediate`](crate::Layout::immediate).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Immediate(pub(crate) Pattern);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pattern {
    LowBits { mask: u8, tag: u8 },
    Range { first: u64, last: u64 },
}

impl Immediate {
    /// The values for which `value & mask == tag`.
    pub const fn low_bits(mask: u8, tag: u8) -> Self {
        Self(Pattern::LowBits { mask, tag })
    }

    /// The values from `first` to `last`, unsigned: a type in a NaN box, say, or all its doubles.
    /// As the last of a layout's immediates, `range(0, u64::MAX)` is every value that is left.
    pub const fn range(first: u64, last: u64) -> Self {
        Self(Pattern::Range { first, last })
    }

    /// One value, such as `nil`.
    pub const fn word(word: u64) -> Self {
        Self::range(word, word)
    }
}

impl Pattern {
    #[inline]
    pub(crate) const fn matches(self, value: u64) -> bool {
        match self {
            Self::LowBits { mask, tag } => value as u8 & mask == tag,
            Self::Range { first, last } => first <= value && value <= last,
        }
    }

    /// Whether some value matches both. Neither is empty.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        match (self, other) {
            (Self::LowBits { mask, tag }, Self::LowBits { mask: its_mask, tag: its_tag }) => {
                (tag ^ its_tag) & mask & its_mask == 0
            }
            (Self::Range { first, last }, Self::Range { first: its_first, last: its_last }) => {
                first <= its_last && its_first <= last
            }
            (Self::Range { first, last }, bits) | (bits, Self::Range { first, last }) => {
                (first..=last).take(256).any(|value| bits.matches(value))
            }
        }
    }

    pub(crate) const fn is_empty(self) -> bool {
        match self {
            Self::LowBits { mask, tag } => tag & !mask != 0,
            Self::Range { first, last } => first > last,
        }
    }
}
