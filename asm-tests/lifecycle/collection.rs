//! What a collector is shown, and what its verdicts do.

use std::collections::HashSet;

use icpatch::{Action, Kind, Policy, Reference, State, Verdict};
use test_support::dialect_vm::*;
use test_support::eager;

/// Every reference that the cache shows, with `verdict` on each.
fn visit(rig: &Rig, verdict: impl Fn(Reference) -> Verdict) -> HashSet<Reference> {
    let mut shown = HashSet::new();
    let visitor = |reference| {
        assert!(shown.insert(reference), "{reference:?} was shown twice");
        verdict(reference)
    };
    // SAFETY: no caller moves anything.
    unsafe { rig.visit(visitor) }.unwrap();
    shown
}

/// What the case of `subject` refers to, besides its name: its map, and perhaps one more.
fn references(rig: &Rig, kind: Kind, subject: &Subject) -> Vec<Reference> {
    let mut heap = rig.heap();
    let other = match heap.case(kind, subject.object, subject.wanted).action() {
        Action::Inherited { holder, .. } => Some(Reference::Holder(holder)),
        Action::Constant(word) | Action::Absent(word) | Action::Accessor(word) => {
            Some(Reference::Constant(word))
        }
        Action::Transition { map, .. } => Some(Reference::Map(map)),
        _ => None,
    };
    [Reference::Map(heap.map(subject.object))].into_iter().chain(other).collect()
}

/// Calls `check` with a site that holds every sort of case: on its own list, and in the table.
fn with_every_case(check: impl Fn(&Rig, &Site, &[Subject])) {
    for (dialect, most) in [(V8, 16), (V8, 1), (MONORUBY, 16), (MONORUBY, 1)] {
        for embedding in Embedding::EACH_WAY {
            for kind in [Kind::Load, Kind::Store, Kind::KeyedLoad] {
                let rig = Rig::with_policy(dialect, eager().max_cases(most));
                *rig.host().held.lock().unwrap() = Some(Vec::new());
                let (site, subjects) = (rig.site(embedding, kind, X), rig.mixed_subjects(kind));
                rig.warm(&site, &subjects);
                check(&rig, &site, &subjects);
            }
        }
    }
}

#[test]
fn the_host_hears_of_every_reference_and_the_visitor_sees_exactly_those() {
    with_every_case(|rig, site, subjects| {
        let mut expected: HashSet<Reference> =
            subjects.iter().flat_map(|subject| references(rig, site.kind, subject)).collect();
        expected.insert(Reference::Name(rig.heap().name(X)));
        let held = rig.host().held.lock().unwrap().take().unwrap();
        assert!(held.iter().all(|&(holder, _)| holder == site.id()));
        assert_eq!(held.into_iter().map(|(_, it)| it).collect::<HashSet<_>>(), expected);
        assert_eq!(visit(rig, |_| Verdict::Keep), expected);
        rig.assert_hits(site, subjects);
    });
}

#[test]
fn cases_follow_what_moves_even_to_each_others_words_with_no_new_lookup() {
    with_every_case(|rig, site, subjects| {
        let (state, calls) = (rig.state(site), rig.host().slow_calls());
        // The targets of transitions stay alive only while an object has them.
        for subject in subjects.iter().filter(|subject| subject.sort.adds()) {
            let mut contents = rig.heap().contents(subject.object);
            contents.define(X, Property::Data(1));
            rig.change(|heap| heap.create(contents));
        }
        for _ in 0..3 {
            rig.collect(&Collection::moving_everything());
            assert!(rig.misses(|| rig.warm(site, subjects)) <= 1);
            rig.assert_hits(site, subjects);
        }
        assert_eq!((rig.state(site), rig.host().slow_calls()), (state, calls));
    });
}

#[test]
fn clearing_any_one_reference_drops_the_cases_that_hold_it_and_no_others() {
    with_every_case(|rig, site, subjects| {
        for dead in subjects.iter().flat_map(|subject| references(rig, site.kind, subject)) {
            visit(rig, |it| if it == dead { Verdict::Clear } else { Verdict::Keep });
            assert!(!visit(rig, |_| Verdict::Keep).contains(&dead));
            for subject in subjects {
                let [lookups, _] = rig.host().slow_calls();
                rig.exercise(site, subject);
                let held_it = references(rig, site.kind, subject).contains(&dead);
                assert_eq!(rig.host().slow_calls()[0] - lookups, u64::from(held_it));
            }
        }
    });
}

#[test]
fn a_site_that_never_ran_follows_its_name() {
    for embedding in Embedding::EACH_WAY {
        let rig = Rig::with_policy(V8, Policy::new());
        let (site, object) = (rig.site(embedding, Kind::Load, X), rig.object_with_x_at(5, 42));
        let old = rig.heap().name(X);
        rig.collect(&Collection::moving_everything());
        assert_ne!(rig.heap().name(X), old);
        assert_eq!([(); 3].map(|()| rig.get(&site, object)), [42; 3]);
    }
}

#[test]
fn a_site_whose_name_is_cleared_is_disabled_and_never_shows_that_name_again() {
    for embedding in Embedding::EACH_WAY {
        let rig = Rig::new(V8);
        let site = rig.site(embedding, Kind::Load, X);
        rig.warm(&site, &rig.subjects(Sort::InObject, 2));
        let name = Reference::Name(rig.heap().name(X));
        visit(&rig, |it| if it == name { Verdict::Clear } else { Verdict::Keep });
        assert_eq!(rig.state(&site), State::Generic);
        assert_eq!(visit(&rig, |_| Verdict::Keep), HashSet::new());
        rig.disable(site.id()).unwrap();
        assert_eq!(visit(&rig, |_| Verdict::Keep), HashSet::new());
        rig.free_site(site);
    }
}

#[test]
fn a_freed_site_holds_nothing_and_a_disabled_one_only_its_name() {
    for embedding in Embedding::EACH_WAY {
        let rig = Rig::new(V8);
        let site = rig.site(embedding, Kind::Load, X);
        rig.warm(&site, &rig.subjects(Sort::Method, 3));
        rig.disable(site.id()).unwrap();
        let name = Reference::Name(rig.heap().name(X));
        assert_eq!(visit(&rig, |_| Verdict::Keep), HashSet::from([name]));
        rig.free_site(site);
        assert_eq!(visit(&rig, |_| Verdict::Keep), HashSet::new());
    }
}
