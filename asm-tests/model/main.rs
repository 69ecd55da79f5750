//! Random programs, run through caches and through a model that has none.
//!
//! `ICPATCH_MODEL_OPERATIONS` sets how many operations run in all, and `ICPATCH_MODEL_SEED` the
//! first program's seed. A failure prints the seed of its program, so this repeats it:
//!
//! ```text
//! ICPATCH_MODEL_SEED=<seed> cargo test --test model
//! ```

mod access;
mod calls;
mod cells;
#[cfg_attr(not(native), path = "no_code.rs")]
mod code;
mod coverage;
mod dependent;
mod heaps;
mod oracle;
mod program;

use coverage::Coverage;
use icpatch::{Exclusive, Shared};
use program::Setup;
use test_support::setting;

/// Where there is machine code, there are more embeddings to cover.
const QUICK_SHARE: u64 = if cfg!(native) { 400_000 } else { 300_000 };
const OPERATIONS_PER_PROGRAM: u64 = 1_500;

#[test]
fn every_result_matches_an_uncached_model() {
    let operations = setting("ICPATCH_MODEL_OPERATIONS", QUICK_SHARE);
    let first = setting("ICPATCH_MODEL_SEED", 0);
    let mut coverage = Coverage::default();
    for seed in first..first + operations.div_ceil(OPERATIONS_PER_PROGRAM) {
        let setup = Setup::new(seed);
        let run = if setup.shared { program::run::<Shared> } else { program::run::<Exclusive> };
        coverage = run(&setup, OPERATIONS_PER_PROGRAM, coverage);
    }
    println!("{coverage}");
    if operations >= QUICK_SHARE {
        coverage.assert_complete();
    }
}
