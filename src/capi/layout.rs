//! How a C VM describes its objects.

use std::mem::MaybeUninit;

use super::argument::{StartsWithSize, read, read_all, read_optional, variant};
use super::status::{Failure, Outcome, refuse_if};
use crate::case::{Block, Format, Hole, Immediate, IndexKey, Layout, Length, Map, MapWord};
use crate::case::{Narrow, Storage, Tag, Width};

/// One of the blocks of memory on the way from an object to its storage.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum icpatch_block {
    ICPATCH_IN_OBJECT,
    ICPATCH_IN_FIRST_HOP,
    ICPATCH_IN_SECOND_HOP,
}
use icpatch_block::*;

/// Where storage keeps a number of slots.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_count {
    /// 4 or 8, or 0 if there is no such number.
    bytes: u32,
    block: MaybeUninit<icpatch_block>,
    offset: i32,
}

/// How 32 bits in memory stand for a word: they are unsigned, and the word is `(bits << shift) + addend`.
/// A store of any other word goes to `perform`. A hole is those bits, as they are in memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_narrow {
    /// Whether there are such slots.
    used: bool,
    /// At most 32.
    shift: u8,
    addend: u64,
}

impl icpatch_narrow {
    fn convert(self) -> Outcome<Option<Narrow>> {
        needs(self.shift != 0, "shift", self.used, "used")?;
        needs(self.addend != 0, "addend", self.used, "used")?;
        Ok(self.used.then_some(Narrow::new(self.shift, self.addend)))
    }
}

/// An array of slots outside the object, one or two pointers away. The pointers are used as they
/// are, so fold any tag of theirs into the offsets. An access that fails a check goes to `perform`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_storage {
    size: usize,
    /// The offset of the pointer in the untagged object.
    first_hop: i32,
    /// The offset of a pointer in the block that the first leads to, if `has_second_hop`.
    second_hop: i32,
    has_second_hop: bool,
    /// The first pointer may be null.
    nullable: bool,
    /// A slot that holds `hole` is left to `perform`; or with `reads_hole`, loads as `hole_value`.
    has_hole: bool,
    reads_hole: bool,
    /// The offset of slot 0 in the last block.
    start: i32,
    /// The bytes from one slot to the next: a power of two from a slot's size, which is the default, to 128.
    stride: u32,
    /// Each index is checked against this.
    length: icpatch_count,
    /// While the length is under this, an append or a new field raises the length.
    capacity: icpatch_count,
    hole: u64,
    hole_value: u64,
    /// An object has every field that its map names, so only a store that adds one checks the length, or for null.
    proven_by_map: bool,
    /// Slots have 32 bits.
    compressed: icpatch_narrow,
    /// So have the pointers that lead to them. One is null if those are 0.
    compressed_pointers: icpatch_narrow,
}

/// Values that are no objects and have a map all the same, such as the small integers.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_immediate {
    size: usize,
    /// No object and no other set has it.
    map: u64,
    /// The values for which `(value & mask) == bits`.
    mask: u8,
    bits: u8,
    /// Or if `mask` is 0, the values from `first` to `last`.
    first: u64,
    last: u64,
}

