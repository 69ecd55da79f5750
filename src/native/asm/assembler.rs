//! Encodes instructions one at a time, so that no field is ever shrunk or moved.

use std::fmt;
use std::marker::PhantomData;

use iced_x86::{Code, Encoder, IcedError, Instruction, OpKind, Register};

use super::field::sealed::Operand;
use super::{Encoding, Error, Field, FieldType, LONGEST_INSTRUCTION, Rel32, Span, rel32};
use crate::slab::Serial;

/// An instruction, or the result of one of iced's constructors, which saves a `?` on every line.
pub trait IntoInstruction: sealed::Sealed {}

impl IntoInstruction for Instruction {}
impl IntoInstruction for Result<Instruction, IcedError> {}

mod sealed {
    use super::{IcedError, Instruction};

    pub trait Sealed {
        #[doc(hidden)]
        fn into_instruction(self) -> Result<Instruction, IcedError>;
    }

    impl Sealed for Instruction {
        fn into_instruction(self) -> Result<Instruction, IcedError> {
            Ok(self)
        }
    }

    impl Sealed for Result<Instruction, IcedError> {
        fn into_instruction(self) -> Self {
            self
        }
    }
}

/// A place in code, which may be used before it is bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    assembler: Serial,
    index: usize,
}

#[derive(Clone, Copy, Debug)]
enum Target {
    Label(Label),
    Address(usize),
}

/// A relative operand that waits for its label, or for the code's address.
#[derive(Clone, Copy, Debug)]
struct Relocation {
    offset: usize,
    width: usize,
    next_instruction: usize,
    target: Target,
}

/// Turns iced-x86 instructions into bytes, with any imm32, imm64, disp32 or rel32 patchable.
///
/// The first error is kept, and [`finish`](Self::finish) returns it. Branch targets and
/// rip-relative operands inside an instruction are absolute addresses, resolved when the code is
/// installed. [`CodeSpace`](crate::CodeSpace) has an example.
pub struct Assembler {
    assembler: Serial,
    encoder: Encoder,
    bytes: Vec<u8>,
    labels: Vec<Option<usize>>,
    relocations: Vec<Relocation>,
    fields: Vec<Span>,
    alignment: usize,
    atomic_fields: bool,
    error: Option<Error>,
}

impl Assembler {
    /// An assembler with no code in it.
    pub fn new() -> Self {
        Self {
            assembler: Serial::default(),
            encoder: Encoder::new(64),
            bytes: Vec::new(),
            labels: Vec::new(),
            relocations: Vec::new(),
            fields: Vec::new(),
            alignment: 1,
            atomic_fields: false,
            error: None,
        }
    }

    /// An assembler that pads with no-ops, so that each field lies in one aligned word (rule 6).
    pub(crate) fn with_atomic_fields() -> Self {
        Self { atomic_fields: true, alignment: 8, ..Self::new() }
    }

    /// The number of bytes so far.
    #[inline]
    pub fn offset(&self) -> usize {
        self.bytes.len()
    }

