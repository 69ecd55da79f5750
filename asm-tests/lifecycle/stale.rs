//! Ways in which a cache goes stale, and the right value after each.

use icpatch::{Case, EventKind, Kind, Outcome, Reason, State, Validity};
use test_support::dialect_vm::Property::{Accessor, Data, Method, ReadOnly};
use test_support::dialect_vm::*;

use crate::wherever_cached;

/// A receiver and its three prototypes, nearest first. The last has `property` as its `x`.
fn chain(rig: &Rig, property: Option<Property>) -> (ObjectId, [ObjectId; 4]) {
    let top = rig.object(property.map(|it| (X, it)).as_slice());
    let middle = rig.child(top, &[]);
    let nearest = rig.child(middle, &[]);
    let receiver = rig.child(nearest, &[]);
    (receiver, [receiver, nearest, middle, top])
}

#[test]
fn a_property_that_is_shadowed_or_made_an_accessor_on_any_link_is_seen_by_the_next_load() {
    for before in [Some(Data(1)), Some(Method(1)), Some(Accessor(1)), None] {
        for (link, is_accessor) in (0..4).flat_map(|link| [(link, false), (link, true)]) {
            wherever_cached(
                Kind::Load,
                |rig| chain(rig, before),
                |rig, site, receiver, links| {
                    let after = if is_accessor { Accessor(2) } else { Data(77) };
                    rig.edit(links[link], |contents| contents.define(X, after));
                    let expected = if is_accessor { getter_result(2, receiver) } else { 77 };
                    assert_eq!(rig.get(site, receiver), expected, "{before:?} at {link}");
                },
            );
        }
    }
}

#[test]
fn a_property_that_is_deleted_on_any_link_is_gone_at_the_next_load() {
    for (link, kind) in (0..4).flat_map(|link| [(link, Kind::Load), (link, Kind::KeyedLoad)]) {
        let setup = |rig: &Rig| {
            let (receiver, links) = chain(rig, None);
            rig.edit(links[link], |it| it.properties = vec![(X, Data(1)), (Y, Data(2))]);
            (receiver, links[link])
        };
        wherever_cached(kind, setup, |rig, site, receiver, holder| {
            rig.edit(holder, |contents| contents.delete(X));
            assert_eq!(rig.get(site, receiver), UNDEFINED);
        });
    }
}

#[test]
fn a_new_prototype_on_any_link_is_seen_by_the_next_load() {
    for link in 0..3 {
        wherever_cached(
            Kind::Load,
            |rig| chain(rig, Some(Data(1))),
            |rig, site, receiver, links| {
                let other = rig.object_with_x_at(2, 77);
                rig.edit(links[link], |contents| contents.prototype = Some(other));
                assert_eq!(rig.get(site, receiver), 77);
            },
        );
    }
}

#[test]
fn a_new_value_in_a_prototypes_field_needs_no_invalidation() {
    wherever_cached(
        Kind::Load,
        |rig| chain(rig, Some(Data(1))),
        |rig, site, receiver, links| {
            rig.change(|heap| heap.store(links[3], Wanted::Name(X), 77));
            assert_eq!(rig.misses(|| assert_eq!(rig.get(site, receiver), 77)), 0);
        },
    );
}

#[test]
fn a_map_that_is_changed_in_place_misses() {
    let setup = |rig: &Rig| (rig.object(&[(X, Data(1)), (2, Data(2))]), ());
    wherever_cached(Kind::Load, setup, |rig, site, object, ()| {
        let map = rig.heap().map(object);
        rig.heap().changes_maps_in_place = true;
        rig.edit(object, |contents| contents.properties.reverse());
        assert_eq!(rig.heap().map(object), map);
        assert_eq!(rig.misses(|| assert_eq!(rig.get(site, object), 1)), 1);
    });
}

