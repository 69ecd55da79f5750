//! The heap, and what each key means in it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use icpatch::{Action, Block, Cache, Case, Error, Immediate, IndexKey, Kind, Layout, Map, MapWord};
use icpatch::{
    Narrow, Options, Reference, SecondGuard, Slot, Storage, Tag, Target, Validity, Verdict, Width,
};

use super::Methods;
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
/// A field that is in-object in even shapes, and out of line in odd ones.
pub const SCATTERED: u64 = 0x80;
/// `ROVING`, `SPILT`, `METHOD` or `INHERITED`: the next in each shape, and after each change.
pub const VARIED: u64 = 0x90;
/// `METHOD` and `INHERITED` in the same way, so it needs no object.
pub const OF_CLASS: u64 = 0xA0;
/// A call of one of the [`Methods`].
pub const SEND: u64 = 0xB0;
/// The same, with the value of `METHOD` as its callee.
pub const BOUND: u64 = 0xC0;
/// As `METHOD`, but its case has a second guard on the shape's version, and no validity word.
pub const GUARDED: u64 = 0xD0;
/// The low half of `FIELD`, as a tagged integer.
pub const LENGTH: u64 = 0xE0;
/// As `SEND`, with the value of `FIELD` as its callee.
pub const FIELD_CALL: u64 = 0xF0;
/// A getter that gives what `SEND` would, and that code calls directly.
pub const GETTER: u64 = 0x100;
/// The key of element 3.
pub const ELEMENT: u64 = 3 << 1 | 1;

/// The bit that marks a constant, and where it says how many collections it has been through.
const CONSTANT: u64 = 1 << 63;
const AGE: u32 = 48;

/// The families of instruction sequences.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Plain pointers and 32-bit maps.
    Narrow,
    /// A low tag and 64-bit maps.
    Wide,
    /// NaN boxes and 64-bit maps.
    Boxed,
    /// A low tag and 32-bit maps. Shapes 1 and 5 are immediates, with tags of their own.
    Mixed,
    /// As `Boxed`. Shapes 1 and 5 are immediates, in boxes of their own.
    MixedBoxed,
}

pub const STYLES: [Style; 3] = [Style::Narrow, Style::Wide, Style::Boxed];
pub const MIXED_STYLES: [Style; 2] = [Style::Mixed, Style::MixedBoxed];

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

pub fn shape_of(map: Map) -> usize {
    map.0 as usize % SHAPES
}

