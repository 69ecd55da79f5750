//! How the megamorphic table is found and hashed, which Rust and machine code must agree on.

use super::{Map, Name};

/// What a site needs in order to look in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Probe {
    /// The address of two arrays, each of `1 << bits` pointers to records. No pointer is null.
    pub(crate) levels: usize,
    pub(crate) bits: u8,
    pub(crate) name: Name,
    /// The address of that name's row in the table's front, if it has one.
    pub(crate) row: Option<usize>,
}

/// The hash of one level: the top bits of `(name * name_factor ^ map) * factor`, in 32-bit
/// arithmetic. With `+` in place of `^`, maps and names that are numbered in order would collide in
/// both levels at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Level {
    pub(crate) name_factor: u32,
    pub(crate) factor: u32,
}

impl Level {
    pub(crate) const BOTH: [Self; 2] = [
        Self { name_factor: 0x2c1b_3c6d, factor: 0x9e37_79b1 },
        Self { name_factor: 0x297a_2d39, factor: 0x85eb_ca6b },
    ];

    #[inline]
    pub(crate) const fn slot(self, map: Map, name: u64, bits: u8) -> usize {
        let mixed: u32 = (name as u32).wrapping_mul(self.name_factor) ^ map.0 as u32;
        (mixed.wrapping_mul(self.factor) >> (32 - bits)) as usize
    }
}
