//! The smallest VM that can bring about any case: each object carries its own.
//!
//! The VMs of `test_support` work a case out from their heaps, and choose their own map words. Here
//! a test picks both, so it can give a case that no heap would, and the fixtures can pin the words.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use icpatch::{
    Access, Block, Cache, Call, Case, CellSite, Form, Function, Host, IndexKey, Kind, Layout,
};
use icpatch::{
    InlineCell, Lookup, MapWord, Mode, Name, Options, Position, Slot, Source, Storage, Tag, Width,
};

/// Maps are too large for a double, so a JSON reader that rounds them is caught.
pub const MAP_BASE: u64 = 0xfedc_ba98_7654_3200;

/// The offsets of [`Object::fields`].
pub const FIELDS: [Slot; 2] = [Slot::InObject(24), Slot::InObject(32)];

/// The key of element 0. An index is odd, and a name is even.
pub const INDEX_0: u64 = 1;

pub const LAYOUT: Layout = Layout::new(Tag::none().nonzero(), MapWord::bits64(0, 0))
    .out_of_line(Storage::at(8))
    .elements(Storage::at(8).length(Block::Object, 16, Width::Bits64), IndexKey::low_bits(1, 1, 1));

#[repr(C)]
pub struct Object {
    map: AtomicU64,
    /// Both the out-of-line fields and the elements.
    outside: Box<AtomicU64>,
    length: u64,
    fields: [AtomicU64; 2],
    case: Case,
}

impl Object {
    /// An object of map number `map`. Its fields hold 1000 times that, plus 1, 2 and 3.
    pub fn new(map: u64, case: Case) -> Self {
        let field = |number: u64| AtomicU64::new(map * 1000 + number);
        let (outside, fields) = (Box::new(field(3)), [field(1), field(2)]);
        Self { map: (MAP_BASE + map).into(), outside, length: 1, fields, case }
    }

    /// An object whose property is its first field.
    pub fn plain(map: u64) -> Self {
        Self::new(map, Case::field(FIELDS[0]))
    }

    pub fn word(&self) -> u64 {
        std::ptr::from_ref(self) as u64
    }

    /// All that a store can change.
    pub fn contents(&self) -> [u64; 4] {
        [&self.map, &self.fields[0], &self.fields[1], &self.outside].map(|word| word.load(Relaxed))
    }
}

/// What the slow path gives.
pub const SLOW: u64 = 77;

#[derive(Default)]
pub struct Vm {
    /// The text of every name, if it is not to be `x`.
    pub name: Option<&'static str>,
    /// Runs in the slow path, and in accessors.
    pub hook: Option<fn()>,
    /// How often the cache has asked for anything but a name.
    pub calls: AtomicU64,
}

impl Vm {
    fn run(&self, result: u64) -> u64 {
        self.calls.fetch_add(1, Relaxed);
        self.hook.inspect(|hook| hook());
        result
    }
}

// SAFETY: every receiver is 0 or an `Object`, and the tests give one case to each map of a site.
unsafe impl<M: Mode> Host<M> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        self.calls.fetch_add(1, Relaxed);
        // SAFETY: the receiver is an object.
        unsafe { &*(lookup.receiver() as *const Object) }.case.clone()
    }

    fn perform(&self, _: &Cache<Self, M>, _: &Access<'_>) -> u64 {
        self.run(SLOW)
    }

    fn call(&self, _: &Cache<Self, M>, call: &Call<'_>) -> u64 {
        self.run(call.accessor())
    }

    fn name(&self, _: Name) -> String {
        self.name.unwrap_or("x").to_owned()
    }

    fn describe_map(&self, _: icpatch::Map) -> Option<String> {
        self.name.map(str::to_owned)
    }
}

pub fn cache(options: Options) -> Cache<Vm> {
    Cache::new(LAYOUT, Vm::default(), options).unwrap()
}

/// A function that is one site, at 2:5 in `tour.js`.
pub fn stub<M: Mode>(cache: &Cache<Vm, M>, form: Form, function: &str) -> Function {
    let source = Source::new(function).at("tour.js", Position::new(1, 1));
    cache.callable(&cache.template(form).unwrap(), Name(2), source, Position::new(2, 5)).unwrap()
}

pub fn load_stub<M: Mode>(cache: &Cache<Vm, M>, function: &str) -> Function {
    stub(cache, Form::callable(Kind::Load), function)
}

/// Runs a System V function of `_cache` on an object, or on a value that is none.
pub fn enter<M: Mode>(
    _cache: &Cache<Vm, M>,
    function: &Function,
    receiver: Option<&Object>,
    operands: [u64; 2],
) -> u64 {
    // SAFETY: the cache is alive, and the tests' functions take at most these three words.
    let code: extern "C-unwind" fn(u64, u64, u64) -> u64 = unsafe { function.as_fn() };
    code(receiver.map_or(0, Object::word), operands[0], operands[1])
}

pub fn load<M: Mode>(cache: &Cache<Vm, M>, function: &Function, receiver: &Object) -> u64 {
    enter(cache, function, Some(receiver), [0, 0])
}

/// Loads through a cell of `cache`, which says that it is in `source`.
pub fn load_in_cell<M: Mode>(
    cache: &Cache<Vm, M>,
    cell: &InlineCell,
    source: impl Into<Source>,
    receiver: &Object,
) -> u64 {
    let site = || CellSite::new(Name(2), source, Position::default());
    // SAFETY: the tests' cells are in this cache's tables, and they register their threads.
    unsafe { cache.at(cell, site).load(receiver.word()) }.value()
}
