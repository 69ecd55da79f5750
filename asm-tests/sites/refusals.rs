//! Layouts, forms, options and sites that cannot work are errors that say why.

use icpatch::Register::{R10, RAX, RDI, RSI, RSP};
use icpatch::{Action, Case, Immediate, Map, Reason, Room, Slot, Target};
use icpatch::{Block, Cache, Error, Form, IndexKey, Kind, Layout, MapWord, Name, Options, Policy};
use icpatch::{Position, Shared, SiteId, Sites, Storage, Tag, Width};
use test_support::dialect_vm::*;
use test_support::eager;

#[test]
fn an_impossible_layout_is_refused() {
    let (map, index) = (MapWord::bits64(0, 0), IndexKey::low_bits(1, 1, 1));
    let (plain, storage) = (Layout::new(Tag::none(), map), Storage::at(8));
    let counted = storage.length(Block::Object, 16, Width::Bits32);
    let (nil, narrow) = (Immediate::word(4), Layout::new(Tag::none(), MapWord::bits32(0, 0)));
    let layouts = [
        ((1..=9).fold(plain, |layout, map| layout.immediate(nil, Map(map))), "at most 8"),
        (plain.immediate(Immediate::range(2, 1), Map(1)), "no value"),
        (plain.immediate(Immediate::low_bits(1, 2), Map(1)), "no value"),
        (plain.immediate(nil, Map(0)), "the one that nothing has"),
        (narrow.immediate(nil, Map(1 << 32)), "too wide"),
        (plain.immediate(nil, Map(1)).immediate(Immediate::word(6), Map(1)), "one map"),
        (plain.elements(counted.capacity(Block::SecondHop, 0, Width::Bits32), index), "capacity"),
        (plain.elements(counted.capacity(Block::Object, 1 << 30, Width::Bits32), index), "1 GiB"),
        (Layout::new(Tag::low_bits(1, 2), map), "outside its mask"),
        (Layout::new(Tag::nan_box(0, 0), map), "NaN box"),
        (Layout::new(Tag::nan_box(200, 1), map), "NaN box"),
        (Layout::new(Tag::nan_box(4, 16), map), "NaN box"),
        (Layout::new(Tag::none(), MapWord::bits64(4, 0)), "aligned"),
        (Layout::new(Tag::none(), MapWord::bits32(i32::MIN, 0)), "1 GiB"),
        (plain.out_of_line(storage.stride(4)), "stride"),
        (plain.out_of_line(storage.stride(24)), "stride"),
        (plain.out_of_line(storage.start(i32::MAX)), "1 GiB"),
        (plain.out_of_line(storage.length(Block::SecondHop, 0, Width::Bits64)), "second hop"),
        (plain.elements(storage, index), "need a length"),
        (plain.elements(counted, IndexKey::low_bits(1, 1, 64)), "shift"),
    ];
    for (layout, cause) in layouts {
        let error = Cache::new(layout, Vm::new(PLAIN), Options::new()).unwrap_err();
        assert!(matches!(error, Error::InvalidLayout(why) if why.contains(cause)), "{error}");
    }
}

#[test]
fn an_impossible_policy_is_refused() {
    for policy in [Policy::new().max_cases(0), eager().table_bits(0), eager().table_bits(25)] {
        let cache = Cache::new(PLAIN.layout(), Vm::new(PLAIN), Options::new().policy(policy));
        assert!(matches!(cache, Err(Error::InvalidOptions(_))), "{policy:?}");
    }
}

#[test]
fn an_impossible_form_is_refused() {
    let forms = [
        (PLAIN, Form::load(RDI, RAX).inline_cases(5)),
        (PLAIN, Form::load(RDI, RAX).write_barrier([0x90])),
        (PLAIN, Form::keyed_load(RDI, RSI, RAX).inline_cases(2)),
        (WREN, Form::load(RDI, RAX).inline_cases(2)),
        (QUICKJS, Form::load(RDI, RAX).inline_cases(2)),
        (PLAIN, Form::load(RDI, RAX).room_for(Room::Constant).inline_cases(2)),
        (PLAIN, Form::load(RDI, RAX).tail()),
        (PLAIN, Form::global(RAX).callee(RSI)),
        (PLAIN, Form::call(RDI).inline_cases(2)),
        (PLAIN, Form::call(RDI).write_barrier([0x90])),
        (PLAIN, Form::call(RDI).callee(R10)),
        (PLAIN, Form::call(RDI).callee(icpatch::Register::None)),
        (PLAIN, Form::pair_call(RDI, R10)),
        (PLAIN, Form::word_load(RSP, RAX)),
        (PLAIN, Form::invalidation_point().inline_cases(0)),
    ];
    for (dialect, form) in forms {
        let template = Rig::new(dialect).template(form.clone());
        assert!(matches!(template, Err(Error::InvalidForm(_))), "{form:?}");
    }
}

