//! Object layouts in the manner of real VMs, and a few that combine what those leave out.
//!
//! An object has its map within its first 16 bytes; then a pointer and a length for its further
//! fields, the same for its elements, and its in-object fields.

use icpatch::Width::{Bits32, Bits64};
use icpatch::{Block, IndexKey, Layout, MapWord, Tag, Width};

use super::Values;
pub use super::storage::Holes;
use super::storage::Slots;

/// What a property that was never set loads as.
pub const NIL: u64 = 0x04;
/// What an absent property or element loads as.
pub const UNDEFINED: u64 = 0xfff9_0000_0000_0024;
/// The offset of the first in-object field.
pub const FIRST_FIELD: u64 = 48;

const NARROW_HOLE: u64 = 0x34;
const WIDE_HOLE: u64 = 0xfffa_0000_0000_0034;

#[derive(Clone, Copy, Debug)]
pub enum Boxing {
    None,
    LowBits { mask: u8, tag: u8, nonzero: bool },
    NanBox { count: u8, tag: u32 },
}

#[derive(Clone, Copy, Debug)]
pub enum Indexing {
    /// The index is shifted left once, and this is its low bit.
    LowBit(u8),
    HighHalf(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub name: &'static str,
    pub boxing: Boxing,
    pub map_width: Width,
    pub map_offset: u64,
    pub no_map: u64,
    /// How many fields are in-object. With none, sites hold out-of-line fields inline.
    pub in_object: usize,
    pub in_object_hole: Option<u64>,
    pub fields: Option<Slots>,
    pub elements: Option<(Slots, Indexing)>,
    pub immediates: &'static [Values],
}

const FIELDS: Slots = Slots {
    first: 16,
    second: None,
    pointer_tag: 0,
    start: 0,
    stride: 8,
    length: None,
    capacity: None,
    nullable: false,
    holes: Holes::None,
    empty: NIL,
};

const ELEMENTS: Slots =
    Slots { first: 32, length: Some((Block::Object, 40, Bits64)), empty: UNDEFINED, ..FIELDS };

/// Untagged pointers and a 32-bit map: the shortest site.
pub const PLAIN: Dialect = Dialect {
    name: "plain",
    boxing: Boxing::None,
    map_width: Bits32,
    map_offset: 0,
    no_map: 0,
    in_object: 6,
    in_object_hole: None,
    fields: Some(Slots { nullable: true, ..FIELDS }),
    elements: Some((ELEMENTS, Indexing::LowBit(1))),
    immediates: &[],
};

pub const V8: Dialect = Dialect {
    name: "v8",
    boxing: Boxing::LowBits { mask: 1, tag: 1, nonzero: false },
    map_width: Bits64,
    fields: Some(Slots { pointer_tag: 1, start: 16, ..FIELDS }),
    elements: Some((
        Slots {
            pointer_tag: 1,
            start: 16,
            length: Some((Block::FirstHop, 8, Bits32)),
            holes: Holes::ForHost(WIDE_HOLE),
            ..ELEMENTS
        },
        Indexing::LowBit(0),
    )),
    ..PLAIN
};

pub const MONORUBY: Dialect = Dialect {
    name: "monoruby",
    boxing: Boxing::LowBits { mask: 7, tag: 0, nonzero: false },
    map_offset: 4,
    in_object_hole: Some(0),
    fields: Some(Slots {
        second: Some(8),
        length: Some((Block::FirstHop, 16, Bits64)),
        nullable: true,
        holes: Holes::Translated(0),
        ..FIELDS
    }),
    ..PLAIN
};

pub const CRUBY: Dialect = Dialect {
    name: "cruby",
    boxing: Boxing::LowBits { mask: 7, tag: 0, nonzero: true },
    no_map: u32::MAX as u64,
    in_object_hole: Some(NARROW_HOLE),
    fields: Some(Slots {
        length: Some((Block::Object, 24, Bits32)),
        holes: Holes::Translated(NARROW_HOLE),
        ..FIELDS
    }),
    ..MONORUBY
};

pub const BRIMSTONE: Dialect = Dialect {
    name: "brimstone",
    boxing: Boxing::NanBox { count: 16, tag: 0 },
    map_width: Bits64,
    fields: Some(Slots { start: 16, ..FIELDS }),
    elements: Some((
        Slots { holes: Holes::ForHost(NARROW_HOLE), ..ELEMENTS },
        Indexing::HighHalf(0x7ff9_0000),
    )),
    ..PLAIN
};

pub const WREN: Dialect = Dialect {
    name: "wren",
    boxing: Boxing::NanBox { count: 14, tag: 0x3fff },
    map_offset: 8,
    no_map: u64::MAX,
    in_object: super::NAMES,
    fields: None,
    elements: None,
    ..BRIMSTONE
};

pub const BOA: Dialect = Dialect {
    name: "boa",
    boxing: Boxing::NanBox { count: 16, tag: 0x7ffc },
    in_object: 0,
    fields: Some(FIELDS),
    ..BRIMSTONE
};

pub const QUICKJS: Dialect = Dialect {
    name: "quickjs",
    map_width: Bits64,
    map_offset: 8,
    in_object: 0,
    fields: Some(Slots { stride: 16, ..FIELDS }),
    elements: Some((
        Slots { stride: 16, length: Some((Block::Object, 40, Bits32)), ..ELEMENTS },
        Indexing::HighHalf(0),
    )),
    ..PLAIN
};

/// Every check at once, on the inline path.
pub const CHECKED: Dialect = Dialect {
    name: "checked",
    boxing: Boxing::LowBits { mask: 7, tag: 5, nonzero: false },
    in_object: 0,
    fields: Some(Slots {
        second: Some(8),
        start: 8,
        stride: 32,
        length: Some((Block::SecondHop, 4, Bits32)),
        nullable: true,
        holes: Holes::ForHost(WIDE_HOLE),
        ..FIELDS
    }),
    elements: Some((
        Slots { second: Some(0), nullable: true, holes: Holes::Translated(WIDE_HOLE), ..ELEMENTS },
        Indexing::LowBit(1),
    )),
    ..PLAIN
};

/// A masked tag and wide holes, which leave no scratch register to spare.
pub const MASKED: Dialect = Dialect {
    name: "masked",
    boxing: Boxing::NanBox { count: 1, tag: 1 },
    map_offset: 12,
    in_object_hole: Some(WIDE_HOLE),
    fields: Some(Slots {
        length: Some((Block::Object, 24, Bits64)),
        holes: Holes::ForHost(WIDE_HOLE),
        ..FIELDS
    }),
    ..PLAIN
};

pub const DIALECTS: [Dialect; 10] =
    [PLAIN, V8, MONORUBY, CRUBY, BRIMSTONE, WREN, BOA, QUICKJS, CHECKED, MASKED];

/// How many ways [`Dialect::with_capacity`] has.
pub const CAPACITIES: usize = 5;

impl Dialect {
    /// Lets elements be appended. Each `way` keeps their length and capacity in other blocks.
    pub fn with_capacity(self, way: usize) -> Self {
        use Block::{FirstHop, Object, SecondHop};
        let ways: [_; CAPACITIES] = [
            (None, false, (Object, 40, Bits32), (Object, 44, Bits32)),
            (None, true, (Object, 40, Bits64), (FirstHop, 4, Bits32)),
            (None, true, (FirstHop, 8, Bits32), (FirstHop, 0, Bits64)),
            (Some(0), true, (SecondHop, 8, Bits64), (FirstHop, 16, Bits64)),
            (Some(8), false, (FirstHop, 0, Bits32), (SecondHop, 4, Bits32)),
        ];
        let (second, nullable, length, capacity) = ways[way];
        let (length, capacity) = (Some(length), Some(capacity));
        let change = |slots| Slots { second, nullable, length, capacity, start: 16, ..slots };
        Self { elements: self.elements.map(|(slots, index)| (change(slots), index)), ..self }
    }

