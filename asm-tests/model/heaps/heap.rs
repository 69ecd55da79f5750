//! Objects in raw memory, under a layout that is chosen at random, and the slow way to use them.
//!
//! ```text
//!  0 map       8 flags     12 narrow   16 version   24 narrow
//! 32 fields   40 length    44 capacity
//! 48 elements 56 length    60 capacity
//! 64 in-object fields
//! ```
//!
//! A block of either storage has a length, a capacity and a pointer, and then its slots.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use icpatch::Width::Bits32;
use icpatch::{Block, IndexKey, Kind, Layout, MapWord, Narrow, Slot, Storage, Tag};

pub const OBJECTS: u64 = 9;
pub const SLOTS: u64 = 4;
const FIELDS: u64 = 32;
const ELEMENTS: u64 = 48;
const HOLE: u64 = 0x34;
const NIL: u64 = 0x04;
/// What the host gives if a check fails. It then changes nothing.
pub const DECLINED: u64 = 0xdec1;

/// A shift and an addend.
type Encoding = (u8, u64);

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub tag: u64,
    pub has_wide_map: bool,
    pub narrow: Encoding,
    pub compressed: Option<Encoding>,
    pub has_compressed_pointers: bool,
    pub has_second_hop: bool,
    pub counts_in: Block,
    pub has_capacity: bool,
    pub is_proven: bool,
    pub is_nullable: bool,
    /// Whether a hole reads as `NIL`, if there are holes.
    pub holes: Option<bool>,
    pub has_wide_slots: bool,
    pub is_only_out_of_line: bool,
}

impl Shape {
    pub fn random(rng: &mut Rng) -> Self {
        let encodings = [(0, 0), (1, 1), (2, u64::MAX), (0, 0xfffe << 48), (3, 1 << 40), (32, 0)];
        let has_second_hop = rng.bool();
        let blocks = [Block::Object, Block::FirstHop, Block::SecondHop];
        Self {
            tag: rng.choice([0, 1, 0xfffc << 48]).unwrap(),
            has_wide_map: rng.bool(),
            narrow: rng.choice(encodings).unwrap(),
            compressed: rng.choice(encodings).filter(|_| rng.bool()),
            has_compressed_pointers: rng.bool(),
            has_second_hop,
            counts_in: blocks[rng.usize(..2 + usize::from(has_second_hop))],
            has_capacity: rng.u8(..4) > 0,
            is_proven: rng.bool(),
            is_nullable: rng.bool(),
            holes: rng.choice([None, None, Some(false), Some(true)]).unwrap(),
            has_wide_slots: rng.u8(..3) == 0,
            is_only_out_of_line: rng.u8(..3) == 0,
        }
    }

    const fn storage(&self, at: u64, base: u64) -> Storage {
        let mut storage = Storage::at(at as i32).start(16);
        let counts = if matches!(self.counts_in, Block::Object) { at as i32 + 8 } else { 0 };
        storage = storage.length(self.counts_in, counts, Bits32);
        if self.has_capacity {
            storage = storage.capacity(self.counts_in, counts + 4, Bits32);
        }
        if let Some((shift, addend)) = self.compressed {
            storage = storage.compressed(Narrow::new(shift, addend));
        }
        if self.has_compressed_pointers {
            storage = storage.compressed_pointers(Narrow::new(3, base));
        }
        storage = if self.has_wide_slots { storage.stride(16) } else { storage };
        storage = if self.has_second_hop { storage.second_hop(8) } else { storage };
        storage = if self.is_nullable { storage.nullable() } else { storage };
        storage = if self.is_proven && at == FIELDS { storage.proven_by_map() } else { storage };
        match self.holes {
            None => storage,
            Some(false) => storage.hole(HOLE),
            Some(true) => storage.hole_reads_as(HOLE, NIL),
        }
    }

