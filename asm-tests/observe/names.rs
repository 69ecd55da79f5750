//! Whatever a name holds, it stays one field of one line.

use std::fs;

use icpatch::symbols::Symbols;
use icpatch::trace::TypeProfile;
use icpatch::{Cache, Case, Form, Kind, Name, Position, Source, Strategy};
use test_support::child::alone;

use crate::observers::{Observers, v8_misses};
use crate::perf::{read_jitdump, take_perf_map};
use crate::program::report;
use crate::vm::{self, LAYOUT, Object, Vm};

const NAMES: [&str; 7] = [
    "two\nlines\r\n",
    "a,b,  c\t",
    "\"quoted' \\n\\",
    "\u{1b}[2J\u{9b}31m\u{7f}",
    "nul\0",
    "\u{2028}\u{85}\u{202e}",
    "имя名前اسم😀",
];

/// The text that an output shows for each name.
fn escaped(name: &str) -> String {
    name.escape_debug().to_string()
}

/// Everything that is written about a site whose property, function, file and reason are `name`.
fn outputs(name: &'static str) -> [(&'static str, String); 8] {
    let directory = tempfile::tempdir().unwrap();
    let seen = Observers::all(|options| {
        let symbols = Symbols::new().perf_map().jitdump(directory.path()).gdb();
        let options = options.strategy(Strategy::Protect).symbols(symbols);
        let cache = Cache::new(LAYOUT, Vm { name: Some(name), ..Vm::default() }, options).unwrap();
        let template = cache.template(Form::callable(Kind::Load)).unwrap();
        let (source, position) =
            (Source::new(name).at(name, Position::new(1, 1)), Position::new(2, 5));
        let function = cache.callable(&template, Name(2), source, position).unwrap();
        for object in [Object::plain(1), Object::plain(1), Object::new(2, Case::uncacheable(name))]
        {
            vm::load(&cache, &function, &object);
        }
        cache.flush().unwrap();
    });
    let last = seen.records().pop().unwrap();
    assert_eq!(["name", "function", "file", "detail"].map(|key| &last[key]), [name; 4]);
    assert!(v8_misses(&seen.v8.text()).iter().all(|row| row.len() == 11));

    let profile = TypeProfile::new();
    profile.probe(name, Position::new(2, 5)).record(name);
    let dump = fs::read_dir(&directory).unwrap().next().unwrap().unwrap().path();
    let dump = read_jitdump(&dump).into_iter().map(|symbol| symbol.name + "\n").collect();
    [
        ("text", seen.text.text()),
        ("json", seen.json.text()),
        ("v8", seen.v8.text()),
        ("table", report(seen.json.get(), &["--all"]).ok().stdout),
        ("history", report(seen.json.get(), &["--site", &last["site"].to_string()]).ok().stdout),
        ("profile", profile.to_string()),
        ("perf map", take_perf_map(std::process::id())),
        ("jitdump", dump),
    ]
}

#[test]
fn awkward_names_keep_the_shape_of_every_output() {
    alone(|| {
        let plain = outputs("x");
        for name in NAMES {
            for ((output, text), (_, plain)) in outputs(name).iter().zip(&plain) {
                let context = format!("{name:?} in {output}:\n{text}");
                assert_eq!(text.lines().count(), plain.lines().count(), "{context}");
                let is_raw = |c: char| c.is_control() || ('\u{2028}'..='\u{202e}').contains(&c);
                assert!(!text.replace('\n', "").contains(is_raw), "{context}");
                match *output {
                    "v8" => assert_eq!(text.matches(',').count(), plain.matches(',').count()),
                    "json" => {}
                    _ => assert!(text.contains(&escaped(name)), "{context}"),
                }
            }
        }
    });
}
