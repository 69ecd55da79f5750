//! After `fork`, each side patches its own code.

use std::io::{Read, Write, pipe};
use std::os::unix::process::ExitStatusExt;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{scope, yield_now};

use icpatch::Strategy::{Dual, Protect};
use icpatch::trace::Ring;
use icpatch::{Cache, Error, Kind, Mode, Shared, Validity};
use libc::{EMFILE, SYS_memfd_create};
use test_support::atomic_vm::{FIELD, ROVING, SHAPES, Site, Style, Vm};
use test_support::child::{alone, fork};
use test_support::restrict::{deny, deny_execution, limit, limit_addresses, mdwe};
use test_support::{mappings, refusals};

use crate::{change, exclusive, exercise, shared};

/// The inodes of the files that hold this process's code.
fn code_files() -> Vec<u64> {
    let views = mappings().into_iter().filter(|it| it.name.contains("memfd:icpatch"));
    views.map(|view| view.inode).collect()
}

/// Forks while `site` holds `shape` alone. The parent patches before the child looks, and the child
/// before the parent does. Each of the `generations` does the same with a child of its own.
fn diverge<M: Mode>(cache: &Cache<Vm, M>, log: &Ring, site: &Site, shape: usize, generations: u8) {
    let retarget = |shape: usize| {
        cache.clear(site.id()).unwrap();
        site.settles(cache, log, &[shape], FIELD);
    };
    retarget(shape);
    let (listing, files) = (cache.site_listing(site.id()).unwrap().to_string(), code_files());
    let (mut wait, mut wake) = pipe().unwrap();
    let child = fork(|| {
        wait.read_exact(&mut [0]).unwrap();
        assert_eq!(cache.site_listing(site.id()).unwrap().to_string(), listing);
        site.hits(cache, log, &[shape], FIELD);
        assert!(code_files().iter().all(|file| !files.contains(file)), "it maps its parent's code");
        retarget(shape + 2);
        exercise(cache, log);
        if generations > 1 {
            diverge(cache, log, site, shape + 2, generations - 1);
        }
    });
    retarget(shape + 1);
    wake.write_all(&[0]).unwrap();
    child.succeeds();
    site.hits(cache, log, &[shape + 1], FIELD);
    exercise(cache, log);
}

#[test]
fn neither_side_sees_the_others_patches_for_three_generations() {
    alone(|| {
        for strategy in [Dual, Protect] {
            let (cache, log) = exclusive(strategy).unwrap();
            diverge(&cache, &log, &Site::code(&cache, Kind::Load, FIELD).unwrap(), 0, 3);
        }
        let (cache, log) = shared(Dual).unwrap();
        let _thread = cache.register_thread();
        diverge(&cache, &log, &Site::code(&cache, Kind::Load, FIELD).unwrap(), 0, 3);
    });
}

#[test]
#[ignore = "needs Linux 6.3"]
fn fork_under_mdwe_keeps_the_sides_apart() {
    alone(|| {
        mdwe();
        for strategy in [Dual, Protect] {
            let (cache, log) = exclusive(strategy).unwrap();
            let site = Site::code(&cache, Kind::Load, FIELD).unwrap();
            site.settles(&cache, &log, &[0], FIELD);
            fork(|| site.settles(&cache, &log, &[1, 2], FIELD)).succeeds();
            site.hits(&cache, &log, &[0], FIELD);
            assert!(cache.stub_listing(site.id()).unwrap().is_none());
        }
    });
}

