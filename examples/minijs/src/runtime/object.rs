//! Properties, the slow way: every access here is a full lookup.
//!
//! A key is a name, or an integer that is not negative (see `Vm::to_key`).

use std::cell::Cell;

use super::maps::{
    ACCESSOR, CONFIGURABLE, ENUMERABLE, HAS_SETTER, LENGTH, Location, PLAIN, Property, STRING_MAP,
    Sharing, WRITABLE,
};
use super::value::{ELEMENTS, Header, SPILL, Type, Value};
use super::vm::{Static, Vm};

pub const GETTER: usize = 0;
pub const SETTER: usize = 1;
/// How many slots an object has when nothing says how many it needs.
pub const DEFAULT_CAPACITY: u16 = 4;

/// A property, and where on the prototype chain it is.
#[derive(Clone, Copy)]
pub struct Found {
    pub holder: Value,
    pub property: Property,
    pub slot: &'static Cell<Value>,
}

impl Found {
    /// The value of a property that is no accessor.
    #[inline]
    pub fn value(self) -> Value {
        let word = self.slot.get();
        if self.property.has(LENGTH) { Value::int(word.0 as i32) } else { word }
    }
}

/// The element that `key` names, if `object` is an array and has room for it.
fn element(object: Value, key: Value) -> Option<&'static Cell<Value>> {
    let index = key.as_int()? as usize;
    (object.is(Type::Array) && index < object.length()).then(|| object.element(index))
}

#[inline]
fn slot(object: Value, location: Location) -> &'static Cell<Value> {
    match location {
        Location::Inside(word) => object.word(word),
        Location::Spill(index) => &object.word(SPILL).get().slots()[index],
    }
}

impl Vm {
    pub fn new_object(&self, ty: Type, prototype: Value, capacity: u16) -> Value {
        self.make_prototype(prototype);
        let mut maps = self.maps.borrow_mut();
        let map = maps.root(ty, prototype, capacity);
        self.new_with_header(Header { map, ty, words: maps[map].size() as u16 })
    }

    pub fn new_plain_object(&self, capacity: u16) -> Value {
        self.new_object(Type::Object, self.get_static(Static::ObjectPrototype), capacity)
    }

    /// An array that starts with `items`, and has holes in its other elements.
    pub fn new_array(&self, length: usize, items: &[Cell<Value>]) -> Value {
        let array = self.new_with_header(self.get_static(Static::ArrayTemplate).header());
        // Even an empty array has a block, from which a site that appends reads the capacity.
        array.word(ELEMENTS).set(self.new_block(length, items));
        array.set_length(length);
        array
    }

    pub fn prototype_of(&self, value: Value) -> Value {
        match value.ty() {
            Some(_) => self.maps.borrow()[value.map()].prototype,
            None if value.is_nullish() => Value::NULL,
            None if value.as_number().is_some() => self.get_static(Static::NumberPrototype),
            None => self.get_static(Static::BooleanPrototype),
        }
    }

    /// `value`, and then its prototypes.
    pub fn chain(&self, value: Value) -> impl Iterator<Item = Value> {
        let next = |link: &Value| Some(self.prototype_of(*link)).filter(|p| *p != Value::NULL);
        std::iter::successors(Some(value), next)
    }

    /// Walks the chain from a string or an object. Elements are not found here.
    #[inline(always)]
    pub fn find(&self, mut holder: Value, key: Value) -> Option<Found> {
        let maps = self.maps.borrow();
        while holder != Value::NULL {
            let map = &maps[holder.map()];
            if let Some(&property) = map.properties.get(&key) {
                let slot = slot(holder, map.locate(property.slot));
                return Some(Found { holder, property, slot });
            }
            holder = map.prototype;
        }
        None
    }

    pub fn find_own(&self, value: Value, key: Value) -> Option<Found> {
        value.ty().and_then(|_| self.find(value, key)).filter(|found| found.holder == value)
    }

    /// An element of an array, or a character of a string.
    fn own_element(&self, value: Value, key: Value) -> Option<Value> {
        if value.is_string() {
            let unit = value.units().get(key.as_int()? as usize)?;
            return Some(self.intern(&[unit.get()]));
        }
        element(value, key).map(Cell::get).filter(|element| *element != Value::HOLE)
    }

    pub fn has_own(&self, value: Value, key: Value) -> bool {
        self.own_element(value, key).is_some() || self.find_own(value, key).is_some()
    }

    pub fn has(&self, value: Value, key: Value) -> bool {
        self.chain(value).any(|link| self.has_own(link, key))
    }

