//! Names, sites and threads that have gone leave nothing behind.

use icpatch::{Exclusive, InlineCell, Kind, Map, Name, Options, Shared};
use test_support::dialect_vm::PLAIN;
use test_support::number_vm::{NARROW, Site, Vm};
use test_support::{TestMode, Way, allocations, eager};

#[test]
fn a_megamorphic_cell_hits_in_its_row_after_20_000_names_have_come_and_gone() {
    fn check<M: TestMode>() {
        let policy = eager().max_cases(1).table_bits(14);
        let cache = Vm::open::<M>(NARROW, Options::new().policy(policy));
        let thread = M::register(&cache);
        let safepoint = || thread.iter().for_each(icpatch::Thread::safepoint);
        for name in 100..20_100 {
            let site = Site::new(&cache, Way::Cell, Some(name));
            (1..=2).for_each(|map| site.check(&cache, map, name));
            site.free(&cache);
            safepoint();
        }
        let cell = InlineCell::default();
        for object in (1..=8).map(|map| [map; 8]) {
            // SAFETY: the receiver is an object, and the cell stays in place.
            unsafe { cache.at(&cell, || Name(50)).load(object.as_ptr() as u64) };
            safepoint();
        }
        // A row has the same form under every layout that packs fields.
        let hits = |&map: &u64| PLAIN.field_in_row((&cell, Kind::Load), Map(map)).is_some();
        assert_eq!((1..=8).filter(hits).count(), 8);
    }
    check::<Exclusive>();
    check::<Shared>();
}

#[test]
fn freed_polymorphic_sites_keep_next_to_no_bytes() {
    fn check<M: TestMode>(way: Way, own_stubs: usize) {
        let cache = Vm::open::<M>(NARROW, Options::new().policy(eager()).own_stubs(own_stubs));
        let thread = M::register(&cache);
        let safepoint = || {
            thread.iter().for_each(icpatch::Thread::safepoint);
            cache.ticket();
        };
        // Each site has a name and maps of its own, so nothing that is kept can serve another.
        let polymorphic = |name: u64| {
            let site = Site::new(&cache, way, Some(name));
            (0..4).for_each(|map| site.check(&cache, 4 * name + map, name));
            safepoint();
            site
        };
        let bytes = || allocations().live_bytes + cache.runtime_stats().code_bytes() as isize;
        let kept_by_each = |first: u64| {
            let before = bytes();
            for site in (first..first + 2000).map(polymorphic).collect::<Vec<_>>() {
                site.free(&cache);
                safepoint();
            }
            safepoint();
            (bytes() - before) / 2000
        };
        polymorphic(9000).free(&cache);
        // The first sites make the directory grow, and the next ones have their places.
        let kept = [1, 3000].map(kept_by_each);
        assert!(kept[0] < 150 && kept[1] < 4, "{way:?}: {kept:?} bytes for each site");
    }
    for (way, own_stubs) in Way::ALL.iter().flat_map(|&way| [(way, 0), (way, 256)]) {
        check::<Exclusive>(way, own_stubs);
        check::<Shared>(way, own_stubs);
    }
}

#[test]
fn a_cache_keeps_no_memory_for_4000_threads_that_have_ended() {
    let cache = Vm::open::<Shared>(NARROW, Options::new());
    // The allocator counts by thread, so what one frees for another comes off the sum.
    let live = || {
        let before = allocations().live_bytes;
        drop(cache.register_thread());
        allocations().live_bytes - before
    };
    let thread = |_| std::thread::scope(|scope| scope.spawn(live).join().unwrap());
    let kept: isize = (0..4000).map(thread).sum();
    assert!(kept < 1000, "{kept} bytes");
}
