//! The order of `holds` and `releases`, where a host could free a word too soon. The model test keeps their count.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use icpatch::{Access, Action, Cache, Case, Host, Lookup, Map, Mode, Name, Options, Reference};
use icpatch::{Shared, SiteId, Verdict};
use test_support::eager;
use test_support::number_vm::NARROW;

const SLOW: u64 = 99;
type Hook = Mutex<Option<Box<dyn FnOnce() + Send>>>;

/// Each map's case is a constant, which is the map, and takes the place of the map before it.
#[derive(Default)]
struct Vm {
    counts: Mutex<BTreeMap<u64, u32>>,
    before_hold: Hook,
    after_release: Hook,
}

impl Vm {
    fn held(&self) -> Vec<u64> {
        self.counts.lock().unwrap().iter().filter(|it| *it.1 != 0).map(|it| *it.0).collect()
    }
}

fn run(hook: &Hook) {
    let hook = hook.lock().unwrap().take();
    hook.into_iter().for_each(|hook| hook());
}

fn constant(word: u64) -> Case {
    Case::new(Action::Constant(word))
}

// SAFETY: no case reads an object.
unsafe impl<M: Mode> Host<M> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        constant(lookup.map().0).replacing(Map(lookup.map().0 - 1))
    }

    fn perform(&self, _: &Cache<Self, M>, _: &Access) -> u64 {
        SLOW
    }

    fn holds(&self, _: SiteId, reference: Reference) {
        if let Reference::Constant(word) = reference {
            run(&self.before_hold);
            *self.counts.lock().unwrap().entry(word).or_default() += 1;
        }
    }

    fn releases(&self, reference: Reference) {
        if let Reference::Constant(word) = reference {
            let count = self.counts.lock().unwrap().get(&word).and_then(|it| it.checked_sub(1));
            self.counts.lock().unwrap().insert(word, count.expect("released, but not held"));
            run(&self.after_release);
        }
    }
}

fn load<M: Mode>(cache: &Cache<Vm, M>, cell: &icpatch::InlineCell, map: u64) -> u64 {
    // SAFETY: the cell is in a table of this cache's, and the receiver has a map.
    unsafe { cache.at(cell, || Name(1)).load(&raw const map as u64) }.value()
}

fn shared() -> Arc<Cache<Vm, Shared>> {
    Arc::new(Cache::shared(NARROW, Vm::default(), Options::new().policy(eager())).unwrap())
}

#[test]
fn a_miss_does_not_use_a_case_that_a_release_has_just_invalidated() {
    thread_local!(static CACHE: OnceLock<&'static Cache<Vm>> = const { OnceLock::new() });
    let cache = Cache::new(NARROW, Vm::default(), Options::new().policy(eager())).unwrap();
    let cache = CACHE.with(|it| *it.get_or_init(|| Box::leak(Box::new(cache))));
    let cells = cache.cell_table(1);
    assert_eq!(load(cache, &cells[0], 2), 2);
    let invalidate = || CACHE.with(|it| it.get().unwrap().invalidate_all().unwrap());
    *cache.host().after_release.lock().unwrap() = Some(Box::new(invalidate));
    assert_eq!((load(cache, &cells[0], 3), cache.host().held()), (SLOW, vec![]));
}

#[test]
fn an_offered_word_is_held_before_anything_can_release_it() {
    let cache = shared();
    let cells = cache.cell_table(1);
    let thread = cache.register_thread();
    load(&cache, &cells[0], 2);
    drop(thread);
    let (site, weak): (_, Weak<_>) = (cache.site_of(&cells[0]).unwrap(), Arc::downgrade(&cache));
    // It stands for another thread, since this one is not registered and holds nothing up.
    let invalidate = move || weak.upgrade().unwrap().invalidate_all().unwrap();
    *cache.host().before_hold.lock().unwrap() = Some(Box::new(invalidate));
    // SAFETY: the case reads no object.
    unsafe { cache.offer(cache.ticket(), site, Map(7), 0, &constant(7)) }.unwrap();
    assert_eq!((cache.reclaim(), cache.host().held()), (0, vec![]));
}

#[test]
fn a_word_that_waits_to_be_released_follows_a_collection() {
    for is_before_the_visit in [true, false] {
        let cache = shared();
        let (cells, thread) = (cache.cell_table(1), cache.register_thread());
        load(&cache, &cells[0], 2);
        let invalidate =
            || std::thread::scope(|it| _ = it.spawn(|| cache.invalidate_all().unwrap()));
        // SAFETY: no other thread is registered, and the constant is only a number.
        unsafe {
            let stopped = cache.world_is_stopped();
            is_before_the_visit.then(invalidate);
            let visited = stopped.visit(|reference| {
                if reference != Reference::Constant(2) {
                    return Verdict::Keep;
                }
                invalidate();
                let mut counts = cache.host().counts.lock().unwrap();
                *counts = counts.values().map(|&count| (20, count)).collect();
                Verdict::Move(20)
            });
            visited.unwrap();
        }
        thread.safepoint();
        assert_eq!((cache.reclaim(), cache.host().held()), (0, vec![]));
    }
}
