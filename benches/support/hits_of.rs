//! Many monomorphic sites whose inline case is of one sort, and hand-written code that does the same.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynamicLabel, DynasmApi, DynasmLabelApi, VecAssembler, dynasm};
use icpatch::Register::{RAX, RBX, RDI, RSI};
use icpatch::{Access, Action, Cache, Case, Form, Host, Immediate, Key, Layout, Lookup, Map};
use icpatch::{Call, Narrow, SecondGuard, Width};
use icpatch::{MapWord, Mode, Name, Options, Position, Room, Sites, Slot, Storage, Tag, Target};

use super::ours::BenchMode;
use super::workload::{Flow, frame, offset};

const METHODS: usize = 64;
const METHOD_SIZE: usize = 16;
/// The words of an object that point to its further fields, and to its vtable.
const SPILL: usize = 16;
const VTABLE: usize = 17;
/// The offset of a length, beside the map.
const LENGTH: i32 = 4;

static VERSION: u32 = 0x5eed;

const UNTAGGED: Layout =
    Layout::new(Tag::none(), MapWord::bits32(0, 0)).out_of_line(Storage::at(8 * SPILL as i32));
const LENGTHS: Layout = UNTAGGED.narrow(Narrow::new(1, 1));
const TAGGED: Layout = Layout::new(Tag::low_bits(1, 0), MapWord::bits32(0, 0))
    .immediate(Immediate::low_bits(1, 1), Map(2));

type Asm = VecAssembler<X64Relocation>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    Field,
    Constant,
    OutOfLine,
    Inherited,
    /// Each site adds a property, and leaves the map that the next one expects.
    Transition,
    Global,
    /// A call in a VM whose every value is an object.
    UntaggedSend,
    /// Calls in a VM that has small integers.
    ObjectSend,
    IntegerSend,
    /// A getter that is called directly.
    Getter,
    /// A direct call, with the function that is in a field as its callee.
    FieldCall,
    /// A 32-bit field, as a small integer.
    Length,
    /// A constant, while a version at a fixed address is unchanged.
    SecondGuard,
}

/// Who wrote a site.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Icpatch,
    /// The fewest instructions that do the same, with their operands known.
    Hand,
    Vtable,
    /// A hand-written data cache: a map and a target for each site, in a dense array.
    HandCache,
}

#[repr(align(64))]
struct Words([AtomicU64; 18]);

impl Words {
    fn new(first: u64) -> Box<Self> {
        Box::new(Self(std::array::from_fn(|at| (first + 1000 * at as u64).into())))
    }

    fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }
}

/// Site `i` has the name `i`.
struct Vm {
    sort: Sort,
    object: Box<Words>,
    /// The object's further fields, and its prototype.
    other: Box<Words>,
    methods: AtomicUsize,
    misses: AtomicU64,
}

/// Which word of an object the field `name` is.
fn word_of(name: u64) -> usize {
    offset(1, name) as usize / 8
}

/// Neighbouring sites call methods that have nothing to do with each other.
fn method_of(name: u64) -> usize {
    fastrand::Rng::with_seed(name).usize(..METHODS)
}

impl Vm {
    /// What the site `name` gives.
    fn value(&self, name: u64) -> u64 {
        match self.sort {
            Sort::Field => self.object.0[word_of(name)].load(Relaxed),
            Sort::OutOfLine | Sort::Inherited => self.other.0[word_of(name)].load(Relaxed),
            Sort::Constant | Sort::Global | Sort::SecondGuard => 1 << 40 | name,
            Sort::Length => 1,
            Sort::Getter | Sort::FieldCall => method_of(name) as u64,
            Sort::Transition => self.object.address(),
            Sort::UntaggedSend | Sort::ObjectSend | Sort::IntegerSend => method_of(name) as u64,
        }
    }

    fn target(&self, name: u64) -> Target {
        let callee = if self.sort == Sort::FieldCall {
            self.object.0[word_of(name)].load(Relaxed)
        } else {
            0
        };
        Target::new(self.methods.load(Relaxed) + METHOD_SIZE * method_of(name)).with_callee(callee)
    }
}