/// Whether a site has no guard. Such a site stands for shape 0.
pub fn is_guardless(kind: Kind) -> bool {
    matches!(kind, Kind::Global | Kind::GlobalAddress | Kind::GlobalCall | Kind::InvalidationPoint)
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
    pub(super) user_code: fn(),
    pub methods: Methods,
    /// One more than the latest version that a point was armed for, by a hash of its address.
    armed: [AtomicU64; 31],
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
        let (collections, versions, settled, methods, armed) = Default::default();
        let heap =
            Heap { style, objects, collections, versions, settled, user_code, methods, armed };
        let heap = Arc::new(heap);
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
        let boxed = Layout::new(Tag::nan_box(16, 0xFFFC), MapWord::bits64(0, 0));
        let layout: Layout = match self.style {
            Style::Narrow => Layout::new(Tag::none(), MapWord::bits32(0, 0)),
            Style::Wide => Layout::new(Tag::low_bits(1, 1), MapWord::bits64(0, 0)),
            Style::Boxed => boxed,
            Style::Mixed => Layout::new(Tag::low_bits(7, 0), MapWord::bits32(0, 0))
                .immediate(Immediate::low_bits(7, 1), self.map(1))
                .immediate(Immediate::range(0, u64::MAX), self.map(5)),
            Style::MixedBoxed => boxed
                .immediate(Immediate::range(1 << 48, (2 << 48) - 1), self.map(1))
                .immediate(Immediate::range(5 << 48, (9 << 48) - 1), self.map(5)),
        };
        let elements = Storage::at(16).length(Block::Object, 24, Width::Bits64);
        layout
            .narrow(Narrow::new(1, 1))
            .out_of_line(Storage::at(8))
            .elements(elements, IndexKey::low_bits(1, 1, 1))
    }

    fn is_immediate(&self, shape: usize) -> bool {
        MIXED_STYLES.contains(&self.style) && shape % 4 == 1
    }

    fn tag(&self) -> u64 {
        [0, 1, 0xFFFC << 48, 0, 0xFFFC << 48][self.style as usize]
    }

    /// An immediate has its object's address under another tag, so only the host finds its fields.
    pub fn receiver(&self, object: &Object) -> u64 {
        let (address, shape) = (std::ptr::from_ref(object) as u64, object.shape());
        match self.style {
            _ if !self.is_immediate(shape) => address | self.tag(),
            Style::Mixed => address | shape as u64,
            _ => address | (shape as u64) << 48,
        }
    }

    pub(super) fn untag(&self, receiver: u64) -> &Object {
        let offset = (receiver << 16 >> 16) as usize - self.objects.as_ptr() as usize;
        &self.objects[offset / size_of::<Object>()]
    }

    /// The first two operands of a site that is given `object`. Words are maps, and each word of a
    /// pair is the same for several shapes.
    pub fn operands(&self, kind: Kind, object: &Object, key: u64) -> [u64; 2] {
        let (own, common) = (self.map(object.shape()).0, self.map(0).0);
        match kind {
            Kind::WordLoad | Kind::WordCall => [own, 0],
            Kind::PairLoad | Kind::PairCall if own % 2 == 0 => [own, common],
            Kind::PairLoad | Kind::PairCall => [common, own],
            _ => [self.receiver(object), key],
        }
    }

    pub fn object(&self, owner: usize, shape: usize) -> &Object {
        &self.objects[owner * SHAPES + shape]
    }

    fn prototype(&self) -> &Object {
        &self.objects[self.objects.len() - 1 - self.collections.load(SeqCst) as usize % 2]
    }

    fn holder(&self) -> u64 {
        std::ptr::from_ref(self.prototype()) as u64 | self.tag()
    }

    fn age(&self) -> u64 {
        self.collections.load(SeqCst) % 1000
    }

    /// Both halves of a wide map depend on the shape, so a torn one is nobody's.
    pub fn map(&self, shape: usize) -> Map {
        let age = if self.is_immediate(shape) { 0 } else { self.age() };
        let low = (age + 1) << 8 | shape as u64;
        Map(if matches!(self.style, Style::Narrow | Style::Mixed) { low } else { low << 32 | low })
    }

    /// Gives `shape` a new version, which no access may miss once `invalidate` has returned.
    pub fn change(&self, shape: usize, invalidate: impl FnOnce()) {
        let version: u64 = self.versions[shape].fetch_add(1, SeqCst) + 1;
        invalidate();
        self.settled[shape].fetch_max(version, SeqCst);
    }

    pub fn version(&self, shape: usize) -> u64 {
        self.versions[shape].load(SeqCst)
    }

    /// The oldest version that an access which starts now may see.
    pub fn floor(&self, shape: usize) -> u64 {
        self.settled[shape].load(SeqCst)
    }

    pub(super) fn armed(&self, point: usize) -> &AtomicU64 {
        &self.armed[point % self.armed.len()]
    }

    /// Moves every map, constant and method and the prototype, and gives the visitor that says
    /// where to.
    pub fn collect(&self) -> impl Fn(Reference) -> Verdict {
        self.collections.fetch_add(1, SeqCst);
        self.methods.collect();
        for object in &self.objects {
            object.map.store(self.map(object.shape()).0, SeqCst);
        }
        |reference: Reference| match reference {
            Reference::Map(map) => Verdict::Move(self.map(shape_of(map)).0),
            Reference::Word(word) => Verdict::Move(self.map(shape_of(Map(word))).0),
            Reference::Holder(_) => Verdict::Move(self.holder()),
            Reference::Constant(word) if word >= CONSTANT => {
                Verdict::Move(CONSTANT | self.age() << AGE | word & ((1 << AGE) - 1))
            }
            Reference::Target(address) => Verdict::Move(self.methods.moved(address) as u64),
            _ => Verdict::Keep,
        }
    }

    /// Which of its holder's slots `key` is in.
    pub fn slot(shape: usize, key: u64, version: u64) -> usize {
        match key {
            ROVING => (shape + version as usize) % SHAPES,
            SPILT => SHAPES + shape,
            SCATTERED => shape % 2 * SHAPES + shape,
            ELEMENT => 2 * SHAPES + 3,
            _ => shape,
        }
    }

    /// The key that `key` stands for in this version.
    fn meaning(&self, shape: usize, key: u64, version: u64) -> u64 {
        let turn = shape + version as usize;
        match key {
            VARIED if !self.is_immediate(shape) => [ROVING, SPILT, METHOD, INHERITED][turn % 4],
            VARIED | OF_CLASS => [METHOD, INHERITED][turn % 2],
            _ => key,
        }
    }

    /// Its low 16 bits are left for a method to add its number to.
    fn constant(&self, shape: usize, version: u64) -> u64 {
        CONSTANT | self.age() << AGE | version << 20 | (shape as u64) << 16
    }

    /// The tag of the case with this constant or callee: the low bits of its version and shape.
    pub(super) fn tag_of(constant: u64) -> u8 {
        (constant >> 16) as u8
    }

    pub(super) fn value(&self, object: &Object, key: u64, version: u64) -> u64 {
        match self.meaning(object.shape(), key, version) {
            METHOD | GUARDED => self.constant(object.shape(), version),
            LENGTH => u64::from(self.value(object, FIELD, version) as u32) << 1 | 1,
            key => self.field(object, key, version).load(SeqCst),
        }
    }

    pub(super) fn field<'a>(&'a self, object: &'a Object, key: u64, version: u64) -> &'a AtomicU64 {
        let holder = if key == INHERITED { self.prototype() } else { object };
        &holder.slots[Self::slot(object.shape(), key, version)]
    }

    pub(super) fn target(&self, shape: usize, key: u64) -> Target {
        let version = self.version(shape);
        let callee = if key == BOUND { self.constant(shape, version) } else { 0 };
        Target::new(self.methods.address(shape, version)).with_callee(callee)
    }

    pub fn case(&self, shape: usize, key: u64) -> Case {
        let version = self.version(shape);
        let meaning = self.meaning(shape, key, version);
        let at = Heap::slot(shape, meaning, version);
        let slot = match at.checked_sub(SHAPES) {
            Some(index) => Slot::OutOfLine(index as u32),
            None => Slot::InObject(32 + 8 * at as i64),
        };
        let action = match meaning {
            INHERITED => Action::Inherited { holder: self.holder(), slot },
            METHOD | GUARDED => Action::Constant(self.constant(shape, version)),
            SEND | BOUND => Action::Call(self.target(shape, key)),
            GETTER => Action::Accessor(0),
            ACCESSOR => Action::Accessor(shape as u64 + 1),
            UNCACHEABLE => Action::Uncacheable("the test says so"),
            _ if self.is_immediate(shape) => Action::Uncacheable("an immediate has no slots"),
            ELEMENT => Action::Element,
            LENGTH => Action::Field(Slot::Narrow(32 + 8 * at as i64)),
            _ => Action::Field(slot),
        };
        let case = Case::new(action).with_tag(match action {
            Action::Constant(word) => Self::tag_of(word),
            Action::Call(target) => Self::tag_of(target.callee()),
            _ => 0,
        });
        let validity = Validity(shape as u64);
        match key {
            ROVING | METHOD | VARIED | OF_CLASS | SEND | BOUND => case.valid_while(validity),
            GUARDED => {
                let word = self.versions[shape].as_ptr() as usize;
                case.guarded_by(SecondGuard::at(word, Width::Bits32, version))
            }
            FIELD_CALL | GETTER if !matches!(action, Action::Uncacheable(_)) => {
                case.calling(self.methods.address(shape, version)).valid_while(validity)
            }
            _ => case,
        }
    }

    /// Whether a load that started when the [floor](Self::floor) was `floor` may give `loaded`.
    pub fn allows(&self, object: &Object, key: u64, floor: u64, loaded: u64) -> bool {
        let latest = self.version(object.shape());
        (floor..=latest).any(|version| self.value(object, key, version) == loaded)
    }

    /// As `allows`, for the address of a field.
    pub fn allows_address(&self, object: &Object, key: u64, floor: u64, address: u64) -> bool {
        let latest = self.version(object.shape());
        (floor..=latest).any(|version| self.field(object, key, version).as_ptr() as u64 == address)
    }

    /// As `allows`, for a call that started when the methods' [floor](Methods::floor) was `tier`.
    pub fn allows_call(&self, shape: usize, key: u64, [floor, tier]: [u64; 2], got: u64) -> bool {
        (floor..=self.version(shape)).any(|version| {
            let callee = if key == BOUND { self.constant(shape, version) } else { 0 };
            self.methods.allows(shape, version, tier, got.wrapping_sub(callee))
        })
    }
}
