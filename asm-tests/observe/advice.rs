//! The report's advice fits the cause, for logs of real accesses.

use expect_test::expect;
use icpatch::SecondGuard;
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction};
use icpatch::{Action, Block, Cache, Case, Form, IndexKey, Kind, Map, Name, Options, Policy};
use icpatch::{Position, Sites, Slot, Storage, Target, Validity, Width};

use crate::observers::Observers;
use crate::program::report;
use crate::vm::{self, FIELDS, INDEX_0, LAYOUT, MAP_BASE, Object, Vm};

/// Each site's function, and the advice for it.
fn advice(act: impl FnOnce(Options)) -> String {
    let seen = Observers::all(|options| act(options.policy(Policy::new().warm_up(0))));
    let table = report(seen.json.get(), &[]).output();
    let mut lines: Vec<String> = Vec::new();
    for line in table.lines().skip(3) {
        match line.trim_start().strip_prefix("help:") {
            Some(help) => *lines.last_mut().unwrap() += help,
            None => lines.push(
                line.split([' ', '@']).filter(|it| !it.is_empty()).nth(1).unwrap().to_owned() + ":",
            ),
        }
    }
    lines.sort();
    lines.join("\n") + "\n"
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
        add: out-of-line storage has to grow; allocate it with room to spare, or have more in-object slots
        append: the elements have to grow, or a store leaves a gap; reserve capacity, and fill in order
        load_element: a bounds, hole or null check fails; keep storage dense, indices in range
        load_field: the field is unset, or its storage is missing or short; set it when the object is made
        store_element: stores go past the end, or into holes; keep indices in range, or cache them as appends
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
        cleared: the VM keeps clearing it; invalidate only what has changed
        freed: its callees keep being freed; `retarget` their calls first
        global: the global keeps changing; cache it as a variable, not a constant
        lazily_compiled:
        many_classes: too many classes receive this call; split the site, or raise the limit
        many_keys: too many maps or keys meet here; where a key is fixed, use a named site
        many_words: too many words meet here; key it on what they share, or raise the limit
        one_class:
        point: what this code assumes keeps changing; compile it without that
        redefined: its method keeps being invalidated; use narrower validity words, unless it is redefined
        two_classes: several classes receive this call; if it is hot, split the site
        two_words: several words meet here; if it is hot, key it on what they share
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
        code: the value comes from a stub; ask for `Room::Constant`
        shared_add: a shared cache leaves adding to the VM; promise `one_adder_at_a_time` if that is true
    "#]].assert_eq(&advice);
}