#[test]
fn a_cell_is_only_ever_an_access_of_a_receiver() {
    let rig = Rig::new(V8);
    for kind in [&CALLS[..], &VALUES, &[Kind::InvalidationPoint]].concat() {
        let cell = rig.cell(kind, Name(1), "f", Position::default());
        assert!(matches!(cell, Err(Error::InvalidForm(_))), "{kind:?}");
    }
}

#[test]
fn a_case_that_does_not_suit_its_site_or_its_receiver_is_refused() {
    let rig = Rig::new(V8.with_immediates(IMMEDIATES[0]));
    let (object, immediate, slot) = (Map(0x1000), rig.dialect.immediate_map(0), Slot::InObject(48));
    let (call, field) = (Action::Call(Target::new(0x1000)), Action::Field(slot));
    let cases = [
        (Kind::Call, object, Action::Constant(8), "takes only calls"),
        (Kind::PairCall, object, Action::Accessor(8), "takes only calls"),
        (Kind::GlobalCall, object, Action::Call(Target::new(0)), "the target is null"),
        (Kind::Call, Map(V8.no_map), call, "no object can have this map"),
        (Kind::Load, object, call, "calls nothing"),
        (Kind::Global, object, Action::Continue, "at another site"),
        (Kind::InvalidationPoint, object, call, "only continues"),
        (Kind::WordLoad, object, field, "has no receiver"),
        (Kind::PairLoad, object, Action::Accessor(8), "takes two words"),
        (Kind::Global, object, field, "has no receiver"),
        (Kind::Load, immediate, field, "an immediate has no slots"),
        (Kind::KeyedLoad, immediate, Action::Element, "an immediate has no slots"),
        (Kind::Store, object, Action::Transition { slot, map: immediate }, "the new map"),
        (Kind::KeyedStore, object, Action::Append, "no capacity"),
    ];
    let appending = Rig::new(V8.with_capacity(0));
    let appends = [
        (Kind::KeyedLoad, object, Action::Append, "a store's case at a load"),
        (Kind::Store, object, Action::Append, "reached by index"),
    ];
    for (rig, cases) in [(&rig, &cases[..]), (&appending, &appends)] {
        for &(kind, map, action, cause) in cases {
            let (site, key) = (rig.site(Embedding::INLINE, kind, X), V8.index_key(0));
            // SAFETY: the case is refused.
            let attempt = unsafe { rig.offer(rig.ticket(), site.id, map, key, &Case::new(action)) };
            let reason = attempt.unwrap().outcome.reason();
            assert!(
                matches!(reason, Some(Reason::InvalidCase(why)) if why.contains(cause)),
                "{kind:?} {action:?}: {reason:?}"
            );
            assert_eq!(rig.feedback(site.id).unwrap().cases, []);
        }
    }
}

#[test]
fn a_site_that_is_not_where_it_is_said_to_be_is_refused() {
    let open = || Rig::<Shared>::listening(V8, Options::new().code_limit(1 << 20));
    let (rig, other) = (open(), open());
    let [ours, theirs] = [&rig, &other].map(|it| it.template(Form::callable(Kind::Load)).unwrap());
    let refusal =
        |padding: usize, template, offsets: &[usize], slow_path: Option<(usize, usize)>| {
            let mut sites = Sites::new("f");
            for &offset in offsets {
                sites.add(offset, template, Name(1), Position::default());
            }
            slow_path.into_iter().for_each(|(number, offset)| sites.set_slow_path(number, offset));
            let code = [&vec![0x90; padding][..], ours.bytes(), &[0xC3]].concat();
            rig.install(code, sites).unwrap_err().to_string()
        };
    let absent = "invalid site 1: the template's bytes are not at its offset";
    assert_eq!(refusal(8, &ours, &[8, 0], None), absent);
    assert_eq!(refusal(0, &ours, &[0, usize::MAX], None), absent);
    assert_eq!(refusal(0, &ours, &[0, 0], None), "invalid site 1: it overlaps another site");
    assert_eq!(
        refusal(3, &ours, &[3], None),
        "invalid site 0: it is not aligned as its template asks"
    );
    assert_eq!(
        refusal(0, &theirs, &[0], None),
        "invalid site 0: its template belongs to another cache"
    );
    for slow_path in [(0, 1000), (1, 0)] {
        assert!(refusal(0, &ours, &[0], Some(slow_path)).ends_with("is not in the function"));
    }
}

#[test]
fn an_id_that_names_no_site_is_refused() {
    let rig = Rig::new(V8);
    let site = rig.site(Embedding::Stub, Kind::Load, X);
    for bits in [1, 1 << 32, u64::MAX] {
        let id = SiteId::from_bits(bits);
        assert!(matches!(rig.feedback(id), Err(Error::Gone)));
        assert!(matches!(rig.clear(id), Err(Error::Gone)));
        assert!(matches!(rig.disable(id), Err(Error::Gone)));
        assert!(matches!(rig.site_listing(id), Err(Error::Gone)));
    }
    // SAFETY: the site is no cell, so nothing is freed.
    assert!(matches!(unsafe { rig.free_cell(site.id) }, Err(Error::Gone)));
}
