//! The sessions in docs/tracing.md are what the program prints.

use std::fs;

use test_support::{piped, run};

use crate::program::ICPATCH;

pub const MANUAL: &str = include_str!("../../docs/tracing.md");

/// Leaves out the time and the thread of each line of a history.
fn comparable(output: &str) -> Vec<&str> {
    let varies = |c: char| c.is_ascii_digit() || c == '.' || c == ' ';
    let is_history = output.contains("TIME (ms)");
    output.lines().map(|line| line.trim_start_matches(|c| is_history && varies(c))).collect()
}

#[test]
fn the_walk_from_a_slow_site_to_its_cause_is_true() {
    let directory = tempfile::tempdir().unwrap();
    let sessions = MANUAL.split("```console\n").skip(1).filter_map(|rest| rest.split("```").next());
    let steps: Vec<&str> = sessions.flat_map(|session| session.split("$ ").skip(1)).collect();
    assert_eq!(steps.len(), 4);
    for (command, shown) in steps.iter().filter_map(|step| step.split_once('\n')) {
        if let Some(file) = command.strip_prefix("cat ") {
            fs::write(directory.path().join(file), shown).unwrap();
            continue;
        }
        let script = command.replacen("icpatch", "\"$0\"", 1);
        let run = run(piped("sh", &["-c", &script, ICPATCH]).current_dir(&directory), "").ok();
        assert_eq!(comparable(&(run.stdout + &run.stderr)), comparable(shown), "{command}");
    }
}
