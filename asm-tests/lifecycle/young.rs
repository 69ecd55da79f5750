//! What a generational collector is told, and shown.

use std::collections::HashSet;

use icpatch::{Age, Cache, Exclusive, Kind, Map, Options, Reference, Verdict};
use test_support::dialect_vm::{self, Collection, Embedding, Rig, V8};
use test_support::number_vm::{NARROW, NO_OBJECT, Site, Vm, misses};
use test_support::{Way, eager};

/// The words that a minor collection sees. It moves those under 100 up by 700, which keeps their
/// fields in place, and calls them `age`.
fn minor(cache: &Cache<Vm>, age: Age) -> Vec<u64> {
    let mut shown = Vec::new();
    let visitor = |reference: Reference| {
        shown.push(reference.word());
        match reference.word() {
            word @ ..100 => (Verdict::Move(word + 700), age),
            _ => (Verdict::Keep, Age::Old),
        }
    };
    // SAFETY: as above. Nothing over 100 ever moves.
    unsafe { cache.visit_young(visitor) }.unwrap();
    cache.verify();
    shown.sort_unstable();
    shown
}

#[test]
fn a_minor_collection_sees_what_is_new_or_still_young_and_moves_it() {
    for (way, most_cases) in Way::ALL.iter().flat_map(|&it| [(it, 4), (it, 1)]) {
        let cache = Vm::open(NARROW, Options::new().policy(eager().max_cases(most_cases)));
        let site = Site::new(&cache, way, Some(50));
        if way == Way::Cell {
            // The cache has no name for a cell that has never run.
            assert_eq!(minor(&cache, Age::Old), []);
            site.check(&cache, NO_OBJECT, 50);
        }
        assert_eq!([minor(&cache, Age::Old), minor(&cache, Age::Old)], [vec![50], vec![]]);

        [1, 2].into_iter().for_each(|map| site.check(&cache, map, 750));
        assert_eq!(minor(&cache, Age::Old), [1, 2, 750]);
        site.check(&cache, 3, 750);
        assert_eq!(minor(&cache, Age::Young), [3, 750]);
        assert_eq!([minor(&cache, Age::Old), minor(&cache, Age::Old)], [vec![703, 750], vec![]]);

        site.check(&cache, 703, 750);
        let before = misses(&cache);
        (701..=703).for_each(|map| site.check(&cache, map, 750));
        assert_eq!(misses(&cache), before);
        // The nursery's words now stand for other maps.
        (1..=3).for_each(|map| cache.host().define(map, map + 1));
        (1..=3).for_each(|map| site.check(&cache, map, 750));
    }
}

#[test]
fn a_full_collection_leaves_young_what_was_young() {
    let cache = Vm::open::<Exclusive>(NARROW, Options::new().policy(eager().max_cases(1)));
    let site = Site::new(&cache, Way::ALL[0], Some(500));
    [201, 202].into_iter().for_each(|map| site.check(&cache, map, 500));
    minor(&cache, Age::Old);
    site.check(&cache, 203, 500);
    let moved =
        |it| if let Reference::Map(Map(map)) = it { Verdict::Move(map + 7) } else { Verdict::Keep };
    // SAFETY: adding seven to a map keeps its fields where they are.
    unsafe { cache.visit(moved) }.unwrap();
    assert_eq!(minor(&cache, Age::Old), [210, 500]);
}

#[test]
fn the_host_hears_of_every_reference_that_a_visit_shows() {
    let rig = Rig::new(V8);
    *rig.host().held.lock().unwrap() = Some(Vec::new());
    let cold =
        (1..).zip(Embedding::EACH_WAY).map(|(name, way)| (name, rig.site(way, Kind::Load, name)));
    let cold: Vec<_> = cold
        .filter(|(_, site)| !site.is_cold())
        .map(|(name, site)| (site.id(), Reference::Name(rig.heap().name(name))))
        .collect();
    rig.site(Embedding::SIMPLEST, Kind::KeyedLoad, dialect_vm::X);
    assert_eq!(rig.host().held.lock().unwrap().as_ref(), Some(&cold));

    for kind in [Kind::Load, Kind::Store, Kind::KeyedLoad] {
        rig.warm(&rig.site(Embedding::SIMPLEST, kind, dialect_vm::X), &rig.mixed_subjects(kind));
    }
    let held = rig.host().held.lock().unwrap().take().unwrap();
    let held: HashSet<Reference> = held.into_iter().map(|(_, reference)| reference).collect();
    let shown = rig.collect(&Collection::default());
    assert!(shown.len() > 20 && shown.iter().all(|(reference, _)| held.contains(reference)));
}
