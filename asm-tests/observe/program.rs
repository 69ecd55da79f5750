//! The `icpatch` program, as a reader of logs.

use test_support::{Run, piped, run};

pub const ICPATCH: &str = env!("CARGO_BIN_EXE_icpatch");

/// `icpatch report - FLAGS`, reading `log`.
pub fn report(log: impl AsRef<[u8]>, flags: &[&str]) -> Run {
    run(piped(ICPATCH, &["report", "-"]).args(flags), log)
}
