//! Full disks, as Linux's `/dev/full` plays them.

use std::fs::File;

use test_support::run;

use crate::support::{
    LOGS, SHOWS, STDERR_REPORTS, closed_pipe, counting, icpatch, load, mixed_records,
};

fn full_disk() -> File {
    File::options().write(true).open("/dev/full").unwrap()
}

#[test]
fn a_full_standard_output_is_an_error() {
    for arguments in [&[&["load", ".x"][..]], SHOWS].concat() {
        let error: String = run(icpatch(arguments).stdout(full_disk()), "{}").error();
        assert!(error.contains("cannot write standard output: No space left"), "{error}");
    }
}

#[test]
fn a_full_log_is_an_error_that_costs_no_result() {
    for flag in LOGS {
        let run = load(".x", &[flag, "/dev/full"], mixed_records(6, 50));
        assert_eq!((run.code, run.stdout), (Some(1), counting(50)));
        let message = format!("dropped: cannot write {flag} \"/dev/full\": No space left");
        assert!(run.stderr.contains(&message), "{}", run.stderr);
    }
    for flag in STDERR_REPORTS {
        let run = run(icpatch(&["load", ".x", flag]).stderr(full_disk()), mixed_records(6, 50));
        assert_eq!((run.code, run.stdout), (Some(1), counting(50)), "{flag}");
    }
}

#[test]
fn a_closed_standard_output_does_not_hide_a_full_log() {
    let mut command = icpatch(&["load", ".x", "--events", "/dev/full"]);
    let error: String = run(command.stdout(closed_pipe()), mixed_records(1, 9)).error();
    assert!(error.contains("No space left"), "{error}");
}
