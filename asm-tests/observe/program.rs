//! Runs programs, ours and others.

use std::io::{Seek, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::{env, thread};

pub const ICPATCH: &str = env!("CARGO_BIN_EXE_icpatch");

/// A finished process.
#[derive(Debug)]
pub struct Run {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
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
}

/// Runs `command` to its end, with `input` on its standard input.
#[track_caller]
pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Run {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_ref()).and_then(|()| stdin.rewind()).unwrap();
    let output = command.stdin(stdin).output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Run { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// `icpatch report - FLAGS`, reading `log`.
pub fn report(log: impl AsRef<[u8]>, flags: &[&str]) -> Run {
    run(Command::new(ICPATCH).args(["report", "-"]).args(flags), log)
}

const SUBJECT: &str = "ICPATCH_TEST_SUBJECT";

/// Whether this process was started by [`subject`].
pub fn is_subject() -> bool {
    env::var_os(SUBJECT).is_some()
}

/// Has `tool`, such as a debugger, run the current test alone in a new process.
pub fn subject(tool: &mut Command) -> &mut Command {
    let test = thread::current().name().unwrap().to_owned();
    let flags = ["--exact", &test, "--include-ignored", "--nocapture"];
    tool.arg(env::current_exe().unwrap()).args(flags).env(SUBJECT, "1")
}

/// Runs the current test alone in a new process, which leaves no core file.
pub fn own_process() -> Run {
    run(subject(Command::new("sh").args(["-c", r#"ulimit -c 0 && exec "$@""#, "sh"])), "")
}

/// Runs `test` where it may fork, set limits and own the perf map.
#[track_caller]
pub fn in_own_process(test: impl FnOnce()) {
    if is_subject() {
        test();
    } else {
        assert!(own_process().ok().stdout.contains(" 1 passed"));
    }
}

/// Runs `work` in a forked child, waits for it to succeed, and gives its id.
#[track_caller]
pub fn in_forked_child(work: impl FnOnce()) -> u32 {
    assert!(is_subject(), "other tests' threads may hold locks");
    let mut status: i32 = -1;
    // SAFETY: the only other thread waits for this one, and the child never returns.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
        }
        libc::waitpid(child, &raw mut status, 0)
    };
    assert_eq!(status, 0);
    child as u32
}

pub fn set_file_size_limit(bytes: u64) {
    assert!(is_subject(), "the limit is for the whole process");
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: the call only reads `limit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &raw const limit) }, 0);
}