// SAFETY: the only object is `object`, and its map says how many sites have added to it.
unsafe impl<M: Mode> Host<M> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        self.misses.fetch_add(1, Relaxed);
        let Key::Name(Name(name)) = lookup.key() else { unreachable!() };
        let slot = Slot::InObject(8 * word_of(name) as i64);
        let case = Case::new(match self.sort {
            Sort::Field | Sort::FieldCall => Action::Field(slot),
            Sort::Getter => Action::Accessor(1 << 40 | name),
            Sort::Length => Action::Field(Slot::Narrow(LENGTH.into())),
            Sort::OutOfLine => Action::Field(Slot::OutOfLine(word_of(name) as u32)),
            Sort::Inherited => Action::Inherited { holder: self.other.address(), slot },
            Sort::Constant | Sort::Global | Sort::SecondGuard => Action::Constant(self.value(name)),
            Sort::Transition => Action::Transition { slot, map: Map(lookup.map().0 + 1) },
            Sort::UntaggedSend | Sort::ObjectSend | Sort::IntegerSend => {
                Action::Call(self.target(name))
            }
        });
        let version = SecondGuard::at(&raw const VERSION as usize, Width::Bits32, VERSION.into());
        match self.sort {
            Sort::Getter | Sort::FieldCall => case.calling(self.target(name).address()),
            Sort::SecondGuard => case.guarded_by(version),
            _ => case,
        }
    }

    fn call(&self, _: &Cache<Self, M>, call: &Call) -> u64 {
        self.misses.fetch_add(1, Relaxed);
        self.value(call.accessor() - (1 << 40))
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access) -> u64 {
        self.misses.fetch_add(1, Relaxed);
        if let Some(value) = access.value() {
            self.object.0[word_of(access.key_word())].store(value, Relaxed);
            self.object.0[0].fetch_add(1, Relaxed);
        }
        self.value(access.key_word())
    }

    fn resolve(&self, _: &Cache<Self, M>, access: &Access) -> Target {
        self.misses.fetch_add(1, Relaxed);
        self.target(access.key_word())
    }
}

fn form(sort: Sort) -> Form {
    match sort {
        Sort::Field => Form::load(RDI, RAX),
        Sort::Constant => Form::load(RDI, RAX).room_for(Room::Constant),
        Sort::OutOfLine => Form::load(RDI, RAX).room_for(Room::OutOfLine),
        Sort::Inherited => Form::load(RDI, RAX).room_for(Room::Inherited),
        Sort::Transition => Form::store(RDI, RBX).room_for(Room::Transition),
        Sort::Global => Form::global(RAX),
        Sort::UntaggedSend | Sort::ObjectSend | Sort::IntegerSend => Form::call(RDI),
        Sort::Getter => Form::load(RDI, RAX).calls_accessors().room_for(Room::Accessor),
        Sort::FieldCall => Form::call(RDI).callee(RSI).room_for(Room::Field),
        Sort::Length => Form::load(RDI, RAX).room_for(Room::Narrow),
        Sort::SecondGuard => Form::load(RDI, RAX).room_for(Room::Constant).room_for(Room::Version),
    }
}

/// A site of someone else's. `rbp` points to the hand-written caches.
fn baseline(asm: &mut Asm, vm: &Vm, by: By, name: u64, [method, slow]: [DynamicLabel; 2]) {
    let (selector, cell) = (8 * method_of(name) as i32, 16 * name as i32);
    if matches!(vm.sort, Sort::Getter | Sort::FieldCall | Sort::Length | Sort::SecondGuard) {
        dynasm!(asm; .arch x64; cmp DWORD [rdi], DWORD 1; jne =>slow);
    }
    match (by, vm.sort) {
        (By::Hand, Sort::Getter) => dynasm!(asm; .arch x64; call =>method),
        (By::Hand, Sort::FieldCall) => {
            dynasm!(asm; .arch x64; mov rsi, [rdi + 8 * word_of(name) as i32]; call =>method)
        }
        (By::Hand, Sort::Length) => {
            dynasm!(asm; .arch x64; mov eax, [BYTE rdi + LENGTH as i8]; lea rax, [BYTE rax + rax + 1])
        }
        (By::Hand, Sort::SecondGuard) => dynasm!(asm
            ; .arch x64
            ; mov r11, QWORD &raw const VERSION as i64
            ; cmp DWORD [r11], DWORD VERSION as i32
            ; jne =>slow
            ; mov rax, QWORD vm.value(name) as i64
        ),
        (By::Hand, Sort::Global) => dynasm!(asm; .arch x64; mov rax, QWORD vm.value(name) as i64),
        (By::Hand, Sort::IntegerSend) => {
            dynasm!(asm; .arch x64; test dil, 1; jz =>slow; call =>method)
        }
        (By::Hand, Sort::ObjectSend) => {
            dynasm!(asm; .arch x64; test dil, 1; jnz =>slow; cmp DWORD [rdi], DWORD 1; jne =>slow; call =>method)
        }
        (By::Vtable, Sort::UntaggedSend) => {
            dynasm!(asm; .arch x64; mov rax, [rdi + 8 * VTABLE as i32]; call QWORD [rax + selector])
        }
        (By::HandCache, Sort::UntaggedSend) => {
            dynasm!(asm; .arch x64; mov ecx, [rbp + cell]; cmp ecx, [rdi]; jne =>slow; call QWORD [rbp + cell + 8])
        }
        _ => unreachable!("there is no such baseline"),
    }
}

