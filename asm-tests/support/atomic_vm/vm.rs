//! The heap, and the host that looks things up in it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use icpatch::{
    Access, Action, Block, Cache, Call, Case, Error, Host, IndexKey, Key, Layout, Lookup,
};
use icpatch::{
    Map, MapWord, Mode, Name, Options, Reference, Slot, Storage, Tag, Validity, Verdict, Width,
};

use crate::TestMode;

pub const SHAPES: usize = 8;

/// An in-object field, at a different offset in each shape.
pub const FIELD: u64 = 0x10;
/// An in-object field that moves each time its shape [changes](Heap::change).
pub const ROVING: u64 = 0x20;
pub const SPILT: u64 = 0x30;
pub const INHERITED: u64 = 0x40;
/// A constant that is new each time its shape changes.
pub const METHOD: u64 = 0x50;
pub const ACCESSOR: u64 = 0x60;
/// A field that the VM refuses to cache.
pub const UNCACHEABLE: u64 = 0x70;
/// The key of element 3.
pub const ELEMENT: u64 = 3 << 1 | 1;

thread_local! {
    /// Runs once, when this thread's next lookup has found its case.
    pub static AFTER_LOOKUP: std::cell::Cell<Option<Box<dyn FnOnce()>>> = const { std::cell::Cell::new(None) };
}

/// The three families of instruction sequences.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Plain pointers and 32-bit maps.
    Narrow,
    /// A low tag and 64-bit maps.
    Wide,
    /// NaN boxes and 64-bit maps.
    Boxed,
}

pub const STYLES: [Style; 3] = [Style::Narrow, Style::Wide, Style::Boxed];

#[derive(Default)]
#[repr(C)]
pub struct Object {
    map: AtomicU64,
    spill: AtomicU64,
    elements: AtomicU64,
    length: u64,
    /// In-object fields, then out-of-line ones, then elements: `SHAPES` of each.
    pub slots: [AtomicU64; 3 * SHAPES],
}

impl Object {
    pub fn shape(&self) -> usize {
        shape_of(Map(self.map.load(SeqCst)))
    }
}

fn shape_of(map: Map) -> usize {
    map.0 as usize % SHAPES
}

pub struct Heap {
    style: Style,
    /// One of each shape for each owner, and then the two places that the prototype moves between.
    objects: Box<[Object]>,
    collections: AtomicU64,
    versions: [AtomicU64; SHAPES],
    /// The latest version of each shape whose invalidation has returned.
    settled: [AtomicU64; SHAPES],
    /// Runs inside each accessor and slow access.
    user_code: fn(),
}

#[derive(Clone)]
pub struct Vm(Arc<Heap>);

impl Deref for Vm {
    type Target = Heap;

    fn deref(&self) -> &Heap {
        &self.0
    }
}

impl Vm {
    pub fn new(style: Style) -> Self {
        Self::with_owners(style, 1, || ())
    }

    pub fn with_owners(style: Style, owners: usize, user_code: fn()) -> Self {
        let object = |_| Object { length: SHAPES as u64, ..Object::default() };
        let objects: Box<[Object]> = (0..owners * SHAPES + 2).map(object).collect();
        let (collections, versions, settled) = Default::default();
        let heap = Arc::new(Heap { style, objects, collections, versions, settled, user_code });
        for (number, object) in heap.objects.iter().enumerate() {
            object.map.store(heap.map(number % SHAPES).0, SeqCst);
            object.spill.store(object.slots[SHAPES..].as_ptr() as u64, SeqCst);
            object.elements.store(object.slots[2 * SHAPES..].as_ptr() as u64, SeqCst);
            for (at, slot) in object.slots.iter().enumerate() {
                slot.store(((number + 1) << 8 | at) as u64, SeqCst);
            }
        }
        Self(heap)
    }

    pub fn open<M: TestMode>(self, options: Options) -> Result<Cache<Self, M>, Error> {
        M::open(self.layout(), self, options)
    }
}

impl Heap {
    pub fn layout(&self) -> Layout {
        let layout: Layout = match self.style {
            Style::Narrow => Layout::new(Tag::none(), MapWord::bits32(0, 0)),
            Style::Wide => Layout::new(Tag::low_bits(1, 1), MapWord::bits64(0, 0)),
            Style::Boxed => Layout::new(Tag::nan_box(16, 0xFFFC), MapWord::bits64(0, 0)),
        };
        let elements = Storage::at(16).length(Block::Object, 24, Width::Bits64);
        layout.out_of_line(Storage::at(8)).elements(elements, IndexKey::low_bits(1, 1, 1))
    }

    fn tag(&self) -> u64 {
        [0, 1, 0xFFFC << 48][self.style as usize]
    }

    pub fn receiver(&self, object: &Object) -> u64 {
        std::ptr::from_ref(object) as u64 | self.tag()
    }

