//! The routed bodies, run in both modes. `Rig::exercise` checks that a store runs its barrier once.

use std::sync::atomic::Ordering::Relaxed;

use icpatch::{Exclusive, Form, Kind, Options, Policy, Position, Room, Shared, Sites};
use test_support::dialect_vm::*;
use test_support::{Distance, TestMode, eager};

const EMBEDDINGS: [Embedding; 5] = [
    Embedding::INLINE,
    Embedding::Stub,
    Embedding::attached(Distance::Near),
    Embedding::SlowPath { offers: false, own_memory: None },
    Embedding::SlowPath { offers: true, own_memory: None },
];

fn rig<M: TestMode>(dialect: Dialect, policy: Policy) -> Rig<M> {
    Rig::listening(dialect, Options::new().policy(policy).own_stubs(0))
}

/// Gives a site two cases, then four, then a table, and then one case. `run` runs and checks it on
/// one of six receivers with maps of their own, of which the first are `objects`.
fn goes_there_and_back<M: TestMode>(
    rig: &Rig<M>,
    site: &Site,
    objects: &[ObjectId],
    run: impl Fn(usize),
) {
    let misses = |count| rig.misses(|| (0..count).for_each(&run));
    let is_inline = || rig.cases(site).iter().any(|case| case.inline);
    let invalidate = |object: &ObjectId| {
        let map = rig.heap().map(*object);
        rig.invalidate_map(map).unwrap();
    };
    for count in [2, 4, 6] {
        // A thread may still be in the first case, or the call of the first routine. So the site is shut,
        // and its misses find their cases in its row.
        let is_shut = M::IS_SHARED && count != 4;
        assert_eq!(
            [misses(count), misses(count)],
            [2, if is_shut { count } else { 0 }],
            "{site:?} {count}"
        );
        assert_eq!(rig.is_routed(site), !is_shut, "{site:?}");
        rig.end_grace_period();
        assert!(rig.is_routed(site) && !is_inline(), "{site:?} {count}");
        assert_eq!(misses(count), 0, "{site:?} {count}");
        if count > 2 {
            invalidate(&objects[1]);
            assert_eq!([misses(count), misses(count)], [1, 0], "{site:?} {count}");
        }
        rig.verify();
    }
    // With no grace period between, a shared site has a stub even for its first case.
    rig.invalidate_all().unwrap();
    assert_eq!(misses(3), 3);
    rig.end_grace_period();
    assert!(rig.is_routed(site), "{site:?}");
    objects[1..3].iter().for_each(invalidate);
    // The case that is left goes inline at a miss or, in shared mode, after a grace period.
    assert_eq!([misses(1), misses(1)][1], 0, "{site:?}");
    assert_eq!(is_inline(), !M::IS_SHARED, "{site:?}");
    rig.end_grace_period();
    assert!(is_inline() && rig.stub_listing(site.id()).unwrap().is_none(), "{site:?}");
    assert_eq!(misses(1), 0, "{site:?}");
    rig.verify();
}

#[test]
fn a_load_or_a_store_with_either_barrier_is_routed_and_comes_back() {
    fn check<M: TestMode>(dialect: Dialect, embedding: Embedding, kind: Kind, lends: bool) {
        let rig = rig::<M>(dialect, eager());
        rig.host().lends_barrier.store(lends, Relaxed);
        let (site, subjects) = (rig.site(embedding, kind, X), rig.subjects(Sort::InObject, 6));
        let objects: Vec<_> = subjects.iter().map(|it| it.object).collect();
        goes_there_and_back(&rig, &site, &objects, |at| rig.exercise(&site, &subjects[at]));
    }
    for (dialect, embedding) in EMBEDDINGS.into_iter().flat_map(|it| [(V8, it), (PLAIN, it)]) {
        for (kind, lends) in [(Kind::Load, false), (Kind::Store, false), (Kind::Store, true)] {
            check::<Exclusive>(dialect, embedding, kind, lends);
            check::<Shared>(dialect, embedding, kind, lends);
        }
    }
}

#[test]
fn a_call_or_a_tail_call_is_routed_and_comes_back() {
    fn check<M: TestMode>(embedding: Embedding, style: Style) {
        let rig = rig::<M>(V8, eager()).give_methods();
        let site = rig.styled(embedding, Kind::Call, X, style);
        let objects = [0, 1, 2].map(|choice| rig.chosen_object(choice));
        goes_there_and_back(&rig, &site, &objects, |choice| rig.choose(&site, choice));
    }
    for (embedding, is_tail) in EMBEDDINGS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        for style in [Style::default(), Style::CALLEE, Style::room(&[Room::FarTarget])] {
            check::<Exclusive>(embedding, Style { is_tail, ..style });
            check::<Shared>(embedding, Style { is_tail, ..style });
        }
    }
}

#[test]
fn a_routed_site_that_misses_goes_to_its_fallback_and_does_nothing_else() {
    const FELL_BACK: u8 = 77;
    fn check(form: Form, kind: Kind, count: usize) {
        let rig: Rig = rig(V8, Policy::new().warm_up(0)).give_methods();
        rig.compile_functions().unwrap();
        let (template, mut sites) = (rig.template(form).unwrap(), Sites::new("f"));
        sites.add(0, &template, rig.heap().name(X), Position::default());
        sites.set_fallback(0, template.bytes().len() + 1);
        // `ret`, and then the fallback: `mov eax, FELL_BACK; ret`.
        let code = [template.bytes(), &[0xC3, 0xB8, FELL_BACK, 0, 0, 0, 0xC3]].concat();
        let site = Site::callable(rig.install(code, sites).unwrap(), kind);
        let subjects =
            rig.subjects(if kind.is_call() { Sort::Method } else { Sort::InObject }, count);
        let run_all = || match kind {
            Kind::Call => subjects.iter().enumerate().for_each(|(number, subject)| {
                rig.get(&site, subject.object);
                let target = rig.heap().target(number % 3).address();
                assert_eq!(rig.take_arrival().map(|it| it.address), Some(target));
            }),
            _ => rig.warm(&site, &subjects),
        };
        run_all();
        let dictionary = rig.object(&[(X, Property::Method(0))]);
        rig.edit(dictionary, |contents| contents.is_dictionary = true);
        let receiver = rig.heap().receiver(dictionary);
        let falls_back = |_: &u32| {
            let before = (rig.host().barriers()[0], rig.host().slow_calls());
            let has_fallen_back = rig.run(&site, [receiver, 0, 8]) == FELL_BACK.into();
            let is_unseen = (rig.host().barriers()[0], rig.host().slow_calls()) == before;
            rig.take_arrival().is_none() && has_fallen_back && is_unseen
        };
        let fallbacks = (0..1000).filter(falls_back).count();
        assert!(fallbacks > 950 && rig.is_routed(&site), "{kind:?} {count}: {fallbacks}");
        assert_eq!(rig.misses(run_all), 0);
    }
    let call = Form::call(icpatch::Register::RDI);
    let accesses = [Kind::Load, Kind::Store, Kind::Call].map(|kind| (Form::callable(kind), kind));
    for (form, kind) in accesses.into_iter().chain([(call, Kind::Call)]) {
        [2, 6].into_iter().for_each(|count| check(form.clone(), kind, count));
    }
}
