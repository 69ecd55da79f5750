//! Hosts that refuse something, from the start or once a cache is running.

use icpatch::Strategy::{self, Auto, Data, Dual, Protect};
use icpatch::{CodeSpace, Error, Kind, Options, Platform, Validity};
use libc::{EACCES, EINVAL, ENOSYS, EPERM, SYS_membarrier, SYS_memfd_create};
use test_support::atomic_vm::{FIELD, ROVING, Site};
use test_support::child::{alone, fork};
use test_support::restrict::{deny, deny_execution, deny_flag, limit, limit_addresses, mdwe};
use test_support::{TestMode, refusals};

use crate::{Opened, change, exclusive, exercise, shared};

/// Checks what `Auto` picks, that it works, and that each strategy it passed over is logged with a
/// reason that holds the given words, and is an error with those words when asked for by name.
#[track_caller]
fn picks<M: TestMode>(
    open: fn(Strategy) -> Opened<M>,
    strategy: Strategy,
    passed_over: &[(Strategy, &str)],
) {
    let (cache, log) = open(Auto).unwrap();
    let fallbacks: Vec<(Strategy, &str)> = cache.fallbacks().collect();
    assert_eq!((cache.strategy(), fallbacks.len()), (strategy, passed_over.len()), "{fallbacks:?}");
    assert!(refusals(&log.events()).iter().eq(fallbacks.iter().map(|(_, reason)| reason)));
    for (&(tried, reason), &(wanted, words)) in fallbacks.iter().zip(passed_over) {
        assert!(tried == wanted && reason.contains(words), "{tried}: {reason}");
        let error: Error = open(wanted).unwrap_err();
        assert!(matches!(error, Error::Unavailable { strategy, .. } if strategy == wanted));
        assert!(error.to_string().contains(words), "{error}");
    }
    let _thread = M::register(&cache);
    exercise(&cache, &log);
}

const FAULTS_OTHERS: (Strategy, &str) = (Protect, "would fault the other threads");

#[test]
fn an_open_host_gets_dual() {
    alone(|| {
        picks(exclusive, Dual, &[]);
        picks(shared, Dual, &[]);
    });
}

#[test]
#[ignore = "needs Linux 6.3"]
fn mdwe_from_the_start_leaves_both_strategies_working() {
    alone(|| {
        mdwe();
        picks(exclusive, Dual, &[]);
        picks(shared, Dual, &[]);
        let (cache, log) = exclusive(Protect).unwrap();
        exercise(&cache, &log);
    });
}

#[test]
#[ignore = "needs Linux 6.3"]
fn mdwe_without_memfd_gives_cells() {
    alone(|| {
        mdwe();
        deny(SYS_memfd_create, ENOSYS);
        picks(exclusive, Data, &[(Dual, "memfd_create"), (Protect, "PR_SET_MDWE")]);
    });
}

#[test]
fn a_cache_keeps_its_code_through_a_late_ban_only_if_it_has_chosen() {
    alone(|| {
        let [(chosen, log), (waiting, its_log)] = [(); 2].map(|()| exclusive(Auto).unwrap());
        assert_eq!(chosen.strategy(), Dual);
        deny_execution();
        exercise(&chosen, &log);
        assert!(matches!(Site::code(&waiting, Kind::Load, FIELD), Err(Error::NoExecutableMemory)));
        assert_eq!(refusals(&its_log.events()).len(), 2);
        exercise(&waiting, &its_log);
    });
}

/// Checks that an old site and new ones can still be patched after `restrict`.
fn outlives(restrict: fn()) {
    let caches = [Dual, Protect].map(|strategy| exclusive(strategy).unwrap());
    let sites = caches.each_ref().map(|(cache, _)| Site::code(cache, Kind::Load, ROVING).unwrap());
    caches.iter().zip(&sites).for_each(|((cache, _), site)| site.check(cache, 0, ROVING));
    restrict();
    for ((cache, log), site) in caches.iter().zip(&sites) {
        change(cache, 0);
        site.settles(cache, log, &[0, 1], ROVING);
        exercise(cache, log);
        assert_eq!(refusals(&log.events()), [""; 0]);
    }
}

#[test]
#[ignore = "needs Linux 6.3"]
fn mdwe_set_late_stops_no_patch() {
    alone(|| outlives(mdwe));
}

#[test]
fn a_late_ban_on_making_pages_executable_stops_no_patch() {
    alone(|| outlives(|| deny_flag(libc::SYS_mprotect, 2, libc::PROT_EXEC as u32, EPERM)));
}

/// Checks that `restrict`, which leaves `protect` no way to write, leaves its pages runnable.
fn freezes(restrict: fn(), cause: &str) {
    let (cache, log) = exclusive(Protect).unwrap();
    let [warm, cold] = [(); 2].map(|()| Site::code(&cache, Kind::Load, FIELD).unwrap());
    warm.settles(&cache, &log, &[0], FIELD);
    restrict();

    (0..3).for_each(|shape| cold.check(&cache, shape, FIELD));
    let logged: Vec<String> = refusals(&log.events());
    assert!(logged.len() == 3 && logged.iter().all(|text| text.contains(cause)), "{logged:?}");
    let error: Error = Site::code(&cache, Kind::Load, FIELD).unwrap_err();
    assert!(matches!(error, Error::NotPlaced(_)) && error.to_string().contains(cause), "{error}");
    let error: Error = cache.clear(warm.id()).unwrap_err();
    assert!(matches!(error, Error::StillCached(_)) && error.to_string().contains(cause), "{error}");
    warm.hits(&cache, &log, &[0], FIELD);
    Site::cell(Kind::Load, FIELD).settles(&cache, &log, &[0, 1], FIELD);
}

