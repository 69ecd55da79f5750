//! How a VM describes its objects.

use super::storage::check_offset;
use super::{Area, Effect, Format, Hole, Immediate, Key, Kind, Map, Name, Narrow, Op, Packed};
use super::{Pattern, Steps, Storage, Width};

const MOST_IMMEDIATES: usize = 8;

/// How to tell an object from other values, and find its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    pub(crate) test: TagTest,
    mask: u64,
    /// What tagging adds to an address.
    pub(crate) bits: u64,
    pub(crate) nonzero: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TagTest {
    LowBits { mask: u8, tag: u8 },
    HighBits { count: u8, tag: u32 },
}

impl Tag {
    /// Every receiver is a plain pointer to an object.
    pub const fn none() -> Self {
        Self::low_bits(0, 0)
    }

    /// A value is an object if `value & mask == tag`. Its address is `value - tag`.
    pub const fn low_bits(mask: u8, tag: u8) -> Self {
        let test = TagTest::LowBits { mask, tag };
        Self { test, mask: mask as u64, bits: tag as u64, nonzero: false }
    }

    /// A value is an object if its top `count` bits equal `tag`. The other bits are its address.
    pub const fn nan_box(count: u8, tag: u32) -> Self {
        let shift: u32 = 64u32.saturating_sub(count as u32);
        let (mask, bits) = (u64::MAX.unbounded_shl(shift), (tag as u64).unbounded_shl(shift));
        Self { test: TagTest::HighBits { count, tag }, mask, bits, nonzero: false }
    }

    /// The word 0 is not an object either.
    #[must_use]
    pub const fn nonzero(mut self) -> Self {
        self.nonzero = true;
        self
    }

    /// The address of `value`, if it is an object.
    #[inline]
    pub const fn untag(self, value: u64) -> Option<u64> {
        let is_object = value & self.mask == self.bits && value >= self.nonzero as u64;
        if is_object { Some(value ^ self.bits) } else { None }
    }

    /// What every object matches.
    pub(crate) const fn pattern(self) -> Pattern {
        match self.test {
            TagTest::LowBits { mask, tag } => Pattern::LowBits { mask, tag },
            TagTest::HighBits { .. } => {
                Pattern::Range { first: self.bits, last: self.bits | !self.mask }
            }
        }
    }

    /// Whether the tag is too wide to fold into displacements.
    pub(crate) const fn is_masked(self) -> bool {
        self.bits > u8::MAX as u64
    }
}

/// Where an object keeps its map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapWord {
    pub(crate) offset: i32,
    pub(crate) width: Width,
    pub(crate) none: Map,
}

impl MapWord {
    /// A 32-bit map at `offset` in the untagged object. No object ever has the map `none`.
    pub const fn bits32(offset: i32, none: u32) -> Self {
        Self { offset, width: Width::Bits32, none: Map(none as u64) }
    }

    /// A 64-bit map at `offset` in the untagged object. No object ever has the map `none`.
    pub const fn bits64(offset: i32, none: u64) -> Self {
        Self { offset, width: Width::Bits64, none: Map(none) }
    }

    /// Whether a field of `width` at `offset` covers any of it.
    pub(crate) fn overlaps(self, offset: u32, width: Width) -> bool {
        // Each is aligned to its size.
        let wider = i64::from(self.width.bytes().max(width.bytes()));
        i64::from(self.offset) & -wider == i64::from(offset) & -wider
    }

    /// Whether an object can have `map`.
    pub(crate) fn admits(self, map: Map) -> bool {
        map != self.none && (self.width == Width::Bits64 || u32::try_from(map.0).is_ok())
    }
}

/// How to tell an integer key from a name, and find its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexKey(pub(crate) IndexTest);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IndexTest {
    LowBits { mask: u8, tag: u8, shift: u8 },
    HighHalf { tag: u32 },
}

impl IndexKey {
    /// A key is an index if `key & mask == tag`. The index is `key >> shift`, signed.
    pub const fn low_bits(mask: u8, tag: u8, shift: u8) -> Self {
        Self(IndexTest::LowBits { mask, tag, shift })
    }

    /// A key is an index if its top 32 bits equal `tag`. The index is the other 32, signed.
    pub const fn nan_box(tag: u32) -> Self {
        Self(IndexTest::HighHalf { tag })
    }

    /// The value of `key`, if it is an index.
    #[inline]
    pub const fn decode(self, key: u64) -> Option<i64> {
        match self.0 {
            IndexTest::LowBits { mask, tag, shift } if key as u8 & mask == tag => {
                Some((key as i64).unbounded_shr(shift as u32))
            }
            IndexTest::HighHalf { tag } if (key >> 32) as u32 == tag => Some(key as i32 as i64),
            _ => None,
        }
    }
}

