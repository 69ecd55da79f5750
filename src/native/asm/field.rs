//! Typed handles to the patchable parts of instructions.

use std::marker::PhantomData;
use std::ops::Range;

use iced_x86::{Code, ConstantOffsets, Instruction, OpKind, Register};

use super::Error;
use crate::slab::Serial;

/// [`Imm32`], [`Imm64`], [`Disp32`] or [`Rel32`].
pub trait FieldType {
    /// What a patch of this field takes. It is checked against the field's range.
    type Value: Copy;

    /// Its type cannot be named outside this crate, so there are no other field types.
    #[doc(hidden)]
    const OPERAND: Operand;

    #[doc(hidden)]
    fn widen(value: Self::Value) -> u64;
}

macro_rules! field_types {
    ($($(#[$doc:meta])* $visibility:vis $type:ident($value:ty) = $name:literal;)*) => {
        #[derive(Clone, Copy)]
        pub enum Operand { $($type,)* }

        impl Operand {
            fn name(self) -> &'static str {
                match self { $(Self::$type => $name,)* }
            }
        }
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug)]
            $visibility enum $type {}

            impl FieldType for $type {
                type Value = $value;
                const OPERAND: Operand = Operand::$type;

                fn widen(value: $value) -> u64 {
                    value as u64
                }
            }
        )*
    };
}

field_types! {
    /// A 32-bit immediate. It takes any value that the instruction then acts on unchanged: an `i32`,
    /// or also a `u32` where the instruction does not sign-extend it.
    pub Imm32(i64) = "imm32";
    /// A 64-bit immediate.
    pub Imm64(u64) = "imm64";
    /// The 8-bit displacement of a memory operand, which only sites use.
    pub(crate) Disp8(i8) = "disp8";
    /// The 32-bit displacement of a memory operand. It takes any `i32`.
    pub Disp32(i64) = "disp32";
    /// The target of a branch, or a rip-relative operand. It takes an address within 2 GiB.
    pub Rel32(usize) = "rel32";
}

/// A patchable part of an instruction. Its width never changes.
#[derive(Clone, Copy, Debug)]
pub struct Field<T: FieldType> {
    /// Which assembler made it, so that it cannot patch other code.
    pub(crate) assembler: Serial,
    pub(crate) index: usize,
    /// Where its bytes are. Two copies of one `Assembled` can each give an index to a different field.
    pub(crate) offset: usize,
    field_type: PhantomData<T>,
}

impl<T: FieldType> Field<T> {
    /// The last of `fields`. There may be none, if its instruction has failed to assemble.
    pub(super) fn last(assembler: Serial, fields: &[Span]) -> Self {
        let offset: usize = fields.last().map_or(0, |span| span.offset);
        Self { assembler, index: fields.len().saturating_sub(1), offset, field_type: PhantomData }
    }
}

/// Each instruction that has a sign-extended imm8, and its form with an imm32.
#[rustfmt::skip]
const WITH_IMM32: [(Code, Code); 19] = {
    use Code::*;
    [
        (Add_rm32_imm8, Add_rm32_imm32), (Add_rm64_imm8, Add_rm64_imm32), (Or_rm32_imm8, Or_rm32_imm32),
        (Or_rm64_imm8, Or_rm64_imm32), (Adc_rm32_imm8, Adc_rm32_imm32), (Adc_rm64_imm8, Adc_rm64_imm32),
        (Sbb_rm32_imm8, Sbb_rm32_imm32), (Sbb_rm64_imm8, Sbb_rm64_imm32), (And_rm32_imm8, And_rm32_imm32),
        (And_rm64_imm8, And_rm64_imm32), (Sub_rm32_imm8, Sub_rm32_imm32), (Sub_rm64_imm8, Sub_rm64_imm32),
        (Xor_rm32_imm8, Xor_rm32_imm32), (Xor_rm64_imm8, Xor_rm64_imm32), (Cmp_rm32_imm8, Cmp_rm32_imm32),
        (Cmp_rm64_imm8, Cmp_rm64_imm32), (Imul_r32_rm32_imm8, Imul_r32_rm32_imm32),
        (Imul_r64_rm64_imm8, Imul_r64_rm64_imm32), (Pushq_imm8, Pushq_imm32),
    ]
};

