//! Out-of-line slots, laid out in raw memory without the library's help.

use std::cell::Cell;

use icpatch::{Block, Storage, Width};

/// What every word holds that no access may read.
pub const POISON: u64 = 0xdead_beef_dead_beef;

pub type Memory = Box<[Cell<u64>]>;

pub fn poisoned(bytes: usize) -> Memory {
    vec![Cell::new(POISON); bytes.div_ceil(8)].into()
}

/// # Safety
/// `address` is in the test heap, and aligned to `width`.
pub unsafe fn read(address: u64, width: Width) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            Width::Bits32 => (address as *const u32).read().into(),
            _ => (address as *const u64).read(),
        }
    }
}

/// # Safety
/// As `read`.
pub unsafe fn write(address: u64, width: Width, value: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            Width::Bits32 => (address as *mut u32).write(value as u32),
            _ => (address as *mut u64).write(value),
        }
    }
}

/// What an empty slot holds, and who makes sense of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holes {
    /// The value that it loads as.
    None,
    /// This word, which only the host may load or overwrite.
    ForHost(u64),
    /// This word, which a site turns into the value.
    Translated(u64),
}

/// The shape of an array of slots. Offsets are from the true start of each block.
#[derive(Clone, Copy, Debug)]
pub struct Slots {
    pub first: u64,
    pub second: Option<u64>,
    /// What each pointer has added to it.
    pub pointer_tag: u64,
    pub start: u64,
    pub stride: u8,
    pub length: Option<(Block, u64, Width)>,
    pub capacity: Option<(Block, u64, Width)>,
    pub nullable: bool,
    pub holes: Holes,
    /// What an empty slot loads as.
    pub empty: u64,
}

impl Slots {
    /// An offset in `block`, from the pointer that leads there.
    const fn offset(&self, block: Block, at: u64) -> i32 {
        at as i32 - if matches!(block, Block::Object) { 0 } else { self.pointer_tag as i32 }
    }

    pub const fn storage(&self) -> Storage {
        let mut storage = Storage::at(self.first as i32)
            .start(self.offset(Block::FirstHop, self.start))
            .stride(self.stride);
        if let Some(second) = self.second {
            storage = storage.second_hop(self.offset(Block::FirstHop, second));
        }
        if let Some((block, at, width)) = self.length {
            storage = storage.length(block, self.offset(block, at), width);
        }
        if let Some((block, at, width)) = self.capacity {
            storage = storage.capacity(block, self.offset(block, at), width);
        }
        if self.nullable {
            storage = storage.nullable();
        }
        match self.holes {
            Holes::None => storage,
            Holes::ForHost(word) => storage.hole(word),
            Holes::Translated(word) => storage.hole_reads_as(word, self.empty),
        }
    }

    pub fn hole(&self) -> u64 {
        match self.holes {
            Holes::None => self.empty,
            Holes::ForHost(word) | Holes::Translated(word) => word,
        }
    }

    /// Gives `object` new storage of `count` holes, with room for `room`. It lasts as long as the
    /// result.
    ///
    /// # Safety
    /// `object` is the address of an object.
    pub unsafe fn allocate(&self, object: u64, count: u64, room: u64) -> [Memory; 2] {
        let stride = u64::from(self.stride);
        let memory = [poisoned(32), poisoned((self.start + (room + 2) * stride) as usize)];
        let [middle, last] = [memory[0].as_ptr() as u64, memory[1].as_ptr() as u64];
        let first = if self.second.is_some() { middle } else { last };
        let pointer = if self.nullable && room == 0 { 0 } else { first + self.pointer_tag };
        // SAFETY: each address is in the object, or in one of the two new blocks.
        unsafe {
            write(object + self.first, Width::Bits64, pointer);
            if let Some(second) = self.second {
                write(middle + second, Width::Bits64, last + self.pointer_tag);
            }
            for (place, number) in [(self.length, count), (self.capacity, room)] {
                match place {
                    Some((Block::Object, at, width)) => write(object + at, width, number),
                    Some((Block::FirstHop, at, width)) => write(first + at, width, number),
                    Some((_, at, width)) => write(last + at, width, number),
                    None => {}
                }
            }
            for index in 0..count {
                write(last + self.start + index * stride, Width::Bits64, self.hole());
            }
        }
        memory
    }

    /// The address of a slot, if the storage has it.
    ///
    /// # Safety
    /// `object` is the address of an object whose storage `allocate` made.
    pub unsafe fn find(&self, object: u64, index: u64) -> Option<u64> {
        // SAFETY: the caller's promise.
        unsafe {
            let pointer = read(object + self.first, Width::Bits64);
            if pointer == 0 {
                return None;
            }
            let first = pointer - self.pointer_tag;
            let hop = |second: u64| read(first + second, Width::Bits64) - self.pointer_tag;
            let last = self.second.map_or(first, hop);
            let length = match self.length {
                Some((Block::Object, at, width)) => read(object + at, width),
                Some((Block::FirstHop, at, width)) => read(first + at, width),
                Some((_, at, width)) => read(last + at, width),
                None => u64::MAX,
            };
            (index < length).then(|| last + self.start + index * u64::from(self.stride))
        }
    }
}
