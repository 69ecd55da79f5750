//! The report's advice fits the cause, for logs of real accesses.

use expect_test::expect;
use icpatch::SecondGuard;
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction};
use icpatch::{Action, Block, Cache, Case, Form, IndexKey, Kind, Map, Name, Options, Policy};
use icpatch::{
    Narrow, Outcome, Position, Room, Sites, Slot, State, Storage, Target, Validity, Width,
};

use crate::observers::Observers;
use crate::program::{report, sites_of};
use crate::vm::{self, FIELDS, INDEX_0, LAYOUT, MAP_BASE, Object, Vm};

/// Each site's function, with why it is slow and what would help.
fn advice(act: impl FnOnce(Options)) -> String {
    let seen = Observers::all(|options| act(options.policy(Policy::new().warm_up(0))));
    let page = report(seen.json.get(), &["--all"]).output();
    let describe = |(function, site): (&str, &str)| {
        let said = ["  why:  ", "  help: "]
            .map(|label| site.lines().find_map(|it| it.strip_prefix(label)));
        format!("{function}: {}", said.into_iter().flatten().collect::<Vec<_>>().join("; "))
    };
    let mut lines: Vec<String> = sites_of(&page).map(describe).collect();
    lines.sort();
    lines.iter().map(|line| line.trim_end().to_owned() + "\n").collect()
}