#[test]
#[ignore = "needs Linux 6.3"]
fn mdwe_set_late_without_memfd_leaves_every_page_runnable() {
    let restrict = || {
        mdwe();
        deny(SYS_memfd_create, ENOSYS);
    };
    alone(|| freezes(restrict, "PR_SET_MDWE"));
}

#[test]
fn a_late_ban_on_executable_mappings_leaves_every_page_runnable() {
    alone(|| freezes(deny_execution, "mprotect: Permission denied"));
}

#[test]
fn without_memfd_the_next_strategy_is_used() {
    let test = |errno: i32| {
        deny(SYS_memfd_create, errno);
        let cause: String = format!("memfd_create: {}", std::io::Error::from_raw_os_error(errno));
        picks(exclusive, Protect, &[(Dual, &cause)]);
        picks(shared, Data, &[(Dual, &cause), FAULTS_OTHERS]);
    };
    alone(|| [ENOSYS, EINVAL, EACCES].into_iter().for_each(|e| fork(|| test(e)).succeeds()));
}

#[test]
fn a_kernel_that_does_not_know_the_noexec_seal_still_gets_dual() {
    alone(|| {
        deny_flag(SYS_memfd_create, 1, libc::MFD_NOEXEC_SEAL, EINVAL);
        picks(exclusive, Dual, &[]);
    });
}

#[test]
fn without_executable_mappings_there_are_cells_and_the_reason() {
    alone(|| {
        deny_execution();
        let dual = (Dual, "mmap: Permission denied");
        picks(exclusive, Data, &[dual, (Protect, "mprotect: Permission denied")]);
        picks(shared, Data, &[dual, FAULTS_OTHERS]);
        let (cache, _) = exclusive(Auto).unwrap();
        assert!(matches!(Site::code(&cache, Kind::Load, FIELD), Err(Error::NoExecutableMemory)));
        let error: String = CodeSpace::new(Options::new()).unwrap_err().to_string();
        assert!(error.contains("dual: mmap") && error.contains("protect: mprotect"), "{error}");
    });
}

#[test]
fn without_membarrier_only_shared_mode_falls_back() {
    alone(|| {
        assert_eq!(Platform::detect().membarrier(), Ok(()));
        deny(SYS_membarrier, ENOSYS);
        assert!(Platform::detect().membarrier().is_err());
        picks(exclusive, Dual, &[]);
        picks(shared, Data, &[(Dual, "membarrier: Function not implemented"), FAULTS_OTHERS]);
    });
}

#[test]
fn losing_membarrier_late_fails_patches_and_invalidations_with_the_cause() {
    alone(|| {
        let (cache, log) = shared(Dual).unwrap();
        let _thread = cache.register_thread();
        let site = Site::code(&cache, Kind::Load, ROVING).unwrap();
        site.settles(&cache, &log, &[0], ROVING);
        deny(SYS_membarrier, EPERM);
        site.check(&cache, 1, ROVING);
        assert!(refusals(&log.events())[0].contains("membarrier"));
        // The second has nothing to write, but the first's writes may still be unseen.
        for _ in 0..2 {
            let error: Error = cache.invalidate(Validity(0)).unwrap_err();
            assert!(error.to_string().contains("membarrier"), "{error}");
        }
    });
}

#[test]
fn a_small_limit_on_file_size_raises_no_signal() {
    alone(|| {
        limit(libc::RLIMIT_FSIZE, 2 << 20);
        picks(exclusive, Protect, &[(Dual, "File too large")]);
        picks(shared, Data, &[(Dual, "File too large"), FAULTS_OTHERS]);
        assert_eq!(CodeSpace::new(Options::new().code_limit(1 << 20)).unwrap().strategy(), Dual);
    });
}

#[test]
fn a_small_address_space_gives_the_next_strategy() {
    const NO_ROOM: &str = "mmap: Cannot allocate memory";
    alone(|| {
        // The default limit on code is 256 MiB, which `dual` maps twice.
        limit_addresses(400 << 20);
        picks(exclusive, Protect, &[(Dual, NO_ROOM)]);
        limit_addresses(100 << 20);
        picks(exclusive, Data, &[(Dual, NO_ROOM), (Protect, NO_ROOM)]);
    });
}

#[test]
fn with_no_descriptor_to_spare_protect_works() {
    alone(|| {
        limit(libc::RLIMIT_NOFILE, 0);
        let (cache, log) = exclusive(Auto).unwrap();
        assert_eq!(cache.strategy(), Protect);
        assert!(refusals(&log.events())[0].contains("Too many open files"));
        Site::code(&cache, Kind::Load, FIELD).unwrap().settles(&cache, &log, &[0, 1], FIELD);
    });
}
