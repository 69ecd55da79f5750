//! The real gdb, on generated code.

use std::fs;

use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction};
use icpatch::symbols::Symbols;
use icpatch::{Form, Frame, Name, Options, Position, Register, Sites, Strategy};
use test_support::child::{is_child, this_test};
use test_support::{piped, run};

use crate::program::ICPATCH;
use crate::stacks::{cache, caller_of_generated_code, framed_load};
use crate::vm::{self, Object};

fn gdb<'a>(commands: &[&'a str]) -> Vec<&'a str> {
    let setup = ["set debuginfod enabled off", "set breakpoint pending on"];
    let commands = setup.iter().chain(commands).flat_map(|&command| ["-ex", command]);
    ["gdb", "-nx", "-batch"].into_iter().chain(commands).chain(["--args"]).collect()
}

/// Runs this test under gdb. `@` among `commands` starts a new part of what gdb prints.
fn debug<const PARTS: usize>(commands: &[&str]) -> [String; PARTS] {
    let commands = commands.iter().map(|&it| if it == "@" { "echo @@" } else { it });
    let output = run(&mut this_test(&gdb(&Vec::from_iter(commands))), "").ok().stdout;
    Vec::from_iter(output.split("@@").map(String::from)).try_into().expect(&output)
}

#[test]
#[ignore = "needs gdb"]
fn gdb_names_generated_code_and_walks_through_it() {
    if is_child() {
        // SAFETY: the signal only stops the process in the debugger.
        let cache = cache(Symbols::new().gdb(), || _ = unsafe { libc::raise(libc::SIGTRAP) });
        let leaf = vm::load_stub(&cache, "leaf");
        (0..2).for_each(|_| _ = caller_of_generated_code(&cache, &leaf));
        // SAFETY: nothing runs it again.
        unsafe { cache.free(&leaf) }.unwrap();
        caller_of_generated_code(&cache, &framed_load(&cache));
        return;
    }
    let (names, bt) = ("complete break 'LoadIC", "bt");
    let [first, second] = debug(&["run", "continue", bt, names, "@", "continue", bt, names]);
    for (stop, function) in [(&first, "leaf"), (&second, "framed")] {
        let frames: Vec<&str> = stop.lines().filter(|line| line.starts_with('#')).collect();
        let thunk = frames.iter().position(|frame| frame.ends_with(" in LoadIC miss thunk ()"));
        let outer = &frames[thunk.unwrap_or_else(|| panic!("{frames:#?}")) + 1..];
        assert!(outer[0].ends_with(&format!(" in {function} ()")), "{frames:#?}");
        assert!(outer.iter().any(|it| it.contains("caller_of_generated_code")), "{frames:#?}");
        assert!(stop.contains(&format!("LoadIC x in {function}:2:5")));
    }
    assert!(first.contains("LoadIC x (stub) in leaf:2:5"));
    assert!(!second.contains("in leaf:2:5"));
}

/// Calls a function twice, which starts with the first of its nine sites. x86 has four debug
/// registers.
fn run_nine_sites(strategy: Strategy) {
    let cache = vm::cache(Options::new().strategy(strategy).symbols(Symbols::new().gdb()));
    if let Err(why) = cache.check_symbols() {
        println!("warning: {why}");
    }
    let template = cache.template(Form::load(Register::RDI, Register::RAX)).unwrap();
    let (mut asm, mut sites) = (Assembler::new(), Sites::new("nine").frame(Frame::Leaf));
    for line in 1..=9 {
        sites.emit(&mut asm, &template, Name(2), Position::new(line, 1));
        asm.emit(Instruction::with(Code::Clc));
    }
    asm.emit(Instruction::with(Code::Retnq));
    let function = cache.install(asm.finish().unwrap(), sites).unwrap();
    let results = [1, 1].map(|map| vm::load(&cache, &function, &Object::plain(map)));
    println!("{results:?} with {}", cache.strategy());
}

fn check_function_and_site(strategy: Strategy, breakpoint: &str, used: &str) {
    if is_child() {
        return run_nine_sites(strategy);
    }
    let [function, site] =
        ["nine", "-function 'LoadIC x in nine:7:1'"].map(|it| format!("{breakpoint} {it}"));
    // gdb knows of debug registers only once there is a process.
    let start = ["starti", &function, "continue"];
    let rest = ["@", "disassemble nine", "@", &site, "continue", "bt 2", "delete 2", "@"];
    let end = ["ignore 1 9", "continue", "info breakpoints"];
    let [_, listing, at_site, end] = debug(&[&start[..], &rest, &end].concat());
    assert_eq!(listing.matches("\tclc").count(), 9, "{listing}");
    let frames: Vec<&str> = at_site.lines().filter(|line| line.starts_with('#')).collect();
    assert!(frames[0].ends_with(" LoadIC x in nine:7:1 ()"), "{at_site}");
    assert!(frames[1].ends_with(" nine ()"), "{at_site}");
    assert!(end.contains("already hit 2 times") && !end.contains("MULTIPLE"), "{end}");
    assert!(end.contains(&format!("[77, 1001] with {used}")), "{end}");
}

