//! The runtime's side of icpatch: the layout, the host, invalidation, collection and tracing.
//! `calls.rs` chooses the targets of calls, and `compile/site.rs` is the compiler's side.

use std::cell::Cell;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use icpatch::symbols::Symbols;
use icpatch::trace::{JsonLines, LogFile, Probe, Text, TypeProfile, V8Log};
use icpatch::{
    Access, Action, Block, Cache, Call, Case, Host, Immediate, IndexKey, InlineCell, Key, Kind,
    Layout, Lookup, Map, MapWord, Name, Narrow, Options, Reference, Slot, Storage, Strategy, Tag,
    Target, Validity, Verdict, Width,
};

use super::calls::Signature;
use super::heap::Moves;
use super::helpers;
use super::maps::{ACCESSOR, HAS_SETTER, LENGTH, Location, PLAIN, Property, Sharing, WRITABLE};
use super::object::Found;
use super::operators::type_name;
use super::value::{ARRAY_LENGTH, ELEMENTS, SPILL, Type, Value, bytes};
use super::vm::{Static, Vm};

/// The objects of `value.rs`, in the library's terms. A block's header starts with its size.
const LAYOUT: Layout = Layout::new(Tag::nan_box(16, 0), MapWord::bits32(0, NO_MAP))
    .out_of_line(
        Storage::at(bytes(SPILL)).start(8).length(Block::FirstHop, 0, Width::Bits32).nullable(),
    )
    .elements(
        Storage::at(bytes(ELEMENTS))
            .start(8)
            .length(Block::Object, bytes(ARRAY_LENGTH), Width::Bits32)
            .capacity(Block::FirstHop, 0, Width::Bits32)
            .hole_reads_as(Value::HOLE.0, Value::UNDEFINED.0),
        IndexKey::nan_box((Value::INT_TAG >> 32) as u32),
    )
    .narrow(Narrow::new(0, Value::INT_TAG))
    .immediate(Immediate::range(Value::INT_TAG.wrapping_neg(), u64::MAX), NUMBER_MAP);

/// The map that no object has.
pub const NO_MAP: u32 = u32::MAX;

/// The compiler has one pass, and cannot count a function's cells first. So functions share tables.
const CELLS_PER_TABLE: usize = 128;

/// The map of integers and doubles. It is not in the map space.
const NUMBER_MAP: Map = Map(u32::MAX as u64 - 1);

/// Stands for "no prototype has been given another prototype". A cell that is a name, which never
/// moves, stands for "no prototype has changed its property of this name". One that is the index of
/// a global stands for "it has kept its value".
const CHAINS: Validity = Validity(0);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Sites in the code, which icpatch patches
    Patch,
    /// Cells, which the code tests inline
    Data,
    /// A full lookup for every access
    Off,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Memory {
    Auto,
    Dual,
    Protect,
}

#[derive(clap::Args)]
pub struct Flags {
    /// How properties are accessed
    #[arg(long, value_name = "MODE", default_value = "patch")]
    ic: Mode,
    /// How code is made writable. A JIT needs executable memory, so there is no `data`
    #[arg(long, value_name = "STRATEGY", default_value = "auto")]
    memory: Memory,
    /// Print each patch attempt and change of state to standard error
    #[arg(long)]
    trace_ic: bool,
    /// Write every event as JSON Lines, for `icpatch report`
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Write a log in V8's format
    #[arg(long, value_name = "FILE")]
    v8_log: Option<PathBuf>,
    /// Print counts and times of misses and patches to standard error
    #[arg(long)]
    runtime_stats: bool,
    /// Print the types of each access's receivers to standard error
    #[arg(long)]
    type_profile: bool,
    /// Name code in /tmp/perf-PID.map
    #[arg(long)]
    perf_map: bool,
    /// Write jit-PID.dump, here or in DIR, for `perf inject --jit`
    #[arg(long, value_name = "DIR")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = ".")]
    jitdump: Option<PathBuf>,
    /// Register code with gdb
    #[arg(long)]
    gdb: bool,
}

