//! Finished code that has no address yet.

use iced_x86::{Decoder, DecoderOptions};

use super::{Error, Field, FieldType, Span, rel32};
use crate::slab::Serial;

/// A place in code, which may be used before it is bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub(super) assembler: Serial,
    pub(super) index: usize,
}

/// A relative operand that waits for its label, or for the code's address.
#[derive(Clone, Copy, Debug)]
pub(super) struct Relocation {
    pub(super) offset: usize,
    pub(super) width: usize,
    pub(super) next_instruction: usize,
}

impl Relocation {
    pub(super) fn resolve(self, code: &mut [u8], base: usize, target: usize) -> Result<(), Error> {
        let unused_bits: usize = 32 - 8 * self.width;
        let (from, bits) = (base + self.next_instruction, 8 * self.width as u8);
        let distance: i32 = rel32(from, target)
            .filter(|&distance| distance << unused_bits >> unused_bits == distance)
            .ok_or(Error::OutOfReach { offset: self.offset, from, target, bits })?;
        code[self.offset..][..self.width].copy_from_slice(&distance.to_le_bytes()[..self.width]);
        Ok(())
    }
}

/// Finished code that has no address yet.
#[derive(Clone, Debug, Default)]
pub struct Assembled {
    pub(crate) assembler: Serial,
    pub(crate) bytes: Vec<u8>,
    pub(super) labels: Vec<Option<usize>>,
    /// The operands that name an absolute address.
    pub(super) external: Vec<(Relocation, usize)>,
    /// In the order of their offsets.
    pub(crate) fields: Vec<Span>,
    /// It may be 0, for none.
    pub(crate) alignment: usize,
}

impl Assembled {
    /// The code. Operands that name an absolute address are filled in when it is installed.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Where `label` is, from the start of the code.
    pub fn offset_of(&self, label: Label) -> Result<usize, Error> {
        if label.assembler != self.assembler {
            return Err(Error::Label("belongs to another assembler"));
        }
        self.labels[label.index].ok_or(Error::Label("is never bound"))
    }

    /// Makes the operand of type `T` patchable, in the instruction that another assembler has put at
    /// `offset`. It has to have its full width already. Name instructions in order, and each one once.
    pub fn patchable<T: FieldType>(&mut self, offset: usize) -> Result<Field<T>, Error> {
        if self.fields.last().is_some_and(|last| offset < last.instruction.end) {
            return Err(Error::OutOfOrder(offset));
        }
        let bytes: &[u8] = self.bytes.get(offset..).unwrap_or_default();
        let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
        let instruction = decoder.decode();
        let constants = decoder.get_constant_offsets(&instruction);
        let place = offset..offset.saturating_add(instruction.len());
        self.fields.push(Span::find(T::OPERAND, &instruction, constants, place)?);
        Ok(Field::last(self.assembler, &self.fields))
    }

    /// Fills in the absolute targets of `copy`, a copy of this code that is to run at `address`.
    pub(crate) fn relocate(&self, copy: &mut [u8], address: usize) -> Result<(), Error> {
        self.external.iter().try_for_each(|&(operand, to)| operand.resolve(copy, address, to))
    }
}

/// Position-independent code from another assembler.
impl From<Vec<u8>> for Assembled {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

/// Position-independent code from another assembler.
impl From<&[u8]> for Assembled {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}
