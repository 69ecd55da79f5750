//! Maps: what objects with the same properties and prototype have in common.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use super::value::{ARRAY_LENGTH, FIRST_SLOT, PROTOTYPE, STRING_LENGTH, Type, Value};

pub const WRITABLE: u8 = 1;
pub const ENUMERABLE: u8 = 2;
pub const CONFIGURABLE: u8 = 4;
/// The slot holds a block of a getter and a setter.
pub const ACCESSOR: u8 = 8;
pub const HAS_SETTER: u8 = 16;
/// The slot holds a plain 32-bit number, and no value.
pub const LENGTH: u8 = 32;
/// What an assignment gives a new property.
pub const PLAIN: u8 = WRITABLE | ENUMERABLE | CONFIGURABLE;
/// What a built-in method has.
pub const HIDDEN: u8 = WRITABLE | CONFIGURABLE;

/// The one map that never moves, because names, which the collector never sees, have it too.
pub const STRING_MAP: u32 = 0;
/// Stands in for the map of a prototype, for objects that have none.
pub const NULL_PROTOTYPE_MAP: u32 = 1;

/// Past these limits, an object that gains a property becomes a dictionary.
const MAX_SHARED_PROPERTIES: usize = 64;
const MAX_MAPS: usize = 50_000;

#[derive(Clone, Copy)]
pub struct Property {
    /// Slots in the object come first, then those in its spill.
    pub slot: u32,
    pub flags: u8,
    /// Its rank by age, which is the order of enumeration.
    pub order: u32,
}

impl Property {
    /// Whether it has any of `flags`.
    pub fn has(self, flags: u8) -> bool {
        self.flags & flags != 0
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Sharing {
    /// Never changes. Its objects move to other maps.
    #[default]
    Shared,
    /// Belongs to one prototype and changes in place, each time with an invalidation.
    Prototype,
    /// Belongs to one object and changes in place, silently. It is never cached.
    Dictionary,
}

/// What leads from one map to another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Edge {
    /// Adding a property with this key and these flags.
    Add(Value, u8),
    /// Making an object that inherits from this map's prototype, of this type and capacity.
    Instance(Type, u16),
}

pub enum Location {
    /// A word of the object.
    Inside(usize),
    /// A slot of its spill.
    Spill(usize),
}

#[derive(Clone, Default)]
pub struct Map {
    pub ty: Type,
    pub sharing: Sharing,
    pub prototype: Value,
    /// How many slots the object itself has.
    pub capacity: u16,
    /// By key: a name, or an integer that is not negative.
    pub properties: FxHashMap<Value, Property>,
    pub edges: FxHashMap<Edge, u32>,
    /// Where its objects' copy of a method is, by the address of the method's own code.
    pub copies: FxHashMap<u64, u64>,
    /// How many maps have asked for a copy of each method that it holds, by that address.
    pub heirs: FxHashMap<u64, usize>,
    free_slots: Vec<u32>,
    additions: u32,
}

impl Map {
    pub fn new(ty: Type, prototype: Value, capacity: u16) -> Self {
        Self { ty, prototype, capacity, ..Self::default() }
    }

    /// An array's `length` and a function's `prototype` are the properties in slot 0.
    fn first_slot(&self) -> usize {
        match self.ty {
            Type::String => STRING_LENGTH,
            Type::Array => ARRAY_LENGTH,
            Type::Function => PROTOTYPE,
            _ => FIRST_SLOT,
        }
    }

    /// The size of its objects, in words.
    pub fn size(&self) -> usize {
        self.first_slot() + usize::from(self.capacity)
    }

    pub fn locate(&self, slot: u32) -> Location {
        match slot.checked_sub(self.capacity.into()) {
            None => Location::Inside(self.first_slot() + slot as usize),
            Some(index) => Location::Spill(index as usize),
        }
    }

    pub fn insert(&mut self, key: Value, flags: u8) {
        let slot = self.free_slots.pop().unwrap_or(self.properties.len() as u32);
        self.properties.insert(key, Property { slot, flags, order: self.additions });
        self.additions = self.additions.wrapping_add(1);
    }

    pub fn remove(&mut self, key: Value) {
        self.free_slots.extend(self.properties.remove(&key).map(|property| property.slot));
    }

    /// The properties, oldest first.
    pub fn in_order(&self) -> Vec<(Value, Property)> {
        let mut properties: Vec<_> = self.properties.iter().map(|(k, p)| (*k, *p)).collect();
        properties.sort_by_key(|(_, property)| property.order);
        properties
    }

    /// The same properties, in a map that leads nowhere yet.
    pub fn copy(&self, sharing: Sharing) -> Self {
        Self {
            sharing,
            properties: self.properties.clone(),
            edges: FxHashMap::default(),
            copies: FxHashMap::default(),
            heirs: FxHashMap::default(),
            free_slots: self.free_slots.clone(),
            ..*self
        }
    }
}

/// The map space. An object's map word is an offset into it, counted in maps.
#[derive(Default)]
pub struct Maps(pub Vec<Map>);

impl Maps {
    pub fn push(&mut self, map: Map) -> u32 {
        self.0.push(map);
        self.0.len() as u32 - 1
    }

    /// The map of an empty object. `prototype` is null, or already has a map of its own.
    pub fn root(&mut self, ty: Type, prototype: Value, capacity: u16) -> u32 {
        let from = if prototype == Value::NULL { NULL_PROTOTYPE_MAP } else { prototype.map() };
        self.follow(from, Edge::Instance(ty, capacity), |_| Map::new(ty, prototype, capacity))
    }

    /// The shared map that adds `key` to the shared map `from`.
    pub fn extend(&mut self, from: u32, key: Value, flags: u8) -> u32 {
        self.follow(from, Edge::Add(key, flags), |from| {
            let mut map = from.copy(Sharing::Shared);
            map.insert(key, flags);
            map
        })
    }

    /// As [`extend`](Self::extend), unless the object is better off with a map of its own.
    pub fn transition(&mut self, from: u32, key: Value, flags: u8) -> Option<u32> {
        let map = &self[from];
        if let Some(&known) = map.edges.get(&Edge::Add(key, flags)) {
            return Some(known);
        }
        let shares = map.sharing == Sharing::Shared
            && key.as_int().is_none()
            && map.properties.len() < MAX_SHARED_PROPERTIES
            && self.0.len() < MAX_MAPS;
        shares.then(|| self.extend(from, key, flags))
    }

    fn follow(&mut self, from: u32, edge: Edge, make: impl FnOnce(&Map) -> Map) -> u32 {
        if let Some(&known) = self[from].edges.get(&edge) {
            return known;
        }
        let map = self.push(make(&self[from]));
        self[from].edges.insert(edge, map);
        map
    }
}

impl Index<u32> for Maps {
    type Output = Map;

    fn index(&self, offset: u32) -> &Map {
        &self.0[offset as usize]
    }
}

impl IndexMut<u32> for Maps {
    fn index_mut(&mut self, offset: u32) -> &mut Map {
        &mut self.0[offset as usize]
    }
}
