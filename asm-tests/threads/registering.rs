//! Threads that have not registered, and threads that pass no safepoint.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::scope;

use icpatch::{Error, EventKind, Options, Shared};
use test_support::number_vm::{NARROW, Site, Vm};
use test_support::{Way, logged};

#[test]
fn a_miss_is_refused_unless_its_thread_is_registered_and_in() {
    // There are more caches than a thread can remember at once.
    let caches: Vec<_> = (0..20).map(|_| Vm::open::<Shared>(NARROW, Options::new())).collect();
    let threads: Vec<_> = caches.iter().map(|cache| cache.register_thread()).collect();
    for (cache, thread) in caches.iter().zip(threads) {
        let is_admitted = || {
            let site = Site::new(cache, Way::Cell, Some(1));
            let result = catch_unwind(AssertUnwindSafe(|| site.check(cache, 1, 1)));
            site.free(cache);
            result
                .map_err(|panic| panic.downcast::<String>().unwrap())
                .inspect_err(|message| assert!(message.contains("has not registered")))
                .is_ok()
        };
        assert!(is_admitted());
        assert!(!scope(|scope| scope.spawn(is_admitted).join().unwrap()));
        assert!(!thread.blocking(is_admitted));
        assert!(is_admitted());
        let site = Site::new(cache, Way::Cell, Some(1));
        site.check(cache, 1, 1);
        drop(thread);
        assert!(!is_admitted());
        let id = site.id(cache).unwrap();
        // SAFETY: the host allows for a receiver that is no object.
        assert!(matches!(unsafe { cache.miss(id, 1, 0, 0) }, Err(Error::NotRegistered)));
        site.free(cache);
    }
}

#[test]
#[cfg(native)]
fn a_miss_in_machine_code_ends_the_process_with_the_same_message() {
    let ended = test_support::child::rerun(&[], || {
        let cache = Vm::open::<Shared>(NARROW, Options::new());
        Site::new(&cache, Way::Code, Some(1)).check(&cache, 1, 1);
    });
    let ended = ended.unwrap();
    assert!(ended.code != Some(0) && ended.stderr.contains("has not registered"), "{ended:?}");
}

#[test]
fn a_thread_that_holds_up_grace_periods_is_logged_now_and_then() {
    let (options, log) = logged();
    let cache = Vm::open::<Shared>(NARROW, options);
    let idle = cache.register_thread();
    let stalls = || {
        let work = || {
            let (thread, site) = (cache.register_thread(), Site::new(&cache, Way::Cell, Some(1)));
            for _ in 0..600 {
                site.check(&cache, 1, 1);
                site.clear(&cache);
                thread.safepoint();
            }
            site.free(&cache);
        };
        scope(|scope| scope.spawn(work).join().unwrap());
        let stall = |event: icpatch::Event| match event.kind {
            EventKind::Stall { idle_thread, waiting, .. } => Some((idle_thread, waiting)),
            _ => None,
        };
        log.take().into_iter().filter_map(stall).collect::<Vec<_>>()
    };
    cache.log_script("a", "");
    let (this_thread, logged) = (log.events()[0].thread, stalls());
    assert!((2..=3).contains(&logged.len()), "{logged:?}");
    assert!(logged.iter().all(|&(thread, waiting)| thread == this_thread && waiting >= 256));
    assert_eq!(idle.blocking(stalls), []);
}
