//! Runs a cache through its whole life, again and again, and fails a later system call each time.

use std::cell::RefCell;
use std::collections::BTreeSet;

use icpatch::Strategy::{self, Auto, Data, Dual, Protect};
use icpatch::trace::Ring;
use icpatch::{Cache, Error, Exclusive, Kind, Options, Shared, Thread, Validity};
use test_support::atomic_vm::{FIELD, ROVING, Site, Style, Vm};
use test_support::child::{alone, alone_under, fork};
use test_support::restrict::mdwe;
use test_support::{TestMode, eager, logged, refusals};

use crate::cause;
use crate::interpose::{self, Plan, arm, disarm, recover};

/// The errors that the cache has returned.
#[derive(Default)]
struct Errors(RefCell<Vec<String>>);

impl Errors {
    /// Does `operation`, and if that fails, does `remedy` once the fault has passed.
    fn or_else<T>(&self, operation: Result<T, Error>, remedy: impl Fn() -> Result<T, Error>) -> T {
        recover();
        operation.unwrap_or_else(|error| {
            self.0.borrow_mut().push(error.to_string());
            remedy().unwrap()
        })
    }

    fn retrying<T>(&self, operation: impl Fn() -> Result<T, Error>) -> T {
        self.or_else(operation(), operation)
    }
}

/// Installs, learns, invalidates, collects and frees.
fn live<M: TestMode>(cache: &Cache<Vm, M>, log: &Ring, errors: &Errors) {
    let (vm, thread): (&Vm, Option<Thread>) = (cache.host(), M::register(cache));
    // Any invalidation finishes what an earlier one could not.
    let finish = || cache.invalidate(Validity(u64::MAX));
    for (kind, key) in [(Kind::Load, ROVING), (Kind::Store, FIELD)] {
        let site: Site = match cache.strategy() {
            Data => Site::cell(kind, key),
            _ => errors.retrying(|| Site::code(cache, kind, key)),
        };
        for shapes in [&[0][..], &[0, 1], &[0, 1, 2]] {
            let run = || {
                shapes.iter().for_each(|&shape| site.check(cache, shape, key));
                recover();
                site.settles(cache, log, shapes, key);
                thread.iter().for_each(Thread::safepoint);
            };
            run();
            vm.change(0, || errors.or_else(cache.invalidate(Validity(0)), finish));
            run();
            // SAFETY: the heap says where each thing has moved, and there is no other thread.
            errors.or_else(unsafe { M::visit(cache, vm.collect()) }, finish);
            run();
        }
        errors.or_else(cache.invalidate_all(), finish);
        site.check(cache, 0, key);
        // SAFETY: the site is not used again.
        errors.retrying(|| unsafe { site.free(cache) });
    }
}

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

fn options(strategy: Strategy) -> (Options, Ring) {
    let (options, log) = logged();
    let policy = eager().max_cases(2);
    (options.strategy(strategy).policy(policy).code_limit(1 << 20), log)
}

/// Fails each call of `life` in turn, once and then lastingly. `life` gives what it was told.
/// Checks that the calls are `expected`, and that each failure is told unless it `is_harmless`.
fn fail_each_call(
    expected: &[&str],
    is_harmless: impl Fn(&str, Plan) -> bool,
    life: impl Fn() -> Vec<String>,
) {
    assert_eq!(life(), [""; 0]);
    let mut failed: BTreeSet<&str> = BTreeSet::new();
    for lasts in [false, true] {
        for skip in 0.. {
            let (plan, before) = (Plan { skip, lasts }, (descriptors(), interpose::mapped_bytes()));
            eprint!("{skip} ");
            arm(plan);
            let told: Vec<String> = life();
            let Some(call) = disarm() else { break };
            let is_told: bool = told.iter().any(|text| text.contains(&cause(call)));
            assert!(
                is_told || told.is_empty() && is_harmless(call, plan),
                "{call} {plan:?} {told:?}"
            );
            assert_eq!((descriptors(), interpose::mapped_bytes()), before, "{call} {plan:?} leaks");
            failed.insert(call);
        }
    }
    assert_eq!(Vec::from_iter(failed), expected);
}

fn whole_life<M: TestMode>(strategy: Strategy) -> Vec<String> {
    let (errors, log) = (Errors::default(), RefCell::new(Ring::new(0)));
    let cache: Cache<Vm, M> = errors.retrying(|| {
        let (options, new_log) = options(strategy);
        log.replace(new_log);
        Vm::new(Style::Narrow).open(options)
    });
    live(&cache, &log.borrow(), &errors);
    [errors.0.take(), refusals(&log.borrow().events())].concat()
}

