//! Observing changes nothing; statistics and the type profile count truly.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use expect_test::expect;
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction};
use icpatch::symbols::Symbols;
use icpatch::trace::{JsonLines, Phase, Probe, TypeProfile};
use icpatch::{
    Cache, Form, Function, Kind, Map, Name, Options, Position, Register::*, Sites, State,
};

use crate::observers::Observers;
use crate::tour::{ACTS, Transcript};
use crate::vm::{self, MAP_BASE, Object, Vm};

#[track_caller]
fn assert_same(watched: &Transcript, alone: &Transcript, observers: &str) {
    assert_eq!(watched.len(), alone.len());
    watched
        .iter()
        .zip(alone)
        .for_each(|(watched, alone)| assert_eq!(watched, alone, "{observers}"));
}

#[test]
fn no_combination_of_sinks_and_statistics_changes_results_states_or_code() {
    for act in ACTS {
        let alone = act(Options::new());
        for chosen in 0..2 << Observers::SINKS {
            let stats = chosen >> Observers::SINKS == 1;
            let (_, watched) =
                Observers::watch(chosen, |options| act(options.runtime_stats(stats)));
            assert_same(&watched, &alone, &format!("observers {chosen:#b}"));
        }
    }
}

#[test]
fn neither_do_symbols_or_a_full_disk() {
    let directory = tempfile::tempdir().unwrap();
    for act in ACTS {
        let alone = act(Options::new());
        let symbols = Symbols::new().jitdump(directory.path()).gdb().unwind();
        assert_same(&act(Options::new().symbols(symbols)), &alone, "symbols");
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        assert_same(&act(Options::new().sink(JsonLines::new(full))), &alone, "a full disk");
    }
}

/// `receiver.x`, after passing the receiver to `probe` if there is one.
fn probed_load(cache: &Cache<Vm>, probe: Option<&Arc<Probe>>) -> Function {
    extern "C" fn record(object: &Object, probe: &Probe) {
        probe.record(&format!("Shape{}", object.contents()[0] - MAP_BASE));
    }
    let (mut asm, mut sites) = (Assembler::new(), Sites::new("probed"));
    if let Some(probe) = probe {
        asm.emit(Instruction::with1(Code::Push_r64, RDI));
        asm.emit(Instruction::with2(Code::Mov_r64_imm64, RSI, Arc::as_ptr(probe) as u64));
        asm.emit(Instruction::with2(Code::Mov_r64_imm64, RAX, record as *const () as u64));
        asm.emit(Instruction::with1(Code::Call_rm64, RAX));
        asm.emit(Instruction::with1(Code::Pop_r64, RDI));
    }
    let template = cache.template(Form::callable(Kind::Load)).unwrap();
    sites.emit(&mut asm, &template, Name(2), Position::new(2, 5));
    asm.emit(Instruction::with(Code::Retnq));
    cache.install(asm.finish().unwrap(), sites).unwrap()
}

#[test]
fn a_probe_sees_every_value_and_changes_no_result_or_state() {
    let profile = TypeProfile::new();
    let probe = profile.probe("probed", Position::new(2, 5));
    let run = |probe: Option<&Arc<Probe>>| -> Vec<_> {
        let cache = vm::cache(Options::new());
        let function = probed_load(&cache, probe);
        let step = |map: u64| {
            let result = vm::load(&cache, &function, &Object::plain(map));
            (result, cache.feedback(function.sites()[0]).unwrap(), cache.host().calls.load(Relaxed))
        };
        (1..=40).flat_map(|map| vec![map; map as usize]).map(step).collect()
    };
    let probed = run(Some(&probe));
    assert_eq!(probed, run(Option::None));
    assert_eq!(probed.last().unwrap().1.state, State::Megamorphic);
    let expected: Vec<_> = (1..=40).rev().map(|map| (format!("Shape{map}"), map)).collect();
    assert_eq!(probe.types(), expected);
}

#[test]
fn threads_share_a_profile() {
    let profile = TypeProfile::new();
    let probe = profile.probe("area", Position::new(3, 15));
    profile.probe("unused", Position::new(9, 1));
    thread::scope(|scope| {
        for name in ["Circle", "Circle", "Square", "Circle"] {
            scope.spawn(|| (0..1000).for_each(|_| probe.record(name)));
        }
    });
    expect![[r#"
        area at 3:15: 4000 values, 2 types
                3000  75.00%  Circle
                1000  25.00%  Square
        unused at 9:1: 0 values, 0 types
    "#]]
    .assert_eq(&profile.to_string());
}

#[test]
fn statistics_count_each_phase_and_no_hit() {
    use Phase::{Handler, Invalidation, Miss, Patch, StubBuilding, Synchronisation};
    let cache = vm::cache(Options::new().runtime_stats(true));
    let function = vm::load_stub(&cache, "f");
    let before = cache.runtime_stats();
    for map in [1, 2].repeat(50) {
        vm::load(&cache, &function, &Object::plain(map));
    }
    let warm = cache.runtime_stats();
    // A miss that warms up, one that patches inline, and one that builds a stub and aims at it.
    assert_eq!([Miss, Handler, Patch, StubBuilding].map(|phase| warm.count(phase)), [3, 3, 2, 1]);
    assert_eq!(warm.count(Synchronisation) - before.count(Synchronisation), 2);
    assert!(warm.code_bytes() > before.code_bytes() && before.code_bytes() >= function.size());
    assert!(warm.bookkeeping_bytes() > before.bookkeeping_bytes());

    cache.invalidate_map(Map(MAP_BASE + 1)).unwrap();
    assert_eq!([warm, cache.runtime_stats()].map(|stats| stats.count(Invalidation)), [0, 1]);
}
