//! Misses that learn nothing, and a table that is offered more than it can use.

use std::sync::atomic::Ordering::Relaxed;

use icpatch::{Cache, Exclusive, Map, Options, Reference, Shared, Validity, Verdict};
#[cfg(native)]
use test_support::dialect_vm::{Embedding, Property, Rig, Sort, V8, X};
use test_support::number_vm::{DICTIONARIES, NARROW, NO_OBJECT, Site, Vm, WIDE, misses};
use test_support::{TestMode, Way, eager};

const NAME: u64 = 0x100;

fn lookups<M: TestMode>(cache: &Cache<Vm, M>) -> u64 {
    cache.host().lookups.load(Relaxed)
}

/// With no statistics and no sink.
fn unobserved<M: TestMode>(options: Options) -> Cache<Vm, M> {
    M::open(NARROW, Vm::default(), options).unwrap()
}

#[test]
fn a_megamorphic_site_seldom_looks_up_what_it_cannot_cache_and_still_learns() {
    fn check<M: TestMode>(way: Way) {
        let cache = unobserved::<M>(Options::new());
        let (_thread, site) = (M::register(&cache), Site::new(&cache, way, Some(NAME)));
        let load = |map| site.check(&cache, map, NAME);
        (1..9).for_each(load);
        (0..40_000).for_each(|at| load(DICTIONARIES.start + at % 100));
        assert!(lookups(&cache).abs_diff(40_000 / 64) < 40, "{} lookups", lookups(&cache));

        (0..16_000).for_each(|at| load(1 + at % 16));
        let warm = lookups(&cache);
        (0..16_000).for_each(|at| load(1 + at % 16));
        assert_eq!(lookups(&cache), warm, "{way:?}");
        cache.verify();
    }
    for &way in Way::ALL {
        check::<Exclusive>(way);
        check::<Shared>(way);
    }
}

#[test]
fn listening_and_counting_change_no_decision_of_a_site_that_waits() {
    for &way in Way::ALL {
        let history = |options: Options| {
            let cache = unobserved::<Exclusive>(options);
            let (site, mut rng) = (Site::new(&cache, way, Some(NAME)), fastrand::Rng::with_seed(1));
            let phase = |phase: u64| {
                for at in 0..15_000 {
                    let map = match (phase % 3, rng.u8(..10)) {
                        (0, _) | (_, 0) => DICTIONARIES.start + rng.u64(..3),
                        (_, 1) => NO_OBJECT,
                        (1, _) => 1 + rng.u64(..4 * phase),
                        _ => 100_000 * phase + at,
                    };
                    site.check(&cache, map, NAME);
                }
                cache.invalidate(Validity(1)).unwrap();
                cache.verify();
                lookups(&cache)
            };
            (0..6).map(phase).collect::<Vec<_>>()
        };
        let quiet = history(Options::new());
        assert_eq!(history(Options::new().runtime_stats(true)), quiet);
        assert_eq!(history(Options::new().sink(|_: &icpatch::Event| ())), quiet);
    }
}

#[test]
fn threads_that_each_miss_only_once_still_teach_a_site_that_waits() {
    let cache = unobserved::<Shared>(Options::new());
    let cells = cache.cell_table(1);
    let cell = &cells[0];
    let load = |map: u64| {
        let (_thread, object) = (cache.register_thread(), [map; 8]);
        // SAFETY: the receiver is an object, and this thread is registered.
        unsafe { cache.at(cell, || icpatch::Name(NAME)).load(object.as_ptr() as u64) };
    };
    (0..2000).for_each(|at| load(DICTIONARIES.start + at));
    (0..200).for_each(|_| std::thread::scope(|scope| scope.spawn(|| load(1)).join().unwrap()));
    assert_eq!(cache.feedback(cache.site_of(cell).unwrap()).unwrap().cases.len(), 1);
}

#[test]
fn a_site_that_waits_follows_a_name_that_moves() {
    for &way in Way::ALL {
        let cache = unobserved::<Exclusive>(Options::new());
        let site = Site::new(&cache, way, Some(NAME));
        (0..200).for_each(|_| site.check(&cache, DICTIONARIES.start, NAME));
        // The old word now names another field.
        let moved = NAME + 0x1000;
        cache.host().define(moved, NAME);
        cache.host().define(NAME, NAME + 1);
        let verdict =
            |it| if let Reference::Name(_) = it { Verdict::Move(moved) } else { Verdict::Keep };
        // SAFETY: the new word stands for the same name.
        unsafe { cache.visit(verdict) }.unwrap();
        (0..200).for_each(|_| site.check(&cache, DICTIONARIES.start, moved));
    }
}

