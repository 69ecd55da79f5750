//! The host runs with the processor as compiled code expects it, however the site found it.

use std::arch::asm;
use std::hint::black_box;

use icpatch::Register::{RAX, RDI, YMM15};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Decoder, Instruction};
use icpatch::{Action, Cache, Form, Name, Options};
use icpatch::{Exclusive, InlineCell, Kind, Position, Register, Shared, Sites, Strategy, trace};
use test_support::child::alone;
use test_support::number_vm::{NARROW, Site, Vm};
use test_support::{Probe, TestMode, Way};

/// What `probe` finds in a miss that follows `before`, with vectors kept and without.
fn seen_after(before: Instruction, probe: fn() -> u64) -> [u64; 2] {
    let cache = Probe::open(Action::Uncacheable("probe"), move |_| probe());
    [Form::load(RDI, RAX), Form::load(RDI, RAX).clobbers_vectors()].map(|form| {
        let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
        asm.emit(before);
        sites.emit(&mut asm, &cache.template(form).unwrap(), Name(1), Position::default());
        asm.emit(Instruction::with(Code::Cld));
        asm.emit(Instruction::with(Code::Retnq));
        let function = cache.install(asm.finish().unwrap(), sites).unwrap();
        // SAFETY: the code has this type.
        (unsafe { function.as_fn::<extern "C" fn(&u64) -> u64>() })(&7)
    })
}

#[test]
fn the_direction_flag_is_clear() {
    let direction = || {
        let flags: u64;
        // SAFETY: this only reads the flags.
        unsafe { asm!("pushfq", "pop {}", out(reg) flags) };
        flags >> 10 & 1
    };
    assert_eq!(seen_after(Instruction::with(Code::Std), direction), [0; 2]);
}

#[test]
fn the_upper_halves_of_vectors_are_clear() {
    if !is_x86_feature_detected!("avx2") {
        return eprintln!("NOT TESTED: this test needs AVX2");
    }
    let upper_half = || {
        let bits: u64;
        // SAFETY: there is AVX2.
        unsafe {
            asm!("vextracti128 xmm0, ymm15, 1", "vmovq {}, xmm0", out(reg) bits, out("xmm0") _)
        };
        bits
    };
    let ones = Instruction::with3(Code::VEX_Vpcmpeqb_ymm_ymm_ymmm256, YMM15, YMM15, YMM15).unwrap();
    assert_eq!(seen_after(ones, upper_half), [0; 2]);
}

/// How far below the stack pointer `body` writes.
#[inline(never)]
fn stack_used(body: &dyn Fn() -> u64) -> (u64, usize) {
    const WORDS: usize = 16 << 10;
    const PAINT: u64 = 0x7061_696e_7465_6421;
    let (bottom, unused): (*const u64, usize);
    // SAFETY: a test's thread has this much stack, and a block may use what is below the pointer.
    unsafe {
        asm!("lea rdi, [rsp - {}]", "mov rdx, rdi", "rep stosq", const 8 * WORDS,
            out("rdx") bottom, in("rax") PAINT, inout("rcx") WORDS => _, out("rdi") _);
    }
    let result = body();
    // SAFETY: it reads the same words.
    unsafe {
        asm!("repe scasq", in("rax") PAINT, inout("rcx") WORDS => _, inout("rdi") bottom => unused);
    }
    (result, 8 * WORDS - (unused - bottom as usize))
}

/// The most that any miss takes, on a site's way to being megamorphic.
fn deepest_miss<M: TestMode>(way: Way, mut options: Options, logs: bool) -> usize {
    if logs {
        options = options.sink(trace::Text::new(std::io::sink()));
        options = options.sink(trace::JsonLines::new(std::io::sink()));
    }
    let cache = Vm::open::<M>(NARROW, options);
    let (_thread, site, mut deepest) = (M::register(&cache), Site::new(&cache, way, Some(1)), 0);
    for map in 1..8 {
        site.check_within(&cache, [map, 1], |load| {
            let (result, used) = stack_used(load);
            deepest = deepest.max(used);
            result
        });
    }
    deepest
}

/// It is alone, so that no other test has built iced's tables for it. `.ci/run` also runs it with iced
/// unoptimised, as it is in a user's debug build.
#[test]
fn a_miss_takes_no_more_stack_than_the_manual_says() {
    let limit = if cfg!(debug_assertions) { 48 << 10 } else { 16 << 10 };
    alone(|| {
        for logs in [false, true] {
            let used = [
                deepest_miss::<Exclusive>(Way::Code, Options::new(), logs),
                deepest_miss::<Exclusive>(Way::Code, Options::new().own_stubs(0), logs),
                deepest_miss::<Exclusive>(
                    Way::Code,
                    Options::new().strategy(Strategy::Protect),
                    logs,
                ),
                deepest_miss::<Shared>(Way::Code, Options::new(), logs),
                deepest_miss::<Exclusive>(Way::Cell, Options::new(), logs),
                deepest_miss::<Shared>(Way::Cell, Options::new(), logs),
            ];
            eprintln!("with logs {logs}: {used:?} bytes");
            assert!(used.iter().all(|used| (1 << 10..limit).contains(used)), "{used:?}");
        }
    });
}

#[test]
fn accesses_through_cells_take_little_of_an_interpreters_frame() {
    /// Gives an address in the deepest frame.
    #[inline(never)]
    fn interpret(cache: &Cache<Vm>, cells: &[InlineCell], depth: usize) -> usize {
        let (at, word) = (|number: usize| cache.at(&cells[number], || Name(1)), black_box(1));
        // SAFETY: the word is no object, which the host allows for.
        unsafe {
            black_box([at(0).load(word), at(1).store(word, 2), at(2).keyed_load(word, 2)]);
            black_box([
                at(3).keyed_store(word, 2, 2),
                at(4).address(word),
                at(5).load_method(word),
            ]);
        }
        black_box(if depth == 0 {
            &raw const word as usize
        } else {
            interpret(cache, cells, depth - 1)
        })
    }
    let cache = Vm::open::<Exclusive>(NARROW, Options::new());
    let cells = cache.cell_table(6);
    let frame = interpret(&cache, &cells, 0) - interpret(&cache, &cells, 1);
    eprintln!("{frame} bytes");
    assert!(frame < 2048, "{frame} bytes");
}

#[test]
fn no_indirect_call_needs_a_landing_pad() {
    let rig = test_support::dialect_vm::Rig::new(test_support::dialect_vm::V8);
    let template = rig.template(Form::callable(Kind::Store)).unwrap();
    let function = rig.callable(&template, Name(1), "f", Position::default()).unwrap();
    let indirect_call = |address: usize| {
        // SAFETY: the cache's code is readable, and is followed by more of its memory.
        let code = unsafe { std::slice::from_raw_parts(address as *const u8, 2048) };
        let all: Vec<Instruction> = Decoder::new(64, code, 0).into_iter().collect();
        let at = all.iter().position(|it| it.code() == Code::Call_rm64).unwrap();
        assert_eq!(all[at].segment_prefix(), Register::DS, "it lacks `notrack`");
        all[at - 1].immediate64() as usize
    };
    // The site calls the thunk for the host's barrier, and the thunk calls its handler.
    indirect_call(indirect_call(function.address()));
}
