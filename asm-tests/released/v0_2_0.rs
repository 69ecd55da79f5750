//! A VM written against icpatch 0.2.0. Never edit it: if it fails, the library has broken a promise.
//!
//! It asserts only what that release documents, and sets each figure of the policy that it needs.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use icpatch::Register::{RAX, RCX, RDI};
use icpatch::asm::Assembler;
use icpatch::trace::Ring;
use icpatch::{
    Access, Action, Age, Cache, Case, CaseKind, CellSite, EventKind, Form, Function, Host,
    Immediate, InlineCell, Kind, Layout, Lookup, Map, MapWord, Mode, Name, Options, Policy,
    Position, Reference, Room, Sites, Slot, State, Tag, Target, Validity, Verdict,
};

const NAME: Name = Name(1);
const UNCHANGED: Validity = Validity(1);

/// An object is a map and a field. A number has its low bit set.
const LAYOUT: Layout = Layout::new(Tag::low_bits(1, 0), MapWord::bits64(0, 0))
    .immediate(Immediate::low_bits(1, 1), Map(1));
const EMPTY: u64 = 2;
const BOX: u64 = 3;
const DICTIONARY: u64 = 4;

type Method = extern "C" fn(u64) -> u64;

extern "C" fn untag(this: u64) -> u64 {
    this >> 1
}

extern "C" fn unbox(this: u64) -> u64 {
    // SAFETY: only objects have this method.
    unsafe { (*(this as *const [u64; 2]))[1] }
}

extern "C" fn zero(_: u64) -> u64 {
    0
}

struct Vm {
    of_objects: AtomicUsize,
    global: AtomicU64,
    lookups: AtomicU64,
}

impl Vm {
    fn new() -> Self {
        Self { of_objects: (unbox as Method as usize).into(), global: 7.into(), lookups: 0.into() }
    }

    fn method(&self, this: u64) -> Target {
        Target::new(if this & 1 == 1 { untag as Method as usize } else { self.of_objects.load(SeqCst) })
    }
}

// SAFETY: the layout describes every value, and the tests invalidate or retarget what they change.
unsafe impl<M: Mode> Host<M> for Vm {
    const FIXED_LAYOUT: Option<Layout> = Some(LAYOUT);

    fn lookup(&self, lookup: &Lookup) -> Case {
        self.lookups.fetch_add(1, SeqCst);
        let action = match (lookup.kind(), lookup.map().0) {
            (Kind::Call, _) => Action::Call(self.method(lookup.receiver()).with_callee(40)),
            (Kind::Global, _) => Action::Constant(self.global.load(SeqCst)),
            (Kind::PairLoad, _) => Action::Constant(lookup.words().iter().sum()),
            (_, DICTIONARY) => Action::Uncacheable("a dictionary"),
            (_, EMPTY) => Action::Transition { slot: Slot::InObject(8), map: Map(BOX) },
            _ => Action::Field(Slot::InObject(8)),
        };
        Case::new(action).valid_while(UNCHANGED).with_tag(9)
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access) -> u64 {
        match (access.kind(), access.value()) {
            (Kind::Global, _) => self.global.load(SeqCst),
            (Kind::PairLoad, _) => access.words().iter().sum(),
            (_, None) => unbox(access.receiver()),
            (_, Some(value)) => {
                // SAFETY: only objects are stored to.
                unsafe { (access.receiver() as *mut [u64; 2]).write([BOX, value]) };
                value
            }
        }
    }

    fn resolve(&self, _: &Cache<Self, M>, access: &Access) -> Target {
        self.method(access.receiver()).with_callee(40)
    }
}

fn eager() -> Options {
    Options::new().policy(Policy::new().warm_up(0).max_cases(4).back_off_after(4))
}

fn callable<M: Mode>(cache: &Cache<Vm, M>, form: Form) -> Function {
    cache.callable(&cache.template(form).unwrap(), NAME, "f", Position::default()).unwrap()
}

fn check_sends<M: Mode>(cache: &Cache<Vm, M>) {
    let function = callable(cache, Form::call(RDI).callee(RAX).tail().room_for(Room::FarTarget));
    // SAFETY: a tail call has the type of its targets.
    let send: Method = unsafe { function.as_fn() };
    let object = [BOX, 5];
    for _ in 0..10 {
        assert_eq!([send(object.as_ptr() as u64), send(7 << 1 | 1)], [5, 7]);
    }
    assert_eq!(cache.feedback(function.sites()[0]).unwrap().state, State::Polymorphic);
    assert_eq!(cache.return_addresses(function.sites()[0]).unwrap(), None);

    let old = cache.host().of_objects.swap(zero as Method as usize, SeqCst);
    // SAFETY: both are methods.
    unsafe { cache.retarget(old, zero as Method as usize) }.unwrap();
    assert_eq!((send(object.as_ptr() as u64), cache.host().lookups.load(SeqCst)), (0, 2));
}