/// A VM's own slow path gets its getters from the site's row.
#[test]
#[cfg(native)]
fn a_row_does_not_outlive_its_cases() {
    let rig = Rig::<Exclusive>::silent(V8, Options::new().policy(eager()));
    let site =
        rig.site(Embedding::SlowPath { offers: false, own_memory: None }, icpatch::Kind::Load, X);
    let getter = rig.subject(Sort::Accessor, 0);
    (0..5).for_each(|_| rig.exercise(&site, &getter));
    assert_eq!(rig.host().slow_calls(), [1, 0]);
    let prototype = rig.heap().contents(getter.object).prototype.unwrap();
    rig.edit(prototype, |contents| contents.define(X, Property::Data(42)));
    assert_eq!(rig.get(&site, getter.object), 42);

    // Clearing is no setback, and so is another way to lose them.
    (0..3).for_each(|_| assert_eq!(rig.get(&site, getter.object), 42));
    let other = rig.subject(Sort::Accessor, 1);
    (0..3).for_each(|_| rig.exercise(&site, &other));
    let prototype = rig.heap().contents(other.object).prototype.unwrap();
    rig.heap().edit(prototype, |contents| contents.define(X, Property::Data(43)));
    rig.invalidate_all().unwrap();
    assert_eq!(rig.get(&site, other.object), 43);
}

#[test]
fn maps_that_never_come_again_are_seldom_learnt_and_memory_stays_small() {
    for &way in Way::ALL {
        let cache = unobserved::<Exclusive>(Options::new());
        let site = Site::new(&cache, way, Some(NAME));
        (1..=500_000).for_each(|map| site.check(&cache, map, NAME));
        assert!((256..20_000).contains(&lookups(&cache)), "{} lookups", lookups(&cache));
        assert!(cache.runtime_stats().bookkeeping_bytes() < 12 << 20);
        cache.verify();
    }
}

#[test]
fn a_shared_table_whose_cases_keep_being_invalidated_waits_and_then_recovers() {
    for &way in Way::ALL {
        let cache = Vm::open::<Shared>(NARROW, Options::new());
        let (_thread, site) = (cache.register_thread(), Site::new(&cache, way, Some(NAME)));
        let lap = |_| (1..=8).for_each(|map| site.check(&cache, map, NAME));
        for round in 0..4000 {
            lap(0);
            (1..=8).filter(|_| round > 0).for_each(|map| cache.invalidate_map(Map(map)).unwrap());
        }
        // Each wait of 32 misses ends by learning what is left of a lap.
        assert!((1000..4500).contains(&lookups(&cache)), "{} lookups", lookups(&cache));
        (0..200).for_each(lap);
        let before = misses(&cache);
        (0..10).for_each(lap);
        assert_eq!(misses(&cache), before);
    }
}

#[test]
fn a_map_that_soon_dies_calls_the_host_at_most_three_times() {
    // An invalidation keeps a site monomorphic, and a collection now and then lets it go megamorphic.
    for (way, is_collected) in
        [(Way::Cell, false)].into_iter().chain(Way::ALL.iter().map(|&it| (it, true)))
    {
        let cache = Vm::open::<Exclusive>(NARROW, Options::new());
        let site = Site::new(&cache, way, Some(NAME));
        for map in 1..=2000 {
            (0..100).for_each(|_| site.check(&cache, map, NAME));
            let sweep =
                |it| if let Reference::Map(_) = it { Verdict::Clear } else { Verdict::Keep };
            match is_collected {
                // SAFETY: nothing moves.
                true if map % 64 == 0 => unsafe { cache.visit(sweep) }.unwrap(),
                true => {}
                false => cache.invalidate_map(Map(map)).unwrap(),
            }
        }
        assert!((2000..=3 * 2000).contains(&misses(&cache)), "{way:?}: {}", misses(&cache));
    }
}

#[test]
fn maps_that_are_seen_once_at_each_of_several_sites_are_seldom_learnt() {
    for &way in Way::ALL {
        let cache = unobserved::<Exclusive>(Options::new());
        let sites = [(); 2].map(|()| Site::new(&cache, way, Some(NAME)));
        (1..=20_000).for_each(|map| sites.iter().for_each(|site| site.check(&cache, map, NAME)));
        assert!((256..2500).contains(&lookups(&cache)), "{} lookups", lookups(&cache));
    }
}

#[test]
fn a_shared_site_ends_its_own_grace_period_once_nothing_else_calls_the_cache() {
    for &way in Way::ALL {
        let cache = Vm::open::<Shared>(NARROW, Options::new().own_stubs(0));
        let (thread, site) = (cache.register_thread(), Site::new(&cache, way, Some(NAME)));
        [1, 1, 2, 1, 2].into_iter().for_each(|map| site.check(&cache, map, NAME));
        // This does not call the cache, which would end the period.
        assert_ne!(site.has_row(), Some(true));
        thread.safepoint();
        (0..100).for_each(|at| site.check(&cache, 1 + at % 2, NAME));
        assert_ne!(site.has_row(), Some(false));
        assert!(misses(&cache) <= 6 && lookups(&cache) == 2, "{way:?}: {}", misses(&cache));
    }
}

