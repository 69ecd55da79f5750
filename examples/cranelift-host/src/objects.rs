//! A very small VM's objects, and the host that tells icpatch about them.
//!
//! A value is an integer, `n << 1 | 1`, or else the address of an [`Object`].

use std::cell::Cell;
use std::mem::offset_of;

use icpatch::{Access, Action, Cache, Case, Host, Key, Layout, Lookup, MapWord, Name, Slot, Tag};

/// The offset of an object's map word.
pub const MAP: i32 = offset_of!(Object, map) as i32;
/// The map that no object has.
pub const NO_MAP: u32 = u32::MAX;
pub const LAYOUT: Layout = Layout::new(Tag::low_bits(1, 0), MapWord::bits32(MAP, NO_MAP));

/// What a missing property loads as.
const ZERO: u64 = int(0);

pub const fn int(n: i64) -> u64 {
    (n << 1 | 1) as u64
}

#[repr(C)]
pub struct Object {
    /// An index into [`Vm::maps`].
    map: u32,
    fields: [u64; 4],
}

/// A value that lives no longer than its object.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Int(i64),
    Object(&'a Object),
}

impl Value<'_> {
    pub fn word(self) -> u64 {
        match self {
            Self::Int(n) => int(n),
            Self::Object(object) => std::ptr::from_ref(object) as u64,
        }
    }
}

impl Object {
    /// An object whose fields are named by the map at this index.
    pub fn new(map: u16, fields: [i64; 4]) -> Self {
        Self { map: map.into(), fields: fields.map(int) }
    }
}

pub struct Vm {
    /// The names of each map's fields. A name is one character.
    maps: Vec<[char; 4]>,
    /// How often a cache has had to ask.
    pub misses: Cell<u32>,
    /// How often the inline test of a cell has failed.
    pub slow_cell_loads: Cell<u32>,
}

impl Vm {
    pub fn new(maps: Vec<[char; 4]>) -> Self {
        Self { maps, misses: Cell::new(0), slow_cell_loads: Cell::new(0) }
    }

    fn find(&self, map: u64, name: u64) -> Option<usize> {
        self.misses.update(|count| count + 1);
        self.maps.get(map as usize)?.iter().position(|&field| u64::from(field) == name)
    }
}

// SAFETY: `LAYOUT` describes `Object`. Maps never change, nothing moves, and there are only loads.
unsafe impl Host for Vm {
    const FIXED_LAYOUT: Option<Layout> = Some(LAYOUT);

    fn lookup(&self, lookup: &Lookup) -> Case {
        let Key::Name(Name(name)) = lookup.key() else {
            return Case::uncacheable("objects have no elements");
        };
        match self.find(lookup.map().0, name) {
            Some(index) => {
                Case::field(Slot::InObject((offset_of!(Object, fields) + 8 * index) as i64))
            }
            None => Case::new(Action::Absent(ZERO)),
        }
    }

    fn perform(&self, _: &Cache<Self>, access: &Access) -> u64 {
        if access.receiver() & 1 == 1 {
            return ZERO;
        }
        // SAFETY: every receiver is the word of a `Value`, and this one is no integer.
        let object = unsafe { &*(access.receiver() as *const Object) };
        self.find(object.map.into(), access.key_word()).map_or(ZERO, |index| object.fields[index])
    }
}
