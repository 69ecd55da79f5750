//! How soon a megamorphic table learns, counted in misses.

use std::ops::Range;

use icpatch::{Cache, Exclusive, Options};
use test_support::Way;
use test_support::number_vm::{NARROW, Site, Vm, misses};

const NAME: u64 = 50;

/// Loads from each of `maps` once, and gives the number of misses.
fn pass(cache: &Cache<Vm>, site: &Site, maps: Range<u64>) -> u64 {
    let before = misses(cache);
    maps.for_each(|map| site.check(cache, map, NAME));
    misses(cache) - before
}

#[test]
fn cases_that_many_sites_bring_to_the_table_do_not_slow_its_learning() {
    for &way in Way::ALL {
        let cache = Vm::open::<Exclusive>(NARROW, Options::new());
        let sites: Vec<_> = (0..1000).map(|_| Site::new(&cache, way, Some(NAME))).collect();
        sites.iter().for_each(|site| (0..3).for_each(|_| _ = pass(&cache, site, 1..6)));
        assert_eq!([(); 2].map(|()| pass(&cache, &sites[0], 100..300)), [200, 0], "{way:?}");
    }
}

#[test]
fn a_stable_set_of_5000_cases_is_learnt_in_a_few_passes() {
    for &way in Way::ALL {
        let cache = Vm::open::<Exclusive>(NARROW, Options::new());
        let site = Site::new(&cache, way, Some(NAME));
        let passes = [(); 4].map(|()| pass(&cache, &site, 1..5001));
        assert!(passes[2] < 50 && passes[3] == 0, "{way:?} {passes:?}");
    }
}

#[test]
fn a_site_still_hits_on_its_hot_maps_among_maps_that_never_come_again() {
    for &way in Way::ALL {
        let cache = Vm::open::<Exclusive>(NARROW, Options::new());
        let site = Site::new(&cache, way, Some(NAME));
        (0..3).for_each(|_| _ = pass(&cache, &site, 1..21));
        let round = |first| {
            pass(&cache, &site, first..first + 20);
            pass(&cache, &site, 1..21)
        };
        let hot_misses: u64 = (100..100_100).step_by(20).map(round).sum();
        assert!(hot_misses <= 20, "{way:?}: {hot_misses} of 100,000");
    }
}
