//! What each sink makes of real events.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::sync::{Arc, OnceLock, Weak};

use expect_test::expect_file;
use icpatch::trace::{JsonLines, Ring};
use icpatch::{Action, Case};
use icpatch::{Cache, Error, Event, EventKind, Options, Outcome, Strategy};
use serde_json::{Value, json};
use test_support::child::{alone, fork, rerun};
use test_support::restrict::limit;

use crate::manual::MANUAL;
use crate::observers::{Observers, records, v8_misses};
use crate::program::report;
use crate::tour::ACTS;
use crate::vm::{self, LAYOUT, MAP_BASE, Object, Vm};

fn tour() -> [Observers; 4] {
    ACTS.map(Observers::all)
}

/// The names in `Reason::as_str`, read from its source so that a new one cannot be forgotten here.
fn every_reason() -> BTreeSet<String> {
    let source = include_str!("../../src/case/reason.rs");
    let names = source.lines().filter_map(|line| line.split_once(" = \"")?.1.strip_suffix("\","));
    let names: BTreeSet<String> = names.map(Into::into).collect();
    assert!(names.len() >= 24, "{names:?}");
    names
}

fn values_of(key: &str, records: impl IntoIterator<Item = Value>) -> BTreeSet<String> {
    records.into_iter().filter_map(|record| Some(record[key].as_str()?.to_owned())).collect()
}

#[test]
fn every_reason_is_seen_in_each_sink_that_gives_reasons() {
    let (tour, expected) = (tour(), every_reason());
    let of_events = |events: fn(&Observers) -> Vec<Event>| -> BTreeSet<String> {
        let reasons = tour.iter().flat_map(events).filter_map(|event| match event.kind {
            EventKind::Patch(attempt) => attempt.outcome.reason(),
            EventKind::Miss { reason, .. } => Some(reason),
            _ => None,
        });
        reasons.map(|reason| reason.as_str().to_owned()).collect()
    };
    assert_eq!(of_events(|seen| seen.closure.get()), expected);
    assert_eq!(of_events(|seen| seen.ring.events()), expected);
    assert_eq!(values_of("reason", tour.iter().flat_map(Observers::records)), expected);
    assert_eq!(values_of("reason", tour.iter().flat_map(|seen| seen.traced.get())), expected);

    let log: String = tour.iter().map(|seen| seen.v8.text()).collect();
    let reason = |row: &Vec<&str>| row[10].split(':').next().unwrap().replace(' ', "_");
    let in_v8 = v8_misses(&log).iter().map(reason).filter(|reason| !reason.is_empty()).collect();
    assert_eq!(expected, in_v8);
}

#[test]
fn the_manual_defines_every_reason_and_key() {
    let records = tour().into_iter().flat_map(|seen| seen.records());
    let keys = records.flat_map(|record| record.as_object().unwrap().clone()).map(|(key, _)| key);
    for word in keys.chain(every_reason()) {
        assert!(MANUAL.contains(&format!("`{word}`")), "docs/tracing.md lacks `{word}`");
    }
}

#[test]
fn every_attempt_has_its_outcome_in_each_sink() {
    let mut outcomes: BTreeSet<&str> = BTreeSet::new();
    for seen in tour() {
        let (text, records) = (seen.text.text(), seen.records());
        let mut lines = text.lines().filter(|line| line.contains("inline patch"));
        assert_eq!(seen.ring.events(), seen.closure.get());
        assert_eq!(seen.ring.events().len(), records.len());
        for (event, record) in seen.ring.events().iter().zip(records) {
            let (EventKind::Patch(attempt), Some(site)) = (&event.kind, &event.site) else {
                continue;
            };
            let (outcome, no, why) = match attempt.outcome {
                Outcome::Patched => ("patched", "", ""),
                Outcome::Failed(_) => ("failed", "no ", " (patching failed)"),
                Outcome::NotInObject(_) => ("not_inobject", "no ", " (not inobject)"),
                _ => ("not_inlinable", "no ", " (not inlinable)"),
            };
            let line = format!("[{} : {no}inline patch {}{why}]", site.kind.as_str(), site.name);
            assert_eq!(lines.next(), Some(&*line));
            assert_eq!(record["outcome"], outcome);
            assert_eq!(record["succeeded"], outcome == "patched");
            assert_eq!(record["reason"].is_null(), outcome == "patched");
            outcomes.insert(outcome);
        }
        assert_eq!(lines.next(), None);
    }
    assert_eq!(outcomes.len(), 4);
}

