//! Keeping the registers that a call may change, other than the usual general ones.
//!
//! Plain moves do that in a tenth of the time of `xsave`. The x87 stack needs none, since the host leaves
//! it as it finds it.
//!
//! A load of all of `ymm0` marks the upper halves as in use, which slows SSE code down on Intel's CPUs.
//! So while those halves are zero, the first 16 vectors are moved as `xmm` registers.

use std::ops::Range;

use iced_x86::Register::{self, AL, EAX, K0, RSP, XMM0, YMM0, ZMM0};
use iced_x86::{Code, Instruction, MemoryOperand};

use super::operand::{at, x86};
use crate::native::asm::Assembler;
use crate::native::memory::ExtraRegisters;

/// Offsets from `rsp`. Vector `n` is at `64 * n`.
const MASKS: i64 = 64 * 32;
const APX: i64 = MASKS + 8 * 8;
const MXCSR: i64 = APX + 8 * 16;
const HAS_UPPER_HALVES: i64 = MXCSR + 4;

pub(super) const AREA_SIZE: i32 = HAS_UPPER_HALVES as i32 + 4;
pub(super) const AREA_ALIGNMENT: i32 = 64;

/// The instructions that store and load one sort of register, and the first of that sort.
#[derive(Clone, Copy)]
struct Moves(Code, Code, Register);

const SSE: Moves = Moves(Code::Movaps_xmmm128_xmm, Code::Movaps_xmm_xmmm128, XMM0);
const XMM: Moves = Moves(Code::VEX_Vmovaps_xmmm128_xmm, Code::VEX_Vmovaps_xmm_xmmm128, XMM0);
const YMM: Moves = Moves(Code::VEX_Vmovaps_ymmm256_ymm, Code::VEX_Vmovaps_ymm_ymmm256, YMM0);
const ZMM: Moves =
    Moves(Code::EVEX_Vmovaps_zmmm512_k1z_zmm, Code::EVEX_Vmovaps_zmm_k1z_zmmm512, ZMM0);
const MASK16: Moves = Moves(Code::VEX_Kmovw_m16_kr, Code::VEX_Kmovw_kr_km16, K0);
const MASK64: Moves = Moves(Code::VEX_Kmovq_m64_kr, Code::VEX_Kmovq_kr_km64, K0);

/// Saves or restores, by the same steps.
struct Mover<'a> {
    asm: &'a mut Assembler,
    cpu: ExtraRegisters,
    is_saving: bool,
}

/// It changes `rax`, and then the vectors and masks.
///
/// ```text
///         stmxcsr [rsp + MXCSR]
///         <store zmm16 to zmm31, the masks, and r16 to r31>
///         <or zmm0 to zmm15 together>
///         setnz   [rsp + HAS_UPPER_HALVES]  ; for all but the low 128 bits
///         jnz     wide
///         <store xmm0 to xmm15>
///         jmp     done
/// wide:   <store zmm0 to zmm15>
/// ```
pub(super) fn save(asm: &mut Assembler, cpu: ExtraRegisters) {
    let mut mover = Mover { asm, cpu, is_saving: true };
    mover.others();
    if cpu.has_avx512 {
        mover.test_upper_halves_of_zmm();
    } else if cpu.has_avx {
        mover.test_upper_halves_of_ymm();
    }
    mover.first_vectors();
}

pub(super) fn restore(asm: &mut Assembler, cpu: ExtraRegisters) {
    let mut mover = Mover { asm, cpu, is_saving: false };
    mover.others();
    if cpu.has_avx {
        mover.asm.emit(x86!(Cmp_rm8_imm8, at(RSP, HAS_UPPER_HALVES), 0));
    }
    mover.first_vectors();
}

