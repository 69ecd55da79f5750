//! Running a model: as it is, and with a flaw that it has to notice.

use std::cell::RefCell;
use std::collections::BTreeSet;

use loom::thread::JoinHandle;

use crate::child::{self, Ended};

/// `LOOM_MAX_PREEMPTIONS` overrides it. A load that sees an old store needs none.
pub const PREEMPTIONS: usize = 2;

/// loom's default is too small for a miss.
const STACK: usize = 1 << 16;

/// Declares models. Each is a test that it holds and has exactly these outcomes, and one for each
/// flaw that it has to notice. One that is slow has a lower bound on preemptions after its name.
macro_rules! models {
    ($($name:ident$([$bound:literal])?: $model:expr => $outcomes:expr
        $(, $test:ident: $flaw:ident in $module:literal $function:ident)*;)*) => {$(
        mod $name {
            use super::*;

            const BOUND: usize = [$($bound,)? crate::check::PREEMPTIONS][0];

            #[test]
            fn holds() {
                crate::check::holds(BOUND, || $model, &$outcomes);
            }

            $(#[test]
            fn $test() {
                crate::check::fails(|| {
                    icpatch_on_loom::flaw::Flaw::$flaw.plant($module, stringify!($function));
                    crate::check::explore(BOUND, || $model);
                });
            })*
        }
    )*};
}

// All of a model's threads share it, and it lasts from one schedule to the next.
thread_local!(static OUTCOMES: RefCell<BTreeSet<String>> = RefCell::default());

/// Notes that some schedule has this outcome.
pub fn reach(outcome: impl ToString) {
    OUTCOMES.with_borrow_mut(|outcomes| outcomes.insert(outcome.to_string()));
}

pub fn explore(preemptions: usize, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    // Each atomic access is a branch, and a row has many atomics.
    builder.max_branches = 10_000;
    builder.check(move || spawn(model).join().unwrap());
}

pub fn holds(preemptions: usize, model: fn(), outcomes: &[&str]) {
    let ended = child::rerun(|| {
        explore(preemptions, model);
        assert_eq!(OUTCOMES.take(), outcomes.iter().map(ToString::to_string).collect());
    });
    if let Some(Ended { passed, report }) = ended {
        assert!(passed, "{report}");
    }
}

/// Checks that `explore` finds a race or a wrong value, or follows a word that is no address.
pub fn fails(explore: impl FnOnce()) {
    let ended = child::rerun(|| {
        crate::allocator::stop_freeing();
        explore();
    });
    if let Some(Ended { report, .. }) = ended {
        let signs = [
            "Causality violation",
            "wrong value",
            "has run in another cache",
            "null pointer dereference",
            "assert_unchecked",
            "SIGSEGV outside the coroutine stack",
        ];
        assert!(signs.iter().any(|sign| report.contains(sign)), "nothing noticed\n{report}");
    }
}

/// A thread of the model. It need not be `Send`, since they all run on one of the system's.
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + 'static) -> JoinHandle<T> {
    struct OnOneThread<F>(F);
    // SAFETY: as above.
    unsafe impl<F> Send for OnOneThread<F> {}

    let body = OnOneThread(body);
    loom::thread::Builder::new().stack_size(STACK).spawn(move || { body }.0()).unwrap()
}