#[test]
fn tracing_has_the_fields_of_the_log() {
    for seen in tour() {
        let (traced, records) = (seen.traced.get(), seen.records());
        assert_eq!(traced.len(), records.len());
        for (traced, mut record) in traced.into_iter().zip(records) {
            if let Some(place) = record.get_mut("position") {
                *place = format!("{}:{}", place["line"], place["column"]).into();
            }
            record["level"] = match record["event"].as_str().unwrap() {
                "miss" => "TRACE",
                "patch" if record["outcome"] == "failed" => "WARN",
                "invalidation" | "rewrite" if record["succeeded"] == false => "WARN",
                _ => "DEBUG",
            }
            .into();
            record.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            assert_eq!(traced, record);
        }
    }
}

#[test]
fn the_text_trace_is_as_listed() {
    let mut text = tour().map(|seen| seen.text.text()).join("\n");
    let records = Observers::all(ACTS[0]).records();
    assert_eq!(records.last().unwrap()["event"], "rewrite");
    // The addresses in the trace differ from run to run.
    for before in ["no rewrite 0x", "(target 0x"] {
        let parts =
            text.split(before).map(|part| part.trim_start_matches(|c: char| c.is_ascii_hexdigit()));
        text = parts.collect::<Vec<_>>().join(&format!("{before}..."));
    }
    expect_file!["fixtures/tour.trace"].assert_eq(&text);
}

#[test]
fn an_attempt_is_logged_with_these_keys_and_an_exact_map() {
    let records = Observers::all(ACTS[0]).records();
    let mut patch = records.into_iter().find(|record| record["event"] == "patch").unwrap();
    assert!(patch["time_ns"].take().as_u64() > Some(0));
    assert_eq!(patch["site"].take().as_u64().unwrap() as u32, 0);
    // SAFETY: the call has no preconditions.
    let thread = unsafe { libc::gettid() };
    let expected = json!({
        "event": "patch", "time_ns": null, "thread": thread, "site": null, "kind": "LoadIC",
        "name": "x", "function": "megamorphic", "file": "tour.js",
        "position": { "line": 2, "column": 5 }, "cell": false,
        "from": "premonomorphic", "to": "monomorphic",
        "map": "0xfedcba9876543201", "case": "field", "offset": 24, "index": null,
        "outcome": "patched", "cached": true, "recomputed": false, "succeeded": true,
        "reason": null, "detail": null,
    });
    assert_eq!(patch, expected);
}

#[test]
fn a_fallback_is_seen() {
    alone(|| {
        // `dual` needs a file, if only in memory.
        limit(libc::RLIMIT_FSIZE, 0);
        let seen =
            Observers::all(|options| assert_eq!(vm::cache(options).strategy(), Strategy::Protect));
        let text = seen.text.text();
        assert!(
            text.starts_with("[IC : fallback dual->protect (") && text.contains("ftruncate"),
            "{text}"
        );
        for record in [&seen.records()[0], &seen.traced.get()[0]] {
            assert_eq!(
                ["event", "from", "to"].map(|key| &record[key]),
                ["fallback", "dual", "protect"]
            );
        }
        assert!(matches!(seen.ring.events()[0].kind, EventKind::Fallback { .. }));
    });
}

#[test]
fn a_stall_is_seen_and_reported() {
    let seen = Observers::all(|options| {
        let cache = Cache::shared(LAYOUT, Vm::default(), options).unwrap();
        let _never_at_a_safepoint = cache.register_thread();
        for _ in 0..300 {
            // SAFETY: the function never runs.
            unsafe { cache.free(&vm::load_stub(&cache, "f")) }.unwrap();
        }
    });
    let stall = seen.records().into_iter().find(|record| record["event"] == "stall").unwrap();
    let (thread, waiting) = (&stall["idle_thread"], &stall["waiting"]);
    assert!(*thread == stall["thread"] && waiting.as_u64() >= Some(256), "{stall}");
    let line =
        format!("[IC : no safepoint on thread {thread} ({waiting} things wait to be freed)]");
    assert!(seen.text.text().contains(&line), "{}", seen.text.text());
    let table = report(seen.json.get(), &[]).output();
    assert!(
        table.contains(&format!("Thread {thread} passed no safepoint while {waiting} ")),
        "{table}"
    );
}

