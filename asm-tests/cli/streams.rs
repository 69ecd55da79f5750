//! Files, pipes and arguments.

use std::fs::{self, File};
use std::io::{self, Write};

use test_support::run;

use crate::support::mixed_records;
use crate::support::{LOGS, SHOWS, STDERR_REPORTS, Scratch, closed_pipe, counting, icpatch, load};

const NULL_DEVICE: &str = if cfg!(windows) { "NUL" } else { "/dev/null" };

#[test]
fn input_is_a_file_or_standard_input() {
    let scratch = Scratch::new();
    let file: String = scratch.file("in put.json", r#"{"x":"file"}"#);
    assert_eq!(load(".x", &[&file], r#"{"x":1}"#).output(), "\"file\"\n");
    assert_eq!(load(".x", &[], r#"{"x":1}"#).output(), "1\n");
    assert_eq!(load(".x", &["-"], r#"{"x":1}"#).output(), "1\n");
}

#[test]
fn an_input_that_cannot_be_read_is_named_with_the_cause() {
    let scratch = Scratch::new();
    let (missing, directory) = (scratch.path("no\nfile\x1b"), scratch.path(""));
    let cause = |path: &str| fs::read(path).unwrap_err();
    for (file, message) in [
        (missing.clone(), format!(r#"no\nfile\u{{1b}}": {}"#, cause(&missing))),
        (directory.clone(), cause(&directory).to_string()),
        (scratch.file("broken.json", "{"), "broken.json\": line 1, column 2".into()),
    ] {
        let error: String = load(".", &[&file], "").error();
        assert!(error.contains(&message), "{error}");
    }
}

#[test]
fn deep_nesting_is_refused_without_waiting_for_the_rest() {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(&[b'['; 2000]).unwrap();
    // The pipe stays open, so a program that read to the end would never finish.
    let error: String = run(icpatch(&["load", "."]).stdin(reader), "").error();
    assert!(error.contains("line 1, column 1001: nesting"), "{error}");
}

#[test]
#[cfg(native)]
fn depth_takes_no_stack() {
    use test_support::piped;

    use crate::support::PROGRAM;

    let nested: String = "[".repeat(1000) + &"]".repeat(1000) + "\n";
    let long_path = format!(".{}", "[]".repeat(10_000));
    for (path, printed) in [(".", nested.as_str()), (&long_path, "")] {
        let script = r#"ulimit -s 256 && exec "$0" load "$1""#;
        assert_eq!(
            run(&mut piped("sh", &["-c", script, PROGRAM, path]), &nested).output(),
            printed
        );
    }
}

#[test]
fn a_closed_standard_output_ends_quietly() {
    for arguments in [&[&["load", ".x"][..], &["--help"]], SHOWS].concat() {
        let run = run(icpatch(arguments).stdout(closed_pipe()), mixed_records(2, 5000));
        assert_eq!((run.code, run.stderr.as_str()), (Some(0), ""), "{arguments:?}");
    }
}

#[test]
fn a_closed_standard_output_leaves_the_logs_whole() {
    let scratch = Scratch::new();
    let log: String = scratch.path("events");
    run(icpatch(&["load", ".x", "--events", &log]).stdout(closed_pipe()), mixed_records(1, 9))
        .output();
    assert!(fs::read_to_string(log).unwrap().contains(r#""event":"patch""#));
}

#[test]
fn a_closed_standard_error_costs_no_result() {
    let mut command = icpatch(&["load", ".x"]);
    command.args(STDERR_REPORTS).stderr(closed_pipe());
    assert_eq!(run(&mut command, mixed_records(6, 50)).output(), counting(50));
    assert_eq!(run(&mut command, "{").code, Some(1));
}

#[test]
fn a_log_never_overwrites_the_input() {
    let scratch = Scratch::new();
    let input: String = scratch.file("input", r#"{"x":1}"#);
    let (soft, hard) = (scratch.path("soft"), scratch.path("hard"));
    #[cfg(unix)]
    std::os::unix::fs::symlink(&input, &soft).unwrap();
    // A symbolic link takes a privilege on Windows.
    #[cfg(not(unix))]
    fs::hard_link(&input, &soft).unwrap();
    fs::hard_link(&input, &hard).unwrap();
    for flag in LOGS {
        for log in [&input, &soft, &hard] {
            let named = load(".x", &[&input, flag, log], "");
            let mut command = icpatch(&["load", ".x", flag, log]);
            let redirected = run(command.stdin(File::open(&input).unwrap()), "");
            assert!(named.error().contains("is the same file as the input"));
            assert!(redirected.error().contains("is the same file as the input"));
        }
    }
    assert_eq!(fs::read_to_string(input).unwrap(), r#"{"x":1}"#);
}

const HEADER: &str = "{\"format\":\"icpatch-events\",\"version\":1}\n";

#[test]
fn a_log_overwrites_no_file_but_a_log() {
    let scratch = Scratch::new();
    for (flag, data) in
        LOGS.into_iter().flat_map(|flag| ["{\"id\":1}\n", "[1]", "\n"].map(|it| (flag, it)))
    {
        let path: String = scratch.file("data.jsonl", data);
        let error = load(".id", &[flag, &path], "{}").error();
        assert!(error.contains("data.jsonl") && error.contains("is not a log"), "{error}");
        assert_eq!(fs::read_to_string(path).unwrap(), data);
    }
    for flag in [LOGS, LOGS].concat() {
        load(".id", &[flag, &scratch.path("log")], "{}").output();
        let is_json = fs::read_to_string(scratch.path("log")).unwrap().starts_with(HEADER);
        assert_eq!(is_json, flag == "--events");
    }
}

#[test]
fn a_log_named_dash_has_standard_output_to_itself() {
    let scratch = Scratch::new();
    let mut command = icpatch(&["load", ".x", "--repeat", "3", "--events", "-"]);
    let logged = run(command.current_dir(scratch.path("")), r#"{"x":7}"#);
    assert_eq!((logged.code, logged.stderr.as_str()), (Some(0), "7\n"));
    assert!(
        run(&mut icpatch(&["report", "-", "--all"]), logged.stdout)
            .output()
            .contains("monomorphic")
    );
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 0);
    let error = load(".x", &["--events", "-", "--v8-log", "-"], "{}").wrong_arguments();
    assert!(error.contains("cannot both go to standard output"), "{error}");
}

#[test]
fn two_outputs_cannot_share_a_file() {
    let scratch = Scratch::new();
    let log: String = scratch.file("log", HEADER);
    let error = load(".x", &["--events", &log, "--v8-log", &scratch.path("./log")], "{}").error();
    assert!(error.contains("is the same file as --events"), "{error}");

    let mut command = icpatch(&["load", ".x", "--events", &log]);
    let error = run(command.stdout(File::options().append(true).open(&log).unwrap()), "{}").error();
    assert!(error.contains("is the same file as standard output"), "{error}");
    assert_eq!(fs::read_to_string(log).unwrap(), HEADER);

    let discarded = load(".x", &["--events", NULL_DEVICE, "--v8-log", NULL_DEVICE], "{}");
    assert_eq!(discarded.output(), "null\n");
}

#[test]
fn an_old_log_is_replaced_only_by_a_run_that_starts() {
    let scratch = Scratch::new();
    let old: String = HEADER.to_owned() + &"old\n".repeat(10_000);
    let log: String = scratch.file("log", &old);
    load(".x", &["--events", &log], "{").error();
    load("x", &["--events", &log], "{}").wrong_arguments();
    load(".x", &["--events", &log, "--v8-log", &scratch.path("no/dir")], "{}").error();
    assert!(fs::read_to_string(&log).unwrap() == old);
    load(".x", &["--events", &log], "{}").output();
    assert!(!fs::read_to_string(&log).unwrap().contains("old\n"));
}

#[test]
fn counts_start_at_one() {
    for flags in
        [["--repeat", "0"], ["--threads", "0"], ["--threads", "99999"], ["--memory", "rwx"]]
    {
        let run = load(".x", &flags, "{}");
        assert_eq!((run.code, run.stdout.as_str()), (Some(2), ""));
        assert!(run.stderr.contains(&format!("invalid value '{}' for '{}", flags[1], flags[0])));
    }
}