/// A VM's objects, as far as a cache needs to know them. Values are 64-bit words.
///
/// ```
/// use icpatch::{Layout, MapWord, Storage, Tag};
///
/// // Pointers have their low bit set. Further fields are behind the pointer at offset 8.
/// let layout = Layout::new(Tag::low_bits(1, 1), MapWord::bits64(0, 0)).out_of_line(Storage::at(8));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Layout {
    pub(crate) tag: Tag,
    pub(crate) map: MapWord,
    pub(crate) object_size: u32,
    pub(crate) in_object: Format,
    /// That of [`Slot::Narrow`](super::Slot::Narrow). It is plain if there are no such slots.
    pub(crate) narrow: Format,
    pub(crate) out_of_line: Option<Storage>,
    pub(crate) only_out_of_line: bool,
    pub(crate) elements: Option<(Storage, IndexKey)>,
    immediates: [(Pattern, Map); MOST_IMMEDIATES],
    /// How many were given, which may be too many.
    immediate_count: usize,
}

impl Layout {
    /// Objects with in-object fields only.
    pub const fn new(tag: Tag, map: MapWord) -> Self {
        Self {
            tag,
            map,
            object_size: 1 << 30,
            in_object: Format::PLAIN,
            narrow: Format::PLAIN,
            out_of_line: None,
            only_out_of_line: false,
            elements: None,
            immediates: [(Immediate::word(0).0, map.none); MOST_IMMEDIATES],
            immediate_count: 0,
        }
    }

    /// Every in-object field lies in an object's first `bytes` bytes; any other is not cached, as
    /// [`OutOfRange`](super::Reason::OutOfRange). With 128 or fewer, a site's offset takes one byte
    /// instead of four, and hits are faster.
    pub const fn max_object_size(mut self, bytes: u32) -> Self {
        self.object_size = bytes;
        self
    }

    /// Where [`Slot::OutOfLine`](super::Slot::OutOfLine) fields are.
    pub const fn out_of_line(mut self, storage: Storage) -> Self {
        self.out_of_line = Some(storage);
        self
    }

    /// As [`out_of_line`](Self::out_of_line), for a VM whose fields are all there: sites and cells
    /// then hold out-of-line fields inline, in place of in-object ones.
    pub const fn only_out_of_line(mut self, storage: Storage) -> Self {
        self.only_out_of_line = true;
        self.out_of_line(storage)
    }

    /// Where dense elements are, and which keys index them. The storage needs a length.
    pub const fn elements(mut self, storage: Storage, index: IndexKey) -> Self {
        self.elements = Some((storage, index));
        self
    }

    /// An in-object field that holds `word` loads as `value`.
    pub const fn in_object_hole_reads_as(mut self, word: u64, value: u64) -> Self {
        self.in_object.hole = Some(Hole { word, reads_as: Some(value) });
        self
    }

    /// How a [`Slot::Narrow`](super::Slot::Narrow) field, such as a length, stands for a value.
    pub const fn narrow(mut self, encoding: Narrow) -> Self {
        self.narrow.narrow = Some(encoding);
        self
    }

    /// Every [`Slot::InObject`](super::Slot::InObject) field has 32 bits, as in a heap of compressed
    /// pointers. A hole is then those bits, as they are in memory. [`Storage::compressed`] says the same of
    /// other slots.
    pub const fn compressed(mut self, encoding: Narrow) -> Self {
        self.in_object.narrow = Some(encoding);
        self
    }

    /// Gives `map` to `values`, so that they hit as objects do. A value that passes the tag test is
    /// an object, and any other has the map of the first set that it is in. There can be 8 sets.
    ///
    /// No object and no other set has `map`. A collector is shown it like any map, and always keeps
    /// it where it is. Its cases touch no slot of the receiver's.
    ///
    /// ```
    /// use icpatch::{Immediate, Layout, Map, MapWord, Tag};
    ///
    /// let layout = Layout::new(Tag::low_bits(7, 0).nonzero(), MapWord::bits32(0, 0))
    ///     .immediate(Immediate::low_bits(1, 1), Map(1)) // integers
    ///     .immediate(Immediate::word(0), Map(2)); // nil
    /// ```
    pub const fn immediate(mut self, values: Immediate, map: Map) -> Self {
        if self.immediate_count < MOST_IMMEDIATES {
            self.immediates[self.immediate_count] = (values.0, map);
        }
        self.immediate_count += 1;
        self
    }

