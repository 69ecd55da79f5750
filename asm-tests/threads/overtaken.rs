//! A miss that takes no lock, paused just after it has read a map that is then invalidated.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use icpatch::{Cache, Map, Options};
use test_support::Way;
use test_support::number_vm::{DICTIONARIES, Site, Vm, WIDE};
use test_support::trap::{Registers, single_step};

/// The first map that is used and can be cached. No register holds such a map by chance.
const PLAIN: u64 = 0x5eed_0000_0000;

#[test]
fn its_case_does_not_outlive_the_invalidation() {
    let cache = Cache::shared(WIDE, Vm::default(), Options::new()).unwrap();
    let thread = cache.register_thread();
    let cell = Site::new(&cache, Way::Cell, Some(1));
    cell.check(&cache, DICTIONARIES.start, 1);
    let site = cell.id(&cache).unwrap();
    let object = [0; 8].map(AtomicU64::new);
    // SAFETY: the receiver is an object, and this thread is registered.
    let miss = || unsafe { cache.miss(site, object.as_ptr() as u64, 0, 0) }.unwrap();

    let mut was_looked_up = false;
    for map in PLAIN..PLAIN + 150 {
        // These bring the site to its longest wait.
        for dictionary in DICTIONARIES.take(199) {
            object[0].store(dictionary, SeqCst);
            miss();
        }
        let mut is_first = true;
        let between = |registers: &mut Registers| {
            if std::mem::take(&mut is_first) {
                object[0].store(map, SeqCst);
            }
            let has_read_map = registers.0.contains(&(map as i64));
            if has_read_map {
                object[0].store(DICTIONARIES.start, SeqCst);
                cache.invalidate_map(Map(map)).unwrap();
            }
            !has_read_map
        };
        single_step(between, miss);
        was_looked_up |= cache.host().last_lookup.load(SeqCst) == map;
        thread.safepoint();
        assert_eq!(cache.feedback(site).unwrap().cases, []);
    }
    assert!(was_looked_up, "no miss looked an overtaken map up");
}