impl Flags {
    fn options(&self, script: &Path) -> Result<Options> {
        let mut taken: Vec<PathBuf> = fs::canonicalize(script).into_iter().collect();
        let mut create = |path: &PathBuf| {
            let is_taken = fs::canonicalize(path).is_ok_and(|path| taken.contains(&path));
            ensure!(!is_taken, "{path:?} is the script, or another log");
            let file = LogFile::open(path).with_context(|| format!("cannot create {path:?}"))?;
            taken.extend(fs::canonicalize(path).ok().filter(|path| path.is_file()));
            Ok(file)
        };
        let mut symbols = Symbols::new();
        if self.perf_map {
            symbols = symbols.perf_map();
        }
        if let Some(directory) = &self.jitdump {
            symbols = symbols.jitdump(directory);
        }
        if self.gdb {
            symbols = symbols.gdb();
        }
        let strategy = match self.memory {
            Memory::Auto => Strategy::Auto,
            Memory::Dual => Strategy::Dual,
            Memory::Protect => Strategy::Protect,
        };
        let mut options = Options::new().strategy(strategy).symbols(symbols);
        if self.trace_ic {
            options = options.sink(Text::new(io::stderr()));
        }
        if let Some(path) = &self.events {
            options = options.sink(JsonLines::new(create(path)?)).count_slow_hits(true);
        }
        if let Some(path) = &self.v8_log {
            options = options.sink(V8Log::new(create(path)?));
        }
        Ok(options.runtime_stats(self.runtime_stats))
    }
}

pub struct Caches {
    /// It holds the code in every mode.
    pub cache: Cache<&'static Vm>,
    pub mode: Mode,
    pub profile: Option<TypeProfile>,
    runtime_stats: bool,
    /// What is left of the newest table of cells.
    spare_cells: Cell<&'static [InlineCell]>,
}

impl Caches {
    /// A cold cell. Like the code that tests it, it is never freed.
    pub fn new_cell(&self) -> &'static InlineCell {
        let mut cells = self.spare_cells.get();
        if cells.is_empty() {
            cells = Box::leak(Box::new(self.cache.cell_table(CELLS_PER_TABLE)));
        }
        self.spare_cells.set(&cells[1..]);
        &cells[0]
    }
}

// SAFETY: `LAYOUT` describes every string and object. `Vm::case` says why each case holds, and
// `object.rs` calls the invalidations below. Maps are reused only by a collection, which ends in
// `caches_follow`. Names are the words of interned strings, or signatures, and `lookup` runs no
// JavaScript. No code is ever freed, so targets stay good.
unsafe impl Host for &'static Vm {
    const FIXED_LAYOUT: Option<Layout> = Some(LAYOUT);

    fn lookup(&self, lookup: &Lookup) -> Case {
        let receiver = Value(lookup.receiver());
        let kind = lookup.kind();
        match (kind, lookup.key()) {
            // Only a global that never changes has such a site.
            (Kind::Global, Key::Name(Name(name))) => {
                Case::new(Action::Constant(self.words[self.global(Value(name))].get().0))
            }
            (Kind::GlobalCall, Key::Name(name)) => self.global_case(name.into()),
            // The word is the address of the code, so every closure of a function has one case.
            (Kind::WordCall, _) => Case::new(Action::Call(Target::new(receiver.0 as usize))),
            (Kind::Call, Key::Name(name)) => self.case(receiver, kind, name.into()),
            (_, Key::Index) if receiver.is(Type::Array) => {
                Case::new(if kind.is_store() { Action::Append } else { Action::Element })
            }
            (_, Key::Name(name)) if Value(name.0).is(Type::Name) => {
                self.case(receiver, kind, name.into())
            }
            (_, Key::Index) => Case::uncacheable("the receiver is not an array"),
            _ => Case::uncacheable("the key is not an interned string"),
        }
    }

    fn perform(&self, _: &Cache<Self>, access: &Access) -> u64 {
        let at = access.position();
        // The site in `push` has no place in the script, and fails at that of its caller.
        if let offset @ 1.. = self.source.offset(at.line, at.column) {
            self.position.set(offset);
        }
        let (receiver, key) = (Value(access.receiver()), Value(access.key_word()));
        let value = Value(access.value().unwrap_or_default());
        match access.kind() {
            Kind::Global => return self.words[self.global(key)].get().0,
            Kind::Load => return self.get(receiver, key).0,
            Kind::Store => helpers::store(self, value, receiver, key),
            Kind::KeyedStore => helpers::keyed_store(self, value, receiver, key),
            _ => return helpers::keyed_load(self, receiver, key).0,
        }
        value.0
    }

    fn call(&self, _: &Cache<Self>, call: &Call) -> u64 {
        let (receiver, accessor) = (Value(call.receiver()), Value(call.accessor()));
        let pair = match accessor.as_int() {
            None => accessor,
            Some(word @ 0..) => receiver.word(word as usize).get(),
            Some(word) => receiver.word(SPILL).get().word(-word as usize).get(),
        };
        match call.value() {
            None => self.call_getter(pair, receiver).0,
            Some(value) => self.call_setter(pair, receiver, Value(value)).0,
        }
    }

    fn resolve(&self, _: &Cache<Self>, access: &Access) -> Target {
        match access.kind() {
            Kind::WordCall => Target::new(access.receiver() as usize),
            kind => self.general_target(kind, Name(access.key_word()).into()),
        }
    }

    fn name(&self, name: Name) -> String {
        let Signature { name, .. } = name.into();
        if name.is_object() { "[object]".to_owned() } else { self.to_text(name) }
    }

    fn describe_map(&self, map: Map) -> Option<String> {
        Some(if map == NUMBER_MAP { "number".to_owned() } else { self.describe(map.0 as u32) })
    }
}

