//! Emulators translate code once, and do not see a write through another mapping.

use icpatch::{Kind, Strategy};
use test_support::atomic_vm::{FIELD, Site};
use test_support::child::alone_under;

use crate::{exclusive, exercise, shared};

fn patched_sites_stop_missing() {
    let (cache, log) = exclusive(Strategy::Auto).unwrap();
    let fallbacks: Vec<(Strategy, &str)> = cache.fallbacks().collect();
    eprintln!("exclusive: {}, after {fallbacks:?}", cache.strategy());
    assert_eq!(cache.strategy(), Strategy::Protect);
    assert!(matches!(fallbacks[..], [(Strategy::Dual, why)] if why.contains("ran as before")));
    exercise(&cache, &log);
    // This form's miss code saves the vector registers too.
    let form = icpatch::Form::load(icpatch::Register::RDI, icpatch::Register::RAX);
    Site::with_form(&cache, form, Kind::Load, FIELD).unwrap().settles(&cache, &log, &[0], FIELD);

    let (cache, log) = shared(Strategy::Auto).unwrap();
    eprintln!("shared: {}, after {:?}", cache.strategy(), Vec::from_iter(cache.fallbacks()));
    assert_eq!(cache.strategy(), Strategy::Data);
    let _thread = cache.register_thread();
    exercise(&cache, &log);
}

#[test]
#[ignore = "needs valgrind"]
fn under_valgrind_patched_sites_stop_missing() {
    alone_under(&["valgrind", "--quiet", "--error-exitcode=9"], patched_sites_stop_missing);
}

#[test]
#[ignore = "needs qemu-x86_64"]
fn under_qemu_patched_sites_stop_missing() {
    alone_under(&["qemu-x86_64"], patched_sites_stop_missing);
}
