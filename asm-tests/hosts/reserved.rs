//! Addresses that a cache has only reserved take no memory, whatever the process does.

use icpatch::Strategy::{Dual, Protect};
use icpatch::{Kind, Sites};
use test_support::atomic_vm::{FIELD, Site};
use test_support::child::{alone, fork};
use test_support::resident_bytes;

use crate::exclusive;

/// An upper bound on a core dump: what can be read, and has not been left out.
fn dumped_bytes() -> usize {
    let (mut size, mut total) = (0, 0);
    for line in std::fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        match &line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Size:", kib, _] => size = kib.parse::<usize>().unwrap() << 10,
            ["VmFlags:", flags @ ..] if flags.contains(&"rd") && !flags.contains(&"dd") => {
                total += size
            }
            _ => {}
        }
    }
    total
}

#[test]
fn a_core_dump_has_the_code_once_and_little_else() {
    alone(|| {
        // SAFETY: it only has the allocator give large blocks back as they are freed.
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };
        let check = |strategy| {
            let before = dumped_bytes();
            let (cache, log) = exclusive(strategy).unwrap();
            Site::code(&cache, Kind::Load, FIELD).unwrap().settles(&cache, &log, &[0, 1], FIELD);
            let dumped = dumped_bytes() - before;
            assert!(dumped < 4 << 20, "{strategy}: {dumped}");
            cache.install(vec![0xC3; 7 << 20], Sites::new("large")).unwrap();
            let dumped = dumped_bytes() - before;
            assert!((7 << 20..12 << 20).contains(&dumped), "{strategy}: {dumped}");
        };
        [Dual, Protect].into_iter().for_each(|strategy| fork(|| check(strategy)).succeeds());
    });
}

#[test]
#[ignore = "needs leave to lock memory"]
fn mlockall_makes_little_of_an_empty_cache_resident() {
    alone(|| {
        let lock = || {
            // SAFETY: it touches no memory.
            let result = unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_FUTURE) };
            assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
        };
        lock();
        let before = resident_bytes();
        let caches = [Dual, Protect].map(|strategy| exclusive(strategy).unwrap());
        lock();
        for (cache, log) in &caches {
            Site::code(cache, Kind::Load, FIELD).unwrap().settles(cache, log, &[0, 1], FIELD);
        }
        assert!(resident_bytes() - before < 4 << 20, "{}", resident_bytes() - before);
    });
}