    pub const fn layout(&self) -> Layout {
        let tag = match self.boxing {
            Boxing::None => Tag::none(),
            Boxing::LowBits { mask, tag, nonzero: false } => Tag::low_bits(mask, tag),
            Boxing::LowBits { mask, tag, nonzero: true } => Tag::low_bits(mask, tag).nonzero(),
            Boxing::NanBox { count, tag } => Tag::nan_box(count, tag),
        };
        let map = match self.map_width {
            Bits32 => MapWord::bits32(self.map_offset as i32, self.no_map as u32),
            _ => MapWord::bits64(self.map_offset as i32, self.no_map),
        };
        let mut layout = match (self.fields, self.in_object) {
            (None, _) => Layout::new(tag, map),
            (Some(slots), 0) => Layout::new(tag, map).only_out_of_line(slots.storage()),
            (Some(slots), _) => Layout::new(tag, map).out_of_line(slots.storage()),
        };
        if let Some(hole) = self.in_object_hole {
            layout = layout.in_object_hole_reads_as(hole, NIL);
        }
        let mut set = 0;
        while set < self.immediates.len() {
            layout = layout.immediate(self.immediates[set].immediate(), self.immediate_map(set));
            set += 1;
        }
        match self.elements {
            None => layout,
            Some((slots, Indexing::LowBit(bit))) => {
                layout.elements(slots.storage(), IndexKey::low_bits(1, bit, 1))
            }
            Some((slots, Indexing::HighHalf(tag))) => {
                layout.elements(slots.storage(), IndexKey::nan_box(tag))
            }
        }
    }

    /// What boxing adds to an address.
    pub fn tag_bits(&self) -> u64 {
        match self.boxing {
            Boxing::None => 0,
            Boxing::LowBits { tag, .. } => tag.into(),
            Boxing::NanBox { count, tag } => u64::from(tag) << (64 - count),
        }
    }

    /// Values that fail the tag test, most of them only just. `address` is an object's.
    pub fn non_objects(&self, address: u64) -> Vec<u64> {
        let boxed = address + self.tag_bits();
        match self.boxing {
            Boxing::None => Vec::new(),
            Boxing::LowBits { mask, tag, nonzero } => {
                let bits = (0..8).map(|bit| 1 << bit).filter(|bit| u64::from(mask) & bit != 0);
                bits.map(|bit| boxed ^ bit).chain((nonzero || tag != 0).then_some(0)).collect()
            }
            Boxing::NanBox { count, .. } => vec![boxed ^ 1 << 63, boxed ^ 1 << (64 - count)],
        }
    }

    pub fn index_key(&self, index: i64) -> u64 {
        match self.elements.expect("the dialect has elements").1 {
            Indexing::LowBit(bit) => (index << 1) as u64 | u64::from(bit),
            Indexing::HighHalf(tag) => u64::from(tag) << 32 | u64::from(index as u32),
        }
    }

    pub fn index_of(&self, key: u64) -> Option<i64> {
        match self.elements?.1 {
            Indexing::LowBit(bit) => (key & 1 == u64::from(bit)).then_some(key as i64 >> 1),
            Indexing::HighHalf(tag) => (key >> 32 == u64::from(tag)).then_some(key as i32 as i64),
        }
    }

    /// The word of the first name, which is no index.
    pub fn first_name(&self) -> u64 {
        match self.elements {
            Some((_, Indexing::LowBit(0))) => 0x501,
            Some((_, Indexing::HighHalf(0))) => 0x7_0000_0500,
            _ => 0x500,
        }
    }
}