#[test]
fn a_failed_check_is_explained_by_its_case() {
    let counted = Storage::at(8).length(Block::Object, 16, Width::Bits64);
    let full = counted.capacity(Block::Object, 16, Width::Bits64);
    let layout = LAYOUT.out_of_line(counted).elements(full, IndexKey::low_bits(1, 1, 1));
    let (slot, map) = (Slot::OutOfLine(1), Map(MAP_BASE + 2));
    let advice = advice(|options| {
        let cache = Cache::new(layout, Vm::default(), options).unwrap();
        for (name, kind, action) in [
            ("add", Kind::Store, Action::Transition { slot, map }),
            ("append", Kind::KeyedStore, Action::Append),
            ("load_element", Kind::KeyedLoad, Action::Element),
            ("load_field", Kind::Load, Action::Field(slot)),
            ("store_element", Kind::KeyedStore, Action::Element),
        ] {
            let (function, object) =
                (vm::stub(&cache, Form::callable(kind), name), Object::new(1, Case::new(action)));
            (0..5).for_each(|_| _ = vm::enter(&cache, &function, Some(&object), [INDEX_0 + 2, 42]));
        }
    });
    expect![[r#"
        add: the object has no room for the new property; allocate objects with spare slots, and give the layout their `Storage::capacity`
        append: the array has to grow, or the store leaves a gap; reserve the array's capacity, and fill it in order
        load_element: it reads past the end, or a hole; keep indices in range
        load_field: the field is unset, or its storage is short; set it when the object is made
        store_element: it stores past the end, or into a hole; keep indices in range, or have `Host::lookup` give `Action::Append`
    "#]].assert_eq(&advice);
}

#[test]
fn too_many_cases_and_churn_are_explained_by_the_kind_of_site() {
    let advice = advice(|options| {
        let cache = vm::cache(options);
        let target = || cache.install(vec![0xc3], Sites::new("target")).unwrap();
        let call = |to: &icpatch::Function| Case::new(Action::Call(Target::new(to.address())));
        let site = |kind, name| vm::stub(&cache, Form::callable(kind), name).sites()[0];
        // SAFETY: no site runs.
        let offer = |site, map, case: &Case| unsafe {
            _ = cache.offer(cache.ticket(), site, Map(MAP_BASE + map), 2, case);
        };
        let (method, constant) = (call(&target()), Case::new(Action::Constant(5)));
        for (name, kind, case, maps) in [
            ("many_classes", Kind::Call, &method, 6),
            ("many_keys", Kind::KeyedLoad, &Case::field(FIELDS[0]), 6),
            ("many_words", Kind::WordLoad, &constant, 6),
            ("one_class", Kind::Call, &method, 1),
            ("two_classes", Kind::Call, &method, 2),
            ("two_words", Kind::PairCall, &method, 2),
        ] {
            let site = site(kind, name);
            (0..maps).for_each(|map| offer(site, map, case));
        }

        let lazy = site(Kind::Call, "lazily_compiled");
        [&Case::uncacheable("not yet"), &method].into_iter().for_each(|case| offer(lazy, 0, case));

        let (mut asm, mut sites) = (Assembler::new(), Sites::new("point"));
        let template = cache.template(Form::invalidation_point()).unwrap();
        let number = sites.emit(&mut asm, &template, Name(2), Position::default());
        sites.set_slow_path(number, asm.offset());
        asm.emit(Instruction::with(Code::Retnq));
        let point = cache.install(asm.finish().unwrap(), sites).unwrap();
        let (global, redefined) = (site(Kind::Global, "global"), site(Kind::Call, "redefined"));
        let (freed, cleared) = (site(Kind::GlobalCall, "freed"), site(Kind::WordLoad, "cleared"));
        for _ in 0..5 {
            let callee = target();
            cache.arm(cache.ticket(), point.sites(), &[Validity(1)]).unwrap();
            offer(global, 0, &constant.clone().valid_while(Validity(1)));
            offer(redefined, 0, &method.clone().valid_while(Validity(1)));
            offer(freed, 0, &call(&callee));
            offer(cleared, 0, &constant);
            cache.invalidate(Validity(1)).and(cache.clear(cleared)).unwrap();
            // SAFETY: it never runs.
            unsafe { cache.free(&callee) }.unwrap();
        }
    });
    expect![[r#"
        cleared: it lost its case 5 times, because the VM cleared it; invalidate only the map or the validity word
        freed: it lost its case 5 times, because its callee was freed; call `Cache::retarget` before `Cache::free`
        global: it lost its case 5 times, because the global changed; give a variable's case: `Action::Inherited`
        lazily_compiled:
        many_classes: it sees too many maps, and searches a table; give the objects one map, or raise `Policy::max_cases` to 6
        many_keys: it sees too many maps or keys, and searches a table; where a key is fixed, use a named site
        many_words: it sees too many words, and searches a table; choose its case by a word that they share
        one_class:
        point: it lost its case 5 times, because its assumption ended; compile the function without it
        redefined: it lost its case 5 times, because its validity word was invalidated; stop redefining it or, if other changes are to blame, give it a word of its own
        two_classes: it sees several maps; give the objects one map, or give each caller its own copy of this code
        two_words: it sees several words; choose its case by a word that they share
    "#]]
    .assert_eq(&advice);
}

#[test]
fn only_code_is_told_to_make_room_and_only_a_shared_cache_to_promise() {
    let advice = advice(|options| {
        let cache = Cache::shared(LAYOUT, Vm::default(), options).unwrap();
        let _thread = cache.register_thread();
        let constant = Object::new(1, Case::new(Action::Constant(5)));
        vm::load(&cache, &vm::load_stub(&cache, "code"), &constant);
        let guard = SecondGuard::in_receiver(16, Width::Bits64, 1);
        let guarded = Case::field(FIELDS[0]).guarded_by(guard);
        let cells = cache.cell_table(1);
        vm::load_in_cell(&cache, &cells[0], "cell", &Object::new(4, guarded));
        let add = Case::new(Action::Transition { slot: FIELDS[1], map: Map(MAP_BASE + 3) });
        let store = vm::stub(&cache, Form::callable(Kind::Store), "shared_add");
        vm::enter(&cache, &store, Some(&Object::new(2, add)), [42, 42]);
    });
    expect![[r#"
        cell:
        code: it hits, but outside its own bytes; add `.room_for(Room::Constant)` to its form
        shared_add: a shared cache leaves it to the VM to add a property; if only one thread adds to an object at a time, say `Options::one_adder_at_a_time`
    "#]].assert_eq(&advice);
}

#[test]
fn the_room_that_is_advised_puts_the_case_inline() {
    let layout = LAYOUT
        .elements(
            Storage::at(8).length(Block::Object, 16, Width::Bits64).capacity(
                Block::Object,
                16,
                Width::Bits64,
            ),
            IndexKey::low_bits(1, 1, 1),
        )
        .narrow(Narrow::new(0, 0));
    let holder = Object::plain(9);
    let slots = [FIELDS[0], Slot::OutOfLine(0), Slot::Narrow(16)];
    let inherited = |slot| Case::new(Action::Inherited { holder: holder.word(), slot });
    let added = |slot| Case::new(Action::Transition { slot, map: Map(MAP_BASE + 2) });
    let mut cases = Vec::from(slots.map(Case::field));
    cases.extend(slots.iter().flat_map(|&slot| [inherited(slot), added(slot)]));
    cases.extend([Action::Constant(5), Action::Absent(5), Action::Append].map(Case::new));
    cases.push(Case::new(Action::Call(Target::new(0x10000))));
    cases.extend([Case::field(FIELDS[0]), inherited(slots[1])].map(|it| it.calling(0x10000)));
    let guard = SecondGuard::in_receiver(16, Width::Bits64, 1);
    cases.extend(cases.clone().into_iter().map(|case| case.guarded_by(guard)));
    let rooms = {
        use Room::*;
        [
            Field,
            OutOfLine,
            Constant,
            Inherited,
            Transition,
            Element,
            Append,
            FarTarget,
            Narrow,
            SecondGuard,
        ]
    };

    let mut advised = 0;
    let kinds = [
        Kind::Load,
        Kind::Store,
        Kind::KeyedLoad,
        Kind::KeyedStore,
        Kind::WriteAddress,
        Kind::Call,
        Kind::Global,
    ];
    for (kind, case) in kinds.into_iter().flat_map(|kind| cases.iter().map(move |it| (kind, it))) {
        let mut form = Form::callable(kind);
        if kind.is_call() {
            form = form.callee(icpatch::Register::RAX);
        }
        let key = if case.action() == Action::Append { INDEX_0 } else { 2 };
        let offer = |options: Options, form: &Form| {
            let cache = Cache::new(layout, Vm::default(), options).unwrap();
            let site = vm::stub(&cache, form.clone(), "f").sites()[0];
            // SAFETY: the site never runs.
            unsafe { cache.offer(cache.ticket(), site, Map(MAP_BASE + 1), key, case) }.unwrap()
        };
        let first = offer(Options::new().policy(Policy::new().warm_up(0)), &form);
        if !first.cached || first.outcome == Outcome::Patched {
            continue;
        }
        let said = advice(|options| _ = offer(options, &form));
        let is_named = |room: &Room| said.contains(&format!(".room_for(Room::{room:?})"));
        let form = rooms.into_iter().filter(is_named).fold(form, Form::room_for);
        let second = offer(Options::new().policy(Policy::new().warm_up(0)), &form);
        assert_eq!(second.outcome, Outcome::Patched, "{kind:?} {case:?}: {said}");
        advised += 1;
    }
    assert!(advised > 50, "{advised}");
}

#[test]
fn the_limit_that_is_advised_keeps_a_site_from_the_table() {
    let run = |options: Options| {
        let cache = vm::cache(options);
        let function = vm::load_stub(&cache, "f");
        (0..21).for_each(|turn| _ = vm::load(&cache, &function, &Object::plain(turn % 7)));
        cache.feedback(function.sites()[0]).unwrap().state
    };
    let said = advice(|options| assert_eq!(run(options), State::Megamorphic));
    let limit = said.split("`Policy::max_cases` to ").nth(1).unwrap().trim().parse().unwrap();
    assert_eq!(run(Options::new().policy(Policy::new().max_cases(limit))), State::Polymorphic);
}

#[test]
fn only_code_that_calls_a_getter_through_the_host_is_told_to_call_it_directly() {
    let advice = advice(|options| {
        let cache = vm::cache(options.count_slow_hits(true));
        // `mov eax, 5` and `ret`.
        let code = cache.install(vec![0xb8, 5, 0, 0, 0, 0xc3], Sites::new("get")).unwrap();
        let plain = Case::new(Action::Accessor(5));
        let (calling, form) = (plain.clone().calling(code.address()), Form::callable(Kind::Load));
        for (name, case, form) in [
            ("both", &calling, form.clone().calls_accessors()),
            ("only_case", &calling, form.clone()),
            ("only_form", &plain, form.calls_accessors()),
        ] {
            let (function, object) = (vm::stub(&cache, form, name), Object::new(1, case.clone()));
            (0..5).for_each(|_| _ = vm::load(&cache, &function, &object));
        }
        vm::load_in_cell(&cache, &cache.cell_table(1)[0], "cell", &Object::new(1, plain));
    });
    expect![[r#"
        both: it calls a getter or a setter; make the property a plain field, or use it once outside the loop
        cell: it calls a getter or a setter; make the property a plain field, or use it once outside the loop
        only_case: it calls a getter or a setter through `Host::call`; make the property a plain field, or call directly, with `Case::calling` and `Form::calls_accessors`
        only_form: it calls a getter or a setter through `Host::call`; make the property a plain field, or call directly, with `Case::calling` and `Form::calls_accessors`
    "#]].assert_eq(&advice);
}