#[test]
fn by_default_a_case_that_can_never_be_used_gets_one_line_on_standard_error() {
    let ended = rerun(&[], || {
        let cache = vm::cache(Options::new());
        let (function, object) =
            (vm::load_stub(&cache, "f"), Object::new(1, Case::new(Action::Append)));
        (0..5).for_each(|_| assert_eq!(vm::load(&cache, &function, &object), vm::SLOW));
    });
    let Some(ended) = ended else { return };
    let errors = ended.ok().stderr;
    assert!(
        errors.starts_with("icpatch: a Load site cannot use the host's case (append): "),
        "{errors}"
    );
    assert_eq!(errors.lines().count(), 1, "{errors}");
}

#[test]
fn a_full_disk_is_reported_with_the_number_of_events() {
    let (ring, full) = (Ring::new(10_000), File::options().write(true).open("/dev/full").unwrap());
    let cache = vm::cache(Options::new().sink(JsonLines::new(full)).sink(ring.clone()));
    let function = vm::load_stub(&cache, "f");
    for map in 1..250 {
        assert_eq!(
            vm::load(&cache, &function, &Object::plain(map)) % 1000,
            if map == 1 { vm::SLOW } else { 1 }
        );
    }
    let Err(Error::Dropped(dropped)) = cache.flush() else { panic!("nothing was reported") };
    assert_eq!(dropped.count(), ring.events().len() as u64);
    assert_eq!(dropped.cause().raw_os_error(), Some(libc::ENOSPC));
}

#[test]
fn a_sink_may_use_its_cache() {
    let (ring, own) = (Ring::new(100), Arc::new(OnceLock::<Weak<Cache<Vm, _>>>::new()));
    let clear_when_patched = {
        let own = Arc::clone(&own);
        move |event: &Event| {
            if let (EventKind::Patch(_), Some(site)) = (&event.kind, &event.site) {
                own.wait().upgrade().unwrap().clear(site.id).unwrap();
            }
        }
    };
    let options = Options::new().sink(clear_when_patched).sink(ring.clone());
    let cache = Arc::new(Cache::shared(LAYOUT, Vm::default(), options).unwrap());
    own.set(Arc::downgrade(&cache)).unwrap();
    let _thread = cache.register_thread();
    let cells = cache.cell_table(1);
    let results = [1, 1].map(|map| vm::load_in_cell(&cache, &cells[0], "f", &Object::plain(map)));
    assert_eq!(results[1], vm::SLOW, "the case was used after it had been cleared");
    assert!(matches!(
        ring.events().iter().nth_back(1).unwrap().kind,
        EventKind::Invalidation { .. }
    ));
    cache.flush().unwrap();
}

#[test]
fn a_forked_child_writes_its_own_events_and_not_its_parents() {
    alone(|| {
        let log = tempfile::NamedTempFile::new().unwrap();
        let text = tempfile::NamedTempFile::new().unwrap();
        let options = Options::new().sink(JsonLines::new(log.reopen().unwrap()));
        let cache = vm::cache(options.sink(icpatch::trace::Text::buffered(text.reopen().unwrap())));
        let function = vm::load_stub(&cache, "f");
        vm::load(&cache, &function, &Object::plain(1));
        fork(|| cache.flush().unwrap()).succeeds();
        fork(|| {
            vm::load(&cache, &function, &Object::plain(2));
            cache.flush().unwrap();
        })
        .succeeds();
        cache.flush().unwrap();
        let records = records(&fs::read_to_string(&log).unwrap());
        let maps: Vec<&str> = records.iter().filter_map(|record| record["map"].as_str()).collect();
        assert_eq!(maps, [1, 2].map(|map| format!("{:#x}", MAP_BASE + map)));
        let text = fs::read_to_string(&text).unwrap();
        let changes: Vec<&str> = text.lines().filter(|line| line.contains("->")).collect();
        assert_eq!(changes, ["[LoadIC (.->1)#x]", "[LoadIC (0->.)#x]"]);
    });
}