    /// A new, unbound label.
    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label { assembler: self.assembler, index: self.labels.len() - 1 }
    }

    /// Binds `label` to the next instruction.
    pub fn bind(&mut self, label: Label) {
        if label.assembler != self.assembler {
            self.fail(Error::Label("belongs to another assembler"));
        } else if self.labels[label.index].replace(self.bytes.len()).is_some() {
            self.fail(Error::Label("is bound twice"));
        }
    }

    /// Appends an instruction.
    pub fn emit(&mut self, instruction: impl IntoInstruction) {
        self.append(instruction.into_instruction(), None, None);
    }

    /// Appends an instruction whose branch target or rip-relative operand is `label`.
    pub fn emit_to(&mut self, instruction: impl IntoInstruction, label: Label) {
        self.append(instruction.into_instruction(), Some(label), None);
    }

    /// Appends a branch to `label`, such as `Code::Jne_rel32_64`.
    pub fn branch(&mut self, code: Code, label: Label) {
        self.emit_to(Instruction::with_branch(code, 0), label);
    }

    /// Appends an instruction, and makes its operand of type `T` patchable. A displacement is
    /// widened to 32 bits; for an immediate or a branch, choose the `Code` of that width.
    pub fn patchable<T: FieldType>(&mut self, instruction: impl IntoInstruction) -> Field<T> {
        self.field(instruction.into_instruction(), None)
    }

    /// Appends a patchable branch that starts out going to `label`.
    pub fn patchable_branch(&mut self, code: Code, label: Label) -> Field<Rel32> {
        self.field(Instruction::with_branch(code, 0), Some(label))
    }

    /// Appends bytes as they are.
    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Pads with no-ops to a multiple of `alignment`, a power of two up to 4,096.
    #[inline]
    pub fn align(&mut self, alignment: usize) {
        if !alignment.is_power_of_two() || alignment > 4096 {
            return self.fail(Error::Alignment(alignment));
        }
        self.alignment = self.alignment.max(alignment);
        let padding: usize = self.bytes.len().wrapping_neg() & (alignment - 1);
        pad_with_nops(&mut self.bytes, padding);
    }

    /// Appends `count` bytes that do nothing, in as few instructions as there can be.
    pub(crate) fn nops(&mut self, mut count: usize) {
        const OPERAND_SIZE: u8 = 0x66;
        while count > 0 {
            let length = count.min(LONGEST_INSTRUCTION);
            self.bytes.resize(self.offset() + length.saturating_sub(8), OPERAND_SIZE);
            self.bytes.extend_from_slice(nop(length.min(8)));
            count -= length;
        }
    }

    /// Resolves the labels.
    pub fn finish(mut self) -> Result<Assembled, Error> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let relocations: Vec<Relocation> = std::mem::take(&mut self.relocations);
        let mut code = Assembled {
            assembler: self.assembler,
            bytes: self.bytes,
            labels: self.labels,
            external: Vec::new(),
            fields: self.fields,
            alignment: self.alignment,
        };
        for relocation in relocations {
            match relocation.target {
                Target::Label(label) => {
                    let target: usize = code.offset_of(label)?;
                    relocation.resolve(&mut code.bytes, 0, target)?;
                }
                Target::Address(address) => code.external.push((relocation, address)),
            }
        }
        Ok(code)
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    fn field<T: FieldType>(
        &mut self,
        instruction: Result<Instruction, IcedError>,
        label: Option<Label>,
    ) -> Field<T> {
        let index: usize = self.fields.len();
        self.append(instruction, label, Some((T::OPERAND, T::NAME)));
        Field { assembler: self.assembler, index, field_type: PhantomData }
    }

    fn append(
        &mut self,
        instruction: Result<Instruction, IcedError>,
        label: Option<Label>,
        wanted: Option<(Operand, &'static str)>,
    ) {
        let offset: usize = self.offset();
        let result = instruction
            .map_err(|cause| Error::Encoding { offset, cause })
            .and_then(|instruction| self.encode(instruction, label, wanted));
        if let Err(error) = result {
            self.fail(error);
        }
    }

    fn encode(
        &mut self,
        mut instruction: Instruction,
        label: Option<Label>,
        wanted: Option<(Operand, &'static str)>,
    ) -> Result<(), Error> {
        let offset: usize = self.offset();
        let is_branch: bool = instruction.op0_kind() == OpKind::NearBranch64;
        let is_rip_relative: bool = instruction.memory_base() == Register::RIP;
        if matches!(wanted, Some((Operand::Disp32, _))) {
            // iced calls a 32-bit displacement in a 64-bit address "8".
            let narrow: bool =
                instruction.memory_base().is_gpr32() || instruction.memory_index().is_gpr32();
            instruction.set_memory_displ_size(if narrow { 4 } else { 8 });
        }
        if matches!(wanted, Some((Operand::Disp8, _))) {
            instruction.set_memory_displ_size(1);
        }
        // Encoding a relative operand as if at its own target keeps it in reach until it is
        // resolved.
        let address: u64 = if is_branch {
            instruction.near_branch64()
        } else {
            instruction.memory_displacement64()
        };
        self.encoder.set_buffer(std::mem::take(&mut self.bytes));
        let encoded: Result<usize, IcedError> = self.encoder.encode(&instruction, address);
        self.bytes = self.encoder.take_buffer();
        let length: usize = encoded.map_err(|cause| Error::Encoding { offset, cause })?;

        let constants = self.encoder.get_constant_offsets();
        let immediate = (constants.immediate_offset(), constants.immediate_size());
        let displacement = (constants.displacement_offset(), constants.displacement_size());
        let relative: Option<(usize, usize)> =
            is_branch.then_some(immediate).or(is_rip_relative.then_some(displacement));

        if let Some((operand, wanted)) = wanted {
            let extends: bool = instruction.op_kinds().any(|kind| kind == OpKind::Immediate32to64);
            let (at, encoding): (usize, Encoding) =
                match (operand, immediate, displacement, relative) {
                    (Operand::Imm32, (at, 4), ..) if extends => (at, Encoding::Signed32),
                    (Operand::Imm32, (at, 4), ..) if !is_branch => (at, Encoding::Any32),
                    (Operand::Imm64, (at, 8), ..) => (at, Encoding::Any64),
                    (Operand::Disp8, _, (at, 1), None) => (at, Encoding::Signed8),
                    (Operand::Disp32, _, (at, 4), None) => (at, Encoding::Signed32),
                    (Operand::Rel32, .., Some((at, 4))) => (at, Encoding::Relative32),
                    _ => return Err(Error::NoSuchOperand { offset, wanted }),
                };
            self.add_field(length, at, encoding);
        }

        let next_instruction: usize = self.offset();
        match relative {
            Some((at, width)) => self.relocations.push(Relocation {
                offset: next_instruction - length + at,
                width,
                next_instruction,
                target: label.map_or(Target::Address(address as usize), Target::Label),
            }),
            None if label.is_some() => {
                return Err(Error::NoSuchOperand { offset, wanted: "relative operand" });
            }
            None => {}
        }
        Ok(())
    }

    /// Records the field at `at` in the last instruction, which is `length` bytes long.
    fn add_field(&mut self, length: usize, at: usize, encoding: Encoding) {
        let mut start: usize = self.offset() - length;
        let width: usize = encoding.width();
        let in_word: usize = (start + at) % 8;
        if self.atomic_fields && in_word + width > 8 {
            let instruction: Vec<u8> = self.bytes.split_off(start);
            pad_with_nops(&mut self.bytes, 8 - in_word);
            start = self.offset();
            self.bytes.extend(instruction);
        }
        self.fields.push(Span { offset: start + at, encoding, instruction: start..start + length });
    }
}

impl Default for Assembler {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Assembler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Assembler").field("offset", &self.offset()).finish_non_exhaustive()
    }
}

