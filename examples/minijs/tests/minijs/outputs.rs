//! Each script prints what node prints, which is kept beside it in a `.out` file.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{MODES, run};

pub fn scripts_in(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let scripts: Vec<PathBuf> = paths.filter(|path| path.extension().unwrap() == "js").collect();
    assert!(!scripts.is_empty());
    scripts
}

fn expected(script: &Path) -> String {
    fs::read_to_string(script.with_extension("out")).unwrap()
}

/// Every round of a program gives the same result, so one is enough here.
fn one_round(script: &Path) -> String {
    let text = fs::read_to_string(script).unwrap();
    text.replacen("var ROUNDS = ", "var ROUNDS = 1; // ", 1)
}

fn check(folder: &str, flags: &[&str]) {
    for script in scripts_in(folder) {
        for mode in MODES {
            let run = run(one_round(&script), &[&["--ic", mode], flags].concat());
            let outcome = (run.status, run.stderr.as_str(), run.stdout);
            assert_eq!(outcome, (Some(0), "", expected(&script)), "{script:?} with --ic {mode}");
        }
    }
}

#[test]
fn programs() {
    check("programs", &[]);
}

#[test]
fn programs_under_gc_stress() {
    check("programs", &["--gc-stress"]);
}

/// They are long enough for tables to slow down, and for sites to rest and fall back.
#[test]
fn hostile_programs() {
    for script in scripts_in("hostile") {
        let run = run(fs::read(&script).unwrap(), &[]);
        assert_eq!((run.status, run.stdout), (Some(0), expected(&script)), "{script:?}");
    }
}

#[test]
fn language() {
    check("tests/minijs/scripts", &[]);
}

#[test]
fn language_under_gc_stress() {
    check("tests/minijs/scripts", &["--gc-stress"]);
}

#[test]
#[ignore = "needs node"]
fn expected_outputs_are_nodes() {
    for script in ["programs", "hostile", "tests/minijs/scripts"].into_iter().flat_map(scripts_in) {
        let output = Command::new("node").arg(&script).output().unwrap();
        assert!(output.status.success(), "{script:?}");
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected(&script), "{script:?}");
    }
}

#[test]
fn files_from_other_editors_run() {
    for (script, output) in [
        ("", ""),
        ("// nothing", ""),
        ("\u{feff}console.log(1)", "1\n"),
        ("#!/usr/bin/env node\nconsole.log(2)", "2\n"),
        ("var a = 3\r\nconsole.log(a)\r\n", "3\n"),
    ] {
        let run = run(script, &[]);
        assert_eq!((run.status, run.stdout.as_str()), (Some(0), output), "{script:?}");
    }
}

#[test]
fn large_literals_and_argument_lists_work() {
    let numbers: Vec<String> = (0..5_000).map(|n| n.to_string()).collect();
    let fields: Vec<String> = numbers.iter().map(|n| format!("f{n}: {n}")).collect();
    let (numbers, fields) = (numbers.join(","), fields.join(","));
    let script = format!(
        "var list = [{numbers}], object = {{{fields}}};
         console.log(object.f0, object.f4999, Math.max.apply(null, list), Math.max({numbers}));"
    );
    assert_eq!(run(script, &["--gc-stress"]).stdout, "0 4999 4999 4999\n");
}
