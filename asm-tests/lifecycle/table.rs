//! The megamorphic table, with many maps and names.

use std::sync::atomic::Ordering::Relaxed;

use icpatch::{Exclusive, Options};
use test_support::number_vm::{NARROW, Site, Vm, WIDE, misses};
use test_support::{Way, eager};

#[test]
fn maps_and_names_that_differ_only_in_high_bits_do_not_evict_each_other() {
    for (shift, way) in
        [16, 32, 40, 47, 54].into_iter().flat_map(|it| Way::ALL.iter().map(move |&way| (it, way)))
    {
        let words = || (1..=1000u64).map(|at| 0x5500 + (at << shift));
        for layout in [WIDE, NARROW] {
            let cache = Vm::open::<Exclusive>(layout, Options::new());
            let (named, keyed) = (Site::new(&cache, way, Some(1)), Site::new(&cache, way, None));
            let pass = || {
                words().filter(|_| layout == WIDE).for_each(|map| named.check(&cache, map, 1));
                words().for_each(|name| keyed.check(&cache, 1, name));
                misses(&cache)
            };
            let [_, _, warm, again] = [(); 4].map(|()| pass());
            assert_eq!(again - warm, 0, "words 1 << {shift} apart");
        }
    }
}

#[test]
fn maps_and_names_in_even_steps_fill_a_quarter_of_the_table_without_loss() {
    let (mut rng, policy) = (fastrand::Rng::with_seed(1), eager().table_bits(14));
    for (map_step, name_step) in [(1, 1), (1, 8), (16, 32), (80, 48)] {
        let cache = Vm::open::<Exclusive>(NARROW, Options::new().policy(policy));
        let (site, mut pairs) = (Site::new(&cache, Way::ALL[0], None), Vec::new());
        for name in 0..1024 {
            let maps = rng.choose_multiple(1..=64u64, 8).into_iter();
            pairs.extend(maps.map(|map| (map * map_step, name * name_step)));
        }
        (0..2).for_each(|_| pairs.iter().for_each(|&(map, name)| site.check(&cache, map, name)));
        assert_eq!(cache.host().lookups.load(Relaxed), 8192, "steps of {map_step} and {name_step}");
    }
}
