//! Tagged values.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::atomic::Ordering;
use std::{fmt, ptr};

use super::Heap;
use super::object::Object;
use crate::sync::AtomicU64;
use crate::{Map, Name};

/// One word: a small value, or a pointer into a [`Heap`]. Two values are equal if their words are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Value<'h> {
    bits: u64,
    heap: PhantomData<&'h Heap>,
}

/// What a [`Value`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View<'h> {
    /// [`Value::NULL`].
    Null,
    /// From [`Value::bool`].
    Bool(bool),
    /// From [`Value::int`].
    Int(i32),
    /// From [`Heap::number`].
    Number(&'h str),
    /// From [`Heap::string`].
    String(&'h [u8]),
    /// An array, which has [`values`](Value::values).
    Array,
    /// An object, which has [`keys`](Value::keys) and [`values`](Value::values).
    Object,
}

/// Leaves room for a tag in the address of a `T`, which a 32-bit target aligns to four bytes.
#[repr(C, align(8))]
pub(super) struct Aligned<T>(pub(super) T);

impl<'h> Value<'h> {
    /// The bits of a word that hold its tag.
    pub const TAG_MASK: u8 = 0b111;
    /// The tag of an object.
    pub const OBJECT_TAG: u8 = 0b001;
    /// The tag of an array.
    pub const ARRAY_TAG: u8 = 0b101;
    pub(super) const STRING_TAG: u8 = 0b010;
    pub(super) const NUMBER_TAG: u8 = 0b011;
    const INT_TAG: u8 = 0b000;
    const BOOL_TAG: u8 = 0b100;
    const NULL_TAG: u8 = 0b110;

    /// `null`, which is also what a missing property loads as.
    pub const NULL: Self = Self::immediate(0, Self::NULL_TAG);

    /// `true` or `false`.
    pub const fn bool(value: bool) -> Self {
        Self::immediate(value as u32, Self::BOOL_TAG)
    }

    /// A small integer.
    pub const fn int(value: i32) -> Self {
        Self::immediate(value as u32, Self::INT_TAG)
    }

    /// The word that generated code sees.
    pub const fn to_bits(self) -> u64 {
        self.bits
    }

    /// The inverse of [`to_bits`](Self::to_bits).
    ///
    /// # Safety
    /// `bits` is the word of a value whose heap lives for `'h`.
    pub const unsafe fn from_bits(bits: u64) -> Self {
        Self { bits, heap: PhantomData }
    }

    /// What the value is.
    pub fn view(self) -> View<'h> {
        match self.tag() {
            Self::OBJECT_TAG => View::Object,
            Self::ARRAY_TAG => View::Array,
            // SAFETY: `Heap::string` puts this tag on a pointer to a `&[u8]`.
            Self::STRING_TAG => View::String(unsafe { self.target::<&[u8]>() }),
            // SAFETY: `Heap::number` puts this tag on a pointer to a `&str`.
            Self::NUMBER_TAG => View::Number(unsafe { self.target::<&str>() }),
            Self::INT_TAG => View::Int((self.bits >> 32) as i32),
            Self::BOOL_TAG => View::Bool(self == Self::bool(true)),
            _ => View::Null,
        }
    }

    /// Its JSON type or, for an object, its keys in order, such as `{x, y}`.
    pub fn type_name(self) -> Cow<'static, str> {
        match self.view() {
            View::Null => "null".into(),
            View::Bool(_) => "boolean".into(),
            View::Int(_) | View::Number(_) => "number".into(),
            View::String(_) => "string".into(),
            _ => self
                .object()
                .and_then(Object::shape)
                .map_or("array".into(), |it| it.describe().into()),
        }
    }

    /// An object's map.
    pub fn map(self) -> Option<Map> {
        Some(Map(self.object()?.shape()?.map.into()))
    }

    /// The plain, uncached lookup. It gives `null` if this is no object, or has no such property.
    pub fn get(self, name: Name) -> Self {
        self.object().and_then(|object| object.field(name)).map_or(Self::NULL, Self::read)
    }

    /// An object's keys, in order. Other values have none.
    pub fn keys(self) -> impl Iterator<Item = &'h [u8]> {
        let keys = self.object().and_then(Object::shape).map_or(&[][..], |shape| &shape.keys);
        keys.iter().map(|(_, text)| &**text)
    }

    /// An array's elements or an object's values, in order. Other values have none.
    pub fn values(self) -> impl Iterator<Item = Self> {
        self.object().into_iter().flat_map(Object::fields).map(Self::read)
    }

    /// The memory of an object or an array.
    pub(super) fn object(self) -> Option<&'h Object> {
        // SAFETY: the heap puts these tags on pointers to an `Object`.
        matches!(self.tag(), Self::OBJECT_TAG | Self::ARRAY_TAG).then(|| unsafe { self.target() })
    }

    /// # Safety
    /// `target` is what `tag` stands for, and it lives for `'h`.
    pub(super) unsafe fn from_pointer<T>(target: &T, tag: u8) -> Self {
        const { assert!(align_of::<T>() > Self::TAG_MASK as usize) };
        let address: usize = ptr::from_ref(target).expose_provenance();
        Self { bits: address as u64 | u64::from(tag), heap: PhantomData }
    }

    /// # Safety
    /// The value was made from a pointer to a `T`.
    unsafe fn target<T>(self) -> &'h T {
        let address: u64 = self.bits & !u64::from(Self::TAG_MASK);
        // SAFETY: the caller vouches for the type, and the heap lives for `'h`.
        unsafe { &*ptr::with_exposed_provenance(address as usize) }
    }

    const fn immediate(payload: u32, tag: u8) -> Self {
        Self { bits: (payload as u64) << 32 | tag as u64, heap: PhantomData }
    }

    fn read(field: &'h AtomicU64) -> Self {
        Self { bits: field.load(Ordering::Acquire), heap: PhantomData }
    }

    const fn tag(self) -> u8 {
        self.bits as u8 & Self::TAG_MASK
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
