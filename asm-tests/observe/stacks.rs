//! Backtraces and panics, through generated code.

use std::backtrace::Backtrace;
use std::hint::black_box;
use std::panic::{self, AssertUnwindSafe};

use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction};
use icpatch::symbols::Symbols;
use icpatch::{Action, Cache, Case, Form, Frame, Function, Kind, Name, Options, Position};
use icpatch::{Register::*, Sites};
use test_support::child::{alone_under, rerun};
use test_support::mappings;

use crate::vm::{self, LAYOUT, Object, Vm};

pub fn cache(symbols: Symbols, hook: fn()) -> Cache<Vm> {
    Cache::new(LAYOUT, Vm { hook: Some(hook), ..Vm::default() }, Options::new().symbols(symbols))
        .unwrap()
}

/// A load in a function with a frame pointer, and locals below it.
pub fn framed_load(cache: &Cache<Vm>) -> Function {
    let (mut asm, mut sites) = (Assembler::new(), Sites::new("framed").frame(Frame::Pointer));
    asm.emit(Instruction::with1(Code::Push_r64, RBP));
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RBP, RSP));
    asm.emit(Instruction::with2(Code::Sub_rm64_imm8, RSP, 40));
    let template = cache.template(Form::callable(Kind::Load)).unwrap();
    sites.emit(&mut asm, &template, Name(2), Position::new(2, 5));
    asm.emit(Instruction::with(Code::Leaveq));
    asm.emit(Instruction::with(Code::Retnq));
    cache.install(asm.finish().unwrap(), sites).unwrap()
}

#[inline(never)]
pub fn caller_of_generated_code(cache: &Cache<Vm>, function: &Function) -> u64 {
    let getter = Object::new(1, Case::new(Action::Accessor(7)));
    black_box(vm::load(cache, function, &getter))
}

#[test]
fn a_backtrace_passes_through_generated_code_only_with_unwind_information() {
    thread_local!(static TRACES: std::cell::RefCell<Vec<String>> = Default::default());
    let hook = || TRACES.with_borrow_mut(|all| all.push(Backtrace::force_capture().to_string()));
    for (symbols, passes) in [(Symbols::new().unwind(), true), (Symbols::new(), false)] {
        let cache = cache(symbols, hook);
        for function in [vm::load_stub(&cache, "leaf"), framed_load(&cache)] {
            // From the slow path, from a getter in a miss, and from a getter in a hit.
            (0..3).for_each(|_| _ = caller_of_generated_code(&cache, &function));
        }
        let reached = TRACES.take().into_iter().map(|t| t.contains("caller_of_generated_code"));
        assert_eq!(reached.collect::<Vec<bool>>(), [passes; 6]);
    }
}

#[test]
fn a_panic_passes_through_generated_code_and_leaves_the_cache_usable() {
    let cache = cache(Symbols::new().unwind(), || panic::resume_unwind(Box::new(42)));
    for function in [vm::load_stub(&cache, "leaf"), framed_load(&cache)] {
        for _ in 0..3 {
            let call = AssertUnwindSafe(|| caller_of_generated_code(&cache, &function));
            assert_eq!(panic::catch_unwind(call).unwrap_err().downcast_ref(), Some(&42));
        }
        assert_eq!(vm::load(&cache, &function, &Object::plain(2)), 2001);
    }
}

#[test]
fn a_panic_leaves_perform_or_an_accessor_through_a_cell_that_goes_on_working() {
    let cache = cache(Symbols::new(), || panic::resume_unwind(Box::new(42)));
    let cells = cache.cell_table(2);
    for (cell, case) in
        cells.iter().zip([Case::uncacheable("proxy"), Case::new(Action::Accessor(7))])
    {
        let load = |object: &Object| vm::load_in_cell(&cache, cell, "cell", object);
        for _ in 0..4 {
            let call = AssertUnwindSafe(|| load(&Object::new(1, case.clone())));
            assert_eq!(panic::catch_unwind(call).unwrap_err().downcast_ref(), Some(&42));
        }
        // The cell may wait before it learns again.
        let plain = |_| panic::catch_unwind(AssertUnwindSafe(|| load(&Object::plain(2)))).ok();
        assert_eq!((0..100).find_map(plain), Some(2001));
    }
}

