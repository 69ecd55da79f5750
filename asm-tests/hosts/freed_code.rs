//! Freed code space serves any use, and its memory goes back to the system.

use std::os::unix::process::ExitStatusExt;

use icpatch::Strategy::{self, Dual, Protect};
use icpatch::trace::Ring;
use icpatch::{Cache, Frame, Function, Kind, Sites};
use test_support::atomic_vm::{FIELD, Site, Style, Vm};
use test_support::child::{alone, fork};
use test_support::restrict::{deny, deny_execution, deny_flag, limit_addresses, mdwe};
use test_support::{STRATEGIES, logged, mappings, refusals};

use crate::{exclusive, exercise};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const FRAMES: [Frame; 3] = [Frame::Unknown, Frame::Leaf, Frame::Pointer];
const MADV_GUARD_INSTALL: u32 = 102;

/// A function of `size` bytes that returns `size`.
fn try_install(cache: &Cache<Vm>, size: usize, frame: Frame) -> Option<Function> {
    let mut code = vec![0xC3; size];
    code[..5].copy_from_slice(&[&[0xB8][..], &(size as u32).to_le_bytes()].concat());
    cache.install(code, Sites::new("filler").frame(frame)).ok()
}

fn install(cache: &Cache<Vm>, count: usize, size: usize) -> Vec<Function> {
    (0..count).map(|_| try_install(cache, size, Frame::Leaf).unwrap()).collect()
}

fn check(function: &Function) {
    // SAFETY: the function comes from `try_install`.
    let run: extern "C" fn() -> u32 = unsafe { function.as_fn() };
    assert_eq!((run() as usize).next_multiple_of(16), function.size());
}

fn free<'a>(cache: &Cache<Vm>, functions: impl IntoIterator<Item = &'a Function>) {
    // SAFETY: nothing is running.
    functions.into_iter().for_each(|function| unsafe { cache.free(function) }.unwrap());
}

/// How many bytes of the functions' pages are in memory.
fn resident(functions: &[Function]) -> usize {
    let of = |function: &Function| {
        let mut pages = vec![0; function.size() / 4096];
        let start = function.address() / 4096 * 4096;
        // SAFETY: there is a byte for each page.
        assert_eq!(unsafe { libc::mincore(start as _, pages.len() * 4096, pages.as_mut_ptr()) }, 0);
        pages.iter().filter(|&&page| page & 1 == 1).count() * 4096
    };
    functions.iter().map(of).sum()
}

fn limited(strategy: Strategy, limit: usize) -> (Cache<Vm>, Ring) {
    let (options, log) = logged();
    (Vm::new(Style::Narrow).open(options.strategy(strategy).code_limit(limit)).unwrap(), log)
}

fn fill(cache: &Cache<Vm>, frame: Frame) -> Vec<Function> {
    let all_of = |size| std::iter::from_fn(move || try_install(cache, size, frame));
    all_of(4000).chain(all_of(16)).collect()
}

#[test]
fn freed_space_serves_every_frame_in_turn_and_one_large_function() {
    for (strategy, limit) in [(Dual, 64 * KIB), (Protect, MIB), (Dual, 8 * MIB)] {
        let (cache, _) = limited(strategy, limit);
        for frame in FRAMES.repeat(2) {
            let functions = fill(&cache, frame);
            assert_eq!(cache.runtime_stats().code_bytes(), limit);
            functions.iter().for_each(check);
            free(&cache, &functions);
        }
        check(&try_install(&cache, limit, Frame::Unknown).unwrap());
    }
}

#[test]
fn a_gap_between_live_functions_serves_a_stub() {
    for strategy in STRATEGIES {
        let (cache, log) = limited(strategy, MIB);
        let site = Site::code(&cache, Kind::Load, FIELD).unwrap();
        let gap = try_install(&cache, 256, Frame::Leaf).unwrap();
        let functions = FRAMES.map(|frame| fill(&cache, frame));
        free(&cache, [&gap]);
        site.settles(&cache, &log, &[0, 1], FIELD);
        functions.iter().flatten().for_each(check);
    }
}

/// Frees 32 MiB of code after `restrict`, and uses the space again, here and in a child.
fn gives_memory_back(strategy: Strategy, restrict: fn()) {
    let (cache, log) = limited(strategy, 40 * MIB);
    let [kept, freed, kept_too] = [1, 512, 1].map(|count| install(&cache, count, 64 * KIB));
    assert_eq!(resident(&freed), 32 * MIB);
    restrict();
    free(&cache, &freed);
    let goes_on = || {
        assert!(resident(&freed) <= 5 * MIB, "{} bytes stay", resident(&freed));
        install(&cache, 32, MIB).iter().chain(&kept).chain(&kept_too).for_each(check);
        exercise(&cache, &log);
    };
    fork(goes_on).succeeds();
    goes_on();
    assert_eq!(refusals(&log.events()), [""; 0]);
}

/// Runs `test` for each strategy, in a process of its own.
fn with_each_strategy(test: impl Fn(Strategy)) {
    alone(|| STRATEGIES.into_iter().for_each(|strategy| fork(|| test(strategy)).succeeds()));
}

