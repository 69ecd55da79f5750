//! The caches work, and the tracing flags show it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use super::outputs::scripts_in;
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
fn every_monomorphic_site_of_the_programs_hits_inline() {
    let mut kinds: BTreeSet<String> = BTreeSet::new();
    for program in scripts_in("programs") {
        let run = run(fs::read(&program).unwrap(), &["--events", "events"]);
        assert_eq!(run.status, Some(0), "{program:?}");
        let last_by_site = |kind| -> BTreeMap<u64, Value> {
            events(&run, kind).into_iter().map(|it| (it["site"].as_u64().unwrap(), it)).collect()
        };
        let (mut states, attempts) = (last_by_site("state"), last_by_site("patch"));
        states.retain(|_, change| change["to"] == "monomorphic");
        assert!(states.len() > 20, "{program:?}");
        // An invalidation may have left a site with one case too, but the log does not say where that is.
        let last_attempts = states.keys().map(|site| &attempts[site]);
        for attempt in last_attempts.filter(|it| it["to"] == "monomorphic") {
            let is_inline = attempt["succeeded"] == true;
            assert!(is_inline || attempt["case"] == "accessor", "{program:?}: {attempt}");
            kinds.insert(attempt["kind"].as_str().unwrap().to_owned());
        }
    }
    for kind in ["CallIC", "WordCallIC", "LoadGlobalIC", "CallGlobalIC"] {
        assert!(kinds.contains(kind), "no {kind} among {kinds:?}");
    }
}

#[test]
fn callees_that_vary_stop_missing() {
    let script = "\
        function make(i) { function inner() { return i; } inner(); return inner; }
        var list = [];
        for (var i = 0; i < ROUNDS; i++) {
          var global = make(i); global(); new global(); ({ own: global }).own(); i.toString();
          list.push(i); list[1] = i; list.pop(); list.pop();
        }";
    let [few, many] = ["50", "500"].map(|rounds| {
        let run = run(script.replace("ROUNDS", rounds), &["--events", "events"]);
        assert_eq!(run.status, Some(0), "{}", run.stderr);
        ["miss", "patch", "invalidation"].map(|kind| events(&run, kind).len())
    });
    assert_eq!(few, many);
}

#[test]
fn a_method_is_copied_for_a_few_maps_within_a_budget() {
    let versions = |holders: u32, heirs: u32, calls: u32| {
        let script = format!(
            "function sum() {{ return this.n + this.n + this.n + this.n; }}
             for (var i = 0, total = 0; i < {holders}; i++) {{
               var base = {{ n: 1, sum: sum }};
               for (var j = 0; j < {heirs}; j++) {{
                 var heir = Object.create(Object.create(base));
                 for (var k = 0; k < {calls}; k++) total += heir.sum();
               }}
             }}
             console.log(total);"
        );
        let run = run(script, &["--events", "events"]);
        assert_eq!(run.stdout, format!("{}\n", 4 * holders * heirs * calls));
        events(&run, "code").iter().filter(|event| event["function"] == "sum").count()
    };
    assert_eq!([1, 4, 100].map(|heirs| versions(1, heirs, 1)), [1, 3, 4]);
    assert!(versions(10, 1, 1) > 4);
    // A megamorphic site looks a map up only when it comes again.
    assert_eq!(versions(2000, 1, 2), versions(5000, 1, 2));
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
    let log = file(&traced(50, &["--v8-log", "log"]), "log");
    assert!(
        log.contains("\nscript-source,1,script.js,function Point(x)") && log.contains("\nStoreIC,")
    );
    let profile = traced(50, &["--type-profile"]).stderr;
    assert!(
        profile.contains("LoadIC x at 2:55: 50 values, 1 type\n          50 100.00%  Point {x}")
    );
    assert!(
        profile.contains("50 values, 6 types") && profile.contains("Object {b, v}"),
        "{profile}"
    );

    let run = traced(50, &["--jitdump", "--gdb", "--memory", "protect", "--gc-stress"]);
    let mut files = fs::read_dir(&run.directory).unwrap().map(|entry| entry.unwrap().path());
    let dump = fs::read(files.find(|path| path.extension().unwrap() == "dump").unwrap()).unwrap();
    assert!(dump.windows(5).any(|bytes| bytes == b"twice"));
}

#[test]
fn the_event_log_describes_maps_and_counts_slow_hits() {
    for mode in ["patch", "data"] {
        let run = traced(600, &["--events", "events", "--ic", mode]);
        assert!(events(&run, "patch").iter().any(|event| event["map_text"] == "Object {a, v}"));
        let counts = events(&run, "count");
        assert!(counts.iter().all(|event| event["name"] == "v"), "{counts:?}");
        assert!((590..600).contains(&counts[0]["slow_hits"].as_u64().unwrap()), "{counts:?}");
    }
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