    /// `base` is the address of the heap.
    pub const fn layout(&self, base: u64) -> Layout {
        let tag = match self.tag {
            0 => Tag::none(),
            1 => Tag::low_bits(1, 1),
            _ => Tag::nan_box(16, 0xfffc),
        };
        let map = if self.has_wide_map { MapWord::bits64(0, 0) } else { MapWord::bits32(0, 0) };
        let mut layout = Layout::new(tag, map)
            .narrow(Narrow::new(self.narrow.0, self.narrow.1))
            .elements(self.storage(ELEMENTS, base), IndexKey::low_bits(1, 1, 1));
        if let Some((shift, addend)) = self.compressed {
            layout = layout.compressed(Narrow::new(shift, addend));
        }
        if let Some(true) = self.holes {
            layout = layout.in_object_hole_reads_as(HOLE, NIL);
        }
        match self.is_only_out_of_line {
            true => layout.only_out_of_line(self.storage(FIELDS, base)),
            false => layout.out_of_line(self.storage(FIELDS, base)),
        }
    }

    pub fn slot_bytes(&self) -> u64 {
        if self.compressed.is_some() { 4 } else { 8 }
    }

    pub fn map_bytes(&self) -> u64 {
        if self.has_wide_map { 8 } else { 4 }
    }
}

/// What an access is of.
#[derive(Clone, Copy)]
pub enum Place {
    Field(Slot),
    Element(u64),
}

pub struct Heap {
    pub shape: Shape,
    words: Box<[AtomicU64]>,
}

fn decode((shift, addend): Encoding, bits: u64) -> u64 {
    (bits << shift).wrapping_add(addend)
}

impl Heap {
    pub fn new(shape: Shape) -> Self {
        Self { shape, words: (0..64 * (OBJECTS + 1)).map(|_| AtomicU64::new(0)).collect() }
    }

    /// The first 512 bytes are for words at fixed addresses.
    pub fn base(&self) -> u64 {
        self.words.as_ptr() as u64
    }

    pub fn object(&self, number: u64) -> u64 {
        self.base() + 512 * (number + 1)
    }

    pub fn contents(&self) -> Vec<u64> {
        self.words.iter().map(|it| it.load(Relaxed)).collect()
    }

    pub fn restore(&self, contents: &[u64]) {
        self.words.iter().zip(contents).for_each(|(word, &old)| word.store(old, Relaxed));
    }

    fn part(&self, at: u64, bytes: u64) -> (&AtomicU64, u64, u64) {
        (&self.words[(at - self.base()) as usize / 8], at % 8 * 8, u64::MAX >> (64 - 8 * bytes))
    }

    pub fn read(&self, at: u64, bytes: u64) -> u64 {
        let (word, shift, mask) = self.part(at, bytes);
        word.load(Relaxed) >> shift & mask
    }

    pub fn write(&self, at: u64, bytes: u64, value: u64) {
        let (word, shift, mask) = self.part(at, bytes);
        word.store(word.load(Relaxed) & !(mask << shift) | (value & mask) << shift, Relaxed);
    }

    fn blocks(&self, object: u64, storage: u64) -> [u64; 3] {
        let last = object + if storage == FIELDS { 128 } else { 320 };
        [object, if self.shape.has_second_hop { last + 128 } else { last }, last]
    }

    fn counts(&self, object: u64, storage: u64) -> u64 {
        let blocks = self.blocks(object, storage);
        match self.shape.counts_in {
            Block::Object => object + storage + 8,
            Block::FirstHop => blocks[1],
            _ => blocks[2],
        }
    }

    /// Gives an object new values, lengths and storage. Its map, flags and version stay.
    pub fn scramble(&self, object: u64, rng: &mut Rng) {
        let shape = self.shape;
        for at in (object + 24..object + 512).step_by(4).chain([object + 12]) {
            self.write(at, 4, [HOLE, 0, 0, rng.u64(..), rng.u64(..)][rng.usize(..5)]);
        }
        let point = |at: u64, to: u64| match shape.has_compressed_pointers {
            true => self.write(at, 4, to.saturating_sub(self.base()) / 8),
            false => self.write(at, 8, to),
        };
        for storage in [FIELDS, ELEMENTS] {
            let [_, first, last] = self.blocks(object, storage);
            let may_be_null = shape.is_nullable && !(shape.is_proven && storage == FIELDS);
            point(object + storage, if may_be_null && rng.u8(..6) == 0 { 0 } else { first });
            point(first + 8, last);
            let length = rng.choice([0, 1, 1, 1, 2, SLOTS]).unwrap();
            self.write(self.counts(object, storage), 4, length);
            self.write(self.counts(object, storage) + 4, 4, rng.u64(length..=SLOTS));
        }
    }

