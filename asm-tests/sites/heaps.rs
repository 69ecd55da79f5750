//! The cases of real heaps: their bytes, what is refused, and the names and return addresses of their sites.
//! `asm-tests/model/heaps` runs them in every state.

use std::fmt::Write;
use std::sync::Mutex;

use expect_test::expect_file;
use icpatch::Register::{RAX, RDI, RSI};
use icpatch::Width::{Bits32, Bits64};
use icpatch::{
    Access, Action, Block, Cache, Call, Case, Error, EventKind, Exclusive, Form, Function, Host,
    Kind,
};
use icpatch::{Layout, Lookup, Map, MapWord, Mode, Name, Narrow, Options, Position, Reason, Room};
use icpatch::{SecondGuard, Shared, Sites, Slot, Storage, Tag, Target};
use test_support::{OwnMemory, TestMode, eager, logged};

const PLAIN: Layout = Layout::new(Tag::none(), MapWord::bits32(0, 0)).narrow(Narrow::new(1, 1));
const COUNTED: Storage = Storage::at(8).length(Block::Object, 16, Bits32);
const RET: u8 = 0xC3;

#[derive(Default)]
struct Vm {
    refusals: Mutex<Vec<&'static str>>,
    case: Mutex<Option<Case>>,
}

// SAFETY: a case is either right or never run.
unsafe impl<M: Mode> Host<M> for Vm {
    fn lookup(&self, _: &Lookup) -> Case {
        self.case.lock().unwrap().clone().unwrap()
    }

    fn perform(&self, _: &Cache<Self, M>, _: &Access) -> u64 {
        0
    }

    fn call(&self, _: &Cache<Self, M>, _: &Call) -> u64 {
        0
    }

    fn resolve(&self, _: &Cache<Self, M>, _: &Access) -> Target {
        Target::new(1)
    }

    fn refused(&self, _: &Lookup, _: &Case, why: &'static str) {
        self.refusals.lock().unwrap().push(why);
    }
}

/// A `ret` for sites to call, and then a site at the offset 8.
fn install<M: TestMode>(cache: &Cache<Vm, M>, form: Form) -> Function {
    let (template, mut sites) = (cache.template(form).unwrap(), Sites::new("f"));
    sites.add(8, &template, Name(1), Position::default());
    cache.install([&[RET; 8], template.bytes(), &[RET]].concat(), sites).unwrap()
}

/// Offers a case for the map 7, and gives the reason if it is not then inline.
fn offer<M: TestMode>(cache: &Cache<Vm, M>, function: &Function, case: &Case) -> Option<Reason> {
    // SAFETY: the site never runs.
    unsafe { cache.offer(cache.ticket(), function.sites()[0], Map(7), 0, case) }
        .unwrap()
        .outcome
        .reason()
}