#[test]
fn so_does_one_whose_misses_come_by_a_slow_path() {
    let cache = Vm::open::<Shared>(NARROW, Options::new());
    let (thread, site) = (cache.register_thread(), Site::new(&cache, Way::Cell, Some(NAME)));
    [1, 1, 2].into_iter().for_each(|map| site.check(&cache, map, NAME));
    let id = site.id(&cache).unwrap();
    thread.safepoint();
    assert_eq!(site.has_row(), Some(false));
    // SAFETY: the receiver is an object.
    unsafe { cache.miss(id, [1_u64; 8].as_ptr() as u64, 0, 0) }.unwrap();
    assert_eq!(site.has_row(), Some(true));
}

#[test]
fn a_case_that_a_thread_may_find_in_an_old_row_waits_with_that_row() {
    let cache = Vm::open::<Shared>(NARROW, Options::new().policy(eager()));
    let (thread, site) = (cache.register_thread(), Site::new(&cache, Way::Cell, Some(NAME)));
    (1..=3).for_each(|map| site.check(&cache, map, NAME));
    thread.safepoint();
    assert_eq!(cache.reclaim(), 0);
    cache.invalidate_map(Map(1)).unwrap();
    // The case, its row, and the words that the host is to hear have been let go.
    assert_eq!(cache.reclaim(), 3);
}

#[test]
fn a_table_grows_to_hold_what_it_is_taught() {
    fn check<M: TestMode>(way: Way, layout: icpatch::Layout) {
        let cache = Vm::open::<M>(layout, Options::new().policy(eager().table_bits(12)));
        let _thread = M::register(&cache);
        let sites = [1, 2, 3].map(|name| (name, Site::new(&cache, way, Some(name))));
        let lap = || {
            for (name, site) in &sites {
                (1..=700).for_each(|map| site.check(&cache, 0x1000 + 48 * map, *name));
            }
            cache.verify();
            misses(&cache)
        };
        let [_, warm, again] = [lap(), lap(), lap()];
        // It starts with 1,024 slots.
        assert_eq!((lookups(&cache), again - warm), (2100, 0), "{way:?}");
    }
    for &way in Way::ALL {
        for layout in [NARROW, WIDE] {
            check::<Exclusive>(way, layout);
            check::<Shared>(way, layout);
        }
    }
}

#[test]
#[cfg(native)]
fn nearly_every_field_of_a_table_that_has_grown_is_in_its_front_with_either_width() {
    use test_support::trap::{Registers, single_step};

    for (layout, own_stubs, first) in [(NARROW, 0, 1), (WIDE, 0, 1 << 46), (WIDE, 1, 1 << 46)] {
        let options = Options::new().policy(eager().table_bits(12)).own_stubs(own_stubs);
        let cache = Vm::open::<Exclusive>(layout, options);
        let site = Site::new(&cache, Way::Code, Some(NAME));
        let maps = (0..1500).map(|at| first + 48 * at);
        maps.clone().for_each(|map| site.check(&cache, map, NAME));
        let stub = cache.stub_listing(site.id(&cache).unwrap()).unwrap().unwrap();
        let code = stub.address()..stub.address() + stub.lines().last().unwrap().offset();
        let is_short = |&map: &u64| {
            let mut instructions = 0;
            let count = |registers: &mut Registers| {
                instructions +=
                    usize::from(code.contains(&(registers.get(libc::REG_RIP) as usize)));
                true
            };
            site.check_within(&cache, [map, NAME], |load| single_step(count, load));
            (10..22).contains(&instructions)
        };
        assert!(maps.step_by(15).filter(is_short).count() >= 95);
    }
}

#[test]
fn maps_that_agree_in_their_low_48_bits_are_told_apart() {
    for (&way, own_stubs, count) in
        Way::ALL.iter().flat_map(|it| [(it, 0, 4), (it, 0, 6), (it, 9, 6)])
    {
        let cache =
            Vm::open::<Exclusive>(WIDE, Options::new().policy(eager()).own_stubs(own_stubs));
        let site = Site::new(&cache, way, Some(NAME));
        let maps = [0, 0xffff, 1, 0x8000, 0x7fff, 2].map(|high: u64| high << 48 | 0x8000_0000_1230);
        let maps = maps[..count].iter().flat_map(|&map| [map, map & !(1 << 47)]);
        (0..3).for_each(|_| maps.clone().take(count).for_each(|map| site.check(&cache, map, NAME)));
        assert_eq!(lookups(&cache), count as u64);
    }
}
