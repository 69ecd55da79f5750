//! How a VM describes its objects.

use super::{Area, Effect, Immediate, Key, Kind, Map, Name, Op, Packed, Pattern, Steps};

const MOST_IMMEDIATES: usize = 8;

/// The size of an unsigned integer in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Width {
    /// Four bytes.
    Bits32,
    /// Eight bytes.
    Bits64,
}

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

    /// Whether the field at `offset` covers any of it.
    pub(crate) fn overlaps(self, offset: u32) -> bool {
        // Both are aligned to their size, and a map is no wider than a field.
        i64::from(self.offset) & !7 == i64::from(offset)
    }

    /// Whether an object can have `map`.
    pub(crate) fn admits(self, map: Map) -> bool {
        map != self.none && (self.width == Width::Bits64 || u32::try_from(map.0).is_ok())
    }
}

/// One of the blocks of memory on the way from an object to its [`Storage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Block {
    /// The untagged object.
    Object,
    /// What the first hop points to.
    FirstHop,
    /// What the second hop points to.
    SecondHop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Length {
    pub(crate) block: Block,
    pub(crate) offset: i32,
    pub(crate) width: Width,
}

/// A word that marks an empty slot, and what a load of it gives. `None` sends it to the VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hole {
    pub(crate) word: u64,
    pub(crate) reads_as: Option<u64>,
}

/// An array of slots outside the object, one or two pointers away. The pointers are used as they
/// are, so fold any tag of theirs into the offsets. They are as wide as the target's pointers.
///
/// An access that fails a check here is left to [`Host::perform`](crate::Host::perform).
///
/// ```
/// use icpatch::{Block, Storage, Width};
///
/// // object.table -> { data, length }, data -> slots
/// let fields = Storage::at(8).second_hop(0).length(Block::FirstHop, 8, Width::Bits64).nullable();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Storage {
    pub(crate) first: i32,
    pub(crate) second: Option<i32>,
    pub(crate) start: i32,
    pub(crate) stride: u8,
    pub(crate) length: Option<Length>,
    pub(crate) capacity: Option<Length>,
    pub(crate) hole: Option<Hole>,
    pub(crate) nullable: bool,
}

impl Storage {
    /// 8-byte slots, behind the pointer at `offset` in the untagged object.
    pub const fn at(offset: i32) -> Self {
        Self {
            first: offset,
            second: None,
            start: 0,
            stride: 8,
            length: None,
            capacity: None,
            hole: None,
            nullable: false,
        }
    }

    /// Adds a second hop, through the pointer at `offset` in the first block.
    pub const fn second_hop(mut self, offset: i32) -> Self {
        self.second = Some(offset);
        self
    }

    /// Slot 0 is at `offset` in the last block.
    pub const fn start(mut self, offset: i32) -> Self {
        self.start = offset;
        self
    }

    /// Slots are `bytes` apart: a power of two, at least 8.
    pub const fn stride(mut self, bytes: u8) -> Self {
        self.stride = bytes;
        self
    }

    /// Checks each index against the number of slots, kept at `offset` in `block`.
    pub const fn length(mut self, block: Block, offset: i32, width: Width) -> Self {
        self.length = Some(Length { block, offset, width });
        self
    }

    /// Lets elements be [appended](super::Action::Append): the number of slots that there is room
    /// for is kept at `offset` in `block`.
    pub const fn capacity(mut self, block: Block, offset: i32, width: Width) -> Self {
        self.capacity = Some(Length { block, offset, width });
        self
    }

    /// The slots that an append may fill, whatever they hold.
    #[inline]
    pub(crate) const fn spare(self) -> Self {
        Self { length: self.capacity, hole: None, ..self }
    }

    /// The offsets of the pointers that lead from the object to `block`.
    pub(crate) fn hops_to(self, block: Block) -> impl Iterator<Item = i32> {
        [self.first].into_iter().chain(self.second).take(block as usize)
    }

    /// Checks the first pointer for null.
    pub const fn nullable(mut self) -> Self {
        self.nullable = true;
        self
    }

    /// Checks for slots that hold `word`, and leaves their loads and stores to the host.
    pub const fn hole(mut self, word: u64) -> Self {
        self.hole = Some(Hole { word, reads_as: None });
        self
    }

    /// A slot that holds `word` loads as `value`, and is stored to like any other.
    pub const fn hole_reads_as(mut self, word: u64, value: u64) -> Self {
        self.hole = Some(Hole { word, reads_as: Some(value) });
        self
    }

    fn check(self) -> Result<(), &'static str> {
        if !self.stride.is_power_of_two() || self.stride < 8 {
            return Err("a stride must be a power of two, at least 8");
        }
        let counts = [self.length, self.capacity].into_iter().flatten();
        if self.second.is_none() && counts.clone().any(|it| it.block == Block::SecondHop) {
            return Err("the length or the capacity is behind a second hop that the storage lacks");
        }
        counts.map(|it| it.offset).chain([self.first, self.start]).try_for_each(check_offset)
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
    pub(crate) in_object_hole: Option<Hole>,
    pub(crate) out_of_line: Option<Storage>,
    only_out_of_line: bool,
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
            in_object_hole: None,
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
        self.in_object_hole = Some(Hole { word, reads_as: Some(value) });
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
    #[inline]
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
    #[inline]
    pub(crate) fn allows(&self, op: Op) -> bool {
        match op.steps() {
            Steps::Slot(_, _, Effect::Append) => {
                self.elements.is_some_and(|(storage, _)| storage.capacity.is_some())
            }
            Steps::Slot(_, Area::Elements, _) => self.elements.is_some(),
            Steps::Slot(_, Area::OutOfLine, _) => self.out_of_line.is_some(),
            _ => true,
        }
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
        let alignment: i32 = if self.map.width == Width::Bits32 { 4 } else { 8 };
        if self.map.offset % alignment != 0 {
            return Err("the map word must be aligned to its size");
        }
        self.check_immediates()?;
        self.out_of_line.map_or(Ok(()), Storage::check)?;
        let Some((storage, IndexKey(index))) = self.elements else { return Ok(()) };
        match index {
            _ if storage.length.is_none() => Err("dense elements need a length"),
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

/// Leaves room to fold a tag into a 32-bit displacement.
fn check_offset(offset: i32) -> Result<(), &'static str> {
    if offset.unsigned_abs() < 1 << 30 { Ok(()) } else { Err("an offset must be under 1 GiB") }
}
