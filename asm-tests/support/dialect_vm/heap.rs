//! Objects with maps, prototypes, accessors, dictionaries and elements, and the slow way to use
//! them.
//!
//! An object's map and values live only in its raw memory, so what a site writes there is the
//! truth.

use std::cell::Cell;

use icpatch::{Action, Case, Kind, Map, Name, Slot, Validity, Width};
use rustc_hash::FxHashMap;

use super::storage::{Memory, read, write};
use super::words::Words;
use super::{Dialect, FIRST_FIELD, NIL, TOKENS, UNDEFINED};

pub const NAMES: usize = 12;
pub const FUNCTIONS: usize = 4;
/// A store at or beyond this index is ignored.
pub const MOST_ELEMENTS: i64 = 8;
pub(super) const OBJECT_BYTES: usize = FIRST_FIELD as usize + 8 * NAMES;
const MOST_OBJECTS: usize = 1024;

pub type ObjectId = usize;
pub type NameId = usize;
pub type FunctionId = usize;

/// The name that logs print as `x`. Those after it are `y`, `z`, `n3`, `n4` and so on.
pub const X: NameId = 0;
pub const Y: NameId = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Property {
    Data(u64),
    ReadOnly(u64),
    Method(FunctionId),
    Accessor(FunctionId),
}

/// A key, whatever its word is at the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Name(NameId),
    Index(i64),
}

/// A result, whatever its word is at the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Word(u64),
    Function(FunctionId),
}

/// All of an object but its elements. With the values zeroed, it is what a map stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Contents {
    pub prototype: Option<ObjectId>,
    pub properties: Vec<(NameId, Property)>,
    pub is_dictionary: bool,
    pub is_prototype: bool,
}

/// Something that the cache has yet to be told.
#[derive(Clone, Copy, Debug)]
pub enum Stale {
    Map(Map),
    Prototype(Validity),
}

#[derive(Default)]
pub(super) struct Object {
    fields: [Memory; 2],
    elements: [Memory; 2],
    /// How many elements there is room for.
    room: u64,
    /// A dictionary's properties, with the values zeroed.
    dictionary: Vec<(NameId, Property)>,
}

pub struct Heap {
    pub dialect: Dialect,
    /// How many unused slots new storage gets.
    pub spare: u64,
    /// Whether a map that one object has is changed, rather than replaced.
    pub changes_maps_in_place: bool,
    /// Whether cases have [tags](Self::tag).
    pub gives_tags: bool,
    /// So many functions have no callee, without which a pair's call is no cell's first case.
    pub bare_functions: usize,
    pub stale: Vec<Stale>,
    pub last_setter_call: Option<(FunctionId, ObjectId, u64)>,
    /// That of the globals, and then those of the immediates.
    pub stand_ins: Vec<ObjectId>,
    /// The address of each function's code, once there are call sites.
    pub(super) code: Vec<usize>,
    pub(super) tokens: Words,
    pub(super) meanings: [usize; TOKENS],
    pub(super) addresses: Words,
    pub(super) maps: Words,
    pub(super) names: Words,
    pub(super) functions: Words,
    /// Each function's word, and then `UNDEFINED`, for sites that want an address.
    pub(super) constants: Memory,
    pub(super) objects: Vec<Object>,
    pub(super) shapes: FxHashMap<usize, Contents>,
    pub(super) interned: FxHashMap<Contents, usize>,
    _arena: Memory,
}

pub fn getter_result(getter: FunctionId, receiver: ObjectId) -> u64 {
    0x6e7_0000 + (getter as u64) * 0x1000 + receiver as u64
}

impl Contents {
    pub fn with(properties: &[(NameId, Property)]) -> Self {
        Self { properties: properties.to_vec(), ..Self::default() }
    }

    pub fn define(&mut self, name: NameId, property: Property) {
        match self.properties.iter_mut().find(|(other, _)| *other == name) {
            Some((_, old)) => *old = property,
            None => self.properties.push((name, property)),
        }
    }