#[test]
fn freed_memory_goes_back() {
    with_each_strategy(|strategy| gives_memory_back(strategy, || ()));
}

#[test]
fn memory_goes_back_when_code_is_freed_in_random_order() {
    with_each_strategy(|strategy| {
        let (cache, _) = limited(strategy, 256 * MIB);
        // Sixteen functions share a chunk, so hardly any chunk is empty until most code is freed.
        let mut functions = install(&cache, 6 * 1024, 4 * KIB);
        assert_eq!(resident(&functions), 24 * MIB);
        fastrand::Rng::with_seed(1).shuffle(&mut functions);
        let (kept, freed) = functions.split_at(8);
        free(&cache, freed);
        let stays = resident(&functions);
        assert!(stays <= 4 * MIB + kept.len() * 64 * KIB, "{stays} bytes stay");
        kept.iter().chain(&install(&cache, 24, MIB)).for_each(check);
    });
}

#[test]
#[ignore = "needs Linux 6.3"]
fn freed_memory_goes_back_under_mdwe() {
    with_each_strategy(|strategy| gives_memory_back(strategy, mdwe));
}

#[test]
fn freed_memory_goes_back_on_a_kernel_without_guards() {
    // The only other advice with one of these bits is the one that removes a guard.
    let without_guards = || deny_flag(libc::SYS_madvise, 2, MADV_GUARD_INSTALL & !31, libc::EINVAL);
    alone(|| gives_memory_back(Dual, without_guards));
}

#[test]
fn dual_reuses_what_it_gave_back_with_no_new_executable_mapping() {
    alone(|| {
        let (cache, _) = limited(Dual, 16 * MIB);
        let freed = install(&cache, 16, MIB);
        free(&cache, &freed);
        assert!(resident(&freed) <= 4 * MIB);
        deny_execution();
        install(&cache, 16, MIB).iter().for_each(check);
    });
}

#[test]
fn memory_that_the_system_will_not_take_is_logged_and_used_again() {
    alone(|| {
        let (cache, log) = limited(Dual, 16 * MIB);
        let freed = install(&cache, 16, MIB);
        deny(libc::SYS_madvise, libc::EPERM);
        free(&cache, &freed);
        assert!(refusals(&log.events())[0].contains("madvise"));
        check(&try_install(&cache, 16 * MIB, Frame::Pointer).unwrap());
    });
}

#[test]
fn a_fork_copies_no_freed_code() {
    alone(|| {
        let (cache, log) = exclusive(Dual).unwrap();
        let (freed, kept) = (install(&cache, 128, MIB), install(&cache, 1, MIB));
        free(&cache, &freed);
        limit_addresses(8 * MIB as u64);
        // A child that got no copy would fault. This one has no addresses for a second view.
        fork(|| check(&kept[0])).succeeds();
        exercise(&cache, &log);
    });
}

#[test]
#[ignore = "needs Linux 6.15"]
fn freed_code_traps_or_faults_in_a_child_too() {
    with_each_strategy(|strategy| {
        let (cache, _) = exclusive(strategy).unwrap();
        let freed = install(&cache, 6, MIB);
        let enter = |function: &Function| {
            // Zeros are `add [rax], al`, which this `rax` lets run until they end at an `int3`.
            let mut word = 0u64;
            // SAFETY: the process ends here.
            unsafe { std::arch::asm!("call {}", in(reg) function.address(), in("rax") &mut word) };
        };
        for (at, signal) in [(1, libc::SIGSEGV), (5, libc::SIGTRAP)] {
            let freed_here = fork(|| {
                free(&cache, &freed);
                assert_eq!(fork(|| enter(&freed[at])).wait().signal(), Some(signal), "inherited");
                enter(&freed[at]);
            });
            assert_eq!(freed_here.wait().signal(), Some(signal));
        }
    });
}

fn mappings_stay_few(strategy: Strategy) {
    let (cache, _) = exclusive(strategy).unwrap();
    let before = mappings().len();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut live = Vec::new();
    for round in 0..6 {
        let mut any = || {
            let size = 16 << rng.usize(..14);
            try_install(&cache, size + rng.usize(..size), FRAMES[rng.usize(..3)]).unwrap()
        };
        live.extend((0..500).map(|_| any()));
        rng.shuffle(&mut live);
        free(&cache, &live.split_off(if round % 2 == 0 { 20 } else { 250 }));
        live.iter().for_each(check);
        let addresses = || live.iter().map(Function::address);
        let span = addresses().max().unwrap() - addresses().min().unwrap();
        assert!(span < 32 * MIB && mappings().len() <= before + 16 + span / (64 * KIB));
    }
}

#[test]
fn code_of_random_sizes_comes_and_goes_with_at_most_a_mapping_for_64_kib() {
    with_each_strategy(mappings_stay_few);
}

#[test]
#[ignore = "needs Linux 6.3"]
fn small_writes_under_mdwe_leave_at_most_a_mapping_for_64_kib() {
    alone(|| {
        mdwe();
        let (cache, _) = exclusive(Protect).unwrap();
        let before = mappings().len();
        install(&cache, 1024, 4 * KIB).iter().for_each(check);
        assert!(mappings().len() <= before + 16 + 64);
    });
}
