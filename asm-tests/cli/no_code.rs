//! What the program says on a target that has no machine code.

use test_support::run;

use crate::support::{counting, icpatch, load, mixed_records};

const WHY: &str = concat!("this build, for ", env!("ICPATCH_TARGET"), ", makes no");

#[test]
fn auto_says_why_it_chose_cells() {
    let run = load(".x", &["--trace-ic"], mixed_records(1, 9)).ok();
    assert_eq!(run.stdout, counting(9));
    for fallback in ["dual->protect", "protect->data"] {
        assert!(run.stderr.contains(&format!("{fallback} ({WHY}")), "{}", run.stderr);
    }
}

#[test]
fn the_demo_and_a_strategy_that_patches_are_errors_that_name_the_target() {
    let memory = |strategy| vec!["load", ".x", "--memory", strategy];
    for arguments in [vec![], vec!["demo"], memory("dual"), memory("protect")] {
        let error: String = run(&mut icpatch(&arguments), "{}").error();
        assert!(error.contains(WHY), "{error}");
    }
}

#[test]
fn each_profiler_flag_is_a_warning_that_names_the_target() {
    for flag in ["--perf-map", "--jitdump", "--gdb"] {
        let run = load(".x", &[flag], mixed_records(1, 9)).ok();
        assert_eq!(run.stdout, counting(9));
        assert!(run.stderr.contains("no code to name") && run.stderr.contains(WHY), "{run:?}");
    }
}

#[test]
fn the_doctor_explains_and_measures_cells() {
    let report: String = run(&mut icpatch(&["doctor"]), "").output();
    let words: String = report.split_whitespace().collect::<Vec<_>>().join(" ");
    for finding in [
        &format!("dual refused {WHY}"),
        &format!("protect refused {WHY}"),
        "data works",
        &format!("one thread data, the first that works not dual: {WHY}"),
        &format!("many threads data, the first that works not dual: {WHY}"),
        "ns clear a site and let it learn again",
        "ns the same in shared mode",
    ] {
        assert!(words.contains(finding), "no {finding:?} in\n{report}");
    }
}
