//! What a VM can say to make its misses cheap: code of its own to fall back on, and registers that it
//! does not need.

use std::cell::Cell;

use icpatch::Register::{self, EAX, R9, R10, R11, RAX, RCX, RDI, RSI, RSP, XMM0};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction};
use icpatch::{Access, Action, Block, Cache, Case, Error, Form, Function, Host, IndexKey, Key};
use icpatch::{Kind, Layout, Lookup, Map, MapWord, Name, Options, Position, Sites, Slot, State};
use icpatch::{Storage, Tag, Target, Width};
use test_support::{Distance, GENERAL, OwnMemory};

const LAYOUT: Layout = Layout::new(Tag::none(), MapWord::bits32(0, 0))
    .elements(Storage::at(8).length(Block::Object, 16, Width::Bits64), IndexKey::low_bits(1, 1, 1));

/// The maps from the first of these to the second cannot be cached.
const DICTIONARY: u64 = 1000;
const NEW_MAPS: u64 = 100_000;

/// Each way of doing an access gives its own number.
const BY_CASE: u64 = 1;
const BY_HOST: u64 = 2;
const BY_FALLBACK: u64 = 3;

extern "C" fn gives<const NUMBER: u64>() -> u64 {
    NUMBER
}

#[derive(Default)]
struct Vm {
    /// What the last miss could see of the registers, and where it said that it would go on.
    saved: Cell<[bool; GENERAL.len()]>,
    resumes: Cell<usize>,
    lookups: Cell<u64>,
}

impl Vm {
    fn note(&self, access: &Access) {
        let registers = access.registers().unwrap();
        self.saved.set(GENERAL.map(|it| registers.get(it).is_some()));
        self.resumes.set(registers.resume_address());
    }
}

// SAFETY: an object is a map, a field that is also an empty array's pointer, and a length.
unsafe impl Host for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        self.lookups.update(|count| count + 1);
        Case::new(match lookup.key() {
            _ if (DICTIONARY..NEW_MAPS).contains(&lookup.map().0) => {
                Action::Uncacheable("a dictionary")
            }
            _ if lookup.kind().is_call() => {
                Action::Call(Target::new(gives::<BY_CASE> as *const () as _))
            }
            Key::Index => Action::Element,
            _ => Action::Field(Slot::InObject(8)),
        })
    }

    fn perform(&self, _: &Cache<Self>, access: &Access) -> u64 {
        self.note(access);
        BY_HOST
    }

    fn resolve(&self, _: &Cache<Self>, access: &Access) -> Target {
        self.note(access);
        Target::new(gives::<BY_HOST> as *const () as _)
    }
}

struct Rig {
    cache: Cache<Vm>,
    function: Function,
    end_of_site: usize,
}

impl Rig {
    /// A function of one site, which may have a fallback that returns from the function or the call.
    fn new(form: Form, has_fallback: bool, distance: Option<Distance>, options: Options) -> Self {
        let cache = Cache::new(LAYOUT, Vm::default(), options).unwrap();
        let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
        sites.emit(&mut asm, &cache.template(form).unwrap(), Name(2), Position::default());
        let end = asm.offset();
        asm.emit(Instruction::with(Code::Retnq));
        if has_fallback {
            sites.set_fallback(0, asm.offset());
        }
        asm.emit(Instruction::with2(Code::Mov_r32_imm32, EAX, BY_FALLBACK as u32));
        asm.emit(Instruction::with(Code::Retnq));
        let code = asm.finish().unwrap();
        let function = match distance {
            None => cache.install(code, sites),
            Some(distance) => {
                let anchor = cache.install(vec![0xC3], Sites::new("anchor")).unwrap().address();
                let size = code.bytes().len() + sites.tail_size();
                let memory = OwnMemory::new(size, anchor, distance);
                memory.write(memory.address(), code.bytes());
                // SAFETY: the writer keeps the memory mapped.
                unsafe { cache.attach(memory.address()..memory.address() + size, sites, memory) }
            }
        };
        let function = function.unwrap();
        Self { cache, end_of_site: function.address() + end, function }
    }

    /// A keyed site asks for the element 0.
    fn run(&self, map: u64) -> u64 {
        // SAFETY: each form takes its operands as System V passes them.
        let code: extern "C" fn(&[u64; 3], u64) -> u64 = unsafe { self.function.as_fn() };
        code(&[map, BY_CASE, 0], 1)
    }

    /// How many of 10,000 accesses are done by a case, by the host, and by the fallback.
    fn tally(&self, map: impl Fn(u64) -> u64) -> [usize; 3] {
        let mut counts = [0; 3];
        (0..10_000).for_each(|at| counts[self.run(map(at)) as usize - 1] += 1);
        counts
    }
}

/// Gives `check` the length that the site's waits after a failure grow to, give or take a quarter.
fn in_each_place(form: &Form, check: impl Fn(Rig, usize)) {
    for distance in [None, Some(Distance::Near), Some(Distance::Far)] {
        for own_stubs in [0, 256] {
            check(Rig::new(form.clone(), true, distance, Options::new().own_stubs(own_stubs)), 512);
        }
    }
}

