//! The miss code that all the sites of a template share.

use iced_x86::MemoryOperand;
use iced_x86::Register::{self, RAX, RBP, RSP};

use super::abi::{ARGUMENTS, RESULT, RegisterSet, SAVED, SECOND_RESULT, STACK_ALIGNMENT};
use super::operand::{at, low32, untracked, x86};
use super::{Entry, Form, saved_position, vectors};
use crate::case::Layout;
use crate::native::asm::{self, Assembler};
use crate::native::memory::ExtraRegisters;

/// The bytes below `rbp`, which is the last of the saved registers. The convention is before the first.
const FRAME: i64 = 8 * SAVED.len() as i64;

/// What a template needs of its cache.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handler {
    /// The address of `from_thunk` in `api/native/functions.rs`, which this folder may not import. A thunk
    /// calls `function(cache, saved registers, receiver, key, value, site)`, and gets a word and a callee.
    pub(crate) function: usize,
    pub(crate) cache: usize,
    pub(crate) layout: Layout,
    pub(crate) is_shared: bool,
    pub(crate) may_add: bool,
    pub(crate) has_write_barrier: bool,
}

/// What a thunk leaves in its frame, to say how to read that.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(8))]
pub(crate) struct Convention {
    pub(crate) saved: RegisterSet,
    /// The thunk was entered from a routine, and so returns to the site's end.
    pub(crate) is_routed: bool,
    /// The site's kind, by its number.
    pub(crate) kind: u8,
    /// The position of `s1` among the saved registers.
    pub(crate) s1: u8,
}

impl Convention {
    fn to_bits(self) -> u64 {
        let [low, high] = self.saved.0.to_le_bytes();
        u64::from_le_bytes([low, high, self.is_routed.into(), self.kind, self.s1, 0, 0, 0])
    }
}

/// Saves the registers that `form` needs, calls the handler on an aligned stack, and restores them,
/// as the host has left them.
///
/// ```text
///     endbr64
///     push   rbp
///     mov    rbp, rsp
///     sub    rsp, <size>
///     mov    [rbp - 112], rax  ; and so on, up to r15
///     and    rsp, -16          ; or -64, if vectors are kept
///     <save vectors>           ; only then
///     vzeroupper               ; if there is AVX
///     cld
///     mov    [rbp - 120], <convention>
///     <load the arguments>
///     notrack call handler
///     <put its answer among the saved registers>
///     <restore vectors>
///     mov    rax, [rbp - 112]  ; and so on
///     leave
///     ret                      ; or `jmp s1`, to the target of a call
/// ```
pub(crate) fn thunk(form: &Form, handler: Handler, is_routed: bool) -> Assembler {
    let (mut asm, cpu) = (Assembler::new(), ExtraRegisters::detect());
    let slots = |set: RegisterSet| {
        set.iter().filter(|&it| it != RBP).filter_map(|register| Some((register, slot(register)?)))
    };
    asm.emit(x86!(Endbr64));
    asm.emit(x86!(Push_r64, RBP));
    asm.emit(x86!(Mov_r64_rm64, RBP, RSP));
    let size = FRAME as i32 + if form.saves_vectors { vectors::AREA_SIZE } else { 0 };
    asm.emit(x86!(Sub_rm64_imm32, RSP, size));
    for (register, slot) in slots(form.saved()) {
        asm.emit(x86!(Mov_rm64_r64, slot, register));
    }
    let alignment = if form.saves_vectors { vectors::AREA_ALIGNMENT } else { STACK_ALIGNMENT };
    asm.emit(x86!(And_rm64_imm8, RSP, -alignment));
    if form.saves_vectors {
        vectors::save(&mut asm, cpu);
    }
    // The handler is SSE code, which is slow while the upper halves of vectors are in use.
    if cpu.has_avx {
        asm.emit(x86!(VEX_Vzeroupper));
    }
    // With the direction flag set, its string instructions would run backwards.
    asm.emit(x86!(Cld));

    call_handler(&mut asm, form, handler, is_routed);

    if form.saves_vectors {
        vectors::restore(&mut asm, cpu);
    }
    for (register, slot) in slots(form.restored()) {
        asm.emit(x86!(Mov_r64_rm64, register, slot));
    }
    asm.emit(x86!(Leaveq));
    if form.calls_out() {
        asm.emit(untracked(x86!(Jmp_rm64, form.scratch[1])));
    } else {
        asm.emit(x86!(Retnq));
    }
    asm
}

/// In place of a site's position, when a store that has hit asks for the host's write barrier.
pub(crate) const BARRIER_CALL: u32 = u32::MAX - 1;

/// Gives a store that has no write barrier of its own one that has `thunk` call the host's.
///
/// ```text
///     mov  s0, BARRIER_CALL
///     mov  s1, <thunk>
///     notrack call s1
/// ```
pub(crate) fn with_barrier(form: Form, handler: Handler, thunk: usize) -> Result<Form, asm::Error> {
    if !handler.has_write_barrier || !form.kind.is_store() || form.barrier.is_some() {
        return Ok(form);
    }
    let (mut asm, [s0, s1]) = (Assembler::new(), form.scratch);
    asm.emit(x86!(Mov_r32_imm32, low32(s0), BARRIER_CALL));
    asm.emit(x86!(Mov_r64_imm64, s1, thunk as u64));
    asm.emit(untracked(x86!(Call_rm64, s1)));
    Ok(form.write_barrier(asm.finish()?.bytes))
}

fn slot(register: Register) -> Option<MemoryOperand> {
    Some(at(RBP, 8 * (saved_position(register)? as i64 + 1) - FRAME))
}

fn call_handler(asm: &mut Assembler, form: &Form, handler: Handler, is_routed: bool) {
    let ([cache, frame, receiver, key, value, site], [s0, s1]) = (ARGUMENTS, form.scratch);
    let s1_at = saved_position(s1).unwrap_or(0) as u8;
    let convention =
        Convention { saved: form.saved(), is_routed, kind: form.kind as u8, s1: s1_at };
    asm.emit(x86!(Mov_r64_imm64, RAX, convention.to_bits()));
    asm.emit(x86!(Mov_rm64_r64, at(RBP, -FRAME), RAX));
    asm.emit(x86!(Mov_r64_imm64, cache, handler.cache as u64));
    asm.emit(x86!(Lea_r64_m, frame, at(RBP, -FRAME)));
    for (argument, operand) in [(receiver, form.receiver), (key, form.key), (value, form.value)] {
        asm.emit(match slot(operand) {
            Some(slot) => x86!(Mov_r64_rm64, argument, slot),
            None => x86!(Xor_r32_rm32, low32(argument), low32(argument)),
        });
    }
    if form.calls_out() && !is_routed {
        asm.emit(x86!(Mov_r64_rm64, site, at(RBP, 8)));
        asm.emit(x86!(Mov_r32_rm32, low32(site), at(site, Entry::NUMBER)));
    } else if let Some(number) = slot(s0) {
        asm.emit(x86!(Mov_r64_rm64, site, number));
    }
    asm.emit(x86!(Mov_r64_imm64, RAX, handler.function as u64));
    // A Rust function has no `endbr64`.
    asm.emit(untracked(x86!(Call_rm64, RAX)));
    let takers =
        if form.kind.is_call() { [s1, form.result] } else { [form.result, Register::None] };
    for (taker, answer) in takers.into_iter().zip([RESULT, SECOND_RESULT]) {
        slot(taker).inspect(|&slot| asm.emit(x86!(Mov_rm64_r64, slot, answer)));
    }
}
