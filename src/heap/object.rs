//! Objects and their shapes, as they lie in memory.

use std::collections::HashMap;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use super::Heap;
use crate::Name;
use crate::sync::AtomicU64;

/// The map that no object has.
pub(super) const NO_MAP: u32 = 0;
/// The map of every dictionary.
pub(super) const DICTIONARY_MAP: u32 = u32::MAX;

/// An object or an array. Its pointers lead into the heap that owns it.
#[repr(C)]
pub(super) struct Object {
    pub(super) map: u32,
    pub(super) length: u64,
    pub(super) out_of_line: *const AtomicU64,
    /// An array has none.
    pub(super) shape: Option<NonNull<Shape>>,
    pub(super) fields: [AtomicU64; Heap::IN_OBJECT_FIELDS],
}

impl Object {
    pub(super) fn shape(&self) -> Option<&Shape> {
        // SAFETY: the heap keeps shapes for as long as it keeps objects.
        self.shape.map(|shape| unsafe { shape.as_ref() })
    }

    /// The field of the property `name`.
    pub(super) fn field(&self, name: Name) -> Option<&AtomicU64> {
        self.fields().nth(self.shape()?.index_of(name)?)
    }

    /// The in-object fields that are in use, then the out-of-line ones.
    pub(super) fn fields(&self) -> impl Iterator<Item = &AtomicU64> {
        let length = self.length as usize;
        let inside: usize = length.min(Heap::IN_OBJECT_FIELDS);
        // SAFETY: the heap allocated this many fields there, along with the object.
        let outside = unsafe { slice::from_raw_parts(self.out_of_line, length - inside) };
        self.fields[..inside].iter().chain(outside)
    }
}

/// The keys of an object, in order. It never changes, so a lookup takes no lock.
pub(super) struct Shape {
    pub(super) map: u32,
    pub(super) keys: Box<[(Name, Arc<[u8]>)]>,
    /// Only a dictionary has enough keys to need one.
    index: Option<HashMap<Name, usize>>,
}

impl Shape {
    pub(super) fn new(map: u32, keys: Box<[(Name, Arc<[u8]>)]>) -> Self {
        let names = keys.iter().map(|&(name, _)| name);
        let index = (map == DICTIONARY_MAP).then(|| names.zip(0..).collect());
        Self { map, keys, index }
    }

    /// Its keys in order, such as `{x, y}`. One that is not plain is in backquotes, so that `a, b` cannot
    /// pass for two.
    pub(super) fn describe(&self) -> String {
        if self.map == DICTIONARY_MAP {
            return "dictionary".into();
        }
        let key = |(_, bytes): &(Name, Arc<[u8]>)| match String::from_utf8_lossy(bytes) {
            it if it.is_empty() || it.contains([',', ' ', '`']) => {
                format!("`{}`", it.replace('`', "``"))
            }
            plain => plain.into_owned(),
        };
        format!("{{{}}}", self.keys.iter().map(key).collect::<Vec<_>>().join(", "))
    }

    pub(super) fn index_of(&self, name: Name) -> Option<usize> {
        match &self.index {
            Some(index) => index.get(&name).copied(),
            None => self.keys.iter().position(|&(key, _)| key == name),
        }
    }
}