impl Vm {
    pub fn open_caches(&'static self, flags: &Flags, script: &Path) -> Result<()> {
        let cache = Cache::new(LAYOUT, self, flags.options(script)?)?;
        let reasons: Vec<String> =
            cache.fallbacks().map(|(s, why)| format!("{s}: {why}")).collect();
        ensure!(
            cache.strategy() != Strategy::Data,
            "no executable memory ({})",
            reasons.join("; ")
        );
        cache.log_script(&self.source.name, &self.source.text);
        if let Err(why) = cache.check_symbols() {
            writeln!(io::stderr(), "warning: {why}")?;
        }
        self.caches.get_or_init(|| Caches {
            cache,
            mode: flags.ic,
            profile: flags.type_profile.then(TypeProfile::new),
            runtime_stats: flags.runtime_stats,
            spare_cells: Cell::default(),
        });
        Ok(())
    }

    #[inline]
    pub fn caches(&self) -> &Caches {
        self.caches.get().expect("the caches are opened first")
    }

    /// What `Vm::get`, `Vm::set` or a call of a method does for every object with the receiver's map.
    fn case(&self, receiver: Value, kind: Kind, signature: Signature) -> Case {
        let (name, is_store) = (signature.name, kind.is_store());
        // A number has no properties but its prototype's.
        let start =
            if receiver.is_pointer() { receiver } else { self.get_static(Static::NumberPrototype) };
        let sharing = self.maps.borrow()[start.map()].sharing;
        let refusal = match (sharing, is_store) {
            _ if self.to_key(name) != name => Some("the key is an index in a string"),
            (Sharing::Dictionary, _) => Some("the receiver is a dictionary"),
            (Sharing::Prototype, true) => Some("a store to a prototype may have to invalidate"),
            (_, true) if receiver.is_string() => Some("a string cannot change"),
            (_, true) if receiver.is(Type::Array) && name == self.length.get() => {
                Some("a store to length resizes the array")
            }
            _ => None,
        };
        if let Some(reason) = refusal {
            return Case::uncacheable(reason);
        }
        let found = self.find(start, name);
        let is_own = found.is_some_and(|found| found.holder == receiver);
        let stubs = self.stubs.get();
        let case = match found {
            // Objects with one map can have different functions in a field.
            Some(found) if kind.is_call() && is_own && !found.property.has(ACCESSOR | LENGTH) => {
                Case::field(self.slot(receiver.map(), found.property)).calling(stubs.value as usize)
            }
            _ if kind.is_call() => Case::new(Action::Call(self.method(receiver, found, signature))),
            Some(Found { property, .. }) if is_store && !property.has(WRITABLE | HAS_SETTER) => {
                Case::uncacheable("the property is read-only")
            }
            Some(found) if found.property.has(ACCESSOR) => {
                let stub = if is_store { stubs.setter } else { stubs.getter };
                Case::new(Action::Accessor(self.accessor(receiver, found).0)).calling(stub as usize)
            }
            Some(Found { property, .. }) if is_own => match self.slot(receiver.map(), property) {
                // `compile/cell.rs` finds a length by this tag.
                slot @ Slot::Narrow(offset) => Case::field(slot).with_tag(offset as u8 / 8),
                slot => Case::field(slot),
            },
            _ if is_store => Case::new(self.addition(receiver.map(), name)),
            Some(found) if found.value().is(Type::Function) => {
                Case::new(Action::Constant(found.value().0))
            }
            Some(Found { holder, property, .. }) => {
                let slot = self.slot(holder.map(), property);
                Case::new(Action::Inherited { holder: holder.0, slot })
            }
            None => Case::new(Action::Absent(Value::UNDEFINED.0)),
        };
        // All but an own property rest on what the prototypes have, or lack.
        if is_own { case } else { case.valid_while(Validity(name.0)).valid_while(CHAINS) }
    }

