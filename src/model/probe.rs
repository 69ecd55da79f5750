//! How the megamorphic table is found and hashed, which Rust and machine code must agree on.

use super::{Kind, Map, Name};

/// Which table a site uses. A host may answer differently for each kind, and for cells and for code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TableId {
    pub(crate) kind: Kind,
    pub(crate) is_cell: bool,
    /// Each entry names one site, and serves no other.
    pub(crate) is_private: bool,
}

/// In place of a site's number, for a case that is in no private table.
pub(crate) const ANY_SITE: u32 = 0;

/// What a site needs in order to look in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Probe {
    /// The address of two arrays, each of `1 << bits` pointers to records. No pointer is null.
    pub(crate) levels: usize,
    pub(crate) bits: u8,
    pub(crate) name: Name,
    /// The site's number if the table is private, or else [`ANY_SITE`].
    pub(crate) site: u32,
    /// The number of that name's row, which no other name has meanwhile.
    pub(crate) row_number: Option<u32>,
    /// Its address in the table's front, if there is one.
    pub(crate) row: Option<usize>,
    /// Its row in the front for inline cells, likewise.
    pub(crate) cells: Option<Row>,
}

impl Probe {
    /// The bytes in a bucket of the front, and so from one row to the next. Each is aligned to that.
    pub(crate) const BUCKET_SIZE: usize = 16;
}

/// What an inline cell keeps of a row of cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    /// Its address, which is a multiple of 32, plus a shift.
    pub(crate) word: u64,
    pub(crate) mask: u16,
}

impl Row {
    pub(crate) const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

    #[inline(always)]
    pub(crate) const fn start(self) -> usize {
        (self.word & !31) as usize
    }

    #[inline(always)]
    pub(crate) const fn index(self, guard: u64, second: u64) -> usize {
        let hash = (guard ^ second.wrapping_mul(Self::FACTOR)).wrapping_mul(Self::FACTOR);
        (((hash >> 32) as u32).wrapping_shr(self.word as u32) & self.mask as u32) as usize
    }
}

/// The hash of one level: the top bits of `(name_hash ^ map) * factor`. Every bit of a word reaches
/// the top of its product.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Level {
    pub(crate) name_factor: u64,
    pub(crate) factor: u64,
    /// One product is quick, but keeps the pattern of words in even steps. If both levels kept it,
    /// such words would evict each other.
    pub(crate) mixes_twice: bool,
}

impl Level {
    pub(crate) const BOTH: [Self; 2] = [
        Self {
            name_factor: 0xbf58_476d_1ce4_e5b9,
            factor: 0x9e37_79b9_7f4a_7c15,
            mixes_twice: false,
        },
        Self {
            name_factor: 0x94d0_49bb_1331_11eb,
            factor: 0xc2b2_ae3d_27d4_eb4f,
            mixes_twice: true,
        },
    ];

    /// It is 32 bits, to be combined with a map of either width.
    #[inline]
    pub(crate) const fn name_hash(self, name: u64) -> u64 {
        name.wrapping_mul(self.name_factor) >> 32
    }

    #[inline]
    pub(crate) const fn slot(self, map: Map, name: u64, bits: u8) -> usize {
        let mut hash = (self.name_hash(name) ^ map.0).wrapping_mul(self.factor);
        if self.mixes_twice {
            hash = hash.swap_bytes().wrapping_mul(self.factor);
        }
        (hash >> (64 - bits)) as usize
    }
}

/// A second word is hashed as part of the name: `name + second * SECOND_FACTOR`.
pub(crate) const SECOND_FACTOR: u64 = 0xd6e8_feb8_6659_fd93;

/// What a site's number adds to the name that is hashed.
#[inline]
pub(crate) const fn site_hash(site: u32) -> u64 {
    (site as u64).wrapping_mul(0xa076_1d64_78bd_642f)
}

pub(crate) const FRONT_FACTOR: u32 = 0x9e37_79b1;

/// How far a map's bucket is from the start of a row. Its low half decides.
#[inline]
pub(crate) const fn front_slot(map: Map, bits: u8) -> usize {
    ((map.0 as u32).wrapping_mul(FRONT_FACTOR) >> (32 - bits)) as usize
}
