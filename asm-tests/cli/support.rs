//! Runs the program.

use std::io::Write;
use std::process::{Command, Stdio};
use std::{fs, thread};

use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_icpatch");

/// Every way to run a path: both kinds of patched code and data cells, in both modes.
pub const ENGINES: [&[&str]; 5] = [
    &["--memory", "dual"],
    &["--memory", "protect"],
    &["--memory", "data"],
    &["--threads", "3"],
    &["--threads", "3", "--memory", "data"],
];

/// A finished process.
#[derive(Debug)]
pub struct Run {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    /// The standard output of a run that succeeded in silence.
    #[track_caller]
    pub fn output(self) -> String {
        assert_eq!((self.code, self.stderr.as_str()), (Some(0), ""));
        self.stdout
    }

    /// The message of a run that failed in good order.
    #[track_caller]
    pub fn error(self) -> String {
        assert_eq!((self.code, self.stdout.as_str()), (Some(1), ""), "{}", self.stderr);
        assert_eq!(self.stderr.lines().count(), 1, "{}", self.stderr);
        self.stderr
    }
}

/// The program with `arguments`, and a pipe on each of its standard streams.
pub fn icpatch(arguments: &[&str]) -> Command {
    piped(PROGRAM, arguments)
}

pub fn piped(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Runs `command` to its end, with `input` on its standard input if that is a pipe.
pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Run {
    let input: &[u8] = input.as_ref();
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdin = child.stdin.take();
    let output = thread::scope(|scope| {
        // A program that refuses its input early closes the pipe.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        child.wait_with_output().unwrap()
    });
    Run {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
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
