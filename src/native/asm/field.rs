//! Typed handles to the patchable parts of instructions.

use std::marker::PhantomData;
use std::ops::Range;

use crate::slab::Serial;

/// A 32-bit immediate. It takes any value that the instruction then acts on unchanged: an `i32`,
/// or also a `u32` where the instruction does not sign-extend it.
#[derive(Clone, Copy, Debug)]
pub enum Imm32 {}

/// A 64-bit immediate.
#[derive(Clone, Copy, Debug)]
pub enum Imm64 {}

/// The 32-bit displacement of a memory operand. It takes any `i32`.
#[derive(Clone, Copy, Debug)]
pub enum Disp32 {}

/// The 8-bit displacement of a memory operand, which only sites use.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Disp8 {}

/// The target of a branch, or a rip-relative operand. It takes an address within 2 GiB.
#[derive(Clone, Copy, Debug)]
pub enum Rel32 {}

/// [`Imm32`], [`Imm64`], [`Disp32`] or [`Rel32`].
pub trait FieldType: sealed::Sealed {
    /// What a patch of this field takes. It is checked against the field's range.
    type Value: Copy;

    #[doc(hidden)]
    fn widen(value: Self::Value) -> u64;
}

pub(super) mod sealed {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub enum Operand {
        Imm32,
        Imm64,
        Disp8,
        Disp32,
        Rel32,
    }

    pub trait Sealed {
        #[doc(hidden)]
        const OPERAND: Operand;
        #[doc(hidden)]
        const NAME: &'static str;
    }
}

macro_rules! field_type {
    ($type:ident, $value:ty, $name:literal) => {
        impl sealed::Sealed for $type {
            const OPERAND: sealed::Operand = sealed::Operand::$type;
            const NAME: &'static str = $name;
        }

        impl FieldType for $type {
            type Value = $value;

            fn widen(value: $value) -> u64 {
                value as u64
            }
        }
    };
}

field_type!(Imm32, i64, "imm32");
field_type!(Imm64, u64, "imm64");
field_type!(Disp8, i8, "disp8");
field_type!(Disp32, i64, "disp32");
field_type!(Rel32, usize, "rel32");

/// A patchable part of an instruction. Its width never changes.
#[derive(Clone, Copy, Debug)]
pub struct Field<T: FieldType> {
    /// Which assembler made it, so that it cannot patch other code.
    pub(crate) assembler: Serial,
    pub(crate) index: usize,
    pub(super) field_type: PhantomData<T>,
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

impl Encoding {
    #[inline]
    pub(super) fn width(self) -> usize {
        match self {
            Self::Signed8 => 1,
            Self::Signed32 | Self::Any32 | Self::Relative32 => 4,
            Self::Any64 => 8,
        }
    }
}

/// Where a field and its instruction lie, as offsets into their code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) offset: usize,
    pub(crate) encoding: Encoding,
    pub(crate) instruction: Range<usize>,
}

impl Span {
    #[inline]
    pub(crate) fn width(&self) -> usize {
        self.encoding.width()
    }

    pub(crate) fn bytes(&self) -> Range<usize> {
        self.offset..self.offset + self.width()
    }

    /// The field's bits for `value` in code that starts at `base`, if it fits.
    #[inline]
    pub(crate) fn encode(&self, base: usize, value: u64) -> Option<u64> {
        let signed: Option<u32> = i32::try_from(value as i64).ok().map(|bits| bits as u32);
        match self.encoding {
            Encoding::Signed8 => i8::try_from(value as i64).ok().map(|bits| (bits as u8).into()),
            Encoding::Signed32 => signed.map(u64::from),
            Encoding::Any32 => signed.or(u32::try_from(value).ok()).map(u64::from),
            Encoding::Any64 => Some(value),
            Encoding::Relative32 => {
                rel32(base + self.instruction.end, value as usize).map(|bits| (bits as u32).into())
            }
        }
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
