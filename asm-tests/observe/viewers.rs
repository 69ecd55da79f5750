//! What Deopt Explorer and V8's system analyzer need of V8's log.

use std::collections::BTreeSet;
use std::fs;

use icpatch::trace::{Sink, V8Log};
use icpatch::{Cache, Event, Form, Kind, Position, Source};
use serde_json::Value;
use test_support::{Buffer, piped, run};

use crate::observers::{Observers, v8_misses};
use crate::program::ICPATCH;
use crate::tour::ACTS;
use crate::vm::{self, LAYOUT, Object, Vm};

/// Checks what V8's viewers rely on, for the misses in `file`, and gives their changes of state.
fn check_v8_log(log: &str, file: &str) -> Vec<String> {
    let hex = |text: &str| u64::from_str_radix(text.strip_prefix("0x").unwrap(), 16).unwrap();
    let (mut code, mut maps, mut changes) = (Vec::new(), BTreeSet::from([0]), Vec::new());
    assert!(log.starts_with("v8-version,") && !log.contains("\n\n"));
    for line in log.lines() {
        match line.split(',').collect::<Vec<&str>>()[..] {
            ["code-creation", "JS", "10", time, start, size, name, function, "~"]
                if name.contains(file) =>
            {
                let place: Vec<&str> = name.rsplitn(3, ':').collect();
                assert!(place[..2].iter().all(|number| number.parse::<u32>().unwrap() > 0));
                assert!(time.parse::<u64>().is_ok() && name.contains(' ') && hex(function) > 0);
                code.push(hex(start)..hex(start) + size.parse::<u64>().unwrap());
            }
            ["map-create", _, map] => _ = maps.insert(hex(map)),
            [kind, pc, time, line, column, old, new, map, key, _, _]
                if kind.ends_with("IC") && code.iter().any(|code| code.contains(&hex(pc))) =>
            {
                assert!([time, line, column].iter().all(|number| number.parse::<u64>().is_ok()));
                assert!(maps.contains(&hex(map)), "{map} was never created");
                changes.push(format!("{kind} {key} {old}{new}"));
            }
            _ => {}
        }
    }
    changes
}

#[test]
fn the_v8_log_places_every_miss_in_code_that_it_announced() {
    let seen = Observers::all(ACTS[0]);
    let misses =
        seen.records().iter().filter(|r| r["event"] == "patch" || r["event"] == "miss").count();
    let changes = check_v8_log(&seen.v8.text(), "");
    assert_eq!(changes.len(), misses);
    let states: BTreeSet<char> =
        changes.iter().filter_map(|change| change.chars().last()).collect();
    assert_eq!(states, "01^PNG".chars().collect());
}

#[test]
#[ignore = "needs node"]
fn the_v8_log_agrees_with_nodes_on_the_same_accesses() {
    const NAME: &str = "a,b\n\u{1b}\\é日😀";
    let directory = tempfile::tempdir().unwrap();
    let name = Value::from(NAME);
    let script = format!(
        "function get(o) {{ return o[{name}]; }}
         for (let map = 1; map <= 6; map++) get({{ [{name}]: 1, ['k' + map]: 2 }});"
    );
    fs::write(directory.path().join("same.js"), script).unwrap();
    let flags = "--log-ic --log-maps --log-code --no-logfile-per-isolate --logfile=v8.log";
    let mut node = piped("node", &[]);
    node.args(flags.split(' ')).args(["--no-lazy-feedback-allocation", "same.js"]);
    run(node.current_dir(&directory), "").ok();
    let log = fs::read(directory.path().join("v8.log")).unwrap();
    let mut theirs = check_v8_log(&String::from_utf8_lossy(&log), "same.js");
    theirs.retain(|change| change.starts_with("LoadIC a"));

    let seen = Observers::all(|options| {
        let vm = Vm { name: Some(NAME), ..Vm::default() };
        let cache =
            Cache::new(LAYOUT, vm, options.policy(icpatch::Policy::new().warm_up(0))).unwrap();
        let get = vm::load_stub(&cache, "get");
        (1..=6).for_each(|map| _ = vm::load(&cache, &get, &Object::plain(map)));
    });
    assert_eq!(check_v8_log(&seen.v8.text(), "tour.js"), theirs);
    assert_eq!(theirs.len(), 6);
}

