//! The `icpatch` program, as a reader of logs.

use test_support::{Run, piped, run};

pub const ICPATCH: &str = env!("CARGO_BIN_EXE_icpatch");

/// `icpatch report - FLAGS`, reading `log`.
pub fn report(log: impl AsRef<[u8]>, flags: &[&str]) -> Run {
    run(piped(ICPATCH, &["report", "-"]).args(flags), log)
}

/// Each site that a report lists: its function, and the lines below its heading.
pub fn sites_of(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\nSite ").skip(1).map(|site| {
        let (heading, below) = site.split_once('\n').unwrap();
        (heading.split([' ', '@', ',']).nth(4).unwrap(), below)
    })
}
