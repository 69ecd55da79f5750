//! Encodes instructions one at a time, so that no field is ever shrunk or moved.

use std::fmt;

use iced_x86::{Code, Encoder, IcedError, Instruction, OpKind, Register};
use rustc_hash::FxHashMap;

use super::assembled::Relocation;
use super::field::{Operand, widen};
use super::{Assembled, Error, Field, FieldType, LONGEST_INSTRUCTION, Label, Rel32, Span};

/// What iced's constructors give.
pub(crate) type Built = Result<Instruction, IcedError>;

/// An instruction, or the result of one of iced's constructors, which saves a `?` on every line.
pub trait IntoInstruction {
    #[doc(hidden)]
    fn into_instruction(self) -> Result<Instruction, IcedError>;
}

impl IntoInstruction for Instruction {
    fn into_instruction(self) -> Result<Instruction, IcedError> {
        Ok(self)
    }
}

impl IntoInstruction for Result<Instruction, IcedError> {
    fn into_instruction(self) -> Self {
        self
    }
}

/// iced's `code_asm` numbers its labels from 1, and gives an instruction its label's number as its address.
/// No real code lies this low.
const MOST_NUMBERED_LABELS: u64 = 1 << 20;

#[derive(Clone, Copy)]
enum Target {
    Label(Label),
    /// Or the number of a label of `code_asm`'s.
    Address(u64),
}

/// Turns iced-x86 instructions into bytes, with any imm32, imm64, disp32 or rel32 patchable.
///
/// The first error is kept, and [`finish`](Self::finish) returns it. Branch targets and
/// rip-relative operands inside an instruction are absolute addresses, resolved when the code is
/// installed, or else labels of iced's `code_asm`. [`CodeSpace`](crate::CodeSpace) has an example.
pub struct Assembler {
    code: Assembled,
    encoder: Encoder,
    /// The offset of each label of `code_asm`'s. It is `None` for a number that two instructions have.
    numbered: FxHashMap<u64, Option<usize>>,
    relocations: Vec<(Relocation, Target)>,
    /// Whether to pad with no-ops, so that each field lies in one aligned word (rule 6).
    pub(crate) atomic_fields: bool,
    error: Option<Error>,
}

impl Assembler {
    /// An assembler with no code in it.
    pub fn new() -> Self {
        let (code, numbered, relocations, atomic_fields, error) = Default::default();
        Self { code, encoder: Encoder::new(64), numbered, relocations, atomic_fields, error }
    }

    /// The number of bytes so far.
    #[inline]
    pub fn offset(&self) -> usize {
        self.code.bytes.len()
    }

    /// A new, unbound label.
    pub fn label(&mut self) -> Label {
        self.code.labels.push(None);
        Label { assembler: self.code.assembler, index: self.code.labels.len() - 1 }
    }