impl Mover<'_> {
    fn one(&mut self, Moves(store, load, first): Moves, number: u32, place: MemoryOperand) {
        self.asm.emit(match self.is_saving {
            true => Instruction::with2(store, place, first + number),
            false => Instruction::with2(load, first + number, place),
        });
    }

    fn vectors(&mut self, moves: Moves, numbers: Range<u32>) {
        numbers.for_each(|number| self.one(moves, number, at(RSP, 64 * i64::from(number))));
    }

    /// All but the first 16 vectors.
    fn others(&mut self) {
        let control = if self.is_saving { Code::Stmxcsr_m32 } else { Code::Ldmxcsr_m32 };
        self.asm.emit(Instruction::with1(control, at(RSP, MXCSR)));
        if self.cpu.has_avx512 {
            self.vectors(ZMM, 16..32);
            let masks = if self.cpu.has_wide_masks { MASK64 } else { MASK16 };
            for number in 0..8 {
                self.one(masks, number, at(RSP, MASKS + 8 * i64::from(number)));
            }
        }
        if self.cpu.has_apx {
            (0..16).for_each(|number| self.asm.bytes(&apx_move(number, self.is_saving)));
        }
    }

    /// With AVX, the zero flag says that their upper halves are all zero.
    fn first_vectors(&mut self) {
        if !self.cpu.has_avx {
            return self.vectors(SSE, 0..16);
        }
        // The test has taken `ymm15` for its own use, and has stored it.
        let count = if self.is_saving && !self.cpu.has_avx512 { 15 } else { 16 };
        let (wide, done) = (self.asm.label(), self.asm.label());
        self.asm.branch(Code::Jne_rel32_64, wide);
        self.vectors(XMM, 0..count);
        self.asm.branch(Code::Jmp_rel32_64, done);
        self.asm.bind(wide);
        self.vectors(if self.cpu.has_avx512 { ZMM } else { YMM }, 0..count);
        self.asm.bind(done);
    }

    fn test_upper_halves_of_zmm(&mut self) {
        const ANY_OF_THREE: u32 = 0xfe;
        const OR: Code = Code::EVEX_Vporq_zmm_k1z_zmm_zmmm512b64;
        const COMBINE: Code = Code::EVEX_Vpternlogq_zmm_k1z_zmm_zmmm512b64_imm8;
        let sum = ZMM0 + 16u32;
        self.asm.emit(Instruction::with3(OR, sum, ZMM0, ZMM0 + 1u32));
        for even in (2..16u32).step_by(2).map(|number| ZMM0 + number) {
            self.asm.emit(Instruction::with4(COMBINE, sum, even, even + 1u32, ANY_OF_THREE));
        }
        self.asm.emit(Instruction::with3(Code::EVEX_Vptestmq_kr_k1_zmm_zmmm512b64, K0, sum, sum));
        self.asm.emit(x86!(VEX_Kmovw_r32_kr, EAX, K0));
        // One bit for each 64, of which the first two are an `xmm` register's.
        self.asm.emit(x86!(Test_AL_imm8, AL, 0xfc));
        self.asm.emit(x86!(Setne_rm8, at(RSP, HAS_UPPER_HALVES)));
    }

    fn test_upper_halves_of_ymm(&mut self) {
        let (sum, upper) = (YMM0 + 15u32, XMM0 + 15u32);
        self.vectors(YMM, 15..16);
        for ymm in (0..15u32).map(|number| YMM0 + number) {
            self.asm.emit(Instruction::with3(Code::VEX_Vorps_ymm_ymm_ymmm256, sum, sum, ymm));
        }
        self.asm.emit(Instruction::with3(Code::VEX_Vextractf128_xmmm128_ymm_imm8, upper, sum, 1));
        self.asm.emit(x86!(VEX_Vptest_xmm_xmmm128, upper, upper));
        self.asm.emit(x86!(Setne_rm8, at(RSP, HAS_UPPER_HALVES)));
    }
}

/// A `mov` between `r16 + number` and its place. iced does not know APX, whose prefix is `D5` and a byte of
/// the operand's size and the register's high bits.
fn apx_move(number: u8, is_store: bool) -> [u8; 9] {
    let (prefix, opcode) = (0x48 | number >> 3 << 2, if is_store { 0x89 } else { 0x8b });
    let [low, high] = (APX as u16 + 8 * u16::from(number)).to_le_bytes();
    [0xd5, prefix, opcode, 0x84 | (number & 7) << 3, 0x24, low, high, 0, 0]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apx_moves_are_as_llvm_assembles_them() {
        assert_eq!(apx_move(0, true), [0xd5, 0x48, 0x89, 0x84, 0x24, 0x40, 8, 0, 0]);
        assert_eq!(apx_move(9, true), [0xd5, 0x4c, 0x89, 0x8c, 0x24, 0x88, 8, 0, 0]);
        assert_eq!(apx_move(15, false), [0xd5, 0x4c, 0x8b, 0xbc, 0x24, 0xb8, 8, 0, 0]);
    }
}
