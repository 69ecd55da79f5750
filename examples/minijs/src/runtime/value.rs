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
//! array      spill, elements, length               (the elements are a block, or 0)
//! function   spill, entry, construct, info, scope, template, template's prototype, prototype
//! string     length, UTF-16 code units...
//! block      slots...
//! ```
//!
//! **The pointer rule.** The collector moves things, so a value that Rust holds is good only until
//! the next safepoint: `Vm::safepoint`, or anything that can run JavaScript. `Vm::keeping` carries
//! one across. Allocation alone never collects. The accessors here are safe functions only because
//! this program keeps that rule; `--gc-stress` checks that it does.

use std::cell::Cell;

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
    /// An interned string. It lives outside the heap, so it never moves or dies.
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

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Header {
    /// An offset into the map space. A block keeps its number of slots here, and a moved thing
    /// its offset in the new space.
    pub map: u32,
    pub ty: Type,
    /// The size of an object, in words.
    pub words: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Value(pub u64);

impl Value {
    /// What an absent spill, elements block or scope holds. Scripts never see it.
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

    /// The type of what the value points to, if it is a pointer.
    pub fn ty(self) -> Option<Type> {
        (self.0 < Self::UNDEFINED.0).then(|| self.header().get().ty)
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

    pub fn header<'a>(self) -> &'a Cell<Header> {
        debug_assert!(self != Self::NONE && self.0 < Self::UNDEFINED.0);
        // SAFETY: by the pointer rule this points to a live thing, which starts with a header.
        unsafe { &*(self.0 as *const Cell<Header>) }
    }

    pub fn map(self) -> u32 {
        self.header().get().map
    }

    pub fn set_map(self, map: u32) {
        self.header().set(Header { map, ..self.header().get() });
    }

    /// The size in words. The header counts.
    pub fn size(self) -> usize {
        let header = self.header().get();
        match header.ty {
            Type::String | Type::Name => string_size(self.units().len()),
            Type::Block => 1 + header.map as usize,
            _ => header.words.into(),
        }
    }

    pub fn word<'a>(self, index: usize) -> &'a Cell<Self> {
        debug_assert!(index == STRING_LENGTH || index < self.size());
        // SAFETY: the pointer rule holds, and callers take `index` from the layout of the type
        // that they have checked, or from the object's map.
        unsafe { &*(self.0 as *const Cell<Self>).add(index) }
    }

    /// The slots of a block, or none for [`Value::NONE`].
    pub fn slots<'a>(self) -> &'a [Cell<Self>] {
        if self == Self::NONE {
            return &[];
        }
        // SAFETY: the pointer rule holds, and a block's header gives its number of slots.
        unsafe { std::slice::from_raw_parts((self.0 + 8) as *const _, self.map() as usize) }
    }

    /// The elements of an array.
    pub fn elements<'a>(self) -> &'a [Cell<Self>] {
        &self.word(ELEMENTS).get().slots()[..self.word(ARRAY_LENGTH).get().0 as u32 as usize]
    }

    /// The code units of a string.
    pub fn units<'a>(self) -> &'a [u16] {
        let length = self.word(STRING_LENGTH).get().0 as u32 as usize;
        // SAFETY: the pointer rule holds, and a string's units follow its length and never change.
        unsafe { std::slice::from_raw_parts((self.0 + 16) as *const u16, length) }
    }

    /// `undefined` in place of a hole.
    pub fn filled(self) -> Self {
        if self == Self::HOLE { Self::UNDEFINED } else { self }
    }
}

pub const fn string_size(units: usize) -> usize {
    2 + units.div_ceil(4)
}