    /// Binds `label` to the next instruction.
    pub fn bind(&mut self, label: Label) {
        if label.assembler != self.code.assembler {
            self.fail(Error::Label("belongs to another assembler"));
        } else if self.code.labels[label.index].replace(self.code.bytes.len()).is_some() {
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

    /// Appends an instruction, and makes its operand of type `T` patchable. A short operand is widened, if
    /// the instruction has such a form.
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
        self.code.bytes.extend_from_slice(bytes);
    }

    /// Pads with no-ops to a multiple of `alignment`, a power of two up to 4,096.
    #[inline]
    pub fn align(&mut self, alignment: usize) {
        if !alignment.is_power_of_two() || alignment > 4096 {
            return self.fail(Error::Alignment(alignment));
        }
        self.code.alignment = self.code.alignment.max(alignment);
        self.nops(self.offset().wrapping_neg() & (alignment - 1));
    }

    /// Appends `count` bytes that do nothing, in as few instructions as there can be.
    #[inline]
    pub(crate) fn nops(&mut self, mut count: usize) {
        const OPERAND_SIZE: u8 = 0x66;
        while count > 0 {
            let length = count.min(LONGEST_INSTRUCTION);
            self.code.bytes.resize(self.offset() + length.saturating_sub(8), OPERAND_SIZE);
            self.bytes(nop(length.min(8)));
            count -= length;
        }
    }

    /// Resolves the labels.
    pub fn finish(self) -> Result<Assembled, Error> {
        let mut code: Assembled = self.error.map_or(Ok(self.code), Err)?;
        for (relocation, target) in self.relocations {
            let offset: usize = match target {
                Target::Label(label) => code.offset_of(label)?,
                Target::Address(at) if at >= MOST_NUMBERED_LABELS || at == 0 => {
                    code.external.push((relocation, at as usize));
                    continue;
                }
                Target::Address(number) => {
                    let bound = self.numbered.get(&number).ok_or(Error::Label("is never bound"))?;
                    bound.ok_or(Error::Label("is bound twice"))?
                }
            };
            relocation.resolve(&mut code.bytes, 0, offset)?;
        }
        Ok(code)
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    fn field<T: FieldType>(&mut self, it: Built, label: Option<Label>) -> Field<T> {
        self.append(it, label, Some(T::OPERAND));
        Field::last(self.code.assembler, &self.code.fields)
    }

    fn append(&mut self, it: Built, label: Option<Label>, wanted: Option<Operand>) {
        let instruction = it.map_err(|cause| Error::Encoding { offset: self.offset(), cause });
        if let Err(error) = instruction.and_then(|it| self.encode(it, label, wanted)) {
            self.fail(error);
        }
    }

    fn encode(
        &mut self,
        mut instruction: Instruction,
        label: Option<Label>,
        wanted: Option<Operand>,
    ) -> Result<(), Error> {
        let offset: usize = self.offset();
        if (1..MOST_NUMBERED_LABELS).contains(&instruction.ip()) {
            let label = self.numbered.entry(instruction.ip());
            label.and_modify(|earlier| *earlier = None).or_insert(Some(offset));
        }
        wanted.inspect(|&operand| widen(&mut instruction, operand));
        let is_branch: bool = instruction.op0_kind() == OpKind::NearBranch64;
        if is_branch && label.is_none() {
            // `code_asm` gives short branches, and counts on a later pass to lengthen them.
            instruction.as_near_branch();
        }
        // Encoding a relative operand as if at its own target keeps it in reach until it is resolved.
        let address: u64 = if is_branch {
            instruction.near_branch64()
        } else {
            instruction.memory_displacement64()
        };
        self.encoder.set_buffer(std::mem::take(&mut self.code.bytes));
        let encoded: Result<usize, IcedError> = self.encoder.encode(&instruction, address);
        self.code.bytes = self.encoder.take_buffer();
        let length: usize = encoded.map_err(|cause| Error::Encoding { offset, cause })?;

        let constants = self.encoder.get_constant_offsets();
        if let Some(operand) = wanted {
            let find =
                |start: usize| Span::find(operand, &instruction, constants, start..start + length);
            let span: Span = find(offset)?;
            if self.atomic_fields && span.offset % 8 + span.width() > 8 {
                let bytes: Vec<u8> = self.code.bytes.split_off(offset);
                self.nops(8 - span.offset % 8);
                self.bytes(&bytes);
            }
            self.code.fields.push(find(self.offset() - length)?);
        }
        let (at, width) = match label {
            _ if is_branch => (constants.immediate_offset(), constants.immediate_size()),
            _ if instruction.memory_base() == Register::RIP => (constants.displacement_offset(), 4),
            Some(_) => return Err(Error::NoSuchOperand { offset, wanted: "relative operand" }),
            None => return Ok(()),
        };
        let next_instruction: usize = self.offset();
        let relocation =
            Relocation { offset: next_instruction - length + at, width, next_instruction };
        self.relocations.push((relocation, label.map_or(Target::Address(address), Target::Label)));
        Ok(())
    }
}

impl Default for Assembler {
    fn default() -> Self {
        Self::new()
    }
}

impl AsMut<Self> for Assembler {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl fmt::Debug for Assembler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Assembler").field("offset", &self.offset()).finish_non_exhaustive()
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
