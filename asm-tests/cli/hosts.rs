//! Hosts that refuse things, made with a seccomp filter on the child; and `icpatch doctor`.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use test_support::{Run, run};

use crate::support::{counting, icpatch, mixed_records};

/// A system call's number, and which bit each of some arguments must have set.
type Call = (i64, &'static [(u32, i32)]);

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
    let step = |code: u32, k: u32, skip: usize| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip as u8,
        k,
    };
    let read = |offset: u32| step(BPF_LD | BPF_W | BPF_ABS, offset, 0);
    let mut filter: Vec<sock_filter> = Vec::new();
    for &(number, bits) in calls {
        filter
            .extend([read(0), step(BPF_JMP | BPF_JEQ | BPF_K, number as u32, 2 * bits.len() + 1)]);
        for (done, &(argument, bit)) in bits.iter().enumerate() {
            let skip: usize = 2 * (bits.len() - done) - 1;
            filter.extend([
                read(16 + 8 * argument),
                step(BPF_JMP | BPF_JSET | BPF_K, bit as u32, skip),
            ]);
        }
        filter.push(step(BPF_RET | BPF_K, verdict, 0));
    }
    filter.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0));

    let mut command: Command = icpatch(arguments);
    // SAFETY: between fork and exec, the closure only makes system calls on memory that it owns.
    unsafe {
        command.pre_exec(move || {
            let program =
                libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            let no_core_file = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            let failed = libc::setrlimit(libc::RLIMIT_CORE, &no_core_file) != 0
                || libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
                || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) != 0;
            if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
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
fn data_cells_ask_for_nothing_executable() {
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
        restricted(&[], DENY, &["load", ".x", "--threads", "2", "--memory", "protect"]).error();
    assert!(error.contains("protect") && error.contains("other threads"), "{error}");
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
