//! An invalidation is complete when it returns, even to a thread that has not heard of it.

use std::rc::Rc;

use icpatch_on_loom::Thread;
use loom::sync::atomic::{AtomicBool, Ordering, fence};

use crate::check::reach;
use crate::site::{Keeping, Seen, Site};
use crate::vm::{Fact, Sort, VERSION};

/// If the reader has not started by the time that `tell` returns, it gets the new version.
fn is_complete(run: fn(&Site, &Thread, u64) -> Seen, site: Rc<Site>, tell: fn(&Site)) {
    let has_started = Rc::new(AtomicBool::new(false));
    let flag = Rc::clone(&has_started);
    let reader = site.spawn(move |site, thread| {
        flag.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        run(site, thread, 1)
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

fn invalidate_version(site: &Site) {
    site.cache.invalidate(VERSION).unwrap();
}

fn invalidate(site: Rc<Site>) {
    is_complete(Site::run, site, invalidate_version);
}

fn retarget(site: Rc<Site>) {
    is_complete(Site::run, site, |site| {
        let [old, new] = [0, 1].map(|version| Fact::new(1, version).target());
        // SAFETY: it is the target that the lookup now gives.
        unsafe { site.cache.retarget(old, new) }.unwrap();
    });
}

const DROPPED: [&str; 2] = ["earlier hits", "later misses anew"];
const RETARGETED: [&str; 2] = ["earlier hits", "later hits anew"];

// loom takes a sequentially consistent store for a release, so these rest on the fence alone.
models! {
    of_a_cells_case: invalidate(Site::new(Keeping::List, Sort::Constant, &[1])) => DROPPED,
        needs_a_fence: NoFence in "engine/clock" horizon;
    of_a_cells_row: invalidate(Site::new(Keeping::List, Sort::Constant, &[1, 2])) => DROPPED,
        needs_a_fence: NoFence in "engine/clock" horizon;
    of_a_row_in_the_directory: invalidate(Site::waiting(Keeping::List, Sort::Constant, &[1]))
        => DROPPED,
        needs_a_fence: NoFence in "engine/clock" horizon;
    of_a_row_that_a_miss_reads:
        is_complete(Site::miss, Site::new(Keeping::List, Sort::Constant, &[1, 2]), invalidate_version)
        => DROPPED,
        needs_a_fence: NoFence in "engine/clock" horizon;
    of_an_entry: invalidate(Site::new(Keeping::Table, Sort::Constant, &[1, 2])) => DROPPED,
        needs_a_fence: NoFence in "engine/clock" horizon;
    of_a_word_in_the_front: invalidate(Site::new(Keeping::Table, Sort::Field, &[1, 2])) => DROPPED,
        needs_a_fence: NoFence in "engine/clock" horizon;
    by_a_new_target: retarget(Site::new(Keeping::List, Sort::Call, &[1])) => RETARGETED,
        needs_a_fence: NoFence in "engine/clock" horizon;
    by_a_new_row: retarget(Site::new(Keeping::List, Sort::Call, &[1, 2])) => RETARGETED,
        needs_a_fence: NoFence in "engine/clock" horizon;
}
