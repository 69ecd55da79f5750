//! How a reader finds a case in a table, which Rust, C and machine code must agree on.

use crate::case::{Kind, Map, Name, Record, Selector};
use crate::sync::{AtomicPtr, Ordering};

/// Which table a site uses. A host may answer differently for each kind, and for cells and for code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TableId {
    pub(crate) kind: Kind,
    pub(crate) is_cell: bool,
    /// Its sites have a place for a callee, so they can call a field.
    pub(crate) has_callee: bool,
    /// Each case names one site, and serves no other.
    pub(crate) is_private: bool,
}

/// What a site needs in order to look in its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Probe {
    /// The address of two arrays, each of `1 << bits` pointers to records. No pointer is null.
    pub(crate) levels: usize,
    pub(crate) bits: u8,
    pub(crate) name: Name,
    /// The site's `table_key` if the table is private, or else [`ANY_SITE`](crate::case::ANY_SITE).
    pub(crate) site: u32,
    /// The address of the table's [front](super::front), if it has one.
    pub(crate) front: Option<usize>,
    pub(crate) column: Column,
}

impl Probe {
    /// What all the sites of a shared table have in common.
    pub(crate) fn for_any_name(self) -> Self {
        Self { name: Name(0), column: Column::EMPTY, ..self }
    }

    /// The address in the front at which the name's column starts.
    pub(crate) fn column_address(&self) -> Option<usize> {
        let front = self.front.filter(|_| self.column != Column::EMPTY)?;
        Some(front + self.column.0 as usize * size_of::<[u64; 2]>())
    }

    /// # Safety
    /// The table's cache is alive. The result is used only before this thread's next safepoint, or its
    /// next call of the cache.
    #[inline(always)]
    pub(crate) unsafe fn find<'a>(&self, wanted: &Selector) -> Option<&'a Record> {
        let wanted = Selector { site: self.site, ..*wanted };
        let levels = self.levels as *const AtomicPtr<Record>;
        for level in 0..2 {
            let place = Level::place(level, self.bits, &wanted);
            // SAFETY: the place is in the table, and its record is freed only after a grace period.
            let record = unsafe { &*(*levels.add(place)).load(Ordering::Acquire) };
            if record.matches(&wanted) {
                return Some(record);
            }
        }
        None
    }
}

/// How many buckets into the [front](super::front) a name's fields start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Column(pub(crate) u32);

impl Column {
    /// No name is given this one, so a reader finds nothing in it.
    pub(crate) const EMPTY: Self = Self(0);
}

/// The hash of one level: the top bits of `(map ^ seed) * factor`. Every bit of a word reaches the top
/// of its product.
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
        Self::new(0xbf58_476d_1ce4_e5b9, 0x9e37_79b9_7f4a_7c15, false),
        Self::new(0x94d0_49bb_1331_11eb, 0xc2b2_ae3d_27d4_eb4f, true),
    ];

    const fn new(name_factor: u64, factor: u64, mixes_twice: bool) -> Self {
        Self { name_factor, factor, mixes_twice }
    }

    /// The part of the hash that the name and the site give. It is 32 bits, to be combined with a map
    /// of either width.
    #[inline]
    pub(crate) const fn seed(self, name: u64, site: u32) -> u32 {
        (name.wrapping_mul(self.name_factor) >> 32) as u32 ^ site.wrapping_mul(0xa076_1d65)
    }

    #[inline]
    pub(super) const fn hash(self, of: &Selector) -> u64 {
        let word = Selector::hashed(of.map, of.second) ^ self.seed(of.name(), of.site) as u64;
        let hash = word.wrapping_mul(self.factor);
        if self.mixes_twice { hash.swap_bytes().wrapping_mul(self.factor) } else { hash }
    }

    /// Where a case belongs in `level`, counted from the start of the first level.
    #[inline]
    pub(super) const fn place(level: usize, bits: u8, of: &Selector) -> usize {
        (level << bits) + (Self::BOTH[level].hash(of) >> (64 - bits)) as usize
    }
}

pub(crate) const FRONT_FACTOR: u32 = 0x9e37_79b1;

/// How far a map's bucket is from the start of a column. The map's low half decides.
pub(super) const fn bucket_in_column(map: Map, bits: u8) -> usize {
    ((map.0 as u32).wrapping_mul(FRONT_FACTOR) >> (32 - bits)) as usize
}