    pub fn delete(&mut self, name: NameId) {
        self.properties.retain(|(other, _)| *other != name);
    }
}

impl Property {
    fn holding(self, value: impl FnOnce() -> u64) -> Self {
        match self {
            Self::Data(_) => Self::Data(value()),
            Self::ReadOnly(_) => Self::ReadOnly(value()),
            function => function,
        }
    }
}

impl Heap {
    pub fn new(dialect: Dialect) -> Self {
        let arena: Memory = vec![Cell::new(0); (MOST_OBJECTS + 2) * OBJECT_BYTES / 8].into();
        let size = OBJECT_BYTES as u64;
        let high_bit = if dialect.map_width == Width::Bits32 { 1 << 31 } else { 1 << 40 };
        let mut names = Words::new(dialect.first_name(), 16, 1 << 36);
        let mut functions = Words::new(0xf00, 16, 1 << 44);
        let mut tokens = Words::new(dialect.no_map, 16, 1 << 40);
        (0..NAMES).for_each(|_| _ = names.add());
        (0..TOKENS).for_each(|_| _ = tokens.add());
        let constants = (0..FUNCTIONS).map(|_| functions.add()).collect::<Vec<_>>();
        let constants = constants.into_iter().map(|id| functions.word(id)).chain([UNDEFINED]);
        Self {
            dialect,
            spare: 2,
            changes_maps_in_place: false,
            gives_tags: false,
            bare_functions: 0,
            stale: Vec::new(),
            last_setter_call: None,
            stand_ins: Vec::new(),
            code: Vec::new(),
            tokens,
            meanings: std::array::from_fn(|token| token),
            addresses: Words::new(arena.as_ptr() as u64, 2 * size, size),
            maps: Words::new(0x1000, 16, high_bit),
            names,
            constants: constants.map(Cell::new).collect(),
            functions,
            objects: Vec::new(),
            shapes: FxHashMap::default(),
            interned: FxHashMap::default(),
            _arena: arena,
        }
    }

    pub fn create(&mut self, contents: Contents) -> ObjectId {
        assert!(self.objects.len() < MOST_OBJECTS);
        let object = self.addresses.add();
        self.objects.push(Object::default());
        self.initialise(object, contents);
        object
    }

    pub(super) fn initialise(&mut self, object: ObjectId, contents: Contents) {
        for offset in (0..OBJECT_BYTES as u64).step_by(8) {
            self.poke(self.addresses.word(object) + offset, super::storage::POISON);
        }
        self.lay_out(object, contents, None);
        self.set_elements(object, &[]);
    }

    pub fn receiver(&self, object: ObjectId) -> u64 {
        self.addresses.word(object) + self.dialect.tag_bits()
    }

    pub fn object_of(&self, receiver: u64) -> Option<ObjectId> {
        self.addresses.id(receiver.wrapping_sub(self.dialect.tag_bits()))
    }

    pub fn non_objects(&self) -> Vec<u64> {
        self.dialect.non_objects(self.addresses.word(0))
    }

    pub fn name(&self, name: NameId) -> Name {
        Name(self.names.word(name))
    }

    pub fn key(&self, wanted: Wanted) -> u64 {
        match wanted {
            Wanted::Name(name) => self.names.word(name),
            Wanted::Index(index) => self.dialect.index_key(index),
        }
    }

    pub fn wanted(&self, key: u64) -> Option<Wanted> {
        self.dialect.index_of(key).map(Wanted::Index).or(self.names.id(key).map(Wanted::Name))
    }

    pub fn word(&self, value: Value) -> u64 {
        match value {
            Value::Word(word) => word,
            Value::Function(function) => self.functions.word(function),
        }
    }

    pub fn map(&self, object: ObjectId) -> Map {
        let at = self.addresses.word(object) + self.dialect.map_offset;
        // SAFETY: this is an object's map word.
        Map(unsafe { read(at, self.dialect.map_width) })
    }

    pub(super) fn map_id(&self, object: ObjectId) -> usize {
        self.maps.id(self.map(object).0).expect("an object has a map that was moved or freed")
    }

