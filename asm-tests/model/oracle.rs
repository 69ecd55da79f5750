//! What each access must give. It knows nothing of maps, slots, addresses or caches.

use std::collections::BTreeMap;
use std::iter::successors;

use test_support::dialect_vm::{FunctionId, MOST_ELEMENTS, NameId, ObjectId, Property};
use test_support::dialect_vm::{MISSING, UNDEFINED, Value, Wanted, getter_result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object {
    pub prototype: Option<ObjectId>,
    pub properties: BTreeMap<NameId, Property>,
    pub elements: BTreeMap<i64, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    InSlot,
    BySetter(FunctionId),
    Nowhere,
}

pub struct Oracle(pub Vec<Object>);

impl Oracle {
    pub fn chain(&self, object: ObjectId) -> impl Iterator<Item = ObjectId> {
        successors(Some(object), |&link| self.0[link].prototype)
    }

    fn find(&self, object: ObjectId, name: NameId) -> Option<Property> {
        self.chain(object).find_map(|link| self.0[link].properties.get(&name).copied())
    }

    pub fn load(&self, object: ObjectId, wanted: Wanted) -> Value {
        match wanted {
            Wanted::Index(at) => {
                Value::Word(*self.0[object].elements.get(&at).unwrap_or(&UNDEFINED))
            }
            Wanted::Name(name) => match self.find(object, name) {
                None => Value::Word(UNDEFINED),
                Some(Property::Data(value) | Property::ReadOnly(value)) => Value::Word(value),
                Some(Property::Method(method)) => Value::Function(method),
                Some(Property::Accessor(getter)) => Value::Word(getter_result(getter, object)),
            },
        }
    }

    pub fn callee(&self, object: ObjectId, name: NameId) -> FunctionId {
        self.find(object, name).map_or(MISSING, Property::callee)
    }

    /// Without slots, as an immediate is, only a setter hears of it.
    pub fn store(
        &mut self,
        object: ObjectId,
        has_slots: bool,
        wanted: Wanted,
        value: u64,
    ) -> Stored {
        match wanted {
            Wanted::Index(at @ 0..MOST_ELEMENTS) if has_slots => {
                self.0[object].elements.insert(at, value);
            }
            Wanted::Index(_) => return Stored::Nowhere,
            Wanted::Name(name) => match self.find(object, name) {
                Some(Property::ReadOnly(_)) => return Stored::Nowhere,
                Some(Property::Accessor(setter)) => return Stored::BySetter(setter),
                _ if !has_slots => return Stored::Nowhere,
                _ => _ = self.0[object].properties.insert(name, Property::Data(value)),
            },
        }
        Stored::InSlot
    }
}
