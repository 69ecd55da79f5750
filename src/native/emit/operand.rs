//! Registers and memory operands.

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use crate::case::Width;
use crate::native::asm::{Assembler, Built, Label};

/// An instruction, from the name of its [`Code`] and its operands.
macro_rules! x86 {
    ($code:ident) => {
        iced_x86::Instruction::with(iced_x86::Code::$code)
    };
    ($code:ident, $a:expr) => {
        iced_x86::Instruction::with1(iced_x86::Code::$code, $a)
    };
    ($code:ident, $a:expr, $b:expr) => {
        iced_x86::Instruction::with2(iced_x86::Code::$code, $a, $b)
    };
}
pub(super) use x86;

/// `[base + displacement]`, in the shortest encoding.
pub(super) fn at(base: Register, displacement: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ_size(base, displacement, u32::from(displacement != 0))
}

/// `[base + index * scale + offset]`, in the shortest encoding.
pub(super) fn indexed(base: Register, index: Register, scale: u32, offset: i64) -> MemoryOperand {
    MemoryOperand { index, scale, ..at(base, offset) }
}

/// Loads an unsigned integer.
pub(super) fn load(into: Register, from: MemoryOperand, width: Width) -> Built {
    match width {
        Width::Bits32 => x86!(Mov_r32_rm32, low32(into), from),
        Width::Bits64 => x86!(Mov_r64_rm64, into, from),
    }
}

pub(super) fn low32(register: Register) -> Register {
    Register::EAX + (register as u32 - Register::RAX as u32)
}

pub(super) fn low16(register: Register) -> Register {
    Register::AX + (register as u32 - Register::RAX as u32)
}

pub(super) fn low8(register: Register) -> Register {
    let number: u32 = register as u32 - Register::RAX as u32;
    if number < 4 { Register::AL + number } else { Register::SPL + (number - 4) }
}

/// The start of an object: a register, and what to add to it.
#[derive(Clone, Copy)]
pub(super) struct Base {
    pub(super) register: Register,
    pub(super) bias: i64,
}

impl Base {
    pub(super) fn plain(register: Register) -> Self {
        Self { register, bias: 0 }
    }

    pub(super) fn at(self, offset: impl Into<i64>) -> MemoryOperand {
        at(self.register, self.bias + offset.into())
    }
}

/// `notrack` spares the target an `endbr64`. Targets come only from the cache's own code and records.
pub(super) fn untracked(branch: Built) -> Built {
    branch.map(|mut branch| {
        branch.set_segment_prefix(Register::DS);
        branch
    })
}

/// Jumps to, or calls, the address in `word`.
pub(super) fn branch_through(asm: &mut Assembler, branch: Code, word: Label) {
    asm.emit_to(untracked(Instruction::with1(branch, at(Register::RIP, 0))), word);
}