/// A VM's objects, as far as a cache needs to know them. Values are 64-bit words.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_layout {
    size: usize,
    /// A value is an object if `(value & tag_mask) == tag_bits`, and its address is
    /// `value - tag_bits`. The mask lies in the low byte, or is the top 1 to 32 bits. If it is 0,
    /// every receiver is a pointer.
    tag_mask: u64,
    tag_bits: u64,
    /// The word 0 is not an object either.
    nonzero: bool,
    /// All fields are out of line, so sites and cells hold such fields inline. Each case still has to say
    /// `out_of_line`.
    only_out_of_line: bool,
    /// An in-object field that holds `hole` loads as `hole_value`.
    reads_hole: bool,
    /// The map is an unsigned integer of 4 or 8 bytes, at `map_offset` in the untagged object.
    map_bytes: u32,
    map_offset: i32,
    /// All in-object fields lie within this many bytes. With 128 or fewer, sites are shorter.
    max_object_size: u32,
    /// A map that no object ever has. By default all its bits are set, so 0 is a map like any other.
    no_map: u64,
    hole: u64,
    hole_value: u64,
    /// Where out-of-line fields are, if there are any.
    out_of_line: *const icpatch_storage,
    /// Where dense elements are, if there are any. They need a length.
    elements: *const icpatch_storage,
    /// A key is an index if `(key & index_mask) == index_bits`. With a mask in the low byte, the
    /// index is `key >> index_shift`, signed. With a mask of the top 32 bits, it is the other 32.
    index_mask: u64,
    index_bits: u64,
    index_shift: u8,
    /// Up to 8 sets. A value that is no object has the map of the first that it is in.
    immediates: *const icpatch_immediate,
    immediate_count: usize,
    /// No object has the map 0, so that is `no_map`. It saves an instruction in a cell's hit.
    maps_are_nonzero: bool,
    /// What the field of a `narrow` case holds, such as a length.
    narrow: icpatch_narrow,
    /// Every other in-object field has 32 bits too, as in a heap of compressed pointers.
    compressed: icpatch_narrow,
}

// SAFETY: each starts with its size, and is otherwise numbers and pointers.
unsafe impl StartsWithSize for icpatch_storage {}
// SAFETY: likewise.
unsafe impl StartsWithSize for icpatch_immediate {}
// SAFETY: likewise.
unsafe impl StartsWithSize for icpatch_layout {}

pub(super) fn width(bytes: u32, what: &str) -> Outcome<Width> {
    match bytes {
        4 => Ok(Width::Bits32),
        8 => Ok(Width::Bits64),
        _ => Err(Failure::bad(format_args!("`{what}` is {bytes}, and must be 4 or 8"))),
    }
}

/// Refuses a field that would be ignored, because the one that switches it on was left out.
pub(super) fn needs(is_set: bool, field: &str, is_on: bool, switch: &str) -> Outcome {
    refuse_if(is_set && !is_on, format_args!("`{field}` is set, and needs `{switch}`"))
}

impl icpatch_count {
    fn convert(self) -> Outcome<Option<Length>> {
        // SAFETY: that is the last, and the struct came from C.
        let block = match unsafe { variant(self.block, ICPATCH_IN_SECOND_HOP, "block") }? {
            ICPATCH_IN_OBJECT => Block::Object,
            ICPATCH_IN_FIRST_HOP => Block::FirstHop,
            ICPATCH_IN_SECOND_HOP => Block::SecondHop,
        };
        needs(self.offset != 0, "offset", self.bytes != 0, "bytes")?;
        needs(block != Block::Object, "block", self.bytes != 0, "bytes")?;
        let width = (self.bytes != 0).then(|| width(self.bytes, "bytes")).transpose()?;
        Ok(width.map(|width| Length { block, offset: self.offset, width }))
    }
}

impl icpatch_storage {
    fn convert(self) -> Outcome<Storage> {
        needs(self.second_hop != 0, "second_hop", self.has_second_hop, "has_second_hop")?;
        needs(self.hole != 0, "hole", self.has_hole || self.reads_hole, "has_hole")?;
        needs(self.hole_value != 0, "hole_value", self.reads_hole, "reads_hole")?;
        let hole = Hole { word: self.hole, reads_as: self.reads_hole.then_some(self.hole_value) };
        let hole = (self.has_hole || self.reads_hole).then_some(hole);
        let pointers = self.compressed_pointers.convert()?;
        let format = Format { hole, narrow: self.compressed.convert()? };
        let stride = if self.stride == 0 { format.width().bytes().into() } else { self.stride };
        Ok(Storage {
            first: self.first_hop,
            second: self.has_second_hop.then_some(self.second_hop),
            start: self.start,
            stride: stride.try_into().map_err(|_| Failure::bad("a stride is at most 128"))?,
            length: self.length.convert()?,
            capacity: self.capacity.convert()?,
            format,
            pointers,
            nullable: self.nullable,
            is_proven: self.proven_by_map,
        })
    }
}

