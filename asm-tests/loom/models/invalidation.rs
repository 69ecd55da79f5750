//! An invalidation is complete when it returns, even to a thread that has not heard of it.

use std::rc::Rc;

use icpatch_on_loom::Thread;
use loom::sync::atomic::{AtomicBool, Ordering, fence};

use crate::check::reach;
use crate::site::{Keeping, Seen, Site};
use crate::vm::{Fact, Sort, VERSION};

/// If the reader has not started by the time that `tell` returns, it gets the new version.
fn is_complete(site: Rc<Site>, map: u64, tell: fn(&Site)) {
    is_complete_for(Site::run, site, map, tell);
}

fn is_complete_for(
    run: fn(&Site, &Thread, u64) -> Seen,
    site: Rc<Site>,
    map: u64,
    tell: fn(&Site),
) {
    let has_started = Rc::new(AtomicBool::new(false));
    let flag = Rc::clone(&has_started);
    let reader = site.spawn(move |site, thread| {
        flag.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        run(site, thread, map)
    });
    site.vm().change();
    tell(&site);
    let starts_later = !has_started.load(Ordering::Relaxed);
    let seen = reader.join().unwrap();
    if starts_later {
        assert_eq!(seen.version, 1, "wrong value: a dropped case");
        reach(format!("later {seen}"));
    } else if seen.version == 0 && seen.is_hit {
        reach("earlier hits");
    }
}

fn invalidate(keeping: Keeping, sort: Sort, maps: &[u64]) {
    let site = Site::new(keeping, sort, maps);
    is_complete(site, maps[maps.len() - 1], |site| site.cache.invalidate(VERSION).unwrap());
}

/// The first case to be learnt is sure of its place in the row.
fn invalidate_in_a_row(keeping: Keeping) {
    let site = Site::with_row(keeping, Sort::Constant, &[1, 2]);
    is_complete(site, 1, |site| site.cache.invalidate(VERSION).unwrap());
}

fn invalidate_a_shortcut() {
    let site = Site::new(Keeping::Inline, Sort::Constant, &[1]);
    site.miss(&site.cache.register_thread(), 1);
    is_complete_for(Site::miss, site, 1, |site| site.cache.invalidate(VERSION).unwrap());
}

fn retarget(site: Rc<Site>) {
    is_complete(site, 1, |site| {
        let [old, new] = [0, 1].map(|version| Fact::new(1, version).target());
        // SAFETY: it is the target that the lookup now gives.
        unsafe { site.cache.retarget(old, new) }.unwrap();
    });
}

const DROPPED: [&str; 2] = ["earlier hits", "later misses anew"];
const RETARGETED: [&str; 2] = ["earlier hits", "later hits anew"];

// loom takes a sequentially consistent store for a release, so these rest on the fence alone.
models! {
    of_a_first_case: invalidate(Keeping::Inline, Sort::Constant, &[1]) => DROPPED,
        needs_a_fence: NoFence in "grace/clock" horizon;
    of_a_record: invalidate(Keeping::Records, Sort::Constant, &[1]) => DROPPED,
        needs_a_fence: NoFence in "grace/clock" horizon;
    of_a_packed_word: invalidate(Keeping::Records, Sort::Field, &[1, 2]) => DROPPED,
        needs_a_fence: NoFence in "grace/clock" horizon;
    of_an_entry: invalidate(Keeping::Table, Sort::Constant, &[1, 2]) => DROPPED,
        needs_a_fence: NoFence in "grace/clock" horizon;
    of_a_word_in_the_front: invalidate(Keeping::Table, Sort::Field, &[1, 2]) => DROPPED,
        needs_a_fence: NoFence in "grace/clock" horizon;
    of_a_row: invalidate_in_a_row(Keeping::Inline) => DROPPED,
        needs_a_fence: NoFence in "grace/clock" horizon;
    of_a_cell_in_the_front: invalidate_in_a_row(Keeping::Front) => DROPPED,
        needs_a_fence: NoFence in "grace/clock" horizon;
    of_a_shortcut: invalidate_a_shortcut() => DROPPED,
        needs_a_fence: NoFence in "grace/clock" horizon;
    by_a_new_target: retarget(Site::new(Keeping::Inline, Sort::Call, &[1])) => RETARGETED,
        needs_a_fence: NoFence in "grace/clock" horizon;
    by_a_new_row: retarget(Site::with_row(Keeping::Inline, Sort::Call, &[1, 2])) => RETARGETED,
        needs_a_fence: NoFence in "grace/clock" horizon;
}