#[test]
fn what_cannot_be_cached_falls_back_and_what_can_is_still_learnt() {
    for form in [Form::load(RDI, RAX), Form::call(RDI), Form::call(RDI).tail()] {
        in_each_place(&form, |rig, wait| {
            let [hits, by_host, _] = rig.tally(|_| DICTIONARY);
            assert!(
                hits == 0 && (10..20).contains(&(by_host - 10_000 / wait)),
                "{form:?}: {by_host}"
            );
            // In turn with dictionaries, so that no even wait would ever end on it.
            let mixed = |at: u64| if at.is_multiple_of(2) { 1 } else { DICTIONARY + at };
            (0..wait / 256).for_each(|_| _ = rig.tally(mixed));
            assert_eq!(rig.tally(mixed)[0], 5000, "{form:?}");
        });
    }
}

#[test]
fn a_site_that_learns_never_falls_back() {
    in_each_place(&Form::load(RDI, RAX), |rig, _| {
        assert_eq!(rig.tally(|at| 1 + at % 50), [9999, 1, 0]);
    });
}

#[test]
fn a_failed_check_falls_back_until_the_site_is_cleared() {
    in_each_place(&Form::keyed_load(RDI, RSI, RAX), |rig, _| {
        assert!(rig.tally(|_| 1)[2] > 9900);
        while rig.run(1) == BY_FALLBACK {}
        rig.cache.clear(rig.function.sites()[0]).unwrap();
        assert_eq!(rig.run(1), BY_HOST);
    });
}

#[test]
fn a_site_that_thrashes_waits_in_its_fallback() {
    in_each_place(&Form::load(RDI, RAX), |rig, _| {
        let invalidating = |at: u64| {
            at.is_multiple_of(10).then(|| rig.cache.invalidate_map(Map(1)).unwrap());
            1
        };
        assert!(rig.tally(invalidating)[2] > 9000);
        // The longest wait, that of attached code, is at most five quarters of 16,384 misses.
        (0..3).for_each(|_| _ = rig.tally(|_| 1));
        assert_eq!(rig.tally(|_| 1)[0], 10_000);
    });
}

#[test]
fn a_megamorphic_site_that_only_misses_falls_back_and_recovers() {
    in_each_place(&Form::load(RDI, RAX), |rig, _| {
        let site = rig.function.sites()[0];
        rig.tally(|at| 1 + at % 8);
        (0..8).for_each(|_| _ = rig.tally(|_| DICTIONARY));
        assert!(rig.tally(|_| DICTIONARY)[2] > 9900);
        assert_eq!(rig.tally(|at| 1 + at % 8), [10_000, 0, 0]);
        assert_eq!(rig.cache.feedback(site).unwrap().state, State::Megamorphic);
    });
}

#[test]
fn a_few_thousand_maps_are_learnt_in_two_passes_but_endless_new_ones_fall_back() {
    let rig = Rig::new(Form::load(RDI, RAX), true, None, Options::new());
    let stable = |at| NEW_MAPS + at % 4000;
    rig.tally(stable);
    assert!(rig.tally(stable)[0] > 9900);
    let new = |lap: u64| rig.tally(|at| NEW_MAPS + 10_000 * lap + at);
    assert!([1, 2, 3].map(new)[2][2] > 9000);
}

#[test]
fn a_fallback_outside_the_function_or_at_an_invalidation_point_is_refused() {
    let cache = Cache::new(LAYOUT, Vm::default(), Options::new()).unwrap();
    for (kind, offset) in [(Kind::Load, 1000), (Kind::InvalidationPoint, 0)] {
        let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
        let template = cache.template(Form::callable(kind)).unwrap();
        sites.emit(&mut asm, &template, Name(2), Position::default());
        sites.set_fallback(0, offset);
        let refusal = cache.install(asm.finish().unwrap(), sites);
        assert!(matches!(refusal, Err(Error::InvalidSite { number: 0, .. })), "{kind:?}");
    }
}

#[test]
fn a_miss_says_where_its_site_ends_from_a_routine_too() {
    for (form, own_stubs) in
        [Form::load(RDI, RAX), Form::call(RDI)].iter().flat_map(|it| [(it, 0), (it, 9)])
    {
        let rig = Rig::new(form.clone(), false, None, Options::new().own_stubs(own_stubs));
        for maps in [1, 3, 8] {
            rig.tally(|at| 1 + at % maps);
            rig.cache.host().resumes.take();
            assert_eq!(
                (rig.run(DICTIONARY), rig.cache.host().resumes.get()),
                (BY_HOST, rig.end_of_site)
            );
        }
    }
}

#[test]
fn a_miss_does_not_save_what_the_form_gives_up_but_for_its_operands() {
    let form = Form::load(RDI, RAX).clobbers([RAX, RCX, RDI, R9]);
    let rig = Rig::new(form.clone(), false, None, Options::new());
    assert_eq!(rig.run(DICTIONARY), BY_HOST);
    assert_eq!(rig.cache.host().saved.get(), GENERAL.map(|it| ![RCX, R9].contains(&it)));
    assert_eq!(rig.cache.template(form).unwrap().clobbers(), [RAX, R10, R11, RCX, RDI, R9]);
    for register in [RSP, EAX, XMM0, Register::None] {
        let refusal = rig.cache.template(Form::load(RDI, RAX).clobbers([register]));
        assert!(matches!(refusal, Err(Error::InvalidForm(_))), "{register:?}");
    }
}