#[test]
#[ignore = "needs gdb"]
fn break_stops_once_in_each_call_of_a_function_and_at_a_site() {
    check_function_and_site(Strategy::Auto, "break", "protect");
}

#[test]
#[ignore = "needs gdb"]
fn hbreak_does_so_under_dual() {
    check_function_and_site(Strategy::Dual, "hbreak", "dual");
}

fn check_return_to_function(strategy: Strategy, commands: &[&str]) {
    if is_child() {
        return run_nine_sites(strategy);
    }
    let start = ["starti", "thbreak -function 'LoadIC miss thunk'", "continue"];
    let [_, end] = debug(&[&start, commands, &["@", "bt 1"]].concat());
    assert!(end.lines().next().unwrap().ends_with(" in nine ()"), "{end}");
}

#[test]
#[ignore = "needs gdb"]
fn finish_returns_into_generated_code() {
    check_return_to_function(Strategy::Auto, &["finish"]);
}

#[test]
#[ignore = "needs gdb"]
fn the_manuals_stand_in_for_finish_does_so_under_dual() {
    check_return_to_function(Strategy::Dual, &["up", "thbreak *$pc", "continue"]);
}

#[test]
#[ignore = "needs gdb and strip"]
fn a_stripped_program_says_why_gdb_names_nothing_and_the_advice_works() {
    if is_child() {
        return run_nine_sites(Strategy::Auto);
    }
    let directory = tempfile::tempdir().unwrap();
    let stripped = |program: &str| {
        let copy = directory.path().join("stripped").to_str().unwrap().to_owned();
        run(&mut piped("strip", &[program, "-o", &copy]), "").ok();
        copy
    };
    let warns = |launcher: &[&str]| {
        let output = run(&mut this_test(launcher), "").ok().stdout;
        assert!(output.contains("[77, 1001]"), "{output}");
        output.contains("warning: the attached debugger will name no generated code")
    };
    let copy = stripped(std::env::current_exe().unwrap().to_str().unwrap());
    // The test's own path then only adds a filter, which matches no test.
    let launcher = [&gdb(&["run"])[..], &[&copy]].concat();
    assert_eq!([warns(&launcher), warns(&gdb(&["run"])), warns(&[])], [true, false, false]);

    // The program is linked as the warning says.
    let (program, input) = (stripped(ICPATCH), directory.path().join("input"));
    fs::write(&input, "{}").unwrap();
    let mut debugger = piped("env", &gdb(&["break path", "run"]));
    let run = run(debugger.args([&program, "load", "--gdb", ".x"]).arg(input), "").ok();
    assert!(run.stdout.contains(" in path ()"), "{run:?}");
    assert!(!run.stderr.contains("icpatch: warning"), "{run:?}");
}

#[test]
#[ignore = "needs gdb"]
fn a_breakpoint_is_at_the_entry_of_each_function_in_a_buffer() {
    if is_child() {
        let cache = vm::cache(Options::new().symbols(Symbols::new().gdb()));
        // Each function starts with `ud2`, and is entered at `clc` and `ret`.
        let mut sites = Sites::new("first").frame(Frame::Leaf);
        sites.begin_function(4, "second");
        [6, 2].into_iter().for_each(|entry| sites.set_entry(entry));
        let function = cache.install([0x0f, 0x0b, 0xf8, 0xc3].repeat(2), sites).unwrap();
        for entry in [6, 2] {
            // SAFETY: the code there only returns.
            unsafe { std::mem::transmute::<usize, extern "C" fn()>(function.address() + entry)() };
        }
        return;
    }
    let stops: [String; 2] = debug(&[
        "break first",
        "break second",
        "run",
        "x/i $pc",
        "bt",
        "@",
        "continue",
        "x/i $pc",
        "bt",
    ]);
    for (stop, function) in stops.iter().zip(["second", "first"]) {
        assert!(stop.contains(&format!("<{function}>:\tclc")), "{stop}");
        assert!(
            stop.lines().any(|it| it.starts_with("#1 ") && it.contains("a_breakpoint")),
            "{stop}"
        );
    }
}
