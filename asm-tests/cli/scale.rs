//! Large inputs, and how their cost grows.

use std::fs;

use test_support::{piped, run};

use crate::support::{PROGRAM, Scratch, assert_loads, counting, load, numbered_object};

/// A path and an input of a given size, each of a kind that invites quadratic work.
type Workload = fn(usize) -> (String, String);

const WORKLOADS: [(&str, Workload); 6] = [
    ("one wide object", |size| (".[]".into(), numbered_object(size))),
    ("all-different keys", |size| (".k7".into(), different_keys(size))),
    ("one key, repeated", |size| (".a".into(), format!("{{{}\"a\":1}}", "\"a\":0,".repeat(size)))),
    ("one long line", |size| (".[].a".into(), format!("[{}1]", r#"{"a":"\u00e9"},"#.repeat(size)))),
    ("many names", |size| (".a".repeat(size / 4), "{} {} {}".into())),
    ("many loops", |size| (format!(".{}", "[]".repeat(size / 4)), "[[]]".into())),
];

fn different_keys(count: usize) -> String {
    (0..count).map(|key| format!("{{\"k{key}\":{key}}}\n")).collect()
}

#[test]
fn an_object_may_have_200_000_keys() {
    let input: String = numbered_object(200_000);
    assert_eq!(load(".k199999", &["--repeat", "100000"], &input).output(), "199999\n");
    assert!(load(".[]", &[], &input).output() == counting(200_000));
}

#[test]
fn every_object_may_have_keys_of_its_own() {
    let mut results: Vec<&str> = vec!["null"; 10_000];
    results[9_000] = "9000";
    assert_loads(".k9000", &different_keys(10_000), &results);
}

/// Checks that 8 times the input costs under 10 times as much. Quadratic growth would near 64.
fn assert_linear(tool: &str, output_flag: &str, cost: fn(&str) -> Option<u64>) {
    let scratch = Scratch::new();
    let counts: String = scratch.path("counts");
    for (name, workload) in WORKLOADS {
        let [small, large] = [300, 2400].map(|size| {
            let (path, input) = workload(size);
            let (tool, output) = (format!("--tool={tool}"), format!("{output_flag}={counts}"));
            let run = run(&mut piped("valgrind", &[&tool, &output, PROGRAM, "load", &path]), input);
            assert_eq!(run.code, Some(0), "{}", run.stderr);
            fs::read_to_string(&counts).unwrap().lines().filter_map(cost).max().unwrap()
        });
        assert!(large < 10 * small, "{name}: {small}, then {large}");
    }
}

#[test]
#[ignore = "needs valgrind"]
fn instructions_grow_in_step_with_the_input() {
    assert_linear("cachegrind", "--cachegrind-out-file", |line| {
        line.strip_prefix("summary: ")?.split(' ').next()?.parse().ok()
    });
}

#[test]
#[ignore = "needs valgrind"]
fn memory_grows_in_step_with_the_input() {
    assert_linear("massif", "--massif-out-file", |line| {
        line.strip_prefix("mem_heap_B=")?.parse().ok()
    });
}
