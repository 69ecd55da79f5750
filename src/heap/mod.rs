//! A small reference object model, for the demo program, examples and tests.
//!
//! A `&Heap` is a [`Host`](crate::Host) in either mode:
//!
//! ```
//! use icpatch::heap::{Heap, Value};
//! use icpatch::{Cache, Options};
//!
//! let heap = Heap::new();
//! let point = heap.object(&[("x", Value::int(3)), ("y", Value::int(4))]);
//!
//! let cache = Cache::new(Heap::LAYOUT, &heap, Options::new())?;
//! let cells = cache.cell_table(1);
//! // SAFETY: the cell is this cache's, and the receiver is this heap's.
//! let y = unsafe { cache.at(&cells[0], || heap.intern("y")).load(point.to_bits()) };
//! assert_eq!(y.value(), Value::int(4).to_bits());
//! # Ok::<(), icpatch::Error>(())
//! ```
//!
//! A [`Value`] is one word, with a tag in its low three bits. With 64-bit pointers, an object looks
//! like this:
//!
//! ```text
//!  0  map          32 bits; the same for all objects with the same keys in the same order
//!  8  length       the number of properties
//! 16  out of line  -> the ninth property and those after it
//! 24  shape        -> the keys, which only the slow lookup reads
//! 32  fields       the first eight properties
//! ```
//!
//! An array is laid out in the same way, under another tag. An object with more than
//! [`Heap::WIDEST_MAP`] properties is a dictionary. All dictionaries share one map, which therefore
//! says nothing about their keys.
//!
//! The model is small by what it leaves out. There are no prototypes or accessors, nothing is freed
//! before the heap is, and objects are sealed: a store to a missing property does nothing.

mod host;
mod object;
mod value;

use std::collections::HashMap;
use std::mem::offset_of;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{array, fmt};

use bumpalo::Bump;

use crate::sync::AtomicU64;
use crate::{Layout, MapWord, Name, Storage, Tag};
use object::{DICTIONARY_MAP, NO_MAP, Object, Shape};
use value::Aligned;
pub use value::{Value, View};

/// Owns objects, strings, names and maps. Any number of threads may use it at once.
#[derive(Default)]
pub struct Heap {
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    arena: Bump,
    names: HashMap<Arc<[u8]>, Name>,
    /// The text of each name, by its word.
    texts: Vec<Arc<[u8]>>,
    /// Objects point into these shapes, so none is ever removed.
    shapes: HashMap<Box<[Name]>, Arc<Shape>>,
    by_map: HashMap<u64, Arc<Shape>>,
}

impl Heap {
    /// How a cache sees this heap's objects.
    pub const LAYOUT: Layout = Layout::new(
        Tag::low_bits(Value::TAG_MASK, Value::OBJECT_TAG),
        MapWord::bits32(offset_of!(Object, map) as i32, NO_MAP),
    )
    .out_of_line(Storage::at(Self::OUT_OF_LINE_OFFSET));

    /// How many properties, or elements, are kept in the object itself.
    pub const IN_OBJECT_FIELDS: usize = 8;
    /// The most properties that an object can have without being a dictionary.
    pub const WIDEST_MAP: usize = 128;

    /// Where an untagged object or array keeps its 64-bit length.
    pub const LENGTH_OFFSET: i32 = offset_of!(Object, length) as i32;
    /// Where it keeps the pointer to its out-of-line fields.
    pub const OUT_OF_LINE_OFFSET: i32 = offset_of!(Object, out_of_line) as i32;
    /// Where its in-object fields start.
    pub const FIELDS_OFFSET: i32 = offset_of!(Object, fields) as i32;

    /// An empty heap.
    pub fn new() -> Self {
        Self::default()
    }

    /// The name of the property `key`.
    pub fn intern(&self, key: impl AsRef<[u8]>) -> Name {
        self.tables().intern(key.as_ref())
    }

