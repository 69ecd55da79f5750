//! The machine code that `icpatch load` makes, and what profilers and debuggers learn of it.

use std::fs;

use serde_json::Value;
use test_support::{piped, run};

use crate::support::{PROGRAM, Scratch, icpatch, load, mixed_records};
use crate::watching::events;

#[test]
fn the_whole_path_is_one_native_function() {
    let code: Vec<Value> = events("code", ".a[].b[][].c", &[], "");
    let functions: Vec<&Value> = code.iter().map(|event| &event["function"]).collect();
    assert_eq!(functions, ["path"]);
}

#[test]
fn a_perf_map_names_the_sites() {
    // The shell's process id is the program's too.
    let script = r#"echo $$ && exec "$0" load .x --perf-map"#;
    let output: String =
        run(&mut piped("sh", &["-c", script, PROGRAM]), mixed_records(1, 1)).output();
    let path = format!("/tmp/perf-{}.map", output.lines().next().unwrap());
    let map: String = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    assert!(map.contains(" LoadIC x in path:1:2\n"), "{map}");

    let error: String = load(".x", &["--perf-map", "--memory", "dual"], "").error();
    assert!(error.contains("jitdump"), "{error}");
}

#[test]
fn a_jitdump_goes_to_the_working_directory_unless_told_otherwise() {
    for elsewhere in [false, true] {
        let (here, there) = (Scratch::new(), Scratch::new());
        let flag =
            if elsewhere { format!("--jitdump={}", there.path("")) } else { "--jitdump".into() };
        run(icpatch(&["load", &flag, ".x"]).current_dir(here.path("")), "{}").output();
        let mut files = fs::read_dir(if elsewhere { &there } else { &here }.path("")).unwrap();
        let dump: Vec<u8> = fs::read(files.next().unwrap().unwrap().path()).unwrap();
        assert!(dump.starts_with(b"DTiJ"));
        assert!(String::from_utf8_lossy(&dump).contains("LoadIC x in path:1:2\0"));
    }
}

#[test]
#[ignore = "needs gdb"]
fn gdb_names_the_path() {
    let scratch = Scratch::new();
    let input: String = scratch.file("input", &mixed_records(1, 3));
    let backtrace = |flag: &str| {
        let mut gdb = piped("gdb", &["-nx", "-batch", "-iex", "set debuginfod enabled off"]);
        // With no fallback to log, the first write is the trace line of the first miss.
        gdb.args(["-ex", "catch syscall write", "-ex", "run", "-ex", "backtrace", "--args"]);
        run(gdb.args([PROGRAM, "load", ".x", &input, "--trace-ic", "--memory=dual", flag]), "")
            .stdout
    };
    let named: String = backtrace("--gdb");
    assert!(named.contains(" in path ("), "{named}");
    assert!(!backtrace("--repeat=1").contains(" in path ("));
}

#[test]
fn whichever_descriptor_is_one_too_many_the_error_names_the_operation() {
    let scratch = Scratch::new();
    let input: String = scratch.file("input", "{}");
    let mut operations: Vec<String> = Vec::new();
    for limit in 4..12 {
        let [events, v8] = ["events", "v8"].map(|name| scratch.file(name, "old"));
        let script = format!(r#"ulimit -n {limit} && exec "$0" "$@""#);
        let mut load = piped("sh", &["-c", &script, PROGRAM, "load", ".x", &input]);
        let message = run(load.args(["--events", &events, "--v8-log", &v8]), "").stderr;
        operations.extend(message.split(' ').nth(2).map(String::from));
        assert!(message.is_empty() || message.starts_with("icpatch: cannot "), "{message}");
    }
    assert!(["duplicate", "open"].iter().all(|it| operations.contains(&it.to_string())));

    let message: String = load(".x", &[&scratch.path("")], "").error();
    assert!(message.starts_with("icpatch: cannot read \""), "{message}");
}
