//! Child processes, so that a test can restrict, fork or crash one without touching the others.

use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitStatus};

use crate::{Run, piped};

const IN_CHILD: &str = "ICPATCH_TEST_CHILD";

/// A child that deadlocks ends with SIGALRM after this many seconds.
const PATIENCE: u32 = 300;

/// Whether this process was started by [`this_test`].
pub fn is_child() -> bool {
    std::env::var_os(IN_CHILD).is_some()
}

/// A command that runs the calling test again, alone in a new process. `launcher`, if it is not
/// empty, is a program such as a debugger that starts the test, and its arguments.
pub fn this_test(launcher: &[&str]) -> Command {
    let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    let test = thread.name().expect("a test's thread has its name");
    let own = [program.to_str().unwrap(), test, "--exact", "--include-ignored", "--nocapture"];
    let words = [launcher, &own].concat();
    let mut command = piped(words[0], &words[1..]);
    command.env(IN_CHILD, "1");
    command
}

/// Runs [`this_test`]. That process runs `body` and gets `None`; the caller gets how it ended.
pub fn rerun(launcher: &[&str], body: impl FnOnce()) -> Option<Run> {
    if is_child() {
        be_a_child();
        body();
        return None;
    }
    // Unlike `run`, this takes any bytes, since a child may be meant to corrupt its memory.
    let mut command = this_test(launcher);
    Some(command.output().unwrap_or_else(|error| panic!("{command:?}: {error}")).into())
}

/// Runs `body` in a process that has no other test, where it is safe to [`fork`].
pub fn alone(body: impl FnOnce()) {
    alone_under(&[], body);
}

pub fn alone_under(launcher: &[&str], body: impl FnOnce()) {
    if let Some(Run { code, signal, stdout, stderr }) = rerun(launcher, body) {
        eprint!("{stderr}");
        let passed = code == Some(0) && stdout.contains(" 1 passed");
        assert!(passed, "code {code:?}, signal {signal:?}\n{stdout}");
    }
}

/// Tells the watchdog that a child which runs for long is still getting on.
pub fn renew_patience() {
    // SAFETY: it touches no memory.
    unsafe { libc::alarm(PATIENCE) };
}

fn be_a_child() {
    renew_patience();
    // SAFETY: it only reads the limit.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
}

#[must_use]
pub struct Child(libc::pid_t);

/// Runs `body` in a forked child, which then exits.
pub fn fork(body: impl FnOnce()) -> Child {
    assert!(is_child(), "other tests' threads may hold locks");
    // SAFETY: the child runs only `body`, and glibc keeps its allocator usable there.
    let pid: libc::pid_t = unsafe { libc::fork() };
    assert!(pid >= 0, "fork: {}", std::io::Error::last_os_error());
    if pid == 0 {
        be_a_child();
        let failed: bool = catch_unwind(AssertUnwindSafe(body)).is_err();
        // SAFETY: the child has nothing to clean up.
        unsafe { libc::_exit(failed.into()) };
    }
    Child(pid)
}

impl Child {
    pub fn id(&self) -> u32 {
        self.0 as u32
    }

    pub fn wait(self) -> ExitStatus {
        let mut status: libc::c_int = 0;
        // SAFETY: `status` is a valid place for the result.
        assert_eq!(unsafe { libc::waitpid(self.0, &mut status, 0) }, self.0);
        ExitStatus::from_raw(status)
    }

    #[track_caller]
    pub fn succeeds(self) {
        let status: ExitStatus = self.wait();
        assert!(status.success(), "the forked child ended with {status}");
    }
}