const DUAL: [&str; 6] = ["ftruncate", "getrlimit", "madvise", "memfd_create", "mmap", "mremap"];
const SHARED_DUAL: [&str; 7] =
    ["ftruncate", "getrlimit", "madvise", "membarrier", "memfd_create", "mmap", "mremap"];

#[test]
fn exclusive_dual() {
    alone(|| fail_each_call(&DUAL, |_, _| false, || whole_life::<Exclusive>(Dual)));
}

#[test]
fn exclusive_auto() {
    alone(|| fail_each_call(&DUAL, |_, _| false, || whole_life::<Exclusive>(Auto)));
}

/// One failure is taken for want of registering, and the call is made again.
fn is_retried(call: &str, plan: Plan) -> bool {
    call == "membarrier" && !plan.lasts
}

#[test]
fn shared_dual() {
    alone(|| fail_each_call(&SHARED_DUAL, is_retried, || whole_life::<Shared>(Dual)));
}

#[test]
fn shared_auto() {
    alone(|| fail_each_call(&SHARED_DUAL, is_retried, || whole_life::<Shared>(Auto)));
}

#[test]
fn exclusive_protect() {
    // `prctl` only asks about MDWE, and a patched copy is mapped where `mprotect` fails.
    let has_another_way = |call: &str, _| call != "mmap";
    let life = || whole_life::<Exclusive>(Protect);
    alone(|| fail_each_call(&["mmap", "mprotect", "prctl"], has_another_way, life));
}

#[test]
fn data_makes_no_call_that_can_fail() {
    alone(|| {
        fail_each_call(&[], |_, _| false, || whole_life::<Exclusive>(Data));
        fail_each_call(&[], |_, _| false, || whole_life::<Shared>(Data));
    });
}

#[test]
#[ignore = "needs Linux 6.3"]
fn protect_under_mdwe() {
    alone(|| {
        mdwe();
        let calls = ["ftruncate", "getrlimit", "memfd_create", "mmap", "prctl", "pwrite"];
        let is_a_question = |call: &str, _| call == "prctl";
        fail_each_call(&calls, is_a_question, || whole_life::<Exclusive>(Protect));
    });
}

#[test]
fn an_allocator_gets_to_install_its_fork_handlers_first() {
    assert!(interpose::ALLOCATIONS_AT_LOAD.get().is_some_and(|&count| count > 0));
}

#[test]
fn installing_the_fork_handlers() {
    alone_under(&["env", &format!("{}=1", interpose::FAIL_AT_LOAD)], || {
        interpose::fail("pthread_atfork");
        let open = |strategy| Vm::new(Style::Narrow).open::<Exclusive>(options(strategy).0);
        assert!(open(Dual).unwrap_err().to_string().contains(&cause("pthread_atfork")));
        assert_eq!(open(Auto).unwrap().strategy(), Data);
        let error: Error = Vm::new(Style::Narrow).open::<Shared>(options(Auto).0).unwrap_err();
        assert!(error.to_string().contains(&cause("pthread_atfork")));
        recover();
        assert_eq!(open(Auto).unwrap().strategy(), Dual);
    });
}

#[test]
fn each_call_of_a_forked_childs_copy() {
    const CALLS: [&str; 11] = [
        "mmap",
        "getrlimit",
        "memfd_create",
        "ftruncate",
        "mmap",
        "mmap",
        "mmap",
        "mmap",
        "madvise",
        "madvise",
        "madvise",
    ];
    alone(|| {
        let (options, log) = options(Dual);
        let cache = Vm::new(Style::Narrow).open::<Exclusive>(options).unwrap();
        let site = Site::code(&cache, Kind::Load, FIELD).unwrap();
        site.settles(&cache, &log, &[0], FIELD);
        let before = (descriptors(), interpose::mapped_bytes());
        // The first call is the parent's, for the copy. Without that, the child has no code.
        arm(Plan { skip: 0, lasts: false });
        fork(|| {
            let error: Error = Site::code(&cache, Kind::Load, FIELD).unwrap_err();
            assert!(error.to_string().contains("copying the code at fork"), "{error}");
        })
        .succeeds();
        assert_eq!(disarm(), Some("mmap"));
        // Whichever call fails, the child has a second way to map its code twice.
        for skip in 0..=CALLS.len() {
            arm(Plan { skip: skip + 1, lasts: false });
            let child = fork(|| {
                assert_eq!(disarm(), CALLS.get(skip).copied());
                let view: isize = (1 << 20) + 4096;
                assert_eq!((descriptors(), interpose::mapped_bytes() - view), before);
                site.hits(&cache, &log, &[0], FIELD);
                site.settles(&cache, &log, &[0, 1], FIELD);
                live(&cache, &log, &Errors::default());
                assert_eq!(refusals(&log.events()), [""; 0]);
            });
            disarm();
            child.succeeds();
            site.hits(&cache, &log, &[0], FIELD);
        }
    });
}