    pub(super) fn set_map(&mut self, object: ObjectId, map: usize) {
        let at = self.addresses.word(object) + self.dialect.map_offset;
        // SAFETY: this is an object's map word.
        unsafe { write(at, self.dialect.map_width, self.maps.word(map)) }
    }

    pub(super) fn peek(&self, address: u64) -> u64 {
        // SAFETY: only addresses that this heap has worked out come here.
        unsafe { read(address, Width::Bits64) }
    }

    pub(super) fn poke(&self, address: u64, word: u64) {
        // SAFETY: as in `peek`.
        unsafe { write(address, Width::Bits64, word) }
    }

    fn shape(&self, object: ObjectId) -> &Contents {
        &self.shapes[&self.map_id(object)]
    }

    fn attributes(&self, object: ObjectId) -> &[(NameId, Property)] {
        let shape = self.shape(object);
        if shape.is_dictionary { &self.objects[object].dictionary } else { &shape.properties }
    }

    /// Where an object's `position`th property is kept.
    pub fn slot(&self, position: usize) -> Slot {
        match position.checked_sub(self.dialect.in_object) {
            None => Slot::InObject(FIRST_FIELD as i64 + 8 * position as i64),
            Some(index) => Slot::OutOfLine(index as u32),
        }
    }

    /// The address of a slot, if the object has room for it, and the word that marks it empty.
    pub fn find(&self, object: ObjectId, slot: Slot) -> Option<(u64, u64)> {
        let address = self.addresses.word(object);
        match (slot, self.dialect.fields) {
            (Slot::InObject(offset), _) => {
                Some((address + offset as u64, self.dialect.in_object_hole.unwrap_or(NIL)))
            }
            (Slot::OutOfLine(index), Some(slots)) => {
                // SAFETY: `lay_out` made the storage.
                unsafe { slots.find(address, index.into()) }.map(|at| (at, slots.hole()))
            }
            _ => unreachable!("the dialect has no such slot"),
        }
    }

    /// As `find`, for an element.
    pub fn find_element(&self, object: ObjectId, index: i64) -> Option<(u64, u64)> {
        let (slots, _) = self.dialect.elements?;
        // SAFETY: `set_elements` made the storage.
        unsafe { slots.find(self.addresses.word(object), index as u64) }
            .map(|at| (at, slots.hole()))
    }

    /// Whether `index` is the length of the object's elements, and is under their capacity.
    pub fn can_append(&self, object: ObjectId, index: i64) -> bool {
        let has = |index| self.find_element(object, index).is_some();
        (0..self.objects[object].room as i64).contains(&index)
            && !has(index)
            && (index == 0 || has(index - 1))
    }

    /// What a slot holds, unless it is missing or empty.
    pub fn filled(&self, slot: Option<(u64, u64)>) -> Option<u64> {
        slot.and_then(|(at, hole)| Some(self.peek(at)).filter(|&word| word != hole))
    }

    fn field(&self, object: ObjectId, position: usize) -> u64 {
        self.filled(self.find(object, self.slot(position))).unwrap_or(NIL)
    }

    pub fn contents(&self, object: ObjectId) -> Contents {
        let attributes = self.attributes(object).iter().enumerate();
        let properties = attributes
            .map(|(at, &(name, property))| (name, property.holding(|| self.field(object, at))));
        Contents { properties: properties.collect(), ..*self.shape(object) }
    }

    pub fn elements(&self, object: ObjectId) -> [u64; MOST_ELEMENTS as usize] {
        std::array::from_fn(|at| {
            self.filled(self.find_element(object, at as i64)).unwrap_or(UNDEFINED)
        })
    }

    /// Changes an object, and notes what that makes stale.
    pub fn edit(&mut self, object: ObjectId, change: impl FnOnce(&mut Contents)) {
        let mut contents = self.contents(object);
        if contents.is_prototype {
            self.stale.push(Stale::Prototype(Validity(object as u64)));
        }
        self.disturb_stand_in(object);
        change(&mut contents);
        let map = self.map_id(object);
        let in_place = self.changes_maps_in_place
            && (0..self.objects.len()).all(|other| other == object || self.map_id(other) != map);
        self.lay_out(object, contents, in_place.then_some(map));
    }

