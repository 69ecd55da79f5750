//! Hosts that refuse things, made with a seccomp filter on the child; and `icpatch doctor`.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use test_support::seccomp::{Call, Filter};
use test_support::{Run, run};

use crate::support::{counting, icpatch, mixed_records};

const MEMFD: Call = (libc::SYS_memfd_create, &[]);
const MEMBARRIER: Call = (libc::SYS_membarrier, &[]);
/// Every way to executable memory but the private file mappings that the loader needs.
const EXECUTABLE_MEMORY: [Call; 4] = [
    MEMFD,
    (libc::SYS_mprotect, &[(2, libc::PROT_EXEC)]),
    (libc::SYS_mmap, &[(2, libc::PROT_EXEC), (3, libc::MAP_SHARED)]),
    (libc::SYS_mmap, &[(2, libc::PROT_EXEC), (3, libc::MAP_ANONYMOUS)]),
];

const DENY: u32 = libc::SECCOMP_RET_ERRNO | libc::EACCES as u32;
const KILL: u32 = libc::SECCOMP_RET_KILL_PROCESS;

/// Runs the program over mixed records, on a host that answers `calls` with `verdict`.
fn restricted(calls: &[Call], verdict: u32, arguments: &[&str]) -> Run {
    let filter = Filter::new(calls, verdict);
    let mut command: Command = icpatch(arguments);
    // SAFETY: between fork and exec, the closure only makes system calls on memory that it owns.
    unsafe {
        command.pre_exec(move || {
            if libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) != 0 {
                return Err(io::Error::last_os_error());
            }
            filter.install()
        });
    }
    run(&mut command, mixed_records(6, 30))
}

/// Checks that `report` has a line that starts with `start`, once its spaces are squeezed.
#[track_caller]
fn line(report: &str, start: &str) -> String {
    let mut lines =
        report.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines
        .find(|line| line.starts_with(start))
        .unwrap_or_else(|| panic!("no {start:?} in\n{report}"))
}

#[test]
fn cells_ask_for_nothing_executable() {
    for more in [&[][..], &["--threads", "2"], &["--type-profile"]] {
        let run = restricted(
            &EXECUTABLE_MEMORY,
            KILL,
            &[&["load", ".x", "--memory", "data"], more].concat(),
        );
        assert_eq!((run.code, run.stdout), (Some(0), counting(30)));
    }
    for memory in ["auto", "dual", "protect"] {
        assert_eq!(
            restricted(&EXECUTABLE_MEMORY, KILL, &["load", ".x", "--memory", memory]).code,
            None
        );
    }
}

#[test]
fn auto_falls_back_and_says_why() {
    for (calls, more, fallback) in [
        (&[MEMFD][..], &[][..], "dual->protect (memfd_create"),
        (&EXECUTABLE_MEMORY, &[], "protect->data ("),
        (&[MEMBARRIER], &["--threads", "2"], "membarrier"),
    ] {
        let run = restricted(calls, DENY, &[&["load", ".x", "--trace-ic"], more].concat());
        assert_eq!((run.code, run.stdout), (Some(0), counting(30)));
        assert!(run.stderr.contains(fallback) && run.stderr.contains("(P->N)"), "{}", run.stderr);
    }
}

#[test]
fn a_strategy_asked_for_by_name_does_not_fall_back() {
    for memory in ["dual", "protect"] {
        let arguments = ["load", ".x", "--memory", memory];
        let error: String = restricted(&EXECUTABLE_MEMORY, DENY, &arguments).error();
        assert!(error.contains(memory) && error.contains("Permission denied"), "{error}");
    }
}

#[test]
fn threads_cannot_share_protected_code() {
    let error: String =
        restricted(&[], DENY, &["load", ".x", "--threads", "2", "--memory", "protect"])
            .wrong_arguments();
    assert!(error.contains("protect") && error.contains("--threads"), "{error}");
}

#[test]
fn a_thread_that_cannot_start_is_an_error() {
    let calls: [Call; 2] = [(libc::SYS_clone, &[]), (libc::SYS_clone3, &[])];
    let error: String = restricted(&calls, DENY, &["load", ".x", "--threads", "4"]).error();
    assert!(error.contains("cannot start 4 threads: Permission denied"), "{error}");
}

#[test]
fn the_demo_points_to_the_doctor_where_it_cannot_patch() {
    assert!(restricted(&EXECUTABLE_MEMORY, DENY, &["demo"]).error().contains("icpatch doctor"));
    assert!(restricted(&[MEMFD], DENY, &["demo"]).output().contains("strategy: protect"));
}

#[test]
fn the_doctor_reports_on_an_open_host() {
    let report: String = restricted(&[], DENY, &["doctor"]).output();
    for start in ["dual works", "protect works", "data works", "other threads membarrier works"] {
        line(&report, start);
    }
    line(&report, "one thread dual, the first choice");
    line(&report, "many threads dual, the first choice");
    let serialiser: String = line(&report, "this thread");
    assert!(["serialize", "iretq", "cpuid"].iter().any(|name| serialiser.ends_with(name)));

    let cost = |row: &str| row.split_whitespace().nth(1)?.parse::<u64>().ok().filter(|&ns| ns > 0);
    let costs = report.lines().filter(|row| cost(row).is_some());
    let measured: Vec<&str> = costs.filter_map(|row| row.split_whitespace().next()).collect();
    assert_eq!(
        measured,
        ["dual", "dual", "dual", "protect", "protect", "data", "data"],
        "{report}"
    );
}

#[test]
fn the_doctor_reports_on_a_locked_down_host() {
    let calls: Vec<Call> = [&EXECUTABLE_MEMORY[..], &[MEMBARRIER]].concat();
    let report: String = restricted(&calls, DENY, &["doctor"]).output();
    for start in [
        "dual refused memfd_create",
        "protect refused",
        "other threads refused: membarrier",
        "not dual: memfd_create",
        "not protect:",
    ] {
        assert!(line(&report, start).contains("Permission denied"), "{report}");
    }
    line(&report, "data works");
    line(&report, "one thread data");
    line(&report, "many threads data");
    assert!(report.contains("ns  clear a site") && !report.contains("patch an instruction"));
}

#[test]
fn the_doctor_tells_the_modes_apart() {
    let report: String = restricted(&[MEMBARRIER], DENY, &["doctor"]).output();
    for start in ["one thread dual", "many threads data", "not dual: membarrier"] {
        line(&report, start);
    }
}
