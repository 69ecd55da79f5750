//! iced's `code_asm`, with sites and patchable fields.

use std::ops::{Deref, DerefMut};

use iced_x86::code_asm::CodeAssembler;
use iced_x86::{Code, Instruction};

use super::{Assembled, Assembler, Error, Field, FieldType};

/// iced's [`CodeAssembler`], which also takes [sites](crate::Sites::emit) and has patchable fields. It
/// needs the feature `code_asm`.
///
/// End with [`finish`](Self::finish), in place of `assemble`. Each branch gets a rel32 if it has such a form,
/// so that no offset changes later.
///
/// ```
/// use icpatch::asm::{CodeAsm, Imm32};
/// use icpatch::iced_x86::code_asm::*;
///
/// let mut a = CodeAsm::new();
/// a.add(edi, 0)?;
/// let addend = a.patchable::<Imm32>();
/// a.mov(eax, edi)?;
/// a.ret()?;
/// let code = a.finish()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct CodeAsm {
    iced: CodeAssembler,
    encoded: Assembler,
    /// How many of iced's instructions have been encoded.
    count: usize,
}

impl CodeAsm {
    /// An assembler with no code in it.
    pub fn new() -> Self {
        let iced = CodeAssembler::new(64).expect("iced has a 64-bit mode");
        Self { iced, encoded: Assembler::new(), count: 0 }
    }

    /// Makes the operand of type `T` of the last instruction patchable, and widens it if need be.
    pub fn patchable<T: FieldType>(&mut self) -> Field<T> {
        let last = self.encode_all_but_last();
        self.encoded.patchable(last)
    }

    /// The number of bytes so far, as for a slow path.
    pub fn offset(&mut self) -> usize {
        self.as_mut().offset()
    }

    /// Resolves the labels.
    pub fn finish(mut self) -> Result<Assembled, Error> {
        std::mem::take(self.as_mut()).finish()
    }

    fn encode_all_but_last(&mut self) -> Instruction {
        let all: &[Instruction] = self.iced.instructions();
        let new = all.get(std::mem::replace(&mut self.count, all.len())..).unwrap_or_default();
        let Some((last, others)) = new.split_last() else { return Instruction::with(Code::Nopd) };
        others.iter().for_each(|&it| self.encoded.emit(it));
        *last
    }
}

/// The assembler underneath, with all that has been written so far.
impl AsMut<Assembler> for CodeAsm {
    fn as_mut(&mut self) -> &mut Assembler {
        // A label that has just been set needs an instruction to stand on.
        _ = self.iced.zero_bytes();
        let last = self.encode_all_but_last();
        self.encoded.emit(last);
        &mut self.encoded
    }
}

impl Default for CodeAsm {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for CodeAsm {
    type Target = CodeAssembler;

    fn deref(&self) -> &CodeAssembler {
        &self.iced
    }
}

impl DerefMut for CodeAsm {
    fn deref_mut(&mut self) -> &mut CodeAssembler {
        &mut self.iced
    }
}
