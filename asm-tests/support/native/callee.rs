//! What machine code has to allow for when it calls the host.

use std::arch::asm;

/// Checks the stack's alignment, and spoils each register that a callee may.
pub(crate) fn act_as_callee() {
    let stack: u64;
    // SAFETY: only registers that the C convention gives up are written.
    unsafe {
        asm!(
            ".irp r, rcx, rdx, rsi, rdi, r8, r9, r10, r11", "mov \\r, -1", ".endr",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "pcmpeqd xmm\\n, xmm\\n", ".endr",
            "mov rax, rsp",
            out("rax") stack,
            clobber_abi("C"),
        );
        if is_x86_feature_detected!("avx") {
            asm!("vzeroall", clobber_abi("C"));
        }
    }
    assert_eq!(stack % 16, 0, "the host was called on a misaligned stack");
}
