//! Sets of values that are no objects, and have maps.

use icpatch::{Immediate, Map, Width};

use super::{Boxing, Dialect};

#[derive(Clone, Copy, Debug)]
pub enum Values {
    LowBits { mask: u8, tag: u8 },
    Range(u64, u64),
}

const fn bits(mask: u8, tag: u8) -> Values {
    Values::LowBits { mask, tag }
}

const fn word(word: u64) -> Values {
    Values::Range(word, word)
}

/// The values whose top 16 bits are from `first` to `last`.
const fn boxes(first: u64, last: u64) -> Values {
    Values::Range(first << 48, last << 48 | u64::MAX >> 16)
}

/// Lists for any tag. Their sets overlap each other and the objects, and the last leaves nothing out.
pub const IMMEDIATES: [&[Values]; 3] = [
    &[word(4), word(0), bits(0xff, 0x0c), bits(3, 2), bits(7, 3), bits(4, 4), bits(1, 1)],
    &[
        word(0),
        boxes(0xfff9, 0xfff9),
        boxes(0x7ff9, 0x7ffb),
        Values::Range(1, 0x1000),
        word(0x7ff8_0000_0000_0002),
        Values::Range(0, 0x7ff8 << 48 | 0x16),
        Values::Range(0xfff8 << 48, u64::MAX),
        bits(1, 0),
    ],
    &[
        word(u64::MAX - 1),
        bits(7, 6),
        Values::Range(0x1234_5678_9abc, 0x7000_0000_0000_0001),
        Values::Range(0, u64::MAX),
    ],
];

impl Values {
    pub(super) const fn immediate(self) -> Immediate {
        match self {
            Self::LowBits { mask, tag } => Immediate::low_bits(mask, tag),
            Self::Range(first, last) if first == last => Immediate::word(first),
            Self::Range(first, last) => Immediate::range(first, last),
        }
    }

    fn contains(self, value: u64) -> bool {
        match self {
            Self::LowBits { mask, tag } => value & u64::from(mask) == u64::from(tag),
            Self::Range(first, last) => (first..=last).contains(&value),
        }
    }
}

impl Dialect {
    /// Where every word was an object, 0 is now none.
    pub fn with_immediates(self, immediates: &'static [Values]) -> Self {
        let boxing = match self.boxing {
            Boxing::None => Boxing::LowBits { mask: 0, tag: 0, nonzero: true },
            boxing => boxing,
        };
        Self { boxing, immediates, ..self }
    }

    pub const fn immediate_map(&self, set: usize) -> Map {
        let high_bit = if matches!(self.map_width, Width::Bits32) { 1 << 31 } else { 1 << 40 };
        Map(0x10 + set as u64 / 2 * 0x10 + set as u64 % 2 * high_bit)
    }

    fn passes_tag_test(&self, value: u64) -> bool {
        match self.boxing {
            Boxing::None => true,
            Boxing::LowBits { mask, tag, nonzero } => {
                bits(mask, tag).contains(value) && !(nonzero && value == 0)
            }
            Boxing::NanBox { count, tag } => value >> (64 - count) == u64::from(tag),
        }
    }

    /// Which set `value` belongs to.
    pub fn set_of(&self, value: u64) -> Option<usize> {
        let set = self.immediates.iter().position(|values| values.contains(value));
        set.filter(|_| !self.passes_tag_test(value))
    }

    /// Values that are no objects, at and around the edges of each set, in one list for each set
    /// that has any. Those of no set are a list too.
    pub fn edge_values(&self) -> Vec<Vec<u64>> {
        let edges = self.immediates.iter().flat_map(|&values| match values {
            Values::LowBits { tag, .. } => [tag.into(), 0x5500 | u64::from(tag)],
            Values::Range(first, last) => [first, last],
        });
        let near = edges.flat_map(|edge| (-3..=3).map(move |by| edge.wrapping_add_signed(by)));
        let mut values: Vec<u64> = near.flat_map(|it| [it, it ^ 1 << 32, it ^ 1 << 63]).collect();
        values.retain(|&value| !self.passes_tag_test(value));
        values.sort_by_key(|&value| (self.set_of(value), value));
        values.dedup();
        values.chunk_by(|&a, &b| self.set_of(a) == self.set_of(b)).map(<[u64]>::to_vec).collect()
    }
}