    #[inline]
    pub(crate) fn immediates(&self) -> &[(Pattern, Map)] {
        self.immediates.get(..self.immediate_count).unwrap_or_default()
    }

    /// The position among the immediates of those that have `map`.
    pub(crate) fn immediate_with(&self, map: Map) -> Option<usize> {
        self.immediates().iter().position(|&(_, its)| its == map)
    }

    /// The map of a value that is no object.
    #[inline]
    pub(crate) fn map_of_immediate(&self, value: u64) -> Option<Map> {
        self.immediates().iter().find(|(values, _)| values.matches(value)).map(|&(_, map)| map)
    }

    /// The kind of case that a cell, or a site with no other room, holds inline.
    #[inline(always)]
    pub(crate) fn inline_op(&self, kind: Kind) -> Option<Op> {
        match (kind.is_keyed(), self.only_out_of_line) {
            _ if !kind.is_access() => None,
            (true, _) => self.elements.map(|_| Op::Element),
            (false, true) => Some(Op::OutOfLine),
            (false, false) => Some(Op::InObject),
        }
    }

    /// The packed word that matches no object, if sites of `kind` can have fields packed.
    #[inline]
    pub(crate) fn empty_word(&self, kind: Kind) -> Option<Packed> {
        Packed::new(self.map.none, 0).filter(|_| kind.is_access() && !kind.is_keyed())
    }

    /// Whether sites of `kind` look among packed words before they look for a record.
    #[inline]
    pub(crate) fn packs_fields(&self, kind: Kind) -> bool {
        self.empty_word(kind).is_some() && self.inline_op(kind) == Some(Op::InObject)
    }

    /// Whether it has all that `op` needs.
    #[inline(always)]
    pub(crate) const fn allows(&self, op: Op) -> bool {
        match op.steps() {
            Steps::Slot(_, _, Effect::Append) => {
                matches!(self.elements, Some((Storage { capacity: Some(_), .. }, _)))
            }
            Steps::Slot(_, Area::Elements, _) => self.elements.is_some(),
            Steps::Slot(_, Area::OutOfLine, _) => self.out_of_line.is_some(),
            Steps::Slot(_, Area::Narrow, _) => self.narrow.narrow.is_some(),
            _ => true,
        }
    }

    /// That of the fields in an object itself: the narrow ones, or the others.
    #[inline(always)]
    pub(crate) fn format(&self, area: Area) -> &Format {
        if area == Area::Narrow { &self.narrow } else { &self.in_object }
    }

    /// What the run-time key `word` asks for.
    #[inline]
    pub(crate) fn classify(&self, word: u64) -> Key {
        match self.elements {
            Some((_, index)) if index.decode(word).is_some() => Key::Index,
            _ => Key::Name(Name(word)),
        }
    }

    /// Says what is wrong with a layout that no code can be emitted for.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        match self.tag.test {
            TagTest::LowBits { mask, tag } if tag & !mask != 0 => {
                return Err("the object tag has bits outside its mask");
            }
            TagTest::HighBits { count, tag }
                if !(1..=32).contains(&count) || u64::from(tag) >> count != 0 =>
            {
                return Err("a NaN box has 1 to 32 tag bits, and its tag must fit them");
            }
            _ => {}
        }
        check_offset(self.map.offset)?;
        if self.map.offset % i32::from(self.map.width.bytes()) != 0 {
            return Err("the map word must be aligned to its size");
        }
        self.check_immediates()?;
        self.in_object.check().and(self.narrow.check())?;
        self.out_of_line.map_or(Ok(()), Storage::check)?;
        let Some((storage, IndexKey(index))) = self.elements else { return Ok(()) };
        match index {
            _ if storage.length.is_none() => Err("dense elements need a length"),
            _ if storage.is_proven => Err("no map proves that an element exists"),
            IndexTest::LowBits { mask, tag, shift } if tag & !mask != 0 || shift > 63 => {
                Err("the index tag has bits outside its mask, or its shift is over 63")
            }
            _ => storage.check(),
        }
    }

    fn check_immediates(&self) -> Result<(), &'static str> {
        if self.immediate_count > MOST_IMMEDIATES {
            return Err("a layout has at most 8 sets of immediates");
        }
        for (position, &(values, map)) in self.immediates().iter().enumerate() {
            if values.is_empty() {
                return Err("no value is in a set of immediates");
            } else if !self.map.admits(map) {
                return Err("the map of an immediate is too wide, or is the one that nothing has");
            } else if self.immediate_with(map) != Some(position) {
                return Err("two sets of immediates have one map");
            }
        }
        Ok(())
    }
}