#[test]
fn sends_reach_objects_and_numbers_and_follow_a_new_callee() {
    check_sends(&Cache::new(LAYOUT, Vm::new(), eager()).unwrap());
    check_sends(&Cache::new(LAYOUT, Vm::new(), eager().own_stubs(0)).unwrap());
    let shared = Cache::shared(LAYOUT, Vm::new(), eager()).unwrap();
    let _thread = shared.register_thread();
    check_sends(&shared);
}

#[test]
fn a_global_follows_an_invalidation_and_a_minor_collection() {
    let cache = Cache::new(LAYOUT, Vm::new(), eager()).unwrap();
    // SAFETY: a callable global takes nothing.
    let get: extern "C" fn() -> u64 = unsafe { callable(&cache, Form::callable(Kind::Global)).as_fn() };
    assert_eq!([get(), get()], [7, 7]);
    cache.host().global.store(8, SeqCst);
    cache.invalidate(UNCHANGED).unwrap();
    assert_eq!([get(), get()], [8, 8]);

    cache.host().global.store(80, SeqCst);
    let promote = |it| (if it == Reference::Constant(8) { Verdict::Move(80) } else { Verdict::Keep }, Age::Old);
    // SAFETY: the global's value has moved, and nothing moves again.
    unsafe { cache.visit_young(promote) }.unwrap();
    assert_eq!((get(), cache.host().lookups.load(SeqCst)), (80, 2));
}

#[test]
fn an_interpreter_runs_its_cells() {
    // SAFETY: one thread has every object.
    let cache = Cache::shared(LAYOUT, Vm::new(), unsafe { eager().one_adder_at_a_time() }).unwrap();
    let _thread = cache.register_thread();
    let cells = [const { InlineCell::new() }; 5];
    let at = |index: usize| cache.at(&cells[index], || CellSite::new(NAME, "f", Position::new(1, 1)));
    for value in 0..10 {
        let mut object = [EMPTY, 0];
        let this = object.as_mut_ptr() as u64;
        // SAFETY: each cell runs as one kind, and stays where it is.
        unsafe {
            assert_eq!(at(0).store_new(this, value).case(), Some(CaseKind::Transition));
            let (field, send) = (at(1).load(this), at(2).call(this));
            assert_eq!((field.value(), field.tag()), (value, 9));
            assert_eq!((send.target().address(), send.target().callee()), (unbox as Method as usize, 40));
            assert_eq!([at(3).global().value(), at(4).pair_load(2, 3).value()], [7, 5]);
        }
    }
    assert_eq!(cache.host().lookups.load(SeqCst), 5);
    // SAFETY: no access is under way.
    unsafe { cache.free_cells(&cells) }.unwrap();
    assert_eq!(cache.site_of(&cells[0]), None);
}

/// A site, and then code that returns 1. Its other way out returns 2.
fn with_exit(cache: &Cache<Vm>, form: Form, set: fn(&mut Sites, usize, usize)) -> (Function, Method) {
    let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
    let site = sites.emit(&mut asm, &cache.template(form).unwrap(), NAME, Position::default());
    asm.bytes(&[0xb8, 1, 0, 0, 0, 0xc3]);
    set(&mut sites, site, asm.offset());
    asm.bytes(&[0xb8, 2, 0, 0, 0, 0xc3]);
    let function = cache.install(asm.finish().unwrap(), sites).unwrap();
    // SAFETY: the code takes a receiver, and returns a number.
    (function.clone(), unsafe { function.as_fn() })
}

#[test]
fn a_point_leaves_once_its_cell_is_invalidated() {
    let cache = Cache::new(LAYOUT, Vm::new(), eager()).unwrap();
    let (function, run) = with_exit(&cache, Form::invalidation_point(), Sites::set_slow_path);
    cache.arm(cache.ticket(), function.sites(), &[UNCHANGED]).unwrap();
    assert_eq!(run(0), 1);
    cache.invalidate(UNCHANGED).unwrap();
    assert_eq!(run(0), 2);
}

#[test]
fn what_cannot_be_cached_goes_to_the_fallback() {
    let cache = Cache::new(LAYOUT, Vm::new(), eager()).unwrap();
    let form = Form::load(RDI, RAX).clobbers([RCX]).clobbers_vectors();
    let (run, dictionary) = (with_exit(&cache, form, Sites::set_fallback).1, [DICTIONARY, 0]);
    assert!((0..10_000).filter(|_| run(dictionary.as_ptr() as u64) == 2).count() > 5_000);
}

#[test]
fn a_script_reaches_the_sinks() {
    let events = Ring::new(10);
    let cache = Cache::new(LAYOUT, Vm::new(), eager().sink(events.clone())).unwrap();
    cache.log_script("a.js", "o.x");
    cache.check_symbols().unwrap();
    let last = events.events().pop().unwrap().kind;
    assert!(matches!(last, EventKind::Script { file, text, .. } if (&*file, &*text) == ("a.js", "o.x")));
}