#[test]
fn golden_listings_of_each_case_in_both_modes() {
    fn describe<M: TestMode>(out: &mut String) {
        let (load, store) = (|| Form::load(RDI, RAX), || Form::store(RDI, RSI));
        let (field, spilt) = (Case::field(Slot::InObject(24)), Case::field(Slot::OutOfLine(2)));
        let adding = |slot| Case::new(Action::Transition { slot, map: Map(8) });
        let guarded = |guard| Case::new(Action::Constant(5)).guarded_by(guard);
        let with_guard = |room| load().room_for(Room::Constant).room_for(room);
        let growable =
            PLAIN.only_out_of_line(COUNTED.capacity(Block::Object, 20, Bits32).proven_by_map());
        let pointer = Narrow::new(3, 1 << 40);
        let compressed =
            PLAIN.only_out_of_line(Storage::at(4).compressed(pointer).compressed_pointers(pointer));
        let rows = [
            (
                "a new slot's address",
                PLAIN,
                Form::write_address(RDI, RAX).room_for(Room::Transition),
                adding(Slot::InObject(24)),
            ),
            ("a field that its map proves", growable, load(), spilt.clone()),
            (
                "a new field in a growable array",
                growable,
                store().room_for(Room::Transition),
                adding(Slot::OutOfLine(2)),
            ),
            ("a length", PLAIN, load().room_for(Room::Narrow), Case::field(Slot::Narrow(4))),
            ("a compressed store", PLAIN.compressed(pointer), store(), field.clone()),
            ("a load behind a compressed pointer", compressed, load(), spilt),
            (
                "a version",
                PLAIN,
                with_guard(Room::Version),
                guarded(SecondGuard::at(0x7000, Bits32, 9)),
            ),
            (
                "flags",
                PLAIN,
                with_guard(Room::SecondGuard),
                guarded(SecondGuard::in_receiver(8, Bits64, 1).masked(3)),
            ),
            ("a field's call", PLAIN, Form::call(RDI).callee(RSI), field),
            (
                "a getter",
                PLAIN,
                load().calls_accessors().room_for(Room::Accessor),
                Case::new(Action::Accessor(5)),
            ),
        ];
        for (what, layout, form, case) in rows {
            // SAFETY: no site runs.
            let options = unsafe { Options::new().policy(eager()).one_adder_at_a_time() };
            let cache = M::open(layout, Vm::default(), options).unwrap();
            let function = install(&cache, form);
            let calls = cache.return_addresses(function.sites()[0]).unwrap().is_some();
            let case = if calls { case.calling(function.address()) } else { case };
            assert_eq!(offer(&cache, &function, &case), None, "{what}");
            let mode = if M::IS_SHARED { "shared" } else { "exclusive" };
            writeln!(out, "{what}, {mode}\n{}", cache.site_listing(function.sites()[0]).unwrap())
                .unwrap();
        }
    }
    let mut out = String::new();
    describe::<Exclusive>(&mut out);
    describe::<Shared>(&mut out);
    expect_file!["golden/heaps.txt"].assert_eq(&format!("{}\n", out.trim_end()));
}

#[test]
fn a_form_that_cannot_hold_a_case_says_why() {
    let (load, field) = (|| Form::load(RDI, RAX), || Case::field(Slot::InObject(8)));
    let guarded = |guard| field().guarded_by(guard);
    let invalid = Reason::InvalidCase;
    let rows = [
        (load(), Case::field(Slot::Narrow(4)), Reason::Narrow),
        (load().room_for(Room::Narrow), Case::field(Slot::Narrow(128)), Reason::Narrow),
        (load(), guarded(SecondGuard::at(8, Bits32, 0)), Reason::SecondGuard),
        (
            load().room_for(Room::Version),
            guarded(SecondGuard::at(8, Bits64, 0)),
            Reason::SecondGuard,
        ),
        (load().room_for(Room::Any), Case::new(Action::Accessor(1)).calling(1), Reason::Accessor),
        (Form::call(RDI).callee(RSI), field().calling(1), Reason::FieldCall),
        (
            Form::call(RDI),
            field().calling(1),
            invalid("the form has no register for a field's callee"),
        ),
        (Form::call(RDI), field(), invalid("a call site takes only calls")),
        (load(), field().calling(1), invalid("a call's case at a site that calls nothing")),
        (load(), Case::new(Action::Accessor(1)).calling(0), invalid("the target is null")),
        (
            load(),
            Case::new(Action::Constant(1)).calling(1),
            invalid("only an accessor, or a field that is not narrow, can be given a target"),
        ),
        (load(), Case::field(Slot::Narrow(6)), invalid("the field is not aligned to its size")),
        (Form::store(RDI, RSI), Case::field(Slot::Narrow(0)), invalid("a store to the map word")),
        (
            Form::write_address(RDI, RAX),
            Case::new(Action::Constant(1)),
            invalid("a load's case at a store"),
        ),
        (
            load(),
            guarded(SecondGuard::at(0, Bits32, 0)),
            invalid("the second guard's address is null"),
        ),
        (
            load(),
            guarded(SecondGuard::in_receiver(4, Bits64, 0)),
            invalid("the second guard's word is not aligned to its size"),
        ),
        (
            load(),
            guarded(SecondGuard::at(8, Bits32, 4).masked(3)),
            invalid("the second guard's value is outside its mask or width"),
        ),
        (
            Form::global(RAX),
            Case::new(Action::Constant(1)).guarded_by(SecondGuard::in_receiver(8, Bits32, 0)),
            invalid("a second guard in a receiver that is no object"),
        ),
    ];
    let cache = Cache::new(PLAIN, Vm::default(), Options::new().policy(eager())).unwrap();
    for (form, case, reason) in rows {
        assert_eq!(offer(&cache, &install(&cache, form), &case), Some(reason), "{case:?}");
    }
    for form in [load().room_for(Room::Accessor), Form::call(RDI).calls_accessors()] {
        assert!(
            matches!(cache.template(form), Err(Error::InvalidForm(why)) if why.contains("accessor"))
        );
    }

    *cache.host().case.lock().unwrap() = Some(field().calling(1));
    let site = install(&cache, Form::callable(Kind::Call)).sites()[0];
    // SAFETY: the receiver has a map and a field.
    unsafe { cache.miss_call(site, [[7u64, 0].as_ptr() as u64, 0]) }.unwrap();
    assert_eq!(
        *cache.host().refusals.lock().unwrap(),
        ["the form has no register for a field's callee"]
    );
}