#[test]
fn space_that_passes_to_another_frame_is_described_anew() {
    thread_local!(static PASSED: std::cell::Cell<bool> = Default::default());
    let hook =
        || PASSED.set(Backtrace::force_capture().to_string().contains("caller_of_generated"));
    let options = Options::new().symbols(Symbols::new().unwind()).code_limit(64 << 10);
    let cache = Cache::new(LAYOUT, Vm { hook: Some(hook), ..Vm::default() }, options).unwrap();
    let template = cache.template(Form::callable(Kind::Load)).unwrap();
    let undescribed = || {
        let (mut asm, mut sites) = (Assembler::new(), Sites::new("undescribed"));
        sites.emit(&mut asm, &template, Name(2), Position::default());
        asm.emit(Instruction::with(Code::Retnq));
        cache.install(asm.finish().unwrap(), sites).unwrap()
    };
    let fill_and_free = |frame: Frame| {
        let filler = || cache.install(vec![0xC3; 256], Sites::new("filler").frame(frame)).ok();
        let fillers: Vec<Function> = std::iter::from_fn(filler).collect();
        // SAFETY: they never run.
        fillers.iter().for_each(|function| unsafe { cache.free(function) }.unwrap());
    };
    let passes = |function: Function| {
        caller_of_generated_code(&cache, &function);
        // SAFETY: it has returned.
        unsafe { cache.free(&function) }.unwrap();
        PASSED.take()
    };
    fill_and_free(Frame::Pointer);
    assert!(passes(vm::load_stub(&cache, "leaf")));
    fill_and_free(Frame::Leaf);
    assert!(!passes(undescribed()));
    // The thunk's chunk has room for a few of these.
    let framed: Vec<Function> = (0..20).map(|_| framed_load(&cache)).collect();
    assert!(framed.into_iter().all(passes));
}

#[test]
fn without_unwind_information_a_panic_aborts_after_its_message() {
    let child = rerun(&[], || {
        // An earlier cache's information must be gone, or the panic might use it.
        vm::load_stub(&cache(Symbols::new().unwind(), || ()), "leaf");
        let cache = cache(Symbols::new(), || panic!("the handler's message"));
        caller_of_generated_code(&cache, &vm::load_stub(&cache, "leaf"));
    });
    let Some(run) = child else { return };
    assert_eq!(run.code, Option::None, "{run:?}");
    assert!(run.stderr.contains("the handler's message"), "{run:?}");
}

#[test]
fn a_hundred_thousand_stubs_are_registered_and_dropped() {
    let cache = cache(Symbols::new().gdb().unwind(), || panic::resume_unwind(Box::new(42)));
    let template = cache.template(Form::callable(Kind::Load)).unwrap();
    let stub = |_| cache.callable(&template, Name(2), "f", Position::default()).unwrap();
    let functions: Vec<Function> = (0..100_000).map(stub).collect();
    for function in functions.iter().step_by(9_999) {
        let call = AssertUnwindSafe(|| caller_of_generated_code(&cache, function));
        assert_eq!(panic::catch_unwind(call).unwrap_err().downcast_ref(), Some(&42));
    }
    // SAFETY: nothing runs them again.
    functions.iter().for_each(|function| unsafe { cache.free(function) }.unwrap());
    assert!(cache.runtime_stats().code_bytes() < 1000);
}

/// This version loses part of a range that overlaps where an earlier one began.
#[test]
#[ignore = "needs libgcc 14.2, in the folder that ICPATCH_TEST_LIBGCC names"]
fn a_panic_passes_through_the_code_of_caches_that_come_and_go() {
    let folder = std::env::var("ICPATCH_TEST_LIBGCC").expect("a folder that has libgcc_s.so.1");
    alone_under(&["env", &format!("LD_LIBRARY_PATH={folder}")], || {
        let folder = std::fs::canonicalize(&folder).unwrap();
        assert!(mappings().iter().any(|it| folder.join("libgcc_s.so.1") == it.name));
        let (mut rng, mut live) = (fastrand::Rng::with_seed(1), [const { Option::None }; 4]);
        for _ in 0..150 {
            let place = rng.usize(..live.len());
            live[place] = Option::None;
            // Its size shifts its addresses against those of the last cache.
            let options = Options::new().code_limit((255 << 20) + 4096 * rng.usize(..16));
            let vm = Vm { hook: Some(|| panic::resume_unwind(Box::new(42))), ..Vm::default() };
            let cache = Cache::new(LAYOUT, vm, options.symbols(Symbols::new().unwind())).unwrap();
            let template = cache.template(Form::callable(Kind::Load)).unwrap();
            // These reach into every part of many chunks.
            for _ in 0..rng.usize(20..120) {
                let (mut asm, mut sites) = (Assembler::new(), Sites::new("f").frame(Frame::Leaf));
                sites.emit(&mut asm, &template, Name(2), Position::default());
                asm.bytes(&vec![0xC3; rng.usize(1..16 << 10)]);
                let function = cache.install(asm.finish().unwrap(), sites).unwrap();
                let call = AssertUnwindSafe(|| caller_of_generated_code(&cache, &function));
                assert!(panic::catch_unwind(call).is_err());
            }
            live[place] = Some(cache);
        }
    });
}
