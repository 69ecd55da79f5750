//! The caches work, and the tracing flags show it.

use std::fs;

use serde_json::{Value, json};

use super::{Run, run};

/// Has each kind of access and case. `ROUNDS` is replaced.
const SCRIPT: &str = "\
function Point(x) { this.x = x; }
Point.prototype.twice = function () { return 2 * this.x; };
Point.prototype.scale = 3;
var shapes = [{ v: 1 }, { a: 0, v: 1 }, { b: 0, v: 1 }, { c: 0, v: 1 }, { d: 0, v: 1 }, { get v() { return 1; } }];
var sum = 0, key = 'x', latest = [0];
for (var i = 0; i < ROUNDS; i++) {
  var p = latest[0] = new Point(i);
  p[key] += shapes[i % shapes.length].v;
  sum += p.twice() * p.scale + 'abc'.length + (p.absent ? 1 : 0);
}
console.log(sum);
";

fn traced(rounds: u64, flags: &[&str]) -> Run {
    let run = run(SCRIPT.replace("ROUNDS", &rounds.to_string()), flags);
    let sum = 3 * rounds * (rounds + 1) + 3 * rounds;
    assert_eq!((run.status, &run.stdout), (Some(0), &format!("{sum}\n")), "{}", run.stderr);
    run
}

fn file(run: &Run, name: &str) -> String {
    fs::read_to_string(run.directory.path().join(name)).unwrap()
}

fn events(run: &Run, kind: &str) -> Vec<Value> {
    let log = file(run, "events");
    let all = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|event| event["event"] == kind).collect()
}

/// The count on one line of `--runtime-stats`.
fn count(phase: &str, rounds: u64, flags: &[&str]) -> u64 {
    let report = traced(rounds, &[flags, &["--runtime-stats"]].concat()).stderr;
    let line = report.lines().find(|line| line.trim_start().starts_with(phase)).unwrap();
    line.split_whitespace().nth(3).unwrap().parse().unwrap()
}

#[test]
fn warm_sites_stop_missing() {
    for mode in ["patch", "data"] {
        let [few, many] = [50, 500].map(|rounds| count("Miss", rounds, &["--ic", mode]));
        assert!(few > 0 && few == many, "--ic {mode}: {few}, then {many}");
    }
}

#[test]
fn cases_follow_a_collection_without_a_new_lookup() {
    for mode in ["patch", "data"] {
        let flags = ["--ic", mode, "--gc-stress"];
        assert!(count("Invalidation", 100, &flags) > 100);
        assert_eq!(count("Handler", 100, &flags), count("Handler", 50, &["--ic", mode]));
    }
}

#[test]
fn events_carry_the_scripts_positions() {
    let run = traced(50, &["--events", "events"]);
    let patches = events(&run, "patch");
    let patch = patches.iter().find(|event| event["function"] == "twice").unwrap();
    assert_eq!((&patch["name"], &patch["succeeded"]), (&"x".into(), &true.into()));
    assert_eq!(patch["position"], json!({ "line": 2, "column": 55 }));
}

#[test]
fn logs_are_complete_after_an_error() {
    let run = run("for (var i = 0; i < 3; i++) [i].length;\nnull.x", &["--events", "events"]);
    assert_eq!(run.status, Some(1));
    assert_eq!(events(&run, "patch")[0]["name"], "length");
}

#[test]
fn each_flag_gives_its_report() {
    assert!(traced(50, &["--trace-ic"]).stderr.contains("[LoadIC : inline patch x]"));
    assert_eq!(traced(50, &["--trace-ic", "--ic", "off"]).stderr, "");
    assert!(file(&traced(50, &["--v8-log", "log"]), "log").contains("\nStoreIC,"));
    let profile = traced(50, &["--type-profile"]).stderr;
    assert!(profile.contains("LoadIC x at 2:55: 50 values, 1 type\n          50 100.00%  Point"));

    let run = traced(50, &["--jitdump", "--gdb", "--memory", "protect", "--gc-stress"]);
    let mut files = fs::read_dir(&run.directory).unwrap().map(|entry| entry.unwrap().path());
    let dump = fs::read(files.find(|path| path.extension().unwrap() == "dump").unwrap()).unwrap();
    assert!(dump.windows(5).any(|bytes| bytes == b"twice"));
}

#[test]
fn a_log_never_replaces_the_script() {
    let run = run("1", &["--events", "./script.js"]);
    assert_eq!((run.status, file(&run, "script.js").as_str()), (Some(1), "1"));
}

#[test]
fn a_log_that_cannot_be_written_is_reported_after_the_script_has_run() {
    let run = run("console.log(1)", &["--events", "/dev/full"]);
    assert_eq!((run.status, run.stdout.as_str()), (Some(1), "1\n"));
    assert!(run.stderr.contains("No space left"), "{}", run.stderr);
}