    fn intern(&mut self, shape: Contents) -> usize {
        *self.interned.entry(shape).or_insert_with_key(|shape| {
            let map = self.maps.add();
            self.shapes.insert(map, shape.clone());
            map
        })
    }

    fn lay_out(&mut self, object: ObjectId, contents: Contents, reuse_map: Option<usize>) {
        if let Some(prototype) = contents.prototype.filter(|&at| !self.shape(at).is_prototype) {
            self.edit(prototype, |contents| contents.is_prototype = true);
        }
        let mut shape = contents.clone();
        shape.properties.iter_mut().for_each(|(_, property)| *property = property.holding(|| 0));
        if shape.is_dictionary {
            self.objects[object].dictionary = std::mem::take(&mut shape.properties);
        }
        if let Some(map) = reuse_map {
            self.stale.push(Stale::Map(Map(self.maps.word(map))));
            self.interned.retain(|_, other| *other != map);
            self.shapes.insert(map, shape);
        } else {
            let map = self.intern(shape);
            self.set_map(object, map);
        }

        let value = |position: usize| match contents.properties.get(position) {
            Some(&(_, Property::Data(value) | Property::ReadOnly(value))) => value,
            _ => NIL,
        };
        if let Some(slots) = self.dialect.fields {
            let in_object = self.dialect.in_object;
            let used = (in_object..NAMES).rposition(|at| value(at) != NIL).map_or(0, |at| at + 1);
            let count = match used as u64 + self.spare {
                0 if slots.nullable => 0,
                count if slots.length.is_some() => count,
                _ => NAMES as u64,
            };
            // SAFETY: this is an object's address.
            self.objects[object].fields =
                unsafe { slots.allocate(self.addresses.word(object), count, count) };
        }
        for position in 0..NAMES {
            if let Some((at, hole)) = self.find(object, self.slot(position)) {
                self.poke(at, if value(position) == NIL { hole } else { value(position) });
            }
        }
    }

    /// `UNDEFINED` makes a hole.
    pub fn set_elements(&mut self, object: ObjectId, values: &[u64]) {
        let Some((slots, _)) = self.dialect.elements else { return };
        let count = values.iter().rposition(|&value| value != UNDEFINED).map_or(0, |at| at + 1);
        let address = self.addresses.word(object);
        let spare = if slots.capacity.is_some() { self.spare } else { 0 };
        let room = (count as u64 + spare).min(count.max(MOST_ELEMENTS as usize) as u64);
        // SAFETY: this is an object's address.
        let elements = unsafe { slots.allocate(address, count as u64, room) };
        (self.objects[object].elements, self.objects[object].room) = (elements, room);
        for (index, &value) in (0..).zip(values).filter(|(_, value)| **value != UNDEFINED) {
            self.poke(self.find_element(object, index).expect("it was allocated").0, value);
        }
    }

    /// Finds `name` on the chain of `object`. `passed` hears of each prototype that is searched.
    pub(super) fn search(
        &self,
        object: ObjectId,
        name: NameId,
        mut passed: impl FnMut(ObjectId),
    ) -> Option<(ObjectId, usize, Property)> {
        let mut holder = object;
        loop {
            let attributes = self.attributes(holder);
            if let Some(at) = attributes.iter().position(|&(other, _)| other == name) {
                return Some((holder, at, attributes[at].1));
            }
            holder = self.shape(holder).prototype?;
            passed(holder);
        }
    }