#[test]
fn a_freed_maps_word_is_taken_by_another_and_misses() {
    let setup = |rig: &Rig| (rig.object(&[(X, Data(1)), (2, Data(2))]), ());
    for by_collector in [false, true] {
        wherever_cached(Kind::Load, setup, |rig, site, object, ()| {
            let word = rig.heap().map(object);
            rig.edit(object, |contents| contents.is_dictionary = true);
            if by_collector {
                rig.collect(&Collection::default());
            } else {
                rig.change(Heap::free_unused_maps);
            }
            let mut heirs = (3..NAMES).map(|name| rig.object(&[(name, Data(1)), (X, Data(77))]));
            let heir = heirs.find(|&heir| rig.heap().map(heir) == word).unwrap();
            assert_eq!(rig.misses(|| assert_eq!(rig.get(site, heir), 77)), 1);
        });
    }
}

#[test]
fn a_cached_transition_misses_once_a_setter_or_a_read_only_property_is_up_the_chain() {
    for (link, obstacle) in (1..4).flat_map(|link| [(link, Accessor(2)), (link, ReadOnly(3))]) {
        wherever_cached(
            Kind::Store,
            |rig| chain(rig, None),
            |rig, site, receiver, links| {
                rig.edit(links[link], |contents| contents.define(X, obstacle));
                assert_eq!(rig.misses(|| _ = rig.set(site, receiver, 77)), 1);
                let mut heap = rig.heap();
                assert_eq!(heap.contents(receiver).properties, []);
                let call = (obstacle == Accessor(2)).then_some((2, receiver, 77));
                assert_eq!(heap.last_setter_call.take(), call);
            },
        );
    }
}

#[test]
fn a_cached_transition_misses_once_its_target_is_freed() {
    wherever_cached(
        Kind::Store,
        |rig| chain(rig, None),
        |rig, site, receiver, _| {
            rig.change(Heap::free_unused_maps);
            assert_eq!(rig.misses(|| _ = rig.set(site, receiver, 77)), 1);
            assert_eq!(rig.heap().contents(receiver).properties, [(X, Data(77))]);
        },
    );
}

#[test]
fn a_dictionary_is_never_cached() {
    for embedding in Embedding::EACH_WAY {
        for (_, count) in STATES {
            let rig = Rig::new(V8);
            let (site, object) = (rig.site(embedding, Kind::Load, X), rig.object(&[]));
            rig.warm(&site, &rig.subjects(Sort::InObject, count));
            rig.edit(object, |contents| contents.is_dictionary = true);
            let map = rig.heap().map(object);
            for name in 1..NAMES {
                rig.edit(object, |contents| {
                    contents.define(X, Data(name as u64 * 100));
                    contents.properties.insert(0, (name, Data(1)));
                });
                assert_eq!(
                    (rig.get(&site, object), rig.heap().map(object)),
                    (name as u64 * 100, map)
                );
                let attempt = rig.last_attempt();
                assert_eq!(
                    attempt.outcome,
                    Outcome::NotInlinable(Reason::Uncacheable("dictionary"))
                );
                assert!(!attempt.cached);
            }
        }
    }
}

/// Runs a getter that does `mischief`, both in the miss that learns it and in a later hit.
fn in_a_getter(mischief: impl Fn(&Rig, &Site, ObjectId), after: impl Fn(&Rig, &Site, ObjectId)) {
    let setup = |rig: &Rig| chain(rig, Some(Accessor(1)));
    for during_miss in [false, true] {
        wherever_cached(Kind::Load, setup, |rig, site, receiver, links| {
            if during_miss {
                rig.invalidate(Validity(links[3] as u64)).unwrap();
            }
            let result = meddling(&|| mischief(rig, site, links[2]), || rig.get(site, receiver));
            assert_eq!(result, getter_result(1, receiver));
            after(rig, site, receiver);
        });
    }
}

#[test]
fn a_getter_can_change_the_chain_that_it_is_on() {
    in_a_getter(
        |rig, _, link| rig.edit(link, |contents| contents.define(X, Data(77))),
        |rig, site, receiver| assert_eq!(rig.get(site, receiver), 77),
    );
}

#[test]
fn a_getter_can_collect_garbage() {
    in_a_getter(
        |rig, _, _| _ = rig.collect(&Collection::moving_everything()),
        |rig, site, receiver| assert_eq!(rig.get(site, receiver), getter_result(1, receiver)),
    );
}

