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
        assert_eq!(minor(&cache, Age::Old), [1, 2]);
        site.check(&cache, 3, 750);
        assert_eq!(minor(&cache, Age::Young), [3]);
        assert_eq!([minor(&cache, Age::Old), minor(&cache, Age::Old)], [vec![703], vec![]]);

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
    assert_eq!(minor(&cache, Age::Old), [210]);
}

/// Makes `count` cold sites in code, or warm cells, that have the names 500 to 503 and one map.
#[cfg(native)]
fn crowd(way: Way, count: u64) -> (Vec<Site>, Cache<Vm>) {
    let cache = <Exclusive as test_support::TestMode>::open(
        NARROW,
        Vm::default(),
        Options::new().policy(eager()),
    )
    .unwrap();
    let site = |name| {
        let site = Site::new(&cache, way, Some(name));
        (way == Way::Cell).then(|| site.check(&cache, 201, name));
        site
    };
    ((500..504).cycle().take(count as usize).map(site).collect(), cache)
}

#[test]
#[cfg(native)]
fn a_visit_that_changes_nothing_costs_as_much_as_its_distinct_words() {
    for &way in Way::ALL {
        let [few, many] = [4, 2000].map(|count| {
            let (_sites, cache) = crowd(way, count);
            // SAFETY: nothing moves.
            crate::cost::instructions(|| unsafe { cache.visit(|_| Verdict::Keep) }.unwrap())
        });
        assert!(many < few * 11 / 10, "{way:?}: {few} and {many}");
    }
}

#[test]
#[cfg(native)]
fn names_that_are_old_cost_a_young_visit_nothing_however_many_sites_come_later() {
    let [few, many] = [4, 2000].map(|count| {
        let (_first, cache) = crowd(Way::Code, 4);
        assert_eq!(minor(&cache, Age::Old), [500, 501, 502, 503]);
        let _later: Vec<Site> =
            (0..count).map(|_| Site::new(&cache, Way::Code, Some(500))).collect();
        // SAFETY: nothing is shown.
        crate::cost::instructions(|| unsafe { cache.visit_young(|it| panic!("{it:?}")) }.unwrap())
    });
    assert_eq!(few, many);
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