/// Runs `count` warm sites once each, and checks the sum of their results. Every side's code is in
/// a cache's memory, after its own copy of the methods.
pub fn hits_of<M: BenchMode>(sort: Sort, by: By, count: usize) -> impl FnMut() {
    let (object, other) = (Words::new(1), Words::new(7));
    object.0[SPILL].store(other.address(), Relaxed);
    let vm = Vm { sort, object, other, methods: 0.into(), misses: 0.into() };
    let layout = match sort {
        Sort::ObjectSend | Sort::IntegerSend => TAGGED,
        Sort::Length => LENGTHS,
        _ => UNTAGGED,
    };
    let (cache, leave) = M::host(layout, vm, Options::new());
    let (vm, template) = (cache.host(), cache.template(form(sort)).unwrap());
    let mut cells = vec![[1, 0]; count];

    let (mut asm, mut sites) = (Asm::new(0), Sites::new("sites"));
    let slow = asm.new_dynamic_label();
    let method = |number: usize| {
        let label = asm.new_dynamic_label();
        dynasm!(asm; .arch x64; =>label; mov eax, number as i32; ret; .align METHOD_SIZE);
        label
    };
    let methods: Vec<_> = (0..METHODS).map(method).collect();
    frame::enter(&mut asm);
    dynasm!(asm; .arch x64; mov rbp, QWORD cells.as_ptr() as i64);
    for name in 0..count as u64 {
        if by == By::Icpatch {
            asm.extend(template.padding(asm.offset().0));
            sites.add(asm.offset().0, &template, Name(name), Position::default());
            asm.extend(template.bytes());
        } else {
            baseline(&mut asm, vm, by, name, [methods[method_of(name)], slow]);
        }
        frame::after_site(&mut asm, Flow::Sum);
    }
    frame::leave(&mut asm, Flow::Sum);
    dynasm!(asm; .arch x64; =>slow; ud2);
    let start = cache.install(asm.finalize().unwrap(), sites).unwrap().address();

    vm.methods.store(start, Relaxed);
    let vtable: Vec<_> = (0..METHODS).map(|number| start + METHOD_SIZE * number).collect();
    vm.object.0[VTABLE].store(vtable.as_ptr() as u64, Relaxed);
    (0..).zip(&mut cells).for_each(|(name, cell)| cell[1] = vm.target(name).address());
    let receiver = if sort == Sort::IntegerSend { 43 } else { vm.object.address() };
    let expected: u64 = (0..count as u64).map(|name| vm.value(name)).sum();
    let last_map = 1 + if sort == Sort::Transition { count as u64 } else { 0 };
    // SAFETY: `frame` makes a System V function, and the closure keeps its cache and its data.
    let code: extern "C" fn(u64) -> u64 =
        unsafe { std::mem::transmute(start + METHODS * METHOD_SIZE) };
    let run = move |vm: &Vm| {
        vm.object.0[0].store(1, Relaxed);
        assert_eq!([code(receiver), vm.object.0[0].load(Relaxed)], [expected, last_map]);
    };
    (0..3).for_each(|_| run(vm));
    let misses = vm.misses.load(Relaxed);
    move || {
        let _keep = (&cells, &vtable, &leave);
        run(cache.host());
        assert_eq!(cache.host().misses.load(Relaxed), misses, "a warm site missed");
    }
}