#[test]
fn an_index_that_is_given_as_an_offset_does_not_load_the_map() {
    let layout = PLAIN.only_out_of_line(Storage::at(8));
    let cache = Cache::new(layout, Vm::default(), Options::new().policy(eager())).unwrap();
    let is_refused = |form: Form, action: Action| {
        let reason = offer(&cache, &install(&cache, form), &Case::new(action));
        matches!(reason, Some(Reason::InvalidCase(why)) if why.contains("out of line"))
    };
    assert!(is_refused(Form::load(RDI, RAX), Action::Field(Slot::InObject(0))));
    assert!(!is_refused(Form::load(RDI, RAX), Action::Field(Slot::InObject(16))));
    assert!(!is_refused(
        Form::global(RAX),
        Action::Inherited { holder: 8, slot: Slot::InObject(0) }
    ));
}

#[test]
fn a_megamorphic_form_with_no_callee_does_not_get_a_field_call_from_another() {
    let cache = Cache::new(PLAIN, Vm::default(), Options::new().policy(eager())).unwrap();
    *cache.host().case.lock().unwrap() = Some(Case::new(Action::Call(Target::new(2))));
    let forms = [Form::call(RDI).callee(RSI), Form::call(RDI)];
    let sites = forms.map(|form| install(&cache, form).sites()[0]);
    let target = |site, map| {
        // SAFETY: the receiver has a map and a field.
        unsafe { cache.miss_call(site, [[map, 0u64].as_ptr() as u64, 0]) }.unwrap().address()
    };
    sites.iter().for_each(|&site| (1..9).for_each(|map| _ = target(site, map)));
    *cache.host().case.lock().unwrap() = Some(Case::field(Slot::InObject(8)).calling(3));
    assert_eq!(sites.map(|site| target(site, 9)), [3, 1]);
}

#[test]
fn a_layout_that_makes_no_sense_is_refused() {
    let narrow = Narrow::new(0, 0);
    let rows = [
        (PLAIN.narrow(Narrow::new(33, 0)), "shift"),
        (PLAIN.compressed(narrow).in_object_hole_reads_as(1 << 32, 0), "hole"),
        (PLAIN.out_of_line(Storage::at(8).capacity(Block::Object, 16, Bits32)), "needs a length"),
        (PLAIN.out_of_line(COUNTED.compressed(narrow).stride(2)), "stride"),
        (PLAIN.elements(COUNTED.proven_by_map(), icpatch::IndexKey::nan_box(0)), "proves"),
    ];
    for (layout, cause) in rows {
        let error = Cache::new(layout, Vm::default(), Options::new()).unwrap_err();
        assert!(matches!(error, Error::InvalidLayout(why) if why.contains(cause)), "{error}");
    }
}