    pub fn load(&self, object: ObjectId, wanted: Wanted) -> Value {
        let name = match wanted {
            Wanted::Name(name) => name,
            Wanted::Index(at) => {
                return Value::Word(
                    self.filled(self.find_element(object, at)).unwrap_or(UNDEFINED),
                );
            }
        };
        match self.search(object, name, |_| ()) {
            None => Value::Word(UNDEFINED),
            Some((_, _, Property::Method(method))) => Value::Function(method),
            Some((_, _, Property::Accessor(getter))) => Value::Word(getter_result(getter, object)),
            Some((holder, at, _)) => Value::Word(self.field(holder, at)),
        }
    }

    /// Says whether a slot was written.
    pub fn store(&mut self, object: ObjectId, wanted: Wanted, value: u64) -> bool {
        let has_slots = !self.stand_ins.contains(&object);
        match wanted {
            Wanted::Index(index @ 0..MOST_ELEMENTS) if has_slots => {
                let mut elements = self.elements(object);
                elements[index as usize] = value;
                self.set_elements(object, &elements);
            }
            Wanted::Index(_) => return false,
            Wanted::Name(name) => match self.search(object, name, |_| ()) {
                Some((_, _, Property::ReadOnly(_))) => return false,
                Some((_, _, Property::Accessor(setter))) => {
                    self.last_setter_call = Some((setter, object, value));
                    return false;
                }
                _ if !has_slots => return false,
                Some((holder, at, Property::Data(_)))
                    if holder == object
                        && let Some((slot, _)) = self.find(object, self.slot(at)) =>
                {
                    self.poke(slot, value);
                }
                _ => self.edit(object, |contents| contents.define(name, Property::Data(value))),
            },
        }
        true
    }

    /// The case for an access. It rests on one validity cell for each prototype that it searched.
    pub fn case(&mut self, kind: Kind, object: ObjectId, wanted: Wanted) -> Case {
        if self.shape(object).is_dictionary {
            return Case::uncacheable("dictionary");
        }
        let has_slots = !self.stand_ins.contains(&object);
        let Wanted::Name(name) = wanted else {
            // Prototypes do without, so that one site can meet both cases.
            let appends = self.dialect.elements.is_some_and(|(slots, _)| slots.capacity.is_some())
                && kind.is_store()
                && !self.shape(object).is_prototype;
            let action = if appends { Action::Append } else { Action::Element };
            return if has_slots { Case::new(action) } else { Case::uncacheable("immediate") };
        };
        let mut chain = Vec::new();
        let found = self.search(object, name, |prototype| chain.push(prototype));
        let constant = |at: usize| match kind.is_address() {
            true => self.constants[at].as_ptr() as u64,
            false => self.constants[at].get(),
        };
        let action = match (found, kind.is_store()) {
            (None, _) if kind.is_call() => Action::Uncacheable("missing"),
            (Some((_, _, it)), _) if kind.is_call() => Action::Call(self.target(it.callee())),
            (Some((_, _, Property::Accessor(id))), _) => Action::Accessor(self.functions.word(id)),
            (None, false) => Action::Absent(constant(FUNCTIONS)),
            (Some((_, _, Property::Method(id))), false) => Action::Constant(constant(id)),
            (Some((holder, at, _)), false) if holder != object => {
                Action::Inherited { holder: self.receiver(holder), slot: self.slot(at) }
            }
            (Some((_, at, _)), false) => Action::Field(self.slot(at)),
            (Some((_, _, Property::ReadOnly(_))), true) => Action::Uncacheable("read-only"),
            (Some((holder, at, property)), true) if holder == object => match property {
                Property::Data(_) => Action::Field(self.slot(at)),
                _ => Action::Uncacheable("overwrites a method"),
            },
            (_, true) if !has_slots => Action::Uncacheable("immediate"),
            (_, true) if self.shape(object).is_prototype => Action::Uncacheable("prototype"),
            (_, true) => {
                let mut shape = self.shape(object).clone();
                let slot = self.slot(shape.properties.len());
                shape.define(name, Property::Data(0));
                let map = self.intern(shape);
                Action::Transition { slot, map: Map(self.maps.word(map)) }
            }
        };
        let cells = chain.into_iter().map(|prototype| Validity(prototype as u64));
        cells.fold(Case::new(action), Case::valid_while)
    }
}