    /// A word to store, which usually fits in `place`.
    pub fn value_for(&self, place: Option<Place>, rng: &mut Rng) -> u64 {
        let Some(encoding) = place.and_then(|it| self.encoding(it)) else { return rng.u64(..) };
        let fitting = decode(encoding, [0, u32::MAX, rng.u32(..)][rng.usize(..3)].into());
        if rng.u8(..5) == 0 { fitting ^ 1 << rng.u8(..64) } else { fitting }
    }

    fn encoding(&self, place: Place) -> Option<Encoding> {
        match place {
            Place::Field(Slot::Narrow(_)) => Some(self.shape.narrow),
            _ => self.shape.compressed,
        }
    }

    /// The address of a slot and, if that is spare, of the length that is to grow.
    fn locate(&self, object: u64, place: Place, grows: bool) -> Option<(u64, Option<u64>)> {
        let (shape, (storage, index)) = (
            self.shape,
            match place {
                Place::Field(Slot::InObject(at) | Slot::Narrow(at)) => {
                    return Some((object + at as u64, None));
                }
                Place::Field(Slot::OutOfLine(index)) => (FIELDS, index.into()),
                Place::Element(index) => (ELEMENTS, index),
                Place::Field(_) => unreachable!(),
            },
        );
        let stride = if shape.has_wide_slots { 16 } else { shape.slot_bytes() };
        let at = self.blocks(object, storage)[2] + 16 + index * stride;
        let counts = self.counts(object, storage);
        let [length, capacity] = [counts, counts + 4].map(|it| self.read(it, 4));
        let is_null =
            self.read(object + storage, if shape.has_compressed_pointers { 4 } else { 8 }) == 0;
        match index {
            _ if shape.is_proven && storage == FIELDS && !grows => Some((at, None)),
            _ if is_null => None,
            _ if index < length => Some((at, None)),
            _ if grows && shape.has_capacity && index == length && index < capacity => {
                Some((at, Some(counts)))
            }
            _ => None,
        }
    }

    /// Does an access of `kind`, unless a check fails. It gives the value or its address, and says whether
    /// the storage has grown.
    pub fn access(
        &self,
        kind: Kind,
        (object, place): (u64, Place),
        value: u64,
        new_map: Option<u64>,
    ) -> Option<(u64, bool)> {
        let is_element = matches!(place, Place::Element(_));
        let (at, grown) =
            self.locate(object, place, new_map.is_some() || is_element && kind.writes())?;
        let encoding = self.encoding(place);
        let bytes = if encoding.is_some() { 4 } else { 8 };
        let holes = match place {
            Place::Field(Slot::Narrow(_)) => None,
            Place::Field(Slot::InObject(_)) => {
                self.shape.holes.filter(|&reads_as_nil| reads_as_nil)
            }
            _ => self.shape.holes,
        };
        let bits = self.read(at, bytes);
        let mut result = encoding.map_or(bits, |it| decode(it, bits));
        match holes.filter(|_| bits == HOLE && new_map.is_none() && grown.is_none()) {
            Some(true) if kind.writes() || !kind.is_address() => result = NIL,
            Some(_) => return None,
            None => {}
        }
        if kind.is_store() {
            let bits = encoding
                .map_or(value, |(shift, addend)| value.wrapping_sub(addend) >> shift & 0xffff_ffff);
            encoding
                .is_none_or(|it| decode(it, bits) == value)
                .then(|| self.write(at, bytes, bits))?;
        }
        grown.inspect(|&length| self.write(length, 4, self.read(length, 4) + 1));
        new_map.inspect(|&map| self.write(object, self.shape.map_bytes(), map));
        Some((if kind.is_address() { at } else { result }, grown.is_some()))
    }
}