#[test]
fn a_cell_whose_second_guard_goes_to_and_fro_seldom_learns() {
    let (options, log) = logged();
    let cache = Cache::new(PLAIN, Vm::default(), options.policy(icpatch::Policy::new())).unwrap();
    let cells = cache.cell_table(1);
    for flags in [0, 1].repeat(5000) {
        let case = Case::new(Action::Constant(flags))
            .guarded_by(SecondGuard::in_receiver(8, Bits64, flags));
        *cache.host().case.lock().unwrap() = Some(case);
        // SAFETY: the receiver has a map and flags.
        let answer = unsafe { cache.at(&cells[0], || Name(1)).load([7, flags].as_ptr() as u64) };
        assert!(answer.case().is_none() || answer.value() == flags);
    }
    let attempts = log.events().iter().filter(|it| matches!(it.kind, EventKind::Patch(_))).count();
    assert!((10..200).contains(&attempts), "{attempts}");
}

#[test]
fn sites_in_one_buffer_have_their_own_functions_and_are_found_by_their_return_addresses() {
    let (options, log) = logged();
    let cache = Cache::new(PLAIN, Vm::default(), options).unwrap();
    let send = cache.template(Form::call(RDI)).unwrap();
    let size = send.bytes().len();
    let (code, mut sites) = ([send.bytes().repeat(4), vec![RET; 2]].concat(), Sites::new("script"));
    // Neither is given in order.
    [3, 0, 2, 1]
        .into_iter()
        .for_each(|at| _ = sites.add(at * size, &send, Name(1), Position::new(at as u32, 1)));
    [(3, "outer"), (1, "outer"), (2, "inner")]
        .into_iter()
        .for_each(|(at, name)| sites.begin_function(at * size, name));
    let function = cache.install(code.clone(), sites.clone()).unwrap();

    for (&site, (at, name)) in
        function.sites().iter().zip([(3, "outer"), (0, "script"), (2, "inner"), (1, "outer")])
    {
        cache.clear(site).unwrap();
        assert_eq!(&*log.events().last().unwrap().site.as_ref().unwrap().function, name);
        for address in cache.return_addresses(site).unwrap().unwrap() {
            let found = cache.site_returning_to(address).unwrap();
            let end = function.address() + (at + 1) * size;
            assert_eq!((found.id, found.position.line, found.end), (site, at as u32, end));
        }
    }
    let start = function.address();
    for address in [0, start, start + 4 * size + 1, start + function.size() + 1, usize::MAX] {
        assert_eq!(cache.site_returning_to(address), None);
    }
    // SAFETY: it never ran.
    unsafe { cache.free(&function) }.unwrap();
    assert_eq!(cache.site_returning_to(start + size), None);

    for (offset, cause) in [(1, "inside"), (code.len() + 1, "past the end")] {
        let mut sites = sites.clone();
        sites.begin_function(offset, "bad");
        let error = cache.install(code.clone(), sites).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_return_address_is_not_taken_for_that_of_freed_code_which_lay_there() {
    let cache = Cache::shared(PLAIN, Vm::default(), Options::new()).unwrap();
    let (send, memory) = (cache.template(Form::call(RDI)).unwrap(), OwnMemory::anywhere(1024));
    let attach = |start: usize, offset: usize| {
        let (start, mut sites) = (memory.address() + start, Sites::new("f"));
        sites.add(offset, &send, Name(1), Position::default());
        memory.write(start, &[&vec![RET; offset], send.bytes(), &[RET]].concat());
        // SAFETY: the writer keeps the memory mapped, and no site runs.
        unsafe { cache.attach(start..start + 512, sites, memory.clone()) }.unwrap()
    };
    let _without_safepoints = cache.register_thread();
    // SAFETY: it never ran.
    unsafe { cache.free(&attach(64, 0)) }.unwrap();
    let site = attach(0, 128).sites()[0];
    let [end, _] = cache.return_addresses(site).unwrap().unwrap();
    assert_eq!(cache.site_returning_to(end).map(|it| it.id), Some(site));
}
