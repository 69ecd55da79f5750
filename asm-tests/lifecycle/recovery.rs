//! Under the default policy no site stays slow, and none spends most of its time learning.

use std::sync::atomic::Ordering::Relaxed;

use icpatch::{Cache, Exclusive, Kind, Options, Policy, Shared, State, Strategy, Validity};
use test_support::Way::{Cell, Code};
use test_support::dialect_vm::{Collection, Embedding, Rig, Sort, V8, X};
use test_support::number_vm::{DICTIONARIES, NARROW, NO_OBJECT, Site, Vm, misses};
use test_support::{BEST_STRATEGY, TestMode};

const NAME: u64 = 0x100;

/// A way to cache, and its longest waits after a loss: with one case, and with several.
struct Way<M: TestMode> {
    cache: Cache<Vm, M>,
    site: Site,
    thread: Option<icpatch::Thread>,
    price: u64,
    price_of_several: u64,
}

impl<M: TestMode> Way<M> {
    fn new(strategy: Strategy, [price, price_of_several]: [u64; 2]) -> Self {
        let way = if strategy == Strategy::Data { Cell } else { Code };
        let cache = Vm::open::<M>(NARROW, Options::new().strategy(strategy));
        let site = Site::new(&cache, way, Some(NAME));
        Self { thread: M::register(&cache), cache, site, price, price_of_several }
    }

    /// Loads from an object of each map, and counts the misses.
    fn load(&self, maps: impl IntoIterator<Item = u64>) -> u64 {
        let before = misses(&self.cache);
        maps.into_iter().for_each(|map| self.site.check(&self.cache, map, NAME));
        self.thread.iter().for_each(icpatch::Thread::safepoint);
        misses(&self.cache) - before
    }

    fn lookups(&self) -> u64 {
        self.cache.host().lookups.load(Relaxed)
    }
}

macro_rules! in_every_way {
    ($check:expr) => {{
        $check(Way::<Exclusive>::new(Strategy::Data, [1, 1]));
        $check(Way::<Shared>::new(Strategy::Data, [32, 32]));
        if cfg!(native) {
            $check(Way::<Exclusive>::new(Strategy::Dual, [32, 128]));
            $check(Way::<Exclusive>::new(Strategy::Protect, [2048, 2048]));
            $check(Way::<Shared>::new(Strategy::Dual, [256, 256]));
        }
    }};
}

#[test]
fn a_rare_invalidation_costs_at_most_one_wait_however_many_came_before() {
    fn check<M: TestMode>(way: Way<M>) {
        // One validity cell takes all four cases at once.
        (1..=4).for_each(|map| way.cache.host().define(map, 9));
        for round in 0..100 {
            let lap = |_| {
                // What happens to other sites is no news about this one.
                way.cache.invalidate(Validity(77)).unwrap();
                way.load((1..=4).cycle().take(40))
            };
            let slow: u64 = (0..way.price_of_several / 15 + 2).map(lap).sum();
            assert!(
                slow < 21 * way.price_of_several / 10 + 4,
                "{slow} slow accesses after {round} invalidations"
            );
            // One change in a VM may well do it several times.
            (0..3).for_each(|_| way.cache.invalidate(Validity(9)).unwrap());
        }
    }
    in_every_way!(check);
}

#[test]
fn a_site_that_thrashes_waits_for_as_long_as_learning_costs_and_then_recovers() {
    fn check<M: TestMode>(way: Way<M>) {
        for period in [1, 7, 30] {
            let (before, rounds) = (way.lookups(), 20_000 / period);
            for _ in 0..rounds {
                way.load(std::iter::repeat_n(1, period));
                way.cache.invalidate(Validity(1)).unwrap();
            }
            let learnt = way.lookups() - before;
            assert!((5..20_000 / way.price + 16).contains(&learnt), "{learnt} at {period}");
        }
        assert!(way.load([1; 5000]) <= 2 * way.price);
        assert_eq!(way.load([1; 10]), 0);
    }
    in_every_way!(check);
}

#[test]
#[cfg(native)]
fn collections_that_keep_taking_a_stub_make_a_site_wait_but_not_for_ever() {
    use icpatch::{Reference, Verdict};

    let way = Way::<Exclusive>::new(Strategy::Dual, [32, 128]);
    let stubs = || way.cache.runtime_stats().count(icpatch::trace::Phase::StubBuilding);
    way.load([1, 1, 2]);
    // Adding seven to a map keeps its fields where they are.
    for map in (2..).step_by(7).take(3200) {
        let moved = |it| match it {
            Reference::Map(it) if it.0 == map => Verdict::Move(map + 7),
            _ => Verdict::Keep,
        };
        // SAFETY: as above.
        unsafe { way.cache.visit(moved) }.unwrap();
        way.load([map + 7]);
    }
    assert!((25..35).contains(&stubs()), "{} stubs", stubs());
    assert_eq!(way.lookups(), 2, "it keeps what it knows");
}