    fn untag(&self, receiver: u64) -> &Object {
        &self.objects[((receiver ^ self.tag()) as usize - self.objects.as_ptr() as usize)
            / size_of::<Object>()]
    }

    pub fn object(&self, owner: usize, shape: usize) -> &Object {
        &self.objects[owner * SHAPES + shape]
    }

    fn prototype(&self) -> &Object {
        &self.objects[self.objects.len() - 1 - self.collections.load(SeqCst) as usize % 2]
    }

    /// Both halves of a wide map depend on the shape, so a torn one is nobody's.
    pub fn map(&self, shape: usize) -> Map {
        let low: u64 = (self.collections.load(SeqCst) % 1000 + 1) << 8 | shape as u64;
        Map(if self.style == Style::Narrow { low } else { low << 32 | low })
    }

    /// Gives `shape` a new version, which no access may miss once `invalidate` has returned.
    pub fn change(&self, shape: usize, invalidate: impl FnOnce()) {
        let version: u64 = self.versions[shape].fetch_add(1, SeqCst) + 1;
        invalidate();
        self.settled[shape].fetch_max(version, SeqCst);
    }

    /// The oldest version that an access which starts now may see.
    pub fn floor(&self, shape: usize) -> u64 {
        self.settled[shape].load(SeqCst)
    }

    /// Moves every map and the prototype, and gives the visitor that says where to.
    pub fn collect(&self) -> impl Fn(Reference) -> Verdict {
        self.collections.fetch_add(1, SeqCst);
        for object in &self.objects {
            object.map.store(self.map(object.shape()).0, SeqCst);
        }
        |reference: Reference| match reference {
            Reference::Map(map) => Verdict::Move(self.map(shape_of(map)).0),
            Reference::Holder(_) => Verdict::Move(self.receiver(self.prototype())),
            _ => Verdict::Keep,
        }
    }

    /// Which of its holder's slots `key` is in.
    pub fn slot(shape: usize, key: u64, version: u64) -> usize {
        match key {
            ROVING => (shape + version as usize) % SHAPES,
            SPILT => SHAPES + shape,
            ELEMENT => 2 * SHAPES + 3,
            _ => shape,
        }
    }

    fn value(&self, object: &Object, key: u64, version: u64) -> u64 {
        let shape: usize = object.shape();
        match key {
            METHOD => 1 << 63 | version << 8 | shape as u64,
            INHERITED => self.prototype().slots[shape].load(SeqCst),
            _ => object.slots[Self::slot(shape, key, version)].load(SeqCst),
        }
    }

    pub fn case(&self, shape: usize, key: u64) -> Case {
        let version: u64 = self.versions[shape].load(SeqCst);
        let slot = Slot::InObject(32 + 8 * Heap::slot(shape, key, version) as i64);
        let case = Case::new(match key {
            ELEMENT => Action::Element,
            SPILT => Action::Field(Slot::OutOfLine(shape as u32)),
            INHERITED => Action::Inherited { holder: self.receiver(self.prototype()), slot },
            METHOD => Action::Constant(self.value(self.object(0, shape), key, version)),
            ACCESSOR => Action::Accessor(shape as u64),
            UNCACHEABLE => Action::Uncacheable("the test says so"),
            _ => Action::Field(slot),
        });
        if matches!(key, ROVING | METHOD) { case.valid_while(Validity(shape as u64)) } else { case }
    }

    /// Whether a load that started when the [floor](Self::floor) was `floor` may give `loaded`.
    pub fn allows(&self, object: &Object, key: u64, floor: u64, loaded: u64) -> bool {
        let latest: u64 = self.versions[object.shape()].load(SeqCst);
        (floor..=latest).any(|version| self.value(object, key, version) == loaded)
    }
}

// SAFETY: the layout is `Object`'s, objects never move or die, and each case is right until its
// shape changes. A shape's old slots stay in use, so rule 8 holds.
unsafe impl<M: Mode> Host<M> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        let key = if let Key::Name(Name(key)) = lookup.key() { key } else { ELEMENT };
        let case = self.case(shape_of(lookup.map()), key);
        AFTER_LOOKUP.take().into_iter().for_each(|hook| hook());
        case
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access<'_>) -> u64 {
        (self.user_code)();
        let (object, key): (&Object, u64) = (self.untag(access.receiver()), access.key_word());
        let version: u64 = self.versions[object.shape()].load(SeqCst);
        if let Some(value) = access.value() {
            object.slots[Heap::slot(object.shape(), key, version)].store(value, SeqCst);
        }
        self.value(object, key, version)
    }

    fn call(&self, _: &Cache<Self, M>, call: &Call<'_>) -> u64 {
        (self.user_code)();
        let slot: &AtomicU64 = &self.untag(call.receiver()).slots[call.accessor() as usize];
        call.value().inspect(|&value| slot.store(value, SeqCst));
        slot.load(SeqCst)
    }
}
