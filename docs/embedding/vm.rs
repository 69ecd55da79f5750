// The VM of docs/properties.md: objects with four fields, a prototype and elements.

use std::cell::{Cell, RefCell};

use icpatch::*;

// An integer has its low bit set, a name ends in 010, and an object is its address.
pub const fn int(value: u64) -> u64 {
    value << 1 | 1
}
pub const X: Name = Name(0x0a);
pub const Y: Name = Name(0x12);
pub const LENGTH: Name = Name(0x1a);
pub const UNDEFINED: u64 = 0x04;

/// One validity word stands for "no prototype has gained a property".
pub const PROTOTYPES: Validity = Validity(1);

const TAG: Tag = Tag::low_bits(7, 0).nonzero();
const INDEX: IndexKey = IndexKey::low_bits(1, 1, 1);
pub const LAYOUT: Layout = Layout::new(TAG, MapWord::bits32(0, u32::MAX))
    .elements(Storage::at(40).length(Block::Object, 48, Width::Bits64), INDEX);

#[repr(C)]
pub struct Object {
    pub map: Cell<u32>,
    pub dirty: Cell<u8>,
    pub fields: [Cell<u64>; 4],
    elements: *mut u64,
    length: u64,
}

/// What a map stands for. The map itself is an index into `Vm::shapes`.
#[derive(Clone, Default, PartialEq)]
pub struct Shape {
    pub names: Vec<Name>,
    pub prototype: Option<u64>,
    pub is_prototype: bool,
}

#[derive(Default)]
pub struct Vm {
    pub shapes: RefCell<Vec<Shape>>,
    pub lookups: Cell<u32>,
}

pub fn object(value: u64) -> Option<&'static Object> {
    // SAFETY: every value that passes the tag test is an object, and none is ever freed.
    TAG.untag(value).map(|address| unsafe { &*(address as *const Object) })
}

impl Vm {
    pub fn create(&self, shape: Shape, fields: &[u64], elements: &[u64]) -> u64 {
        let object = Object {
            map: Cell::new(self.intern(shape)),
            dirty: Cell::new(0),
            fields: std::array::from_fn(|at| Cell::new(*fields.get(at).unwrap_or(&UNDEFINED))),
            elements: elements.to_vec().leak().as_mut_ptr(),
            length: elements.len() as u64,
        };
        Box::into_raw(Box::new(object)) as u64
    }

    pub fn record(&self, names: &[Name], fields: &[u64]) -> u64 {
        self.create(Shape { names: names.to_vec(), ..Shape::default() }, fields, &[])
    }

    fn intern(&self, shape: Shape) -> u32 {
        let mut shapes = self.shapes.borrow_mut();
        let known = shapes.iter().position(|other| *other == shape);
        known.unwrap_or_else(|| {
            shapes.push(shape);
            shapes.len() - 1
        }) as u32
    }

    fn shape(&self, value: u64) -> Shape {
        self.shapes.borrow()[object(value).unwrap().map.get() as usize].clone()
    }

    /// The object on the chain that has `name`, and which of its fields that is.
    fn find(&self, value: u64, name: Name) -> Option<(u64, usize)> {
        let shape = self.shape(value);
        match shape.names.iter().position(|&other| other == name) {
            Some(index) => Some((value, index)),
            None => self.find(shape.prototype?, name),
        }
    }

    /// The field that `name` would go into, and the object's map afterwards.
    fn transition(&self, value: u64, name: Name) -> (usize, u32) {
        let mut shape = self.shape(value);
        shape.names.push(name);
        assert!(shape.names.len() <= 4, "an object has four fields");
        (shape.names.len() - 1, self.intern(shape))
    }

    pub fn get(&self, receiver: u64, name: Name) -> u64 {
        let found = object(receiver).and_then(|_| self.find(receiver, name));
        found.map_or(UNDEFINED, |(holder, index)| object(holder).unwrap().fields[index].get())
    }

    fn set(&self, cache: &Cache<Self>, receiver: u64, name: Name, value: u64) {
        let this = object(receiver).unwrap();
        if let Some((_, index)) = self.find(receiver, name).filter(|found| found.0 == receiver) {
            return this.fields[index].set(value);
        }
        let (index, map) = self.transition(receiver, name);
        this.fields[index].set(value);
        this.map.set(map);
        if self.shape(receiver).is_prototype {
            cache.invalidate(PROTOTYPES).expect("stale code must not run");
        }
    }
}

// SAFETY: `LAYOUT` describes `Object`, a shape never changes its names, and `set` invalidates what
// rests on a prototype.
unsafe impl Host for Vm {
    const FIXED_LAYOUT: Option<Layout> = Some(LAYOUT);

    fn lookup(&self, lookup: &Lookup) -> Case {
        self.lookups.set(self.lookups.get() + 1);
        let Key::Name(name) = lookup.key() else { return Case::new(Action::Element) };
        let receiver = lookup.receiver();
        let slot = |index: usize| Slot::InObject(8 + 8 * index as i64);
        match (self.find(receiver, name), lookup.kind().is_store()) {
            _ if name == LENGTH => Case::new(Action::Accessor(LENGTH.0)),
            (Some((holder, index)), _) if holder == receiver => Case::field(slot(index)),
            (Some((holder, index)), false) => {
                Case::new(Action::Inherited { holder, slot: slot(index) }).valid_while(PROTOTYPES)
            }
            (None, false) => Case::new(Action::Absent(UNDEFINED)).valid_while(PROTOTYPES),
            // A hit would add the property without invalidating.
            (_, true) if self.shape(receiver).is_prototype => Case::uncacheable("a prototype"),
            (_, true) => {
                let (index, map) = self.transition(receiver, name);
                Case::new(Action::Transition { slot: slot(index), map: Map(map.into()) })
            }
        }
    }

    fn perform(&self, cache: &Cache<Self>, access: &Access) -> u64 {
        let (receiver, name) = (access.receiver(), Name(access.key_word()));
        let Some(this) = object(receiver) else { return UNDEFINED };
        match (INDEX.decode(access.key_word()), access.value()) {
            (Some(index), value) if (index as u64) < this.length => {
                // SAFETY: the index is in bounds.
                let element = unsafe { &mut *this.elements.add(index as usize) };
                if let Some(value) = value {
                    *element = value;
                    self.write_barrier(receiver, value);
                }
                *element
            }
            (Some(_), _) => UNDEFINED,
            _ if name == LENGTH => int(this.length),
            (None, Some(value)) => {
                self.set(cache, receiver, name, value);
                self.write_barrier(receiver, value);
                value
            }
            (None, None) => self.get(receiver, name),
        }
    }

    fn call(&self, _: &Cache<Self>, call: &Call) -> u64 {
        int(object(call.receiver()).unwrap().length)
    }

    fn write_barrier(&self, receiver: u64, _value: u64) {
        object(receiver).unwrap().dirty.set(1);
    }
}
