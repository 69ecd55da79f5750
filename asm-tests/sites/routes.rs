//! Sites that call a shared routine. The model runs loads and calls this way under every layout.

use icpatch::{Error, Form, Kind, Options, Policy, Position, Room, Shared, State};
use test_support::dialect_vm::*;
use test_support::{Distance, eager};

fn rig(dialect: Dialect, own_stubs: usize, policy: Policy) -> Rig {
    Rig::listening(dialect, Options::new().policy(policy).own_stubs(own_stubs))
}

fn callable(rig: &Rig, form: Form, kind: Kind) -> Site {
    let (template, name) = (rig.template(form).unwrap(), rig.heap().name(X));
    Site::callable(rig.callable(&template, name, "f", Position::default()).unwrap(), kind)
}

#[test]
fn sites_have_stubs_up_to_the_limit_and_one_that_is_given_up_is_had_again() {
    let rig = rig(PLAIN, 2, eager());
    let subjects = rig.subjects(Sort::InObject, 6);
    let sites = [(); 4].map(|()| rig.site(Embedding::INLINE, Kind::Load, X));
    let routed = || sites.each_ref().map(|site| rig.is_routed(site));
    sites.iter().for_each(|site| rig.warm(site, &subjects[..1]));
    assert_eq!(routed(), [false; 4], "one case is inline");
    sites[..3].iter().for_each(|site| rig.walk_through_states(site, &subjects));
    assert_eq!(routed(), [false, false, true, false]);

    rig.clear(sites[0].id()).unwrap();
    rig.walk_through_states(&sites[3], &subjects);
    assert_eq!(routed(), [false, false, true, false]);
    rig.verify();
}

#[test]
fn many_routed_sites_take_no_more_code_than_one() {
    let rig = rig(V8, 0, eager());
    let subjects = rig.subjects(Sort::InObject, 6);
    let sites: Vec<_> = (0..50).map(|_| rig.site(Embedding::Stub, Kind::Load, X)).collect();
    rig.walk_through_states(&sites[0], &subjects);
    let bytes = rig.runtime_stats().code_bytes();
    sites[1..].iter().for_each(|site| rig.walk_through_states(site, &subjects));
    assert_eq!(rig.runtime_stats().code_bytes(), bytes);
}

#[test]
fn a_site_that_is_left_with_one_case_has_it_inline_again() {
    let rig = rig(V8, 0, eager());
    let (site, subjects) =
        (rig.site(Embedding::INLINE, Kind::Load, X), rig.subjects(Sort::InObject, 2));
    rig.warm(&site, &subjects[..1]);
    let monomorphic = rig.site_listing(site.id()).unwrap().to_string();
    rig.warm(&site, &subjects);
    assert!(rig.is_routed(&site) && rig.cases(&site).iter().all(|case| !case.inline));

    let map = rig.heap().map(subjects[1].object);
    rig.invalidate_map(map).unwrap();
    assert_eq!(rig.misses(|| rig.warm(&site, &subjects[..1])), 1);
    assert_eq!(rig.site_listing(site.id()).unwrap().to_string(), monomorphic);
}

#[test]
fn a_list_too_long_for_a_route_goes_back_to_a_stub_until_it_moves_to_the_table() {
    let rig = rig(V8, 0, eager().max_cases(6));
    let (site, subjects) =
        (rig.site(Embedding::INLINE, Kind::Load, X), rig.subjects(Sort::InObject, 7));
    for (count, is_routed) in [(4, true), (5, false), (7, true)] {
        rig.warm(&site, &subjects[..count]);
        rig.assert_hits(&site, &subjects[..count]);
        assert_eq!(rig.is_routed(&site), is_routed, "{count} cases");
        rig.verify();
    }
}

#[test]
fn a_routed_store_does_each_sort_of_case_under_every_layout() {
    for (dialect, count) in DIALECTS.into_iter().flat_map(|it| [(it, 3), (it, 6)]) {
        for sort in Sort::all(Kind::Store, &dialect).into_iter().filter(|&it| it != Sort::Accessor)
        {
            let rig = rig(dialect, 0, eager());
            let site = callable(
                &rig,
                Form::callable(Kind::Store).room_for(Room::Any).without_write_barrier(),
                Kind::Store,
            );
            let subjects = rig.subjects(sort, count);
            let store = |value: u64| {
                for subject in &subjects {
                    rig.set(&site, subject.object, value);
                    assert_eq!(rig.heap().load(subject.object, subject.wanted), Value::Word(value));
                    if sort.adds() {
                        rig.heap().edit(subject.object, |contents| contents.delete(X));
                    }
                }
            };
            (0x100..0x104).for_each(store);
            assert_eq!(rig.misses(|| store(0x200)), 0, "{} {sort:?}", dialect.name);
            assert!(rig.is_routed(&site), "{} {sort:?}", dialect.name);
        }
    }
}

#[test]
fn only_a_keyed_site_or_a_far_one_cannot_be_routed() {
    let rig = rig(V8, 0, eager());
    let subjects = rig.subjects(Sort::InObject, 6);
    for (embedding, kind, is_routed) in [
        (Embedding::attached(Distance::Near), Kind::Load, true),
        (Embedding::attached(Distance::Far), Kind::Load, false),
        (Embedding::SlowPath { offers: false, own_memory: None }, Kind::Load, true),
        (Embedding::INLINE, Kind::KeyedLoad, false),
        // It has a barrier.
        (Embedding::INLINE, Kind::Store, true),
    ] {
        let site = rig.site(embedding, kind, X);
        rig.walk_through_states(&site, &subjects);
        assert_eq!(rig.is_routed(&site), is_routed, "{site:?}");
    }
    let rig = Rig::<Shared>::listening(V8, Options::new().policy(eager()).own_stubs(0));
    let site = rig.site(Embedding::INLINE, Kind::Load, X);
    rig.warm(&site, &rig.subjects(Sort::InObject, 6));
    rig.end_grace_period();
    assert!(rig.state(&site) == State::Megamorphic && rig.is_routed(&site));
}

#[test]
fn a_routed_site_that_cannot_be_written_is_put_right_by_the_next_invalidation() {
    let rig = rig(V8, 0, eager());
    let site = rig.site(Embedding::attached(Distance::Near), Kind::Load, X);
    let (subjects, memory) = (rig.subjects(Sort::InObject, 3), site.memory.as_ref().unwrap());
    rig.warm(&site, &subjects[..2]);
    memory.refuse_writes(true);
    rig.warm(&site, &subjects);
    assert!(matches!(rig.clear(site.id()), Err(Error::StillCached(_))));
    memory.refuse_writes(false);
    rig.invalidate(icpatch::Validity(12345)).unwrap();
    assert!(!rig.is_routed(&site));
    rig.verify();
    assert_eq!(rig.misses(|| rig.warm(&site, &subjects)), 3);
}
