//! Runs each C program in this folder.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use serde_json::{Value, json};

use crate::compiler::Program;

macro_rules! programs {
    ($($test:ident: $sources:expr $(, $flag:literal)*;)*) => {$(
        #[test]
        #[ignore = "needs gcc and g++"]
        fn $test() {
            Program::build(&$sources, &[$($flag),*]).run();
        }
    )*};
}

programs! {
    inline_hits_agree_with_an_uncached_oracle: ["hits.c"], "-O2", "-Wl,--wrap=icpatch_run";
    cases_in_rows_hit_without_the_library: ["rows.c"], "-O1", "-Wl,--wrap=icpatch_run";
    inline_hits_in_real_heaps_agree_with_the_library: ["heap_hits.c"], "-O1", "-Wl,--wrap=icpatch_run,--wrap=icpatch_try_run";
    real_heaps_work_in_cells_and_in_code: ["heaps.c"];
    cells_learn_forget_move_and_are_freed: ["cells.c"];
    every_kind_of_site_runs_as_machine_code: ["sites.c"];
    code_is_installed_attached_and_freed: ["code.c"];
    a_collector_moves_and_kills_what_cases_hold: ["collection.c"];
    threads_share_a_cache: ["threads.c"], "-O1";
    defaults_are_right_when_optimised: ["defaults.c"], "-O2";
    defaults_are_right_when_not_optimised: ["defaults.c"];
    null_and_misaligned_pointers_are_refused: ["pointers.c"];
    numbers_out_of_range_are_refused: ["ranges.c"];
    a_struct_of_any_other_size_is_refused: ["sizes.c"];
    longjmp_leaves_user_code: ["escapes.c", "longjmp.c"];
    an_exception_leaves_user_code: ["escapes.c", "exception.cpp"];
}

#[test]
#[ignore = "needs gcc and g++"]
fn an_exception_out_of_any_other_callback_aborts() {
    let program = Program::build(&["aborts.c", "exception.cpp"], &[]);
    let aborts = |callback: &str, message: &str| {
        let output = program.command().arg(callback).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{callback}: {errors}");
        assert!(errors.contains(message), "{callback}: {errors}");
    };
    assert!(program.command().arg("none").status().unwrap().success());
    for callback in [
        "lookup",
        "write_barrier",
        "holds",
        "name",
        "locate",
        "write",
        "visitor",
        "each",
        "take",
        "open",
        "close",
    ] {
        aborts(callback, "cannot unwind");
    }
    aborts("perform_without_unwind", "terminate called");
}

#[test]
#[ignore = "needs gcc and g++"]
fn logs_stay_text_whatever_the_names() {
    let program = Program::build(&["logs.c"], &[]);
    let errors = String::from_utf8(program.run().stderr).unwrap();
    for suffix in ["", ".callback"] {
        let [text, events, v8] = ["text", "json", "v8"].map(|format| {
            let log = fs::read_to_string(program.folder().join(format!("{format}{suffix}")));
            let log = log.unwrap();
            assert!(log.ends_with('\n') && !log.contains(|c: char| c.is_control() && c != '\n'));
            log
        });
        assert_eq!(text, errors);
        expect_test::expect![[r#"
            [LoadIC : inline patch plain]
            [LoadIC (0->1)#plain]
            [LoadIC : inline patch a\n\"b\",\\\u{1b}[2J]
            [LoadIC (0->1)#a\n\"b\",\\\u{1b}[2J]
            [LoadIC : inline patch bad��]
            [LoadIC (0->1)#bad��]
            [LoadIC : inline patch nu\0ll]
            [LoadIC (0->1)#nu\0ll]
            [LoadIC : inline patch 0x104]
            [LoadIC (0->1)#0x104]
            [LoadIC : no inline patch plain (not inlinable)]
            [LoadIC (0->.)#plain]
        "#]]
        .assert_eq(&text);

        let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let patches: Vec<_> = events.filter(|it| it["event"] == "patch").collect();
        let names: Vec<_> = patches.iter().map(|it| it["name"].as_str().unwrap()).collect();
        let hostile = "a\n\"b\",\\\x1b[2J";
        assert_eq!(names, ["plain", hostile, "bad\u{fffd}\u{fffd}", "nu\0ll", "0x104", "plain"]);
        let place = |at: usize| json!(["function", "file", "position"].map(|it| &patches[at][it]));
        assert_eq!(place(0), json!(["f\n\u{fffd}", "", {"line": 1, "column": 7}]));
        assert_eq!(place(1), json!(["f\n\u{fffd}", "a,\".js", {"line": 2, "column": 7}]));
        assert_eq!(place(5), json!(["stub", "\u{fffd}.js", {"line": 8, "column": 9}]));
        assert_eq!(patches[5]["detail"], "a \"proxy\"\n");

        let misses = v8.lines().filter(|line| line.starts_with("LoadIC,"));
        let fields: Vec<_> = misses.map(|line| line.split(',').count()).collect();
        assert_eq!(fields, [11; 6], "{v8}");
    }
}

#[test]
fn every_function_is_tested_with_good_arguments_and_bad() {
    let calls = |text: &str, function: &str| text.contains(&format!("{function}("));
    let good = concat!(
        include_str!("vm.h"),
        include_str!("assembler.h"),
        include_str!("cells.c"),
        include_str!("code.c"),
        include_str!("collection.c"),
        include_str!("heaps.c"),
        include_str!("logs.c"),
        include_str!("sites.c"),
        include_str!("threads.c"),
    );
    let declarations = include_str!("../../src/capi/icpatch.h").lines().filter_map(|line| {
        let (result, name) = line.split_once('(')?.0.split_once(' ')?;
        ["icpatch_status", "icpatch_answer", "void", "const"].contains(&result).then_some(name)
    });
    let functions: Vec<_> = declarations.filter_map(|it| it.rsplit('*').next()).collect();
    assert!(functions.contains(&"icpatch_error") && functions.contains(&"icpatch_arm"));
    for function in functions {
        assert!(calls(good, function) && calls(include_str!("pointers.c"), function), "{function}");
    }
}