#[test]
fn a_getter_can_drop_its_site_and_have_its_stubs_memory_used_again() {
    let drop_site = |rig: &Rig, site: &Site, _| {
        rig.disable(site.id()).unwrap();
        rig.walk_through_states(
            &rig.site(Embedding::SIMPLEST, Kind::Store, X),
            &rig.mixed_subjects(Kind::Store),
        );
    };
    in_a_getter(drop_site, |rig, site, receiver| {
        assert_eq!(rig.get(site, receiver), getter_result(1, receiver));
        let last = rig.take_events().pop();
        assert!(matches!(last, Some(EventKind::Miss { reason: Reason::Gone, .. })), "{last:?}");
    });
}

#[test]
fn a_getter_can_run_its_own_site_until_that_is_megamorphic() {
    in_a_getter(
        |rig, site, _| rig.warm(site, &rig.mixed_subjects(Kind::Load)),
        |rig, site, receiver| {
            assert_eq!(rig.state(site), State::Megamorphic);
            assert_eq!(rig.get(site, receiver), getter_result(1, receiver));
        },
    );
}

#[test]
#[cfg(native)]
fn a_case_that_went_stale_while_its_getter_ran_is_refused_and_logged() {
    let rig = Rig::new(V8);
    let site = rig.site(Embedding::SlowPath { offers: true, own_memory: None }, Kind::Load, X);
    let (receiver, links) = chain(&rig, Some(Accessor(1)));
    let shadow = || rig.edit(links[2], |contents| contents.define(X, Data(77)));
    assert_eq!(meddling(&shadow, || rig.get(&site, receiver)), getter_result(1, receiver));
    assert_eq!(rig.last_attempt().outcome, Outcome::NotInlinable(Reason::Stale));
    assert_eq!(rig.get(&site, receiver), 77);
}

#[test]
fn an_invalidation_drops_only_the_cases_that_rest_on_it() {
    for embedding in Embedding::EACH_WAY {
        for (state, count) in &STATES[1..] {
            let rig = Rig::new(V8);
            let (site, subjects) =
                (rig.site(embedding, Kind::Load, X), rig.subjects(Sort::Method, *count));
            rig.warm(&site, &subjects);
            let prototype = rig.heap().contents(subjects[0].object).prototype.unwrap();
            let map = rig.heap().map(subjects[1].object);
            rig.invalidate(Validity(prototype as u64)).unwrap();
            rig.invalidate_map(map).unwrap();
            for (number, subject) in subjects.iter().enumerate().rev() {
                let [lookups, _] = rig.host().slow_calls();
                rig.exercise(&site, subject);
                assert_eq!(rig.host().slow_calls()[0] - lookups, u64::from(number < 2));
            }
            rig.assert_hits(&site, &subjects);
            assert_eq!(rig.state(&site), *state);
        }
    }
}

#[test]
fn a_table_keeps_a_names_cases_until_its_last_site_leaves_or_all_is_invalidated() {
    for embedding in Embedding::EACH_WAY {
        let rig = Rig::new(PLAIN);
        let (site, subjects) =
            (rig.site(embedding, Kind::Load, X), rig.subjects(Sort::InObject, 8));
        let other = rig.site(embedding, Kind::Load, X);
        for (is_alone, everything, misses) in
            [(true, false, 8), (false, false, 5), (false, true, 8)]
        {
            rig.warm(&site, &subjects);
            if !is_alone {
                rig.warm(&other, &subjects);
            }
            if everything { rig.invalidate_all() } else { rig.clear(site.id()) }.unwrap();
            assert_eq!(rig.state(&site), State::Uninitialized);
            assert_eq!(rig.misses(|| rig.warm(&site, &subjects)), misses);
        }
    }
}

#[test]
fn a_case_may_name_the_same_validity_cell_twice() {
    for embedding in Embedding::EACH_WAY {
        let rig = Rig::new(V8);
        let (site, subject) = (rig.site(embedding, Kind::Load, X), rig.subject(Sort::InObject, 0));
        let case =
            Case::field(rig.heap().slot(0)).valid_while(Validity(9)).valid_while(Validity(9));
        *rig.host().forced_case.lock().unwrap() = Some(case);
        for _ in 0..3 {
            assert_eq!(rig.misses(|| rig.warm(&site, &[subject])), 1);
            rig.invalidate(Validity(9)).unwrap();
        }
    }
}
