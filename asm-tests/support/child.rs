//! Child processes, so that a test can restrict, fork or crash one without touching the others.

use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitStatus, Output};

const IN_CHILD: &str = "ICPATCH_TEST_CHILD";

/// A child that deadlocks ends with SIGALRM after this many seconds.
const PATIENCE: u32 = 300;

/// Runs the calling test again, alone in a new process that `launcher` starts, if there is one.
/// That process runs `body` and gets `None`; the caller gets its output.
pub fn rerun(launcher: &[&str], body: impl FnOnce()) -> Option<Output> {
    if std::env::var_os(IN_CHILD).is_some() {
        be_a_child();
        body();
        return None;
    }
    let program = std::env::current_exe().unwrap();
    let mut words = launcher.iter().map(AsRef::as_ref).chain([program.as_os_str()]);
    let test: String = std::thread::current().name().expect("a test's thread has its name").into();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args([&test, "--exact", "--include-ignored", "--nocapture"]);
    let output = command.env(IN_CHILD, "1").output();
    Some(output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")))
}

/// Runs `body` in a process that has no other test, where it is safe to [`fork`].
pub fn alone(body: impl FnOnce()) {
    alone_under(&[], body);
}

pub fn alone_under(launcher: &[&str], body: impl FnOnce()) {
    if let Some(Output { status, stdout, stderr }) = rerun(launcher, body) {
        let stdout = String::from_utf8_lossy(&stdout);
        eprint!("{}", String::from_utf8_lossy(&stderr));
        assert!(status.success() && stdout.contains(" 1 passed"), "{status}\n{stdout}");
    }
}

fn be_a_child() {
    // SAFETY: neither call touches memory, beyond reading the limit.
    unsafe {
        libc::alarm(PATIENCE);
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    }
}

#[must_use]
pub struct Child(libc::pid_t);

/// Runs `body` in a forked child, which then exits.
pub fn fork(body: impl FnOnce()) -> Child {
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

/// The lines of this process's memory map.
pub fn mappings() -> Vec<String> {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().map(String::from).collect()
}