fn rows<'a>(log: &'a str, tag: &str) -> Vec<Vec<&'a str>> {
    let rows = log.lines().map(|line| line.split(',').collect::<Vec<&str>>());
    rows.filter(|row| row[0] == tag).collect()
}

#[test]
fn a_function_keeps_its_identity_when_its_address_is_used_again() {
    let seen = Observers::all(|options| {
        let cache = vm::cache(options);
        for name in ["old", "new"] {
            // SAFETY: it never runs.
            unsafe { cache.free(&vm::load_stub(&cache, name)) }.unwrap();
        }
    });
    let log = seen.v8.text();
    let [old, new] = &rows(&log, "code-creation")[..] else { panic!("{log}") };
    assert_eq!(old[4], new[4]);
    assert_eq!([old[7], new[7]], ["0x1", "0x2"]);
}

#[test]
fn a_script_and_its_functions_give_its_file_one_name_that_viewers_can_parse() {
    for (file, written) in [
        ("dir/a.js", "dir/a.js"),
        ("my file,\n.js", r"my\xa0file\x2C\xa0.js"),
        ("eval:1", r"eval:1\xa0"),
        ("", "unknown"),
    ] {
        let seen = Observers::all(|options| {
            let cache = vm::cache(options);
            cache.log_script(file, "\u{feff}a,\\\r\nb\rc\u{2028}\n");
            let source = Source::new("get a:b").at(file, Position::new(3, 1));
            vm::load_in_cell(&cache, &cache.cell_table(1)[0], source, &Object::plain(1));
        });
        let log = seen.v8.text();
        assert_eq!(
            rows(&log, "script-source"),
            [["script-source", "1", written, r"a\x2C\\\nb\nc \n"]]
        );
        assert_eq!(rows(&log, "code-creation")[0][6], format!(r"get\xa0a:b {written}:3:1"));
        let record = &seen.records()[0];
        assert_eq!([&record["event"], &record["file"]], ["script", file]);
    }
}

#[test]
fn time_starts_above_zero_and_never_goes_back() {
    let mut events: Vec<Event> = Observers::all(ACTS[0]).ring.events();
    events.iter_mut().zip([0, 0, 9000, 5000].iter().cycle()).for_each(|(it, &ns)| it.time_ns = ns);
    let log = Buffer::default();
    let mut sink = V8Log::new(log.clone());
    events.iter().try_for_each(|event| sink.record(event)).and(sink.flush()).unwrap();
    let log = log.text();
    let times = v8_misses(&log).into_iter().map(|row| row[2].parse().unwrap());
    assert!(times.collect::<Vec<u64>>().is_sorted(), "{log}");
    assert_eq!(rows(&log, "map-create")[0][1], "1");
}

#[test]
fn every_kind_of_site_has_a_type_that_viewers_know() {
    let kinds = [Kind::Call, Kind::WordLoad, Kind::PairCall, Kind::Global, Kind::GlobalCall];
    let seen = Observers::all(|options| {
        let cache = vm::cache(options);
        for kind in kinds {
            let site = vm::stub(&cache, Form::callable(kind), "f").sites()[0];
            let case = icpatch::Case::uncacheable("");
            // SAFETY: no site runs.
            _ = unsafe { cache.offer(cache.ticket(), site, icpatch::Map(2), 0, &case) };
        }
    });
    let (load, global) = ("LoadIC x 00", "LoadGlobalIC x 00");
    assert_eq!(check_v8_log(&seen.v8.text(), "tour.js"), [load, load, load, global, global]);
}

#[test]
fn the_program_gives_the_text_of_its_path() {
    let mut load = piped(ICPATCH, &["load", ".a.b", "--v8-log", "/dev/stderr"]);
    let log = run(&mut load, r#"{"a":{"b":1}}"#).ok().stderr;
    assert_eq!(log.lines().nth(2), Some("script-source,1,PATH,.a.b"));
    assert_eq!(check_v8_log(&log, " PATH:").len(), 2);
}