    fn addition(&self, from: u32, name: Value) -> Action {
        let Some(map) = self.maps.borrow_mut().transition(from, name, PLAIN) else {
            return Action::Uncacheable("the receiver becomes a dictionary");
        };
        let property = self.maps.borrow()[map].properties[&name];
        Action::Transition { slot: self.slot(map, property), map: Map(map.into()) }
    }

    fn slot(&self, map: u32, property: Property) -> Slot {
        match self.maps.borrow()[map].locate(property.slot) {
            Location::Inside(word) if property.has(LENGTH) => Slot::Narrow(bytes(word).into()),
            Location::Inside(word) => Slot::InObject(bytes(word).into()),
            Location::Spill(index) => Slot::OutOfLine(index as u32),
        }
    }

    /// The word of an accessor's case: a prototype's getter and setter. Objects with one map can
    /// each have their own, so then it is the number of a word in the object or, negated, in its spill.
    fn accessor(&self, receiver: Value, Found { holder, property, slot }: Found) -> Value {
        match self.maps.borrow()[holder.map()].locate(property.slot) {
            _ if holder != receiver => slot.get(),
            Location::Inside(word) => Value::int(word as i32),
            Location::Spill(index) => Value::int(-1 - index as i32),
        }
    }

    /// A prototype has gained, lost or redefined a property, or replaced a method.
    pub fn prototype_property_changed(&self, key: Value) {
        self.must(self.caches().cache.invalidate(Validity(key.0)));
    }

    /// A prototype has been given another prototype.
    pub fn prototype_chain_changed(&self) {
        self.must(self.caches().cache.invalidate(CHAINS));
    }

    /// A map that sites may hold has lost or redefined a property, in place.
    pub fn map_changed(&self, map: u32) {
        self.must(self.caches().cache.invalidate_map(Map(map.into())));
    }

    /// Ends a collection. All that the caches hold is weak.
    pub fn caches_follow(&self, moves: &Moves) {
        let verdict = |reference: Reference| {
            let moved: Option<u64> = match reference {
                Reference::Map(NUMBER_MAP) => Some(NUMBER_MAP.0),
                Reference::Map(Map(map)) => moves.map(map as u32).map(u64::from),
                _ => moves.value(Value(reference.word())).map(|value| value.0),
            };
            moved.map_or(Verdict::Clear, Verdict::Move)
        };
        // SAFETY: `moves` says where each thing went, and runs no site.
        self.must(unsafe { self.caches().cache.visit(verdict) });
    }

    /// To go on with a stale case would give wrong values.
    pub fn must(&self, outcome: Result<(), icpatch::Error>) {
        if let Err(error) = outcome {
            self.fail(format!("cannot update the inline caches: {error}"));
        }
    }

    /// A map's class and its properties in order, such as `Point {x, y}`.
    fn describe(&self, map: u32) -> String {
        const MOST_KEYS: usize = 24;
        let map = &self.maps.borrow()[map];
        let class = match map.ty {
            Type::String => return "string".to_owned(),
            _ if map.prototype.is_object() => self.class_name(map.prototype),
            _ => "Object",
        };
        if map.sharing == Sharing::Dictionary {
            return format!("{class} (dictionary)");
        }
        let keys = map.in_order().into_iter().map(|(key, property)| {
            format!("{}{}", if property.has(ACCESSOR) { "get " } else { "" }, self.to_text(key))
        });
        let more = (map.properties.len() > MOST_KEYS).then(|| "...".to_owned());
        format!("{class} {{{}}}", keys.take(MOST_KEYS).chain(more).collect::<Vec<_>>().join(", "))
    }

    /// Prints what the flags asked for, and flushes the logs.
    pub fn close_caches(&self) -> Result<()> {
        let Caches { cache, profile, runtime_stats, .. } = self.caches();
        cache.flush()?;
        if let Some(profile) = profile {
            write!(io::stderr(), "{profile}")?;
        }
        if *runtime_stats {
            write!(io::stderr(), "{}", cache.runtime_stats())?;
        }
        Ok(())
    }
}

/// What generated code calls at a probe.
pub extern "sysv64" fn record_type(vm: &Vm, value: Value, probe: &Probe) {
    match value {
        Value::NULL => probe.record("null"),
        _ if value.is_object() => probe.record(&vm.describe(value.map())),
        _ => probe.record(type_name(value)),
    }
}
