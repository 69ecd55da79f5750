//! Values, and the layout of what they point to.
//!
//! A value is a NaN box in which exactly the pointers have their top 16 bits clear:
//!
//! ```text
//! 0000 pppp pppp pppp    a pointer to a string or an object
//! 0001 0000 0000 000n    undefined, null, false, true, and the hole
//! 0002 .... to FFFA ..   a double, plus 2^49
//! FFFE 0000 iiii iiii    an integer
//! ```
//!
//! On the heap, a [`Header`] word is followed by:
//!
//! ```text
//! object     spill, slots...                       (the spill is a block of further slots, or 0)
//! array      spill, elements, length               (the elements are a block)
//! function   spill, entry, construct, info, scope, template, template's prototype, prototype
//! string     length, UTF-16 code units...
//! block      slots...
//! ```
//!
//! A length is a plain number. It is too small for the collector to take it for a pointer.
//!
//! **The pointer rule.** The collector moves things, so a value that Rust holds is good only until
//! the next safepoint: `Vm::safepoint`, or anything that can run JavaScript. `Vm::keeping` carries
//! one across. Allocation alone never collects. `--gc-stress` checks that the rule is kept.
//!
//! The accessors here index one slice of words, so a stale value gives them a wrong word or a panic
//! and nothing worse. Generated code and the caches make no such check: see `Vm::call`.

use std::cell::Cell;
use std::{io, slice};

use memmap2::MmapOptions;

thread_local! {
    /// All that a value can point to.
    static MEMORY: Cell<&'static [Cell<Value>]> = const { Cell::new(&[]) };
}

/// Reserves the memory of this thread's values for good, and returns its address.
pub fn reserve_memory(bytes: usize) -> io::Result<u64> {
    let mapping = Box::leak(Box::new(MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?));
    // SAFETY: the mapping is aligned and never unmapped, this is the only way into it, and any
    // eight bytes are a `Value`.
    MEMORY.set(unsafe { slice::from_raw_parts(mapping.as_mut_ptr().cast(), bytes / 8) });
    Ok(MEMORY.get().as_ptr() as u64)
}

/// Copies as many items as both slices have.
pub fn copy_cells<T: Copy>(to: &[Cell<T>], from: &[Cell<T>]) {
    to.iter().zip(from).for_each(|(to, from)| to.set(from.get()));
}

pub const SPILL: usize = 1;
pub const FIRST_SLOT: usize = 2;
pub const ELEMENTS: usize = 2;
pub const ARRAY_LENGTH: usize = 3;
pub const STRING_LENGTH: usize = 1;
pub const ENTRY: usize = 2;
pub const CONSTRUCT: usize = 3;
pub const INFO: usize = 4;
pub const SCOPE: usize = 5;
/// An object whose header `new` copies. It is out of date unless the next two words are equal.
pub const TEMPLATE: usize = 6;
pub const TEMPLATE_PROTOTYPE: usize = 7;
pub const PROTOTYPE: usize = 8;