    /// `receiver[key]`. It may run a getter.
    #[inline]
    pub fn get(&self, receiver: Value, key: Value) -> Value {
        if let Some(element) = element(receiver, key) {
            return element.get().filled();
        }
        let start = if receiver.is_pointer() && key.as_int().is_none() {
            receiver
        } else {
            self.expect_properties(receiver, key, "read");
            // Numbers and booleans have no map, and any link of the chain may have elements.
            let holds = |link: &Value| link.is_pointer() && self.has_own(*link, key);
            let Some(holder) = self.chain(receiver).find(holds) else { return Value::UNDEFINED };
            if let Some(element) = self.own_element(holder, key) {
                return element;
            }
            holder
        };
        match self.find(start, key) {
            None => Value::UNDEFINED,
            Some(found) if found.property.has(ACCESSOR) => {
                self.call_getter(found.slot.get(), receiver)
            }
            Some(found) => found.value(),
        }
    }

    /// `receiver[key] = value`. It may run a setter.
    #[inline]
    pub fn set(&self, receiver: Value, key: Value, value: Value) {
        match (receiver.ty(), key.as_int()) {
            (Some(Type::Array), Some(index)) => {
                return self.set_element(receiver, index as usize, value);
            }
            (Some(Type::Array), _) if key == self.length.get() => {
                return self.resize(receiver, self.to_length(value));
            }
            (Some(Type::Object | Type::Array | Type::Function), _) => {}
            _ => {
                self.expect_properties(receiver, key, "set");
                return self.refuse("assign to", key);
            }
        }
        match self.find(receiver, key) {
            Some(found) if found.property.has(HAS_SETTER) => {
                self.call_setter(found.slot.get(), receiver, value);
            }
            Some(found) if !found.property.has(WRITABLE) => self.refuse("assign to", key),
            Some(found) if found.holder == receiver => {
                // Caches hold a prototype's methods as constants, and read its other fields anew.
                if found.slot.replace(value).is(Type::Function) && self.is_prototype(receiver) {
                    self.prototype_property_changed(key);
                }
            }
            _ => self.add(receiver, key, PLAIN, value),
        }
    }

    pub fn call_getter(&self, pair: Value, receiver: Value) -> Value {
        match pair.slots()[GETTER].get() {
            Value::UNDEFINED => Value::UNDEFINED,
            getter => self.call(getter, receiver, &[]),
        }
    }

    pub fn call_setter(&self, pair: Value, receiver: Value, value: Value) -> Value {
        self.call(pair.slots()[SETTER].get(), receiver, &[Cell::new(value)])
    }

    fn expect_properties(&self, receiver: Value, key: Value, verb: &str) {
        if receiver.is_nullish() {
            let (receiver, key) = (self.inspect(receiver), self.inspect(key));
            self.fail(format!("TypeError: Cannot {verb} property {key} of {receiver}"));
        }
    }

    #[cold]
    fn refuse(&self, verb: &str, key: Value) {
        self.fail_if_strict(format!("TypeError: Cannot {verb} property {}", self.inspect(key)));
    }

    pub fn set_element(&self, array: Value, index: usize, value: Value) {
        if index >= array.length() {
            self.resize(array, index + 1);
        }
        array.element(index).set(value);
    }

    /// The last element, or a hole.
    pub fn pop(&self, array: Value) -> Value {
        let Some(last) = array.length().checked_sub(1) else { return Value::HOLE };
        array.set_length(last);
        array.element(last).replace(Value::HOLE)
    }

    /// Slots past the length always hold holes.
    pub fn resize(&self, array: Value, length: usize) {
        (length..array.length()).for_each(|index| array.element(index).set(Value::HOLE));
        self.reserve(array.word(ELEMENTS), length);
        array.set_length(length);
    }

    fn reserve(&self, block: &Cell<Value>, slots: usize) {
        let old = block.get().slots();
        if old.len() < slots {
            block.set(self.new_block(slots.max(old.len() * 2).max(4), old));
        }
    }

    /// Adds a property that `object` does not have.
    pub fn add(&self, object: Value, key: Value, flags: u8, value: Value) {
        let shared = self.maps.borrow_mut().transition(object.map(), key, flags);
        if let Some(map) = shared {
            object.set_map(map);
        } else {
            let map = self.unshare(object);
            self.maps.borrow_mut()[map].insert(key, flags);
            if self.is_prototype(object) {
                self.prototype_property_changed(key);
            }
        }
        let map = &self.maps.borrow()[object.map()];
        let index = match shared {
            Some(_) => map.properties.len() as u32 - 1,
            None => map.properties[&key].slot,
        };
        let location = map.locate(index);
        if let Location::Spill(index) = location {
            self.reserve(object.word(SPILL), index + 1);
        }
        slot(object, location).set(value);
    }

