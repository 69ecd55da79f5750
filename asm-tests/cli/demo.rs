//! `icpatch demo`.

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::ptr::{null, null_mut};

use test_support::run;

use crate::support::icpatch;

fn demo() -> String {
    run(&mut icpatch(&["demo"]), "").output()
}

/// The demo as a terminal receives it, with `variable` in the environment.
fn on_terminal(variable: (&str, &str)) -> String {
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the call writes two new descriptors, which the files then own.
    let (mut screen, terminal) = unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null(), null()), 0);
        (File::from_raw_fd(ours), File::from_raw_fd(theirs))
    };
    let mut command = icpatch(&["demo"]);
    command.env_clear().envs([variable]).stdout(terminal);
    let mut child = command.spawn().unwrap();
    drop(command);
    let mut shown = String::new();
    // A terminal reports its end as an error.
    screen.read_to_string(&mut shown).unwrap_err();
    assert!(child.wait().unwrap().success());
    shown.replace("\r\n", "\n")
}

#[test]
fn the_demo_is_what_runs_by_default() {
    assert_eq!(run(&mut icpatch(&[]), "").output(), demo());
    assert!(demo().lines().all(|line| line.len() <= 80 && line == line.trim_end()), "{}", demo());
}

#[test]
fn three_outcomes_come_about_and_then_hit() {
    let demo: String = demo();
    for (load, outcome) in [
        ("p.x = 2", "inline patch x"),
        ("wide.x = 9", "no inline patch x (not inobject)"),
        ("empty.x = null", "no inline patch x (not inlinable)"),
    ] {
        let (_, after) =
            demo.split_once(&format!("{load:18}[LoadIC : {outcome}]\n")).expect(outcome);
        let next: &str = after.lines().find(|line| line.contains(load)).unwrap();
        assert!(next.ends_with(" hit"), "after {outcome}: {next}");
    }
}

#[test]
fn the_fourth_outcome_is_said_to_be_staged() {
    let demo: String = demo();
    let (before, after) = demo.split_once("is staged").unwrap();
    let failure = format!("{:18}[LoadIC : no inline patch x (patching failed)]", "p.x = 2");
    assert!(!before.contains("patching failed"), "{demo}");
    assert!(after.split("\n\n").nth(1).unwrap().contains(&failure), "{demo}");
}

#[test]
fn a_call_site_is_linked_and_then_retargeted_with_no_miss() {
    let demo: String = demo();
    let (_, linked) = demo.split_once("[CallIC : inline patch f]").unwrap();
    let is_news = |line: &&str| line.contains("p.f()") || line.contains("  call ");
    let last_word = |line: &str| line.split(' ').next_back().unwrap().to_owned();
    let news: Vec<String> = linked.lines().filter(is_news).map(last_word).collect();
    assert_eq!(news, ["hit", "0x21", "0x27", "hit"], "{demo}");
    assert!(linked.contains("p.f() = 1") && linked.contains("p.f() = 2"));
}

#[test]
fn exactly_the_changed_bytes_are_marked() {
    let demo: String = demo();
    let lines: Vec<&str> = demo.lines().collect();
    for instruction in ["cmp dword ptr", "mov rax"] {
        let mut versions = (0..lines.len()).filter(|&at| lines[at].contains(instruction));
        let (before, after) = (versions.next().unwrap(), versions.next().unwrap());
        let bytes = 0..lines[before].find(instruction).unwrap();
        // Each pair of hex digits that differs has a pair of carets below it.
        let pairs =
            bytes.filter(|&at| lines[after][at..at + 2].bytes().all(|b| b.is_ascii_hexdigit()));
        let changed: Vec<usize> =
            pairs.filter(|&at| lines[before][at..at + 2] != lines[after][at..at + 2]).collect();
        let marked: Vec<usize> = lines[after + 1].match_indices("^^").map(|(at, _)| at).collect();
        assert!(!changed.is_empty() && !lines[before + 1].contains('^'));
        assert_eq!(marked, changed, "{demo}");
    }
}

#[test]
fn colour_is_for_terminals_only() {
    let (plain, coloured) = (demo(), on_terminal(("TERM", "xterm")));
    assert!(!plain.contains('\x1b') && coloured.contains('\x1b'));
    let mut parts = coloured.split('\x1b');
    let start: String = parts.next().unwrap().to_owned();
    assert_eq!(parts.fold(start, |text, part| text + part.split_once('m').unwrap().1), plain);
    assert_eq!(on_terminal(("NO_COLOR", "1")), plain);
    assert_eq!(on_terminal(("TERM", "dumb")), plain);
}
