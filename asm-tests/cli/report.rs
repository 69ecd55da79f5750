//! `icpatch report`, on logs that are whole, damaged or from another version.

use expect_test::{expect, expect_file};
use test_support::{Run, run};

use crate::support::icpatch;

/// A log as version 1 was first written. It is never regenerated: users keep their old logs.
const VERSION_1: &str = include_str!("../observe/fixtures/version-1.jsonl");

const HEADER: &str = "{\"format\":\"icpatch-events\",\"version\":1}\n";

fn report(log: impl AsRef<[u8]>, flags: &[&str]) -> Run {
    run(icpatch(&["report", "-"]).args(flags), log)
}

/// A miss at `site`, with only the keys that the table needs.
fn miss(site: usize, map: usize) -> String {
    format!(r#"{{"event":"miss","site":{site},"name":"x","to":"generic","map":"{map:#x}"}}"#) + "\n"
}

#[track_caller]
fn refusal(run: Run) -> String {
    assert_eq!((run.code, &*run.stdout), (Some(1), ""));
    run.stderr
}

#[test]
fn a_version_1_log_gives_its_table() {
    let run = report(VERSION_1, &["--all"]).ok();
    assert_eq!(run.stderr, "");
    expect_file!["../observe/fixtures/version-1.table"].assert_eq(&run.stdout);
}

#[test]
fn a_version_1_log_gives_histories() {
    let history = |site: &str| report(VERSION_1, &["--site", site]).ok().stdout;
    expect_file!["../observe/fixtures/version-1.history"]
        .assert_eq(&["0", "1"].map(history).join("\n"));
    let message = refusal(report(VERSION_1, &["--site", "999"]));
    assert_eq!(message, "icpatch: the log has no event of site 999\n");
}

#[test]
fn every_event_of_a_log_of_0_2_0_is_read() {
    const LOG: &str = include_str!("../observe/fixtures/release-0.2.0.jsonl");
    let run = report(LOG, &["--all"]).ok();
    assert_eq!(run.stderr, "");
    let summary = format!("Events: {}. Sites: ", LOG.lines().count() - 1);
    assert!(run.stdout.starts_with(&summary) && run.stdout.contains("CallIC"), "{}", run.stdout);
}

#[test]
fn order_is_blamed_only_if_one_order_would_halve_the_maps() {
    let blames_order = |texts: [&str; 6]| {
        let patch = |(map, text)| {
            let site = r#""event":"patch","site":0,"to":"megamorphic""#;
            format!(r#"{{{site},"map":"{map:#x}","map_text":"{text}"}}"#) + "\n"
        };
        let log = HEADER.to_owned() + &texts.iter().enumerate().map(patch).collect::<String>();
        report(log, &[]).ok().stdout.contains("differ only in order")
    };
    assert!(blames_order(["a b", "b a", "a b c", "c b a", "b a c", "d"]));
    assert!(!blames_order(["a b", "b a", "a b", "a b", "a b", "a b"]));
    assert!(!blames_order(["a b", "b a", "c d", "d c", "e", "f"]));
}

#[test]
fn a_log_that_an_editor_saved_reads_the_same() {
    let expected = report(VERSION_1, &[]).stdout;
    let marked = format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n\r\n"));
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let old_mac = VERSION_1.replace('\n', "\r");
    for log in [marked.as_bytes(), &utf16, old_mac.as_bytes(), VERSION_1.trim_end().as_bytes()] {
        let run = report(log, &[]).ok();
        assert_eq!((run.stdout, run.stderr), (expected.clone(), String::new()));
    }
}

#[test]
fn lines_are_numbered_alike_however_they_end() {
    let log = format!("{HEADER}\n{}{{\"eve\n", miss(1, 1));
    for end in ["\n", "\r\n", "\r"] {
        let warning = report(log.replace('\n', end), &[]).ok().stderr;
        assert!(warning.starts_with("icpatch: warning: skipped line 4,"), "{end:?}: {warning}");
    }
}

#[test]
fn a_log_that_names_no_case_for_a_failed_check_is_advised_by_its_kind() {
    let store = r#"{"event":"miss","site":1,"kind":"StoreIC","reason":"check_failed"}"#;
    let page = report(format!("{HEADER}{store}"), &["--all"]).output();
    assert!(page.contains("no room for the new property"), "{page}");
}

#[test]
fn a_history_folds_each_run_of_like_misses() {
    let like =
        |reason: &str| format!("{{\"event\":\"miss\",\"site\":1,\"reason\":\"{reason}\"}}\n");
    let log = [HEADER, &like("backing_off").repeat(9), &like("gone").repeat(2)].concat();
    let history = report(log, &["--site", "1"]).output();
    let details: Vec<&str> = history.lines().skip(3).map(|line| &line[37..]).collect();
    assert_eq!(details, ["backing_off", "8 more, backing_off", "gone", "1 more, gone"]);
}

#[test]
fn a_last_line_cut_off_anywhere_gives_a_warning_and_the_rest() {
    let whole = format!("{HEADER}{}", miss(1, 1));
    let expected = report(&whole, &[]).stdout;
    let last = r#"{"event":"patch","name":"é\u001b","offset":-8,"cached":true,"map":null}"#;
    for length in 1..last.len() {
        let run = report([whole.as_bytes(), &last.as_bytes()[..length]].concat(), &[]).ok();
        assert_eq!(run.stdout, expected);
        assert_eq!(run.stderr, "icpatch: warning: the last line, 3, is cut off and was skipped\n");
    }
}

#[test]
fn damaged_lines_and_unknown_events_are_skipped_with_a_warning() {
    let new_key = miss(1, 2).replace('}', r#","weather":[1]}"#);
    let log = format!("{HEADER}{}{{\"event\":\"deopt\"}}\n{{\"eve\n{new_key}", miss(1, 1));
    let run = report(log, &[]).ok();
    assert!(run.stdout.starts_with("Events: 2. Sites: 1. Slow accesses: 2.\n"), "{}", run.stdout);
    expect![[r#"
        icpatch: warning: skipped 2 lines; the first is line 3, which is not an event that this icpatch knows: unknown kind "deopt"
    "#]].assert_eq(&run.stderr);
}

#[test]
fn what_is_no_version_1_log_is_refused_by_name() {
    let logs = [HEADER.replace('1', "2"), String::new(), miss(1, 1), HEADER.repeat(2)];
    let messages: String = logs.map(|log| refusal(report(log, &[]))).concat();
    expect![[r#"
        icpatch: cannot read "-": it is icpatch-events version 2, and this icpatch reads only version 1
        icpatch: cannot read "-": it is empty, and an event log has at least a header
        icpatch: cannot read "-": it is not an event log: line 1 is not {"format":"icpatch-events","version":1}
        icpatch: a second log starts at line 2; its site numbers would clash with the first's
    "#]].assert_eq(&messages);
}

#[test]
fn a_log_that_cannot_be_opened_is_named_with_the_cause() {
    let cause = std::fs::File::open("no\nsuch").unwrap_err();
    let message = refusal(run(&mut icpatch(&["report", "no\nsuch"]), ""));
    assert_eq!(message, format!("icpatch: cannot read \"no\\nsuch\": {cause}\n"));
}

#[test]
fn a_log_without_events_is_an_empty_report() {
    assert_eq!(report(HEADER, &[]).ok().stdout, "Events: 0. Sites: 0. Slow accesses: 0.\n");
}

#[test]
#[cfg(native)]
fn memory_follows_the_sites_and_not_the_events() {
    const EVENTS: usize = 150_000;
    let mut log = HEADER.to_owned();
    log.extend((0..EVENTS).map(|event| miss(event % 3, event)));
    // A heap of a quarter of the log's size, and 14 bytes for each of its maps.
    let script = r#"ulimit -d 2048 && exec "$0" report - --all"#;
    let table = run(&mut test_support::piped("sh", &["-c", script, crate::support::PROGRAM]), log)
        .ok()
        .stdout;
    assert_eq!(table.matches("generic\n  slow: 50000 logged misses").count(), 3, "{table}");
}

#[test]
fn a_site_tells_only_a_hundred_maps_apart() {
    let misses: String =
        (0..150).map(|map| miss(0, map).replace("generic", "megamorphic")).collect();
    let page = report(HEADER.to_owned() + &misses, &[]).output();
    assert!(page.contains("0x7\n        and 92 or more\n"), "{page}");
}

#[test]
fn the_final_state_is_the_latest_even_if_threads_logged_out_of_order() {
    let state = |time: u64, to: &str| {
        format!(r#"{{"event":"state","time_ns":{time},"site":1,"to":"{to}"}}"#) + "\n"
    };
    let log = [HEADER.to_owned(), state(9, "megamorphic"), state(8, "polymorphic")].concat();
    let table = report(log, &["--all"]).ok().stdout;
    assert!(table.contains("megamorphic") && !table.contains("polymorphic"), "{table}");
}