/// Has `instruction` encode `operand` at its full width, if it can.
pub(super) fn widen(instruction: &mut Instruction, operand: Operand) {
    let is_narrow = instruction.memory_base().is_gpr32() || instruction.memory_index().is_gpr32();
    match operand {
        Operand::Disp8 => instruction.set_memory_displ_size(1),
        // iced calls a 32-bit displacement in a 64-bit address "8".
        Operand::Disp32 => instruction.set_memory_displ_size(if is_narrow { 4 } else { 8 }),
        Operand::Rel32 => instruction.as_near_branch(),
        Operand::Imm32 => {
            let Some(&(_, wider)) = WITH_IMM32.iter().find(|it| it.0 == instruction.code()) else {
                return;
            };
            let (last, value) = (instruction.op_count() - 1, instruction.immediate8to32());
            let extends: bool = instruction.op_kind(last) == OpKind::Immediate8to64;
            let kind = if extends { OpKind::Immediate32to64 } else { OpKind::Immediate32 };
            instruction.set_code(wider);
            instruction.set_op_kind(last, kind);
            instruction.set_immediate32(value as u32);
        }
        Operand::Imm64 => {}
    }
}

/// Which values a field takes, and how they become bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Signed8,
    Signed32,
    Any32,
    Any64,
    Relative32,
}

/// Where a field and its instruction lie, as offsets into their code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) offset: usize,
    pub(crate) encoding: Encoding,
    pub(crate) instruction: Range<usize>,
}

impl Span {
    /// Where `operand` is in an instruction that has been encoded at `place`.
    pub(super) fn find(
        operand: Operand,
        instruction: &Instruction,
        constants: ConstantOffsets,
        place: Range<usize>,
    ) -> Result<Self, Error> {
        let immediate = (constants.immediate_offset(), constants.immediate_size());
        let displacement = (constants.displacement_offset(), constants.displacement_size());
        let is_branch: bool = instruction.op0_kind() == OpKind::NearBranch64;
        let is_rip_relative: bool = instruction.memory_base() == Register::RIP;
        let extends: bool = instruction.op_kinds().any(|kind| kind == OpKind::Immediate32to64);
        let (at, encoding): (usize, Encoding) = match (operand, immediate, displacement) {
            (Operand::Imm32, (at, 4), _) if extends => (at, Encoding::Signed32),
            (Operand::Imm32, (at, 4), _) if !is_branch => (at, Encoding::Any32),
            (Operand::Imm64, (at, 8), _) => (at, Encoding::Any64),
            (Operand::Disp8, _, (at, 1)) => (at, Encoding::Signed8),
            (Operand::Disp32, _, (at, 4)) if !is_rip_relative => (at, Encoding::Signed32),
            (Operand::Rel32, (at, 4), _) if is_branch => (at, Encoding::Relative32),
            (Operand::Rel32, _, (at, 4)) if is_rip_relative => (at, Encoding::Relative32),
            _ => return Err(Error::NoSuchOperand { offset: place.start, wanted: operand.name() }),
        };
        Ok(Self { offset: place.start + at, encoding, instruction: place })
    }

    #[inline]
    pub(crate) fn width(&self) -> usize {
        match self.encoding {
            Encoding::Signed8 => 1,
            Encoding::Signed32 | Encoding::Any32 | Encoding::Relative32 => 4,
            Encoding::Any64 => 8,
        }
    }

    pub(crate) fn bytes(&self) -> Range<usize> {
        self.offset..self.offset + self.width()
    }

    /// The field's bits for `value` in code that starts at `base`, if it fits. Only the low
    /// [`width`](Self::width) bytes count.
    #[inline]
    pub(crate) fn encode(&self, base: usize, value: u64) -> Option<u64> {
        let bits: u64 = self.wrap(base, value as usize);
        let fits: bool = match self.encoding {
            Encoding::Signed8 => i8::try_from(bits as i64).is_ok(),
            Encoding::Signed32 | Encoding::Relative32 => i32::try_from(bits as i64).is_ok(),
            Encoding::Any32 => i32::try_from(bits as i64).is_ok() || u32::try_from(bits).is_ok(),
            Encoding::Any64 => true,
        };
        fits.then_some(bits)
    }

    /// As `encode`, for a value that is known to fit.
    #[inline]
    pub(crate) fn wrap(&self, base: usize, value: usize) -> u64 {
        let is_relative = self.encoding == Encoding::Relative32;
        value.wrapping_sub(if is_relative { base + self.instruction.end } else { 0 }) as u64
    }

    /// Puts `bits` into a copy of the code.
    #[inline]
    pub(crate) fn stamp(&self, code: &mut [u8], bits: u64) {
        match self.encoding {
            Encoding::Signed8 => code[self.offset] = bits as u8,
            Encoding::Any64 => code[self.offset..][..8].copy_from_slice(&bits.to_le_bytes()),
            _ => code[self.offset..][..4].copy_from_slice(&(bits as u32).to_le_bytes()),
        }
    }
}

/// The displacement from the end of an instruction to `target`, if 32 bits hold it.
#[inline]
pub(crate) fn rel32(next_instruction: usize, target: usize) -> Option<i32> {
    i32::try_from(target.wrapping_sub(next_instruction) as isize).ok()
}
