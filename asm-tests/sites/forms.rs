//! Forms, and sites in code, that cannot work are errors that say why.

use icpatch::Register::{R10, RAX, RDI, RSI, RSP};
use icpatch::{Action, Case, Error, Form, Kind, Map, Name, Options, Position, Reason};
use icpatch::{Shared, SiteId, Sites, Slot, Target};
use test_support::dialect_vm::*;

#[test]
fn an_impossible_form_is_refused() {
    let forms = [
        (PLAIN, Form::load(RDI, RAX).write_barrier([0x90])),
        (PLAIN, Form::load(RDI, RAX).tail()),
        (PLAIN, Form::global(RAX).callee(RSI)),
        (PLAIN, Form::call(RDI).write_barrier([0x90])),
        (PLAIN, Form::call(RDI).callee(R10)),
        (PLAIN, Form::call(RDI).callee(icpatch::Register::None)),
        (PLAIN, Form::pair_call(RDI, R10)),
        (PLAIN, Form::word_load(RSP, RAX)),
    ];
    for (dialect, form) in forms {
        let template = Rig::new(dialect).template(form.clone());
        assert!(matches!(template, Err(Error::InvalidForm(_))), "{form:?}");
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
            let attempt =
                unsafe { rig.offer(rig.ticket(), site.id(), map, key, &Case::new(action)) };
            let reason = attempt.unwrap().outcome.reason();
            assert!(
                matches!(reason, Some(Reason::InvalidCase(why)) if why.contains(cause)),
                "{kind:?} {action:?}: {reason:?}"
            );
            assert_eq!(rig.feedback(site.id()).unwrap().cases, []);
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
    let _site = rig.site(Embedding::Stub, Kind::Load, X);
    for bits in [1, 1 << 32, u64::MAX] {
        let id = SiteId::from_bits(bits);
        assert!(matches!(rig.feedback(id), Err(Error::Gone)));
        assert!(matches!(rig.clear(id), Err(Error::Gone)));
        assert!(matches!(rig.disable(id), Err(Error::Gone)));
        assert!(matches!(rig.site_listing(id), Err(Error::Gone)));
    }
}
