//! A miss that takes no lock, paused just after it has read a map that is then invalidated.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use icpatch::{Access, Cache, Case, Host, Kind, Layout, Lookup, Map, MapWord, Name, Options};
use icpatch::{Position, Shared, Slot, Tag};
use test_support::trap::{Registers, single_step};

/// Maps below this are dictionaries'. No register holds one above it by chance.
const PLAIN: u64 = 0x5eed_0000_0000;

#[derive(Default)]
struct Vm {
    plain_lookups: AtomicU64,
}

// SAFETY: an object is a map and a field.
unsafe impl Host<Shared> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        if lookup.map().0 < PLAIN {
            return Case::uncacheable("a dictionary");
        }
        self.plain_lookups.fetch_add(1, SeqCst);
        Case::field(Slot::InObject(8))
    }

    fn perform(&self, _: &Cache<Self, Shared>, _: &Access) -> u64 {
        0
    }
}

#[test]
fn its_case_does_not_outlive_the_invalidation() {
    let layout = Layout::new(Tag::none(), MapWord::bits64(0, 0));
    let cache = Cache::shared(layout, Vm::default(), Options::new()).unwrap();
    let thread = cache.register_thread();
    let site = cache.cell(Kind::Load, Name(1), "f", Position::default()).unwrap().site();
    let object = [AtomicU64::new(0), AtomicU64::new(0)];
    // SAFETY: the receiver is an object, and this thread is registered.
    let miss = || unsafe { cache.miss(site, object.as_ptr() as u64, 0, 0) }.unwrap();

    for map in PLAIN..PLAIN + 150 {
        // These leave the site with a shortcut, and expecting that no map can be cached.
        for dictionary in 1..200 {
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
                object[0].store(1, SeqCst);
                cache.invalidate_map(Map(map)).unwrap();
            }
            !has_read_map
        };
        single_step(between, miss);
        thread.safepoint();
        assert_eq!(cache.feedback(site).unwrap().cases, []);
    }
    assert!(cache.host().plain_lookups.load(SeqCst) > 0, "no miss looked an overtaken map up");
}