#[test]
fn a_fork_while_other_threads_patch_gets_whole_code_and_no_held_lock() {
    alone(|| {
        let (cache, log) = shared(Dual).unwrap();
        let site = Site::code(&cache, Kind::Load, ROVING).unwrap();
        let (done, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
        let patch = || {
            let thread = cache.register_thread();
            while !done.load(SeqCst) {
                let round: usize = rounds.fetch_add(1, SeqCst);
                (0..=round % SHAPES).for_each(|shape| site.check(&cache, shape, ROVING));
                change(&cache, round % SHAPES);
                cache.clear(site.id()).unwrap();
                thread.safepoint();
            }
        };
        let in_child = || {
            let thread = cache.register_thread();
            // Bytes that differ from the cache's record of them would have patches refused.
            site.settles(&cache, &log, &[0, 1, 2], ROVING);
            change(&cache, 0);
            site.settles(&cache, &log, &[0, 1, 2], ROVING);
            thread.safepoint();
            assert_eq!(cache.reclaim(), 0, "a thread that has vanished holds memory up");
        };
        scope(|scope| {
            let patchers = [scope.spawn(patch), scope.spawn(patch)];
            let failure = (0..40).find_map(|_| {
                let seen: usize = rounds.load(SeqCst);
                while rounds.load(SeqCst) < seen + 2 && !patchers.iter().any(|p| p.is_finished()) {
                    yield_now();
                }
                log.take();
                Some(fork(in_child).wait()).filter(|status| !status.success())
            });
            done.store(true, SeqCst);
            assert_eq!(failure, None);
        });
    });
}

/// Runs `body` while another thread holds what `hold` gives.
fn while_held<T>(hold: impl FnOnce() -> T + Send, body: impl FnOnce() -> std::process::ExitStatus) {
    let barrier = Barrier::new(2);
    let status = scope(|scope| {
        scope.spawn(|| {
            let _held: T = hold();
            barrier.wait();
            barrier.wait();
        });
        barrier.wait();
        let status = body();
        barrier.wait();
        status
    });
    assert!(status.success(), "{status}");
}

/// Leaves garbage, and says whether it waits for this thread and for no other.
fn waits_for_this_thread_alone(cache: &Cache<Vm, Shared>) -> bool {
    let thread = cache.register_thread();
    let site = Site::code(cache, Kind::Load, ROVING).unwrap();
    site.check(cache, 0, ROVING);
    change(cache, 0);
    let waited: bool = cache.reclaim() > 0;
    thread.safepoint();
    waited && cache.reclaim() == 0
}

#[test]
fn a_stop_of_the_world_vanishes_with_the_thread_that_made_it() {
    alone(|| {
        let (cache, _) = shared(Dual).unwrap();
        // SAFETY: no thread is registered.
        let stop = || unsafe { cache.world_is_stopped() };
        while_held(stop, || fork(|| assert!(waits_for_this_thread_alone(&cache))).wait());

        let mut stopped = Some(stop());
        let in_child = || {
            drop(stopped.take());
            assert!(waits_for_this_thread_alone(&cache));
        };
        fork(in_child).succeeds();
    });
}

#[test]
fn a_new_thread_is_not_taken_for_one_that_has_vanished() {
    alone(|| {
        let (cache, _) = shared(Dual).unwrap();
        // The child's new thread gets the stack of the one that vanished, and forks again.
        let fork_again = || fork(|| assert!(waits_for_this_thread_alone(&cache))).succeeds();
        let in_child = || scope(|scope| drop(scope.spawn(fork_again)));
        while_held(|| cache.register_thread(), || fork(in_child).wait());
    });
}

#[test]
fn a_child_with_no_descriptor_to_spare_patches_as_its_parent_does() {
    alone(|| {
        let (cache, log) = shared(Dual).unwrap();
        let _thread = cache.register_thread();
        let site = Site::code(&cache, Kind::Load, ROVING).unwrap();
        site.settles(&cache, &log, &[0], ROVING);
        let in_child = |generations: usize| {
            change(&cache, 0);
            site.settles(&cache, &log, &[0, 1, generations + 2], ROVING);
            // More than is mapped so far.
            cache.install(vec![0xC3; 8 << 20], icpatch::Sites::new("large")).unwrap();
            Site::code(&cache, Kind::Load, FIELD).unwrap().settles(&cache, &log, &[0, 1], FIELD);
            assert_eq!(refusals(&log.events()), [""; 0]);
        };
        limit(libc::RLIMIT_NOFILE, 0);
        fork(|| {
            in_child(0);
            fork(|| in_child(1)).succeeds();
            site.hits(&cache, &log, &[0, 1, 2], ROVING);
        })
        .succeeds();
        site.hits(&cache, &log, &[0], ROVING);
    });
}

/// Leaves a child no way to map its code twice.
fn deny_second_views() {
    deny(SYS_memfd_create, EMFILE);
    deny(libc::SYS_mremap, libc::EPERM);
}

#[test]
fn a_child_with_one_view_patches_private_pages_and_logs_why() {
    alone(|| {
        let (cache, log) = exclusive(Dual).unwrap();
        let site = Site::code(&cache, Kind::Load, FIELD).unwrap();
        // The parent could not map more later.
        cache.install(vec![0xC3; 1 << 20], icpatch::Sites::new("large")).unwrap();
        deny_second_views();
        diverge(&cache, &log, &site, 0, 2);
        let in_child = || {
            exercise(&cache, &log);
            let logged: Vec<String> = refusals(&log.events());
            assert!(matches!(&logged[..], [why] if why.contains("mremap")), "{logged:?}");
        };
        fork(in_child).succeeds();
        assert_eq!(refusals(&log.events()), [""; 0]);
    });
}

#[test]
fn a_shared_child_with_one_view_patches_only_while_the_world_is_stopped() {
    alone(|| {
        let (cache, log) = shared(Dual).unwrap();
        let _thread = cache.register_thread();
        let site = Site::code(&cache, Kind::Load, ROVING).unwrap();
        site.settles(&cache, &log, &[0], ROVING);
        deny_second_views();
        let in_child = || {
            site.hits(&cache, &log, &[0], ROVING);
            site.check(&cache, 1, ROVING);
            let error: Error = cache.invalidate(Validity(0)).unwrap_err();
            assert!(matches!(error, Error::StillCached(_)), "{error}");
            assert!(error.to_string().contains("mremap"), "{error}");
            // SAFETY: there is no other thread.
            let _stopped = unsafe { cache.world_is_stopped() };
            change(&cache, 0);
            site.settles(&cache, &log, &[0, 1], ROVING);
        };
        fork(in_child).succeeds();
    });
}

/// After `restrict`, a child gets no copy of the code.
fn loses_its_code(restrict: fn(), cause: &str) {
    let (cache, log) = exclusive(Dual).unwrap();
    let site = Site::code(&cache, Kind::Load, FIELD).unwrap();
    site.settles(&cache, &log, &[0], FIELD);
    // So much code that copying it takes new addresses.
    for _ in 0..9 {
        cache.install(vec![0xC3; 8 << 20], icpatch::Sites::new("large")).unwrap();
    }
    restrict();
    let in_child = || {
        let error: Error = Site::code(&cache, Kind::Load, FIELD).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(refusals(&log.events())[0].contains(cause));
        assert!(matches!(cache.clear(site.id()), Err(Error::StillCached(_))));
        Site::cell(Kind::Load, FIELD).settles(&cache, &log, &[0, 1], FIELD);
    };
    fork(in_child).succeeds();
    assert_eq!(fork(|| site.check(&cache, 0, FIELD)).wait().signal(), Some(libc::SIGSEGV));
    site.hits(&cache, &log, &[0], FIELD);
    exercise(&cache, &log);
}

#[test]
fn a_child_that_may_map_no_code_faults_rather_than_run_its_parents() {
    alone(|| loses_its_code(deny_execution, "mmap: Permission denied"));
}

#[test]
fn a_child_with_no_memory_for_a_copy_faults_rather_than_run_its_parents_code() {
    alone(|| loses_its_code(|| limit_addresses(8 << 20), "Cannot allocate memory"));
}

#[test]
fn a_fork_waits_for_the_sink_of_a_shared_cache_that_is_being_dropped() {
    static IS_INSIDE: AtomicBool = AtomicBool::new(false);
    struct Slow;
    impl icpatch::trace::Sink for Slow {
        fn record(&mut self, _: &icpatch::Event) -> std::io::Result<()> {
            Ok(())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            IS_INSIDE.store(true, SeqCst);
            std::thread::sleep(std::time::Duration::from_millis(100));
            IS_INSIDE.store(false, SeqCst);
            Ok(())
        }
    }
    alone(|| {
        let options = icpatch::Options::new().sink(Slow);
        let cache: Cache<Vm, Shared> = Vm::new(Style::Narrow).open(options).unwrap();
        let dropping = std::thread::spawn(move || drop(cache));
        while !IS_INSIDE.load(SeqCst) && !dropping.is_finished() {
            yield_now();
        }
        assert!(fork(|| assert!(!IS_INSIDE.load(SeqCst))).wait().success());
        dropping.join().unwrap();
    });
}
