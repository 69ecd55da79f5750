//! A miss of the default form keeps every vector, mask and x87 register, on each sort of processor.

use std::arch::asm;

use icpatch::Register::{RAX, RDI};
use icpatch::{Action, Form, Name, Position};
use test_support::Probe;
use test_support::child::alone_under;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
struct Registers {
    vectors: [[u64; 8]; 32],
    masks: [u64; 8],
    x87: u64,
    mxcsr: u32,
}

/// How many vectors there are, and how many words each has.
fn vectors() -> (usize, usize) {
    match (is_x86_feature_detected!("avx512bw"), is_x86_feature_detected!("avx")) {
        (true, _) => (32, 8),
        (_, true) => (16, 4),
        _ => (16, 2),
    }
}

/// Runs `$middle` between loading the registers from `r12` and storing them there.
macro_rules! around {
    ($registers:expr, $middle:literal, $rax:expr, $rdi:expr) => {
        match vectors() {
            (32, _) => around!($registers, $middle, $rax, $rdi, "vmovups", "zmm", 32, 8),
            (_, 4) => around!($registers, $middle, $rax, $rdi, "vmovups", "ymm", 16, 0),
            _ => around!($registers, $middle, $rax, $rdi, "movups", "xmm", 16, 0),
        }
    };
    ($registers:expr, $middle:literal, $rax:expr, $rdi:expr, $move:literal, $vector:literal, $vectors:literal, $masks:literal) => {
        asm!(
            ".macro each count, text:vararg",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            ".if \\n < \\count", "\\text", ".endif", ".endr", ".endm",
            concat!("each ", $vectors, ", ", $move, " ", $vector, "\\n, [r12 + 64 * \\n]"),
            concat!("each ", $masks, ", kmovq k\\n, [r12 + 2048 + 8 * \\n]"),
            "fild qword ptr [r12 + 2112]", "ldmxcsr [r12 + 2120]",
            $middle,
            concat!("each ", $vectors, ", ", $move, " [r12 + 64 * \\n], ", $vector, "\\n"),
            concat!("each ", $masks, ", kmovq [r12 + 2048 + 8 * \\n], k\\n"),
            "fistp qword ptr [r12 + 2112]", "stmxcsr [r12 + 2120]",
            ".purgem each",
            in("r12") $registers, in("rax") $rax, in("rdi") $rdi, clobber_abi("C"),
        )
    };
}

fn registers_are_kept() {
    const NO_EXCEPTIONS: u32 = 0x1f80;
    let spoil = |_: &_| {
        let (vectors, masks) = ([[!0; 8]; 32], [!0; 8]);
        let mut spoilt = Registers { vectors, masks, x87: 5, mxcsr: NO_EXCEPTIONS | 0x3f };
        // SAFETY: a callee may change these registers.
        unsafe { around!(&raw mut spoilt, "", 0, 0) };
        0
    };
    let cache = Probe::open(Action::Uncacheable("probe"), spoil);
    let template = cache.template(Form::load(RDI, RAX)).unwrap();
    let function = cache.callable(&template, Name(1), "f", Position::default()).unwrap();

    // Upper halves that are all in use, all zero, and zero but for one word.
    let (count, words) = vectors();
    let single = (0..16).flat_map(|vector| (2..words).map(move |word| Some((vector, word))));
    for (are_all_used, used) in single.map(|it| (false, it)).chain([(true, None), (false, None)]) {
        let word = |vector: usize, word: usize| {
            let is_used = are_all_used || word < 2 || vector >= 16 || used == Some((vector, word));
            if is_used && vector < count { 1 + 8 * vector as u64 + word as u64 } else { 0 }
        };
        let before = Registers {
            vectors: std::array::from_fn(|vector| std::array::from_fn(|at| word(vector, at))),
            masks: std::array::from_fn(|at| 0x0123_4567_89ab_cdef << at),
            x87: 1234,
            mxcsr: NO_EXCEPTIONS,
        };
        let mut after = before;
        // SAFETY: the function takes an object, and changes no more than a C function may.
        unsafe { around!(&raw mut after, "call rax", function.address(), &7u64) };
        assert_eq!(after, before, "{used:?}");
    }
}

#[test]
fn on_this_processor() {
    registers_are_kept();
}

#[test]
#[ignore = "needs qemu-x86_64"]
fn with_avx_alone() {
    alone_under(&["qemu-x86_64", "-cpu", "max,-avx2"], || {
        assert_eq!(vectors(), (16, 4));
        registers_are_kept();
    });
}

#[test]
#[ignore = "needs qemu-x86_64"]
fn with_sse_alone() {
    alone_under(&["qemu-x86_64", "-cpu", "Nehalem"], || {
        assert_eq!(vectors(), (16, 2));
        registers_are_kept();
    });
}