    /// A new object. A key that is given twice keeps its first place and its last value.
    pub fn object<'h>(&'h self, properties: &[(impl AsRef<[u8]>, Value<'h>)]) -> Value<'h> {
        let mut tables = self.tables();
        let mut names: Vec<Name> =
            properties.iter().map(|(key, _)| tables.intern(key.as_ref())).collect();
        let mut values: Vec<Value> = properties.iter().map(|&(_, value)| value).collect();
        let shape: *const Shape = match tables.shapes.get(names.as_slice()) {
            Some(shape) => Arc::as_ptr(shape),
            None => {
                merge_duplicates(&mut names, &mut values);
                tables.shape(names)
            }
        };
        // SAFETY: the shape and the arena live as long as the heap, and there is a value per key.
        unsafe { Value::from_pointer(tables.allocate(shape.as_ref(), &values), Value::OBJECT_TAG) }
    }

    /// A new array.
    pub fn array<'h>(&'h self, elements: &[Value<'h>]) -> Value<'h> {
        // SAFETY: the arena lives as long as the heap.
        unsafe { Value::from_pointer(self.tables().allocate(None, elements), Value::ARRAY_TAG) }
    }

    /// A new string. It need not be UTF-8, so that it can hold half a surrogate pair.
    pub fn string(&self, bytes: impl AsRef<[u8]>) -> Value<'_> {
        let tables = self.tables();
        let bytes: &[u8] = tables.arena.alloc_slice_copy(bytes.as_ref());
        // SAFETY: a string points to a `&[u8]`, and the arena lives as long as the heap.
        unsafe { Value::from_pointer(tables.arena.alloc(Aligned(bytes)), Value::STRING_TAG) }
    }

    /// A new number of any size. It is kept as the text `digits`, and so is never rounded.
    pub fn number(&self, digits: &str) -> Value<'_> {
        let tables = self.tables();
        let digits: &str = tables.arena.alloc_str(digits);
        // SAFETY: a number points to a `&str`, and the arena lives as long as the heap.
        unsafe { Value::from_pointer(tables.arena.alloc(Aligned(digits)), Value::NUMBER_TAG) }
    }

    /// The tables only grow, so a panic under the lock leaves them usable.
    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Heap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Heap").finish_non_exhaustive()
    }
}

impl Tables {
    fn intern(&mut self, key: &[u8]) -> Name {
        if let Some(&name) = self.names.get(key) {
            return name;
        }
        let name = Name(self.texts.len() as u64);
        let text: Arc<[u8]> = key.into();
        self.texts.push(Arc::clone(&text));
        self.names.insert(text, name);
        name
    }

    /// The shape for `names`, which are all different.
    fn shape(&mut self, names: Vec<Name>) -> *const Shape {
        // A heap that runs out of maps goes on with dictionaries.
        let map: u32 = match u32::try_from(self.shapes.len() + 1) {
            Ok(map) if names.len() <= Heap::WIDEST_MAP => map,
            _ => DICTIONARY_MAP,
        };
        let shape = self.shapes.entry(names.into()).or_insert_with_key(|names| {
            let keys = names.iter().map(|&name| (name, Arc::clone(&self.texts[name.0 as usize])));
            Arc::new(Shape::new(map, keys.collect()))
        });
        self.by_map.insert(map.into(), Arc::clone(shape));
        Arc::as_ptr(shape)
    }

    fn allocate(&self, shape: Option<&Shape>, values: &[Value]) -> &Object {
        let field = |value: &Value| AtomicU64::new(value.to_bits());
        let rest: &[Value] = values.get(Heap::IN_OBJECT_FIELDS..).unwrap_or_default();
        let object: &mut Object = self.arena.alloc(Object {
            map: shape.map_or(NO_MAP, |shape| shape.map),
            length: values.len() as u64,
            out_of_line: ptr::null(),
            shape: shape.map(NonNull::from),
            fields: array::from_fn(|index| field(values.get(index).unwrap_or(&Value::NULL))),
        });
        // The arena grows downwards. In the other order these would follow the in-object fields,
        // and code that ran past those would be right by accident.
        object.out_of_line = self.arena.alloc_slice_fill_iter(rest.iter().map(field)).as_mut_ptr();
        object
    }
}

/// Leaves each name once, in its first place and with its last value.
fn merge_duplicates(names: &mut Vec<Name>, values: &mut Vec<Value>) {
    let mut places: HashMap<Name, usize> = HashMap::with_capacity(names.len());
    for index in 0..names.len() {
        let next: usize = places.len();
        let place: usize = *places.entry(names[index]).or_insert(next);
        (names[place], values[place]) = (names[index], values[index]);
    }
    names.truncate(places.len());
    values.truncate(places.len());
}
