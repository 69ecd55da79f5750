//! Accesses that go to the VM, beside calling the VM directly; and the same on two threads.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynamicLabel, DynasmApi, DynasmLabelApi, VecAssembler, dynasm};
use icpatch::Register::{R8, R9, RAX, RBX, RCX, RDI, RDX, RSI};
use icpatch::{Access, Action, Block, Cache, Call, Case, Exclusive, Form, Host, IndexKey, Key};
use icpatch::{Layout, Lookup, Map, Mode, Name, Options, Position, Room, Shared, Sites, Slot};
use icpatch::{State, Storage, Width};
use rustc_hash::FxHashMap;

use super::ours::{BenchMode, MAP32};
use super::workload::{Flow, frame};

pub const SITES: usize = 128;
/// Site `i` asks for the key `key(i)`, and there are this many keys.
const KEYS: usize = 16;

/// The maps below these have a field.
const DICTIONARY: u64 = 100;
const ACCESSORS: u64 = 101;
const EMPTY_ARRAY: u64 = 102;
const UNFINISHED: u64 = 103;
const FINISHED: u64 = 104;

const LAYOUT: Layout = MAP32
    .elements(Storage::at(8).length(Block::Object, 16, Width::Bits64), IndexKey::low_bits(1, 1, 1));

/// Why an access goes to the VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The receiver is a dictionary, at a site that has learnt this many other maps.
    Dictionary(u64),
    Getter,
    OutOfBounds,
    /// The store adds a property.
    Addition,
}

/// Apart from other threads' objects.
#[repr(C, align(128))]
struct Object {
    map: u64,
    field: u64,
    length: u64,
    properties: FxHashMap<u64, u64>,
}

type Asm = VecAssembler<X64Relocation>;
type Code = extern "C" fn(&mut Object) -> u64;

fn key(site: usize) -> u64 {
    0x1001 + 16 * (site % KEYS) as u64
}

impl Object {
    fn new(map: u64) -> Self {
        let properties = (0..KEYS).map(|site| (key(site), site as u64)).collect();
        Self { map, field: 0, length: 0, properties }
    }
}

/// The VM's own access.
#[inline(never)]
extern "C" fn get(object: &Object, key: u64) -> u64 {
    object.properties.get(&key).copied().unwrap_or(0)
}

struct Vm;

// SAFETY: every receiver is an `Object`, and each case depends on its map alone.
unsafe impl<M: Mode> Host<M> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        Case::new(match (lookup.map().0, lookup.key()) {
            (DICTIONARY, _) => Action::Uncacheable("a dictionary"),
            (ACCESSORS, Key::Name(name)) => Action::Accessor(name.0),
            (EMPTY_ARRAY, _) => Action::Element,
            (UNFINISHED, _) => Action::Transition { slot: Slot::InObject(8), map: Map(FINISHED) },
            _ => Action::Field(Slot::InObject(8)),
        })
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access) -> u64 {
        // SAFETY: as above, and it is this thread's.
        let object = unsafe { &mut *(access.receiver() as *mut Object) };
        match access.value() {
            Some(value) => (object.field, object.map) = (value, FINISHED),
            None => return get(object, access.key_word()),
        }
        0
    }

    fn call(&self, _: &Cache<Self, M>, call: &Call) -> u64 {
        // SAFETY: as above.
        get(unsafe { &*(call.receiver() as *const Object) }, call.accessor())
    }
}

/// What the VM has told its sites.
#[derive(Clone, Copy)]
pub struct Told {
    pub form: fn(Form) -> Form,
    /// Each has the direct call as its fallback.
    pub fallback: bool,
}

/// What a VM says whose alternative is a call.
pub fn like_a_call(form: Form) -> Form {
    form.clobbers([RAX, RCX, RDX, RSI, RDI, R8, R9]).clobbers_vectors()
}

