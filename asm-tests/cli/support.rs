//! The program, and inputs for it.

use std::fs;
use std::io::{self, PipeWriter};
use std::process::Command;

use tempfile::TempDir;
use test_support::{Run, built, run};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_icpatch");

/// Every way to run a path: both kinds of patched code and cells, in both modes.
#[cfg(native)]
pub const ENGINES: [&[&str]; 5] = [
    &["--memory", "dual"],
    &["--memory", "protect"],
    &["--memory", "data"],
    &["--threads", "3"],
    &["--threads", "3", "--memory", "data"],
];
/// Where there is no machine code, `auto` gives cells too.
#[cfg(not(native))]
pub const ENGINES: [&[&str]; 2] = [&["--memory", "data"], &["--threads", "3"]];

pub const LOGS: [&str; 2] = ["--events", "--v8-log"];
pub const STDERR_REPORTS: [&str; 3] = ["--trace-ic", "--runtime-stats", "--type-profile"];

/// The commands that need no input, and succeed on this target.
pub const SHOWS: &[&[&str]] = if cfg!(native) { &[&["demo"], &["doctor"]] } else { &[&["doctor"]] };

pub fn closed_pipe() -> PipeWriter {
    io::pipe().unwrap().1
}

/// The program with `arguments`, and a pipe on each of its standard streams.
pub fn icpatch(arguments: &[&str]) -> Command {
    built(PROGRAM, arguments)
}

/// Runs `icpatch load PATH FLAGS`.
pub fn load(path: &str, flags: &[&str], input: impl AsRef<[u8]>) -> Run {
    run(icpatch(&["load", path]).args(flags), input)
}

/// Checks that every engine prints `lines`.
#[track_caller]
pub fn assert_loads(path: &str, input: &str, lines: &[&str]) {
    for flags in ENGINES {
        let output: String = load(path, flags, input).output();
        assert_eq!(output.lines().collect::<Vec<_>>(), lines, "{path:.80} with {flags:?}");
    }
}

/// An object whose keys `k0`, `k1`, ... hold their own numbers.
pub fn numbered_object(keys: usize) -> String {
    let properties: Vec<String> = (0..keys).map(|key| format!("\"k{key}\":{key}")).collect();
    format!("{{{}}}", properties.join(","))
}

/// `count` records of `shapes` shapes in turn, whose `x` is the record's number.
pub fn mixed_records(shapes: usize, count: usize) -> String {
    let record = |number: usize| {
        let padding: String = (0..number % shapes).map(|key| format!("\"p{key}\":-1,")).collect();
        format!("{{{padding}\"x\":{number}}}\n")
    };
    (0..count).map(record).collect()
}

/// The numbers below `count`, one on each line.
pub fn counting(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

/// A directory that is removed afterwards.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    /// Writes a file, and gives its path.
    pub fn file(&self, name: &str, contents: &str) -> String {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }
}
