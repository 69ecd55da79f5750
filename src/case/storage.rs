//! Arrays of slots that lie outside their objects.

use super::{Effect, Format, Hole, Narrow, Width};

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

/// An array of slots outside the object, one or two pointers away. The pointers are used as they
/// are, so fold any tag of theirs into the offsets. They are as wide as the target's pointers, unless
/// they are [compressed](Self::compressed_pointers).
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
    pub(crate) format: Format,
    pub(crate) pointers: Option<Narrow>,
    pub(crate) nullable: bool,
    pub(crate) is_proven: bool,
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
            format: Format::PLAIN,
            pointers: None,
            nullable: false,
            is_proven: false,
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

    /// Slots are `bytes` apart: a power of two, and no less than a slot has.
    pub const fn stride(mut self, bytes: u8) -> Self {
        self.stride = bytes;
        self
    }

    /// Checks each index against the number of slots, kept at `offset` in `block`.
    pub const fn length(mut self, block: Block, offset: i32, width: Width) -> Self {
        self.length = Some(Length { block, offset, width });
        self
    }

    /// Makes it a growable array: the number of slots that there is room for is kept at `offset` in
    /// `block`. While there is room, an [append](super::Action::Append) or a
    /// [new field](super::Action::Transition) raises the length.
    pub const fn capacity(mut self, block: Block, offset: i32, width: Width) -> Self {
        self.capacity = Some(Length { block, offset, width });
        self
    }

    /// Says that an object has every field that its map names. Only a store that adds a field then checks
    /// the length, or for null.
    pub const fn proven_by_map(mut self) -> Self {
        self.is_proven = true;
        self
    }

    /// The storage with just those checks that `effect` makes.
    pub(crate) const fn for_effect(self, effect: Effect) -> Self {
        match effect.grows() {
            true => self,
            false if self.is_proven => {
                Self { length: None, capacity: None, nullable: false, ..self }
            }
            false => Self { capacity: None, ..self },
        }
    }

    /// Slots have 32 bits, and are 4 bytes apart unless a later [`stride`](Self::stride) says otherwise.
    /// A hole is those bits, as they are in memory.
    pub const fn compressed(mut self, encoding: Narrow) -> Self {
        (self.format.narrow, self.stride) = (Some(encoding), 4);
        self
    }

    /// The pointers that lead to the slots have 32 bits. One is null if those are 0.
    pub const fn compressed_pointers(mut self, encoding: Narrow) -> Self {
        self.pointers = Some(encoding);
        self
    }

    /// Checks the first pointer for null.
    pub const fn nullable(mut self) -> Self {
        self.nullable = true;
        self
    }

    /// Checks for slots that hold `word`, and leaves their loads and stores to the host.
    pub const fn hole(mut self, word: u64) -> Self {
        self.format.hole = Some(Hole { word, reads_as: None });
        self
    }

    /// A slot that holds `word` loads as `value`, and is stored to like any other.
    pub const fn hole_reads_as(mut self, word: u64, value: u64) -> Self {
        self.format.hole = Some(Hole { word, reads_as: Some(value) });
        self
    }

    pub(super) fn check(self) -> Result<(), &'static str> {
        self.format.check().and(Format { narrow: self.pointers, hole: None }.check())?;
        if !self.stride.is_power_of_two() || self.stride < self.format.width().bytes() {
            return Err(
                "a stride must be a power of two, at least 8, or 4 if slots are compressed",
            );
        } else if self.capacity.is_some() && self.length.is_none() {
            return Err("a capacity needs a length");
        }
        let counts = [self.length, self.capacity].into_iter().flatten();
        if self.second.is_none() && counts.clone().any(|it| it.block == Block::SecondHop) {
            return Err("the length or the capacity is behind a second hop that the storage lacks");
        }
        counts.map(|it| it.offset).chain([self.first, self.start]).try_for_each(check_offset)
    }
}

/// Leaves room to fold a tag into a 32-bit displacement.
pub(super) fn check_offset(offset: i32) -> Result<(), &'static str> {
    if offset.unsigned_abs() < 1 << 30 { Ok(()) } else { Err("an offset must be under 1 GiB") }
}