/// The offset in bytes of a word.
pub const fn bytes(words: usize) -> i32 {
    words as i32 * 8
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Type {
    String,
    /// An interned string. It has a space of its own, and never moves or dies.
    Name,
    #[default]
    Object,
    Array,
    Function,
    /// Slots with no map: a spill, elements, a scope, or a getter and a setter.
    Block,
    /// What the collector leaves behind.
    Moved,
}

/// The first word of each thing on the heap.
#[derive(Clone, Copy)]
pub struct Header {
    /// An offset into the map space. A block keeps its number of slots here, and a moved thing
    /// its offset in the new space.
    pub map: u32,
    pub ty: Type,
    /// The size of an object, in words.
    pub words: u16,
}

impl Header {
    /// The offset in bytes of the type. The map is at 0.
    pub const TYPE: i32 = 4;

    pub fn to_bits(self) -> u64 {
        u64::from(self.map) | (self.ty as u64) << 32 | u64::from(self.words) << 48
    }

    fn from_bits(bits: u64) -> Self {
        let ty = match (bits >> 32) as u8 {
            0 => Type::String,
            1 => Type::Name,
            2 => Type::Object,
            3 => Type::Array,
            4 => Type::Function,
            5 => Type::Block,
            _ => Type::Moved,
        };
        Self { map: bits as u32, ty, words: (bits >> 48) as u16 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Value(pub u64);

impl Value {
    /// What an absent spill or scope holds. Scripts never see it.
    pub const NONE: Self = Self(0);
    pub const UNDEFINED: Self = Self(1 << 48);
    pub const NULL: Self = Self(Self::UNDEFINED.0 + 1);
    pub const FALSE: Self = Self(Self::UNDEFINED.0 + 2);
    pub const TRUE: Self = Self(Self::UNDEFINED.0 + 3);
    /// A missing element, or a global that was never assigned.
    pub const HOLE: Self = Self(Self::UNDEFINED.0 + 4);
    /// Also minus 2^49, so that adding it unboxes a double.
    pub const INT_TAG: u64 = 0xfffe << 48;

    pub const fn int(int: i32) -> Self {
        Self(Self::INT_TAG | int as u32 as u64)
    }

    pub const fn boolean(truth: bool) -> Self {
        if truth { Self::TRUE } else { Self::FALSE }
    }

    /// An integer if `number` is one.
    pub fn number(number: f64) -> Self {
        if f64::from(number as i32).to_bits() == number.to_bits() {
            return Self::int(number as i32);
        }
        let number = if number.is_nan() { f64::NAN } else { number };
        Self(number.to_bits().wrapping_sub(Self::INT_TAG))
    }

    pub fn as_int(self) -> Option<i32> {
        (self.0 >= Self::INT_TAG).then_some(self.0 as i32)
    }

    pub fn as_number(self) -> Option<f64> {
        let double = || f64::from_bits(self.0.wrapping_add(Self::INT_TAG));
        (self.0 & Self::INT_TAG != 0).then(|| self.as_int().map_or_else(double, f64::from))
    }

    pub fn is_nullish(self) -> bool {
        self == Self::UNDEFINED || self == Self::NULL
    }

    pub fn is_pointer(self) -> bool {
        self.0 < Self::UNDEFINED.0
    }

    /// The type of what the value points to, if it is a pointer.
    pub fn ty(self) -> Option<Type> {
        self.is_pointer().then(|| self.header().ty)
    }

    pub fn is(self, ty: Type) -> bool {
        self.ty() == Some(ty)
    }

    pub fn is_string(self) -> bool {
        self.ty().is_some_and(|ty| ty < Type::Object)
    }

    pub fn is_object(self) -> bool {
        self.ty() >= Some(Type::Object)
    }

    /// Where in the memory the value points.
    fn index(self) -> usize {
        self.0.wrapping_sub(MEMORY.get().as_ptr() as u64) as usize / 8
    }

    /// The first `count` words of what the value points to.
    pub fn words(self, count: usize) -> &'static [Cell<Self>] {
        &MEMORY.get()[self.index()..self.index() + count]
    }

    pub fn word(self, index: usize) -> &'static Cell<Self> {
        &MEMORY.get()[self.index() + index]
    }

    pub fn header(self) -> Header {
        Header::from_bits(self.word(0).get().0)
    }

    pub fn set_header(self, header: Header) {
        self.word(0).set(Self(header.to_bits()));
    }

    pub fn map(self) -> u32 {
        self.header().map
    }

    pub fn set_map(self, map: u32) {
        self.set_header(Header { map, ..self.header() });
    }

    /// The size in words. The header counts.
    pub fn size(self) -> usize {
        let header = self.header();
        match header.ty {
            Type::String | Type::Name => string_size(self.units().len()),
            Type::Block => 1 + header.map as usize,
            _ => header.words.into(),
        }
    }

    /// The slots of a block, or none for [`Value::NONE`].
    pub fn slots(self) -> &'static [Cell<Self>] {
        if self == Self::NONE { &[] } else { &self.words(1 + self.map() as usize)[1..] }
    }

    /// The length of an array.
    pub fn length(self) -> usize {
        self.word(ARRAY_LENGTH).get().0 as usize
    }

    pub fn set_length(self, length: usize) {
        self.word(ARRAY_LENGTH).set(Self(length as u64));
    }

    /// An element of an array, within its length.
    pub fn element(self, index: usize) -> &'static Cell<Self> {
        self.word(ELEMENTS).get().word(1 + index)
    }

    /// The code units of a string.
    pub fn units(self) -> &'static [Cell<u16>] {
        let length = self.word(STRING_LENGTH).get().0 as usize;
        let words = &self.words(string_size(length))[STRING_LENGTH + 1..];
        // SAFETY: those words hold `length` units, and cells of integers may overlap.
        unsafe { slice::from_raw_parts(words.as_ptr().cast(), length) }
    }

    /// A copy of them, which a collection leaves alone.
    pub fn to_units(self) -> Vec<u16> {
        self.units().iter().map(Cell::get).collect()
    }

    /// `undefined` in place of a hole.
    pub fn filled(self) -> Self {
        if self == Self::HOLE { Self::UNDEFINED } else { self }
    }
}

pub const fn string_size(units: usize) -> usize {
    2 + units.div_ceil(4)
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn accessors_never_leave_the_memory() {
        let start = reserve_memory(4096).unwrap();
        let last = Value(start + 4096 - 16);
        last.words(2).iter().for_each(|word| word.set(Value(u64::MAX)));
        assert_eq!(last.ty(), Some(Type::Moved));
        assert!(catch_unwind(|| last.word(2).get()).is_err());
        assert!(catch_unwind(|| last.slots().len()).is_err());
        assert!(catch_unwind(|| last.units().len()).is_err());
        assert!(catch_unwind(|| Value(start - 8).map()).is_err());
    }
}
