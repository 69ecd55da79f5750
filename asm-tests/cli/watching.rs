//! What the sites do, as the flags of `icpatch load` show it.

use std::fs;

use serde_json::Value;
use test_support::{BEST_STRATEGY, run};

use crate::support::{ENGINES, Scratch, counting, icpatch, load};
use crate::support::{mixed_records, numbered_object};

/// The standard error of a run that succeeds.
fn stderr(path: &str, flags: &[&str], input: &str) -> String {
    let run = load(path, flags, input);
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    run.stderr
}

/// The events of kind `event` in a run's log.
pub fn events(event: &str, path: &str, flags: &[&str], input: &str) -> Vec<Value> {
    let scratch = Scratch::new();
    let log: String = scratch.path("events");
    load(path, &[flags, &["--events", &log]].concat(), input).output();
    let log: String = fs::read_to_string(log).unwrap();
    assert_eq!(log.lines().next(), Some(r#"{"format":"icpatch-events","version":1}"#));
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|line| line["event"] == event).collect()
}

#[test]
fn a_site_is_patched_once_and_then_says_no_more() {
    for memory in if cfg!(native) { &["auto", "dual", "protect", "data"][..] } else { &["data"] } {
        let run = load(".x", &["--trace-ic", "--memory", memory], mixed_records(1, 100));
        assert_eq!(run.stdout, counting(100));
        assert_eq!(run.stderr, "[LoadIC (0->.)#x]\n[LoadIC : inline patch x]\n[LoadIC (.->1)#x]\n");
        let misses = events("miss", ".x", &["--memory", memory], &mixed_records(1, 100));
        assert_eq!(misses.len(), 1);
    }
}

#[test]
fn mixed_records_go_polymorphic_and_then_megamorphic() {
    for flags in ENGINES {
        let run = load(".x", &[flags, &["--trace-ic"]].concat(), mixed_records(12, 600));
        assert_eq!((run.code, run.stdout), (Some(0), counting(600)));
        for change in ["[LoadIC (1->P)#x]\n", "[LoadIC (P->N)#x]\n"] {
            assert_eq!(run.stderr.matches(change).count(), 1, "{flags:?}: {}", run.stderr);
        }
    }
}

#[test]
fn key_order_makes_the_map() {
    let trace = |input: &str| stderr(".x", &["--trace-ic", "--repeat", "3"], input);
    assert!(!trace(r#"{"x":1,"y":2} {"x":"a","y":[]}"#).contains("->P"));
    assert!(trace(r#"{"x":1,"y":2} {"y":2,"x":1}"#).contains("->P"));
}

#[test]
fn eight_properties_are_in_object_and_wide_objects_are_dictionaries() {
    for (path, keys, outcome) in [
        (".k7", 128, ": inline patch k7]"),
        // A cell holds a field that is out of line too.
        (".k8", 128, if cfg!(native) { "k8 (not inobject)]" } else { ": inline patch k8]" }),
        (".k7", 129, "k7 (not inlinable)]"),
    ] {
        let trace: String = stderr(path, &["--trace-ic", "--repeat", "2"], &numbered_object(keys));
        assert!(trace.contains(outcome), "{trace}");
    }
}

#[test]
fn repeat_runs_many_times_and_prints_once() {
    let run = load(".x", &["--repeat", "7", "--type-profile"], mixed_records(1, 3));
    assert_eq!(run.stdout, counting(3));
    assert!(run.stderr.contains("21 values"), "{}", run.stderr);
}

#[test]
fn threads_share_their_sites_and_print_what_one_would() {
    let input: String = mixed_records(12, 500);
    let run = load(".x", &["--threads", "16", "--repeat", "3", "--type-profile"], &input);
    assert_eq!((run.code, run.stdout), (Some(0), counting(500)));
    assert!(run.stderr.contains("24000 values"), "{}", run.stderr);

    // No case serves a number, so every thread misses, and leaves its id in the log.
    let mut misses: Vec<Value> = events("miss", ".x", &["--threads", "4"], &"1 ".repeat(50));
    assert!(misses.iter().all(|miss| miss["site"] == misses[0]["site"]));
    misses.sort_by_key(|miss| miss["thread"].as_u64());
    misses.dedup_by_key(|miss| miss["thread"].as_u64());
    assert_eq!(misses.len(), 4);
}

#[test]
fn each_name_is_a_site_with_its_position_in_path() {
    let input = r#"{"é":[{"a b":{"é":1}}]}"#;
    for flags in ENGINES {
        let flags: Vec<&str> = [flags, &["--repeat", "3"]].concat();
        let patches: Vec<Value> = events("patch", r#".é[]."a b".é"#, &flags, input);
        let site = |patch: &Value| {
            let (line, column) = (&patch["position"]["line"], &patch["position"]["column"]);
            format!("{} {} {line}:{column}", patch["site"], patch["name"])
        };
        let mut sites: Vec<String> = patches.iter().map(site).collect();
        sites.sort();
        sites.dedup();
        assert_eq!(sites, [r#"0 "é" 1:2"#, r#"1 "a b" 1:6"#, r#"2 "é" 1:12"#]);
    }
}

#[test]
fn the_event_log_is_what_report_reads() {
    let scratch = Scratch::new();
    let log: String = scratch.path("events");
    load(".x", &["--events", &log], mixed_records(6, 60)).output();
    let report: String = run(&mut icpatch(&["report", &log]), "").output();
    assert!(report.contains("megamorphic") && report.contains("1:2"), "{report}");
}

#[test]
fn the_v8_log_has_a_line_for_each_miss() {
    let scratch = Scratch::new();
    let log: String = scratch.path("v8.log");
    load(".x", &["--v8-log", &log], mixed_records(2, 50)).output();
    let log: String = fs::read_to_string(log).unwrap();
    assert!(log.starts_with("v8-version,") && log.contains("\ncode-creation,"), "{log}");
    let misses = log.lines().filter(|line| line.starts_with("LoadIC,"));
    let misses: Vec<String> =
        misses.map(|line| line.split(',').collect::<Vec<_>>()[3..7].join(" ")).collect();
    assert_eq!(misses, ["1 2 0 0", "1 2 0 1", "1 2 1 P"]);
}

#[test]
fn runtime_stats_count_the_misses() {
    let stats: String = stderr(".x", &["--runtime-stats"], &mixed_records(2, 50));
    let misses = stats.lines().find(|row| row.trim_start().starts_with("Miss")).expect(&stats);
    assert_eq!(misses.split_whitespace().nth_back(1), Some("3"), "{stats}");
}

#[test]
fn the_type_profile_sees_every_receiver() {
    let wide: String = numbered_object(200);
    let input = format!(
        r#"{{"a":[{{"b":1,"c":2}},{{"b":3,"c":4}},{{"b, c":5}},{wide},1,2.5,"s",[],true,null]}}"#
    );
    for memory in ["auto", "data"] {
        let profile =
            stderr(".a[].b", &["--type-profile", "--repeat", "5", "--memory", memory], &input);
        let words = |line: &str| {
            line.split_whitespace()
                .filter(|word| !word.ends_with('%'))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let rows: Vec<String> = profile.lines().map(words).collect();
        assert_eq!(
            rows.join("; "),
            "receiver of .a at 1:2: 5 values, 1 type; 5 {a}; \
             receiver of .b at 1:6: 50 values, 8 types; 10 number; 10 {b, c}; 5 array; 5 boolean; \
             5 dictionary; 5 null; 5 string; 5 {`b, c`}"
        );
    }
}

#[test]
fn watching_changes_neither_results_nor_states() {
    let scratch = Scratch::new();
    let input: String = mixed_records(12, 100);
    let plain = load(".x", &["--trace-ic"], &input);
    let (events, v8_log) = (scratch.path("events"), scratch.path("v8.log"));
    let jitdump = format!("--jitdump={}", scratch.path(""));
    let flags = ["--trace-ic", "--runtime-stats", "--type-profile", "--gdb", &jitdump];
    let watched =
        load(".x", &[&flags[..], &["--events", &events, "--v8-log", &v8_log]].concat(), &input);
    assert_eq!((watched.code, watched.stdout), (Some(0), plain.stdout));
    let trace = watched.stderr.lines().filter(|line| line.starts_with("[LoadIC"));
    let is_of_site = |line: &&str| cfg!(native) || line.starts_with("[LoadIC");
    assert!(trace.eq(plain.stderr.lines().filter(is_of_site)), "{}", watched.stderr);
}

#[test]
fn a_name_stays_text_on_standard_error() {
    let key = r#""a\n\u001b[2J\u009b""#;
    let flags =
        ["--trace-ic", "--type-profile", "--repeat", "2", "--memory", BEST_STRATEGY.as_str()];
    let text: String = stderr(&format!(".{key}"), &flags, &format!("{{{key}:1}}"));
    assert_eq!(text.lines().count(), 5, "{text}");
    assert!(!text.contains(['\x1b', '\u{9b}']), "{text:?}");
}

#[test]
fn a_profiler_is_told_when_there_is_no_code() {
    assert!(stderr(".x", &["--gdb", "--memory", "data"], "{}").contains("no code to name"));
}