#[test]
#[cfg(native)]
fn cases_that_keep_replacing_each_other_make_a_site_wait() {
    let rig = Rig::with_policy(V8, Policy::new());
    let (site, subjects) =
        (rig.site(Embedding::SIMPLEST, Kind::Load, X), rig.subjects(Sort::Method, 2));
    for at in 0..3200 {
        let other = rig.heap().map(subjects[1 - at % 2].object);
        *rig.host().replaced_map.lock().unwrap() = Some(other);
        rig.exercise(&site, &subjects[at % 2]);
    }
    let [lookups, _] = rig.host().slow_calls();
    assert!((10..110).contains(&lookups), "{lookups} lookups");
}

#[test]
fn a_cacheable_receiver_is_cached_among_any_others_and_those_are_seldom_looked_up() {
    fn check<M: TestMode>(way: Way<M>) {
        let hostile: [&dyn Fn(u64) -> u64; 3] =
            [&|_| NO_OBJECT, &|_| DICTIONARIES.start, &|at| DICTIONARIES.start + at];
        for (map, (hostile, period)) in
            (1..).zip(hostile.iter().flat_map(|it| [2, 3, 33].map(|n| (it, n))))
        {
            way.site.clear(&way.cache);
            let before = way.lookups();
            way.load((0..4000).map(hostile));
            assert!(way.lookups() - before < 200, "{} lookups", way.lookups() - before);

            let turn = |at: u64| way.load((1..period).map(|it| hostile(at * period + it)));
            let is_cached = |at| turn(at) > 0 && way.load([map]) == 0;
            assert!((0..9 * 64).any(is_cached), "map {map} is never cached");
            assert_eq!(
                way.cache.feedback(way.site.id(&way.cache).unwrap()).unwrap().state,
                State::Monomorphic
            );
        }
    }
    in_every_way!(check);
}

#[test]
fn no_rhythm_of_uncacheable_receivers_keeps_another_out() {
    let way = Way::<Exclusive>::new(BEST_STRATEGY, [32, 128]);
    for (map, other) in (1..=24).flat_map(|map| (1..=3).map(move |other| (map, other))) {
        let (common, rare) = (DICTIONARIES.start, DICTIONARIES.start + other);
        let bar = |length| {
            way.load([rare, common]);
            let slow = way.load(std::iter::repeat_n(map, length));
            way.load([common; 100]);
            slow
        };
        way.site.clear(&way.cache);
        (0..5).for_each(|_| _ = bar(0));
        assert!((0..50).any(|_| bar(20) == 0), "map {map} is never cached");
    }
}

#[test]
fn a_shared_store_that_has_added_properties_still_learns_a_field() {
    for embedding in Embedding::EACH_WAY {
        let rig = Rig::<Shared>::listening(V8, Options::new());
        let (site, adding) =
            (rig.site(embedding, Kind::Store, X), rig.subject(Sort::AddInObject, 0));
        (0..2000).for_each(|_| rig.exercise(&site, &adding));
        let plain = rig.subject(Sort::InObject, 0);
        assert!(rig.misses(|| (0..1000).for_each(|_| rig.exercise(&site, &plain))) <= 2 * 64);
    }
}

#[test]
fn a_site_keeps_its_cases_across_collections_however_it_is_fed() {
    let fed = [false, true].map(|offers| Embedding::SlowPath { offers, own_memory: None });
    for embedding in fed.into_iter().filter(|_| cfg!(native)).chain(Embedding::EACH_WAY) {
        let rig = Rig::with_policy(V8, Policy::new());
        let (site, subjects) = (rig.site(embedding, Kind::Load, X), rig.subjects(Sort::Method, 3));
        let dictionary = rig.object_with_x_at(0, 42);
        rig.edit(dictionary, |contents| contents.is_dictionary = true);
        rig.warm(&site, &subjects);
        (0..100).for_each(|_| _ = rig.get(&site, dictionary));
        for _ in 0..10 {
            rig.collect(&Collection::moving_everything());
            (0..50).for_each(|_| rig.warm(&site, &subjects));
            rig.assert_hits(&site, &subjects);
        }
    }
}