/// A function of `SITES` accesses: at sites of the `shaped` form, or with none by calls of `get`.
/// `finish` hears where each site ends.
fn compile<M: Mode>(
    cache: &Cache<Vm, M>,
    cause: Cause,
    shaped: Option<fn(Form) -> Form>,
    finish: impl FnOnce(&mut Asm, &mut Sites<M>, &[DynamicLabel]),
) -> Code {
    let form = match cause {
        Cause::Dictionary(_) | Cause::Getter => Form::load(RDI, RAX),
        Cause::OutOfBounds => Form::keyed_load(RDI, RSI, RAX),
        Cause::Addition => Form::store(RDI, RBX).room_for(Room::Transition),
    };
    let template = shaped.map(|shaped| cache.template(shaped(form)).unwrap());
    let (mut asm, mut sites) = (Asm::new(0), Sites::new("uncached"));
    let ends: Vec<DynamicLabel> = (0..SITES).map(|_| asm.new_dynamic_label()).collect();
    frame::enter(&mut asm);
    dynasm!(asm; .arch x64; mov rbp, QWORD get as *const () as i64);
    for (site, &end) in ends.iter().enumerate() {
        dynasm!(asm; .arch x64; mov rdi, rbx);
        if cause == Cause::Addition {
            dynasm!(asm; .arch x64; mov DWORD [rdi], UNFINISHED as i32);
        } else if cause == Cause::OutOfBounds || template.is_none() {
            dynasm!(asm; .arch x64; mov esi, key(site) as i32);
        }
        if let Some(template) = &template {
            asm.extend(template.padding(asm.offset().0));
            sites.add(asm.offset().0, template, Name(key(site)), Position::default());
            asm.extend(template.bytes());
        } else {
            dynasm!(asm; .arch x64; call rbp);
        }
        dynasm!(asm; .arch x64; =>end);
        if cause == Cause::Addition {
            dynasm!(asm; .arch x64; mov eax, [rbx]);
        }
        frame::after_site(&mut asm, Flow::Sum);
    }
    frame::leave(&mut asm, Flow::Sum);
    finish(&mut asm, &mut sites, &ends);
    let function = cache.install(asm.finalize().unwrap(), sites).unwrap();
    // SAFETY: `frame` makes a System V function, and each caller keeps the cache while it runs it.
    let code: Code = unsafe { function.as_fn() };
    if let (Cause::Dictionary(maps), Some(_)) = (cause, shaped) {
        (0..100).for_each(|_| (1..=maps).for_each(|map| _ = code(&mut Object::new(map))));
        let state = if maps == 1 { State::Monomorphic } else { State::Megamorphic };
        assert!(function.sites().iter().all(|&it| cache.feedback(it).unwrap().state == state));
    }
    code
}

/// Runs `code` on an object of its own, and checks the sum.
fn runner(code: Code, cause: Cause) -> impl FnMut() {
    let sum: u64 = (0..SITES).map(|site| (site % KEYS) as u64).sum();
    let (map, sum) = match cause {
        Cause::Dictionary(_) => (DICTIONARY, sum),
        Cause::Getter => (ACCESSORS, sum),
        Cause::OutOfBounds => (EMPTY_ARRAY, sum),
        Cause::Addition => (UNFINISHED, FINISHED * SITES as u64),
    };
    let mut object = Box::new(Object::new(map));
    let mut run = move || assert_eq!(code(&mut object), sum);
    (0..30_000).for_each(|_| run());
    run
}

/// `SITES` accesses, with the default policy.
pub fn accesses(cause: Cause, told: Option<Told>) -> impl FnMut() {
    let (cache, ()) = Exclusive::host(LAYOUT, Vm, Options::new());
    let add_fallbacks = |asm: &mut Asm, sites: &mut Sites, ends: &[DynamicLabel]| {
        for (site, &end) in ends.iter().enumerate().filter(|_| told.is_some_and(|it| it.fallback)) {
            sites.set_fallback(site, asm.offset().0);
            dynasm!(asm; .arch x64; mov esi, key(site) as i32; call rbp; jmp =>end);
        }
    };
    let mut run = runner(compile(&cache, cause, told.map(|it| it.form), add_fallbacks), cause);
    move || {
        let _keep = &cache;
        run();
    }
}

/// Times `threads` threads, each on a core of its own, that all run the same sites `rounds` times.
/// With no `shaped` form they call the VM directly.
pub fn on_threads(
    cause: Cause,
    shaped: Option<fn(Form) -> Form>,
    options: Options,
) -> impl Fn(usize, usize) -> Duration {
    let (cache, leave) = Shared::host(LAYOUT, Vm, options);
    let code: Code = compile(&cache, cause, shaped, |_, _, _| ());
    drop(leave);
    move |threads, rounds| {
        let barrier = Barrier::new(threads);
        let work = |core: usize| {
            pin(core);
            let (thread, mut run) = (cache.register_thread(), runner(code, cause));
            thread.blocking(|| barrier.wait());
            let start = Instant::now();
            for _ in 0..rounds {
                run();
                thread.safepoint();
            }
            (start, Instant::now())
        };
        let spans: Vec<(Instant, Instant)> = std::thread::scope(|scope| {
            let all: Vec<_> = (0..threads).map(|core| scope.spawn(move || work(core))).collect();
            all.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        spans.iter().map(|it| it.1).max().unwrap() - spans.iter().map(|it| it.0).min().unwrap()
    }
}

/// Keeps this thread on the `number`th core that it may use. Left alone, short threads share one.
fn pin(number: usize) {
    // SAFETY: zeros are an empty set, and each call is given its size.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        let mut cores = (0..libc::CPU_SETSIZE as usize).filter(|&it| libc::CPU_ISSET(it, &set));
        let core: usize = cores.nth(number).expect("a core for each thread");
        libc::CPU_ZERO(&mut set);
        libc::CPU_SET(core, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}