impl Relocation {
    fn resolve(self, code: &mut [u8], base: usize, target: usize) -> Result<(), Error> {
        let unused_bits: usize = 32 - 8 * self.width;
        let (from, bits) = (base + self.next_instruction, 8 * self.width as u8);
        let distance: i32 = rel32(from, target)
            .filter(|&distance| distance << unused_bits >> unused_bits == distance)
            .ok_or(Error::OutOfReach { offset: self.offset, from, target, bits })?;
        code[self.offset..][..self.width].copy_from_slice(&distance.to_le_bytes()[..self.width]);
        Ok(())
    }
}

/// One instruction that does nothing in `length` bytes, up to 8, as Intel and AMD both recommend.
#[inline]
pub(crate) fn nop(length: usize) -> &'static [u8] {
    const NOPS: [&[u8]; 9] = [
        &[],
        &[0x90],
        &[0x66, 0x90],
        &[0x0F, 0x1F, 0x00],
        &[0x0F, 0x1F, 0x40, 0x00],
        &[0x0F, 0x1F, 0x44, 0x00, 0x00],
        &[0x66, 0x0F, 0x1F, 0x44, 0x00, 0x00],
        &[0x0F, 0x1F, 0x80, 0x00, 0x00, 0x00, 0x00],
        &[0x0F, 0x1F, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
    ];
    NOPS[length]
}

#[inline]
fn pad_with_nops(code: &mut Vec<u8>, mut count: usize) {
    while count > 0 {
        code.extend_from_slice(nop(count.min(8)));
        count -= count.min(8);
    }
}

/// Finished code that has no address yet.
#[derive(Clone, Debug)]
pub struct Assembled {
    pub(crate) assembler: Serial,
    pub(crate) bytes: Vec<u8>,
    labels: Vec<Option<usize>>,
    external: Vec<(Relocation, usize)>,
    pub(crate) fields: Vec<Span>,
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

    /// Fills in the absolute targets of `copy`, a copy of this code that is to run at `address`.
    pub(crate) fn relocate(&self, copy: &mut [u8], address: usize) -> Result<(), Error> {
        self.external.iter().try_for_each(|&(operand, to)| operand.resolve(copy, address, to))
    }
}

/// Position-independent code from another assembler.
impl From<Vec<u8>> for Assembled {
    fn from(bytes: Vec<u8>) -> Self {
        let (labels, external, fields) = Default::default();
        Self { assembler: Serial::default(), bytes, labels, external, fields, alignment: 1 }
    }
}

/// Position-independent code from another assembler.
impl From<&[u8]> for Assembled {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}
