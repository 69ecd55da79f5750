//! Runs programs, ours and others.

use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::thread;

/// A finished process.
#[derive(Debug)]
pub struct Run {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    /// The run, which must have succeeded.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    /// The standard output of a run that succeeded in silence.
    #[track_caller]
    pub fn output(self) -> String {
        assert_eq!((self.code, self.stderr.as_str()), (Some(0), ""));
        self.stdout
    }

    /// The message of a run that failed in good order.
    #[track_caller]
    pub fn error(self) -> String {
        self.failed_with(1)
    }

    /// The same, if its arguments were to blame.
    #[track_caller]
    pub fn wrong_arguments(self) -> String {
        self.failed_with(2)
    }

    #[track_caller]
    fn failed_with(self, code: i32) -> String {
        assert_eq!((self.code, self.stdout.as_str()), (Some(code), ""), "{}", self.stderr);
        assert_eq!(self.stderr.lines().count(), 1, "{}", self.stderr);
        self.stderr
    }
}

impl From<Output> for Run {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        #[cfg(unix)]
        let signal = std::os::unix::process::ExitStatusExt::signal(&status);
        #[cfg(not(unix))]
        let signal = None;
        Self { code: status.code(), signal, stdout, stderr }
    }
}

/// `program` with `arguments`, and a pipe on each of its standard streams.
pub fn piped(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// As [`piped`], for a program that was built for the same target as the tests. If they run under
/// an emulator, `ICPATCH_TEST_EMULATOR` names it.
pub fn built(program: &str, arguments: &[&str]) -> Command {
    match std::env::var("ICPATCH_TEST_EMULATOR") {
        Ok(emulator) => piped(&emulator, &[&[program], arguments].concat()),
        Err(_) => piped(program, arguments),
    }
}

/// Runs `command` to its end, with `input` on its standard input if that is a pipe. What it
/// writes to a pipe must be UTF-8.
pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Run {
    let input: &[u8] = input.as_ref();
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdin = child.stdin.take();
    let output = thread::scope(|scope| {
        // A program that refuses its input early closes the pipe.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        child.wait_with_output().unwrap()
    });
    for bytes in [&output.stdout, &output.stderr] {
        str::from_utf8(bytes).unwrap_or_else(|error| panic!("{command:?}: {error}"));
    }
    output.into()
}