impl icpatch_layout {
    fn tag(&self) -> Outcome<Tag> {
        let (mask, bits, count) = (self.tag_mask, self.tag_bits, self.tag_mask.leading_ones());
        let tag = match mask {
            _ if bits & !mask != 0 => Err("`tag_bits` is outside `tag_mask`"),
            ..=0xff => Ok(Tag::low_bits(mask as u8, bits as u8)),
            _ if count <= 32 && count == mask.count_ones() => {
                Ok(Tag::nan_box(count as u8, (bits >> (64 - count)) as u32))
            }
            _ => Err("`tag_mask` is in the low byte, or the top 1 to 32 bits"),
        };
        tag.map(|tag| if self.nonzero { tag.nonzero() } else { tag }).map_err(Failure::bad)
    }

    fn map_word(&self) -> Outcome<MapWord> {
        let width = width(self.map_bytes, "map_bytes")?;
        let all_ones = if width == Width::Bits32 { u32::MAX.into() } else { u64::MAX };
        let none = match (self.no_map, self.maps_are_nonzero) {
            (0, false) => all_ones,
            (1.., true) => return Err(Failure::bad("`maps_are_nonzero` excludes a `no_map`")),
            (none, _) => none,
        };
        refuse_if(none > all_ones, "`no_map` does not fit in 4 bytes")?;
        Ok(MapWord { offset: self.map_offset, width, none: Map(none) })
    }

    fn index_key(&self) -> Outcome<IndexKey> {
        let (mask, bits) = (self.index_mask, self.index_bits);
        match mask {
            _ if bits & !mask != 0 => Err(Failure::bad("`index_bits` is outside `index_mask`")),
            ..=0xff => Ok(IndexKey::low_bits(mask as u8, bits as u8, self.index_shift)),
            0xffff_ffff_0000_0000 => Ok(IndexKey::nan_box((bits >> 32) as u32)),
            _ => Err(Failure::bad("`index_mask` is in the low byte, or the top 32 bits")),
        }
    }
}

pub(super) unsafe fn read_layout(given: *const icpatch_layout) -> Outcome<Layout> {
    // SAFETY: C's promise.
    let (given, out_of_line, elements, immediates) = unsafe {
        let it = read(given, "layout")?;
        let immediates = read_all(it.immediates, it.immediate_count, "immediates")?;
        let out_of_line = read_optional(it.out_of_line, "out_of_line")?;
        (it, out_of_line, read_optional(it.elements, "elements")?, immediates)
    };
    needs(given.hole != 0, "hole", given.reads_hole, "reads_hole")?;
    needs(given.hole_value != 0, "hole_value", given.reads_hole, "reads_hole")?;
    for set in &immediates {
        needs(set.bits != 0, "bits", set.mask != 0, "mask")?;
    }
    let mut layout = Layout::new(given.tag()?, given.map_word()?);
    layout.narrow.narrow = given.narrow.convert()?;
    layout.in_object.narrow = given.compressed.convert()?;
    if given.max_object_size != 0 {
        layout = layout.max_object_size(given.max_object_size);
    }
    if given.reads_hole {
        layout = layout.in_object_hole_reads_as(given.hole, given.hole_value);
    }
    let lacks_storage = given.only_out_of_line && out_of_line.is_none();
    refuse_if(lacks_storage, "`only_out_of_line` needs `out_of_line`")?;
    layout.only_out_of_line = given.only_out_of_line;
    layout.out_of_line = out_of_line.map(icpatch_storage::convert).transpose()?;
    if let Some(storage) = elements {
        layout = layout.elements(storage.convert()?, given.index_key()?);
    }
    Ok(immediates.into_iter().fold(layout, |layout, it| {
        let values = match it.mask {
            0 => Immediate::range(it.first, it.last),
            mask => Immediate::low_bits(mask, it.bits),
        };
        layout.immediate(values, Map(it.map))
    }))
}
