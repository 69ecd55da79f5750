//! The miss code that all the sites of a template share.

use iced_x86::Register::{self, EAX, EDX, RAX, RBP, RCX, RDX, RSP};
use iced_x86::{Code, Instruction};

use super::abi::{ARGUMENTS, SAVED, STACK_ALIGNMENT};
use super::operand::{at, untracked};
use crate::asm::Assembler;
use crate::memory::VectorState;

const XSAVE_HEADER: std::ops::Range<i64> = 512..576;

/// Saves the registers, calls `handler(cache, form, saved registers)` on an aligned stack, and
/// restores them, as the handler has left them.
///
/// ```text
///     endbr64
///     push   rbp
///     mov    rbp, rsp
///     push   r15 ... rax
///     mov    rcx, rsp
///     sub    rsp, <size>       ; these three only if vectors are kept
///     and    rsp, -64
///     xsavec [rsp]
///     vzeroupper               ; if there is AVX
///     cld
///     call   handler
///     xrstor [rsp]
///     lea    rsp, [rbp - 112]
///     pop    rax ... r15, rbp
///     ret                      ; or `jmp <onward>`, to the target of a call
/// ```
pub(crate) fn thunk(
    handler: usize,
    cache: usize,
    form: usize,
    vectors: Option<VectorState>,
    onward: Option<Register>,
) -> Assembler {
    let mut asm = Assembler::new();
    let others: &[Register] = &SAVED[..SAVED.len() - 1];
    asm.emit(Instruction::with(Code::Endbr64));
    asm.emit(Instruction::with1(Code::Push_r64, RBP));
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RBP, RSP));
    for &register in others.iter().rev() {
        asm.emit(Instruction::with1(Code::Push_r64, register));
    }
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RCX, RSP));
    if let Some(state) = vectors {
        asm.emit(Instruction::with2(Code::Sub_rm64_imm32, RSP, state.bytes as i32));
    }
    asm.emit(Instruction::with2(
        Code::And_rm64_imm8,
        RSP,
        if vectors.is_some() { -64 } else { -STACK_ALIGNMENT },
    ));
    if let Some(state) = vectors {
        save_vectors(&mut asm, state);
    }
    // The handler is SSE code, which is slow while the upper halves of vectors are in use.
    if is_x86_feature_detected!("avx") {
        asm.emit(Instruction::with(Code::VEX_Vzeroupper));
    }
    // With the direction flag set, its string instructions would run backwards.
    asm.emit(Instruction::with(Code::Cld));

    asm.emit(Instruction::with2(Code::Mov_r64_imm64, ARGUMENTS[0], cache as u64));
    asm.emit(Instruction::with2(Code::Mov_r64_imm64, ARGUMENTS[1], form as u64));
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, ARGUMENTS[2], RCX));
    asm.emit(Instruction::with2(Code::Mov_r64_imm64, RAX, handler as u64));
    asm.emit(Instruction::with1(Code::Call_rm64, RAX));

    if let Some(state) = vectors {
        let restore: Code =
            if state.components == 0 { Code::Fxrstor64_m512byte } else { Code::Xrstor64_mem };
        select_components(&mut asm, state);
        asm.emit(Instruction::with1(restore, at(RSP, 0)));
    }
    asm.emit(Instruction::with2(Code::Lea_r64_m, RSP, at(RBP, -8 * others.len() as i64)));
    for register in SAVED {
        asm.emit(Instruction::with1(Code::Pop_r64, register));
    }
    match onward {
        Some(target) => asm.emit(untracked(Instruction::with1(Code::Jmp_rm64, target))),
        None => asm.emit(Instruction::with(Code::Retnq)),
    }
    asm
}

fn save_vectors(asm: &mut Assembler, state: VectorState) {
    if state.components == 0 {
        return asm.emit(Instruction::with1(Code::Fxsave64_m512byte, at(RSP, 0)));
    }
    select_components(asm, state);
    // `xrstor` faults unless the parts of the header that saving leaves alone are zero.
    for offset in XSAVE_HEADER.step_by(8) {
        asm.emit(Instruction::with2(Code::Mov_rm64_r64, at(RSP, offset), RDX));
    }
    let save: Code = if state.has_xsavec { Code::Xsavec64_mem } else { Code::Xsave64_mem };
    asm.emit(Instruction::with1(save, at(RSP, 0)));
}

fn select_components(asm: &mut Assembler, state: VectorState) {
    asm.emit(Instruction::with2(Code::Mov_r32_imm32, EAX, state.components));
    asm.emit(Instruction::with2(Code::Xor_r32_rm32, EDX, EDX));
}