    /// Adds or replaces an own property, whatever the prototypes say.
    pub fn define(&self, object: Value, key: Value, flags: u8, value: Value) {
        if object.is(Type::Array) && (key.as_int().is_some() || key == self.length.get()) {
            self.fail("TypeError: minijs cannot redefine an array's elements or length");
        }
        let Some(found) = self.find_own(object, key) else {
            return self.add(object, key, flags, value);
        };
        found.slot.set(value);
        if found.property.flags != flags {
            let map = self.unshare(object);
            self.maps.borrow_mut()[map]
                .properties
                .insert(key, Property { flags, ..found.property });
        }
        self.reconfigured(object, key);
    }

    /// Sets the getter or the setter of a property, and keeps the other.
    pub fn define_accessor(&self, object: Value, key: Value, flags: u8, pair: [Option<Value>; 2]) {
        let old = self.find_own(object, key).filter(|found| found.property.has(ACCESSOR));
        let old =
            |half: usize| old.map_or(Value::UNDEFINED, |old| old.slot.get().slots()[half].get());
        let pair = [GETTER, SETTER].map(|half| Cell::new(pair[half].unwrap_or_else(|| old(half))));
        let setter = if pair[SETTER].get() == Value::UNDEFINED { 0 } else { HAS_SETTER };
        let flags = flags & (ENUMERABLE | CONFIGURABLE) | ACCESSOR | setter;
        self.define(object, key, flags, self.new_block(2, &pair));
    }

    pub fn delete(&self, object: Value, key: Value) -> bool {
        self.expect_properties(object, key, "delete");
        if let Some(element) = element(object, key) {
            element.set(Value::HOLE);
        }
        let Some(found) = self.find_own(object, key) else { return true };
        if !found.property.has(CONFIGURABLE) {
            self.refuse("delete", key);
            return false;
        }
        found.slot.set(Value::NONE);
        let map = self.unshare(object);
        self.maps.borrow_mut()[map].remove(key);
        self.reconfigured(object, key);
        true
    }

    pub fn set_prototype(&self, object: Value, prototype: Value) {
        if self.chain(prototype).any(|link| link == object) {
            self.fail("TypeError: Cyclic prototype chain");
        }
        self.make_prototype(prototype);
        let mut maps = self.maps.borrow_mut();
        let old = &mut maps[object.map()];
        if old.sharing == Sharing::Shared {
            let (ty, capacity, properties) = (old.ty, old.capacity, old.in_order());
            let root = maps.root(ty, prototype, capacity);
            object
                .set_map(properties.iter().fold(root, |map, (k, p)| maps.extend(map, *k, p.flags)));
        } else {
            old.prototype = prototype;
        }
        drop(maps);
        if self.is_prototype(object) {
            self.prototype_chain_changed();
        }
    }

    /// The enumerable keys: integers in order, and then names by age.
    pub fn own_keys(&self, value: Value) -> Vec<Value> {
        let length = match value.ty() {
            None => return Vec::new(),
            Some(Type::Array) => value.length(),
            Some(_) if value.map() == STRING_MAP => value.units().len(),
            Some(_) => 0,
        };
        let mut named = self.maps.borrow()[value.map()].in_order();
        named.retain(|(_, property)| property.has(ENUMERABLE));
        named.sort_by_key(|(key, _)| key.as_int().map_or(u32::MAX, |index| index as u32));
        let indexes = (0..length as i32).map(Value::int).filter(|key| self.has_own(value, *key));
        indexes.chain(named.into_iter().map(|(key, _)| key)).collect()
    }

    fn is_prototype(&self, object: Value) -> bool {
        self.maps.borrow()[object.map()].sharing == Sharing::Prototype
    }

    fn reconfigured(&self, object: Value, key: Value) {
        if self.is_prototype(object) {
            self.prototype_property_changed(key);
            self.map_changed(object.map());
        }
    }

    /// Gives `object` a map of its own, if it has none, and returns it.
    fn unshare(&self, object: Value) -> u32 {
        let mut maps = self.maps.borrow_mut();
        if maps[object.map()].sharing == Sharing::Shared {
            let copy = maps[object.map()].copy(Sharing::Dictionary);
            object.set_map(maps.push(copy));
        }
        object.map()
    }

    pub fn make_prototype(&self, value: Value) {
        if value.is_object() {
            let map = self.unshare(value);
            self.maps.borrow_mut()[map].sharing = Sharing::Prototype;
        } else if value != Value::NULL {
            self.fail("TypeError: A prototype must be an object or null");
        }
    }
}
