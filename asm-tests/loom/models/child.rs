//! Running a test in a process of its own, since a failed model aborts as its threads unwind.

use std::process::{self, Command};
use std::{env, panic, thread};

const IN_CHILD: &str = "ICPATCH_TEST_CHILD";

pub struct Ended {
    pub passed: bool,
    pub report: String,
}

/// Runs the calling test again. That process runs `body` up to its first panic, and gets `None`.
pub fn rerun(body: impl FnOnce()) -> Option<Ended> {
    if env::var_os(IN_CHILD).is_some() {
        panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            process::exit(1);
        }));
        body();
        return None;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(IN_CHILD, "1");
    let output = child.output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let passed = output.status.success() && out.contains(" 1 passed");
    Some(Ended { passed, report: format!("{}\n{errors}", output.status) })
}
