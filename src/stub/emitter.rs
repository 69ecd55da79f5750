//! What every sequence is made of: constants, comparisons, branches and exits.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::abi::SPILT_ROUTE;
use super::operand::{Base, at, branch_through, low32, untracked};
use super::{ACCESSOR_CALL, Branches, Form};
use crate::asm::{Assembler, FieldType, IntoInstruction, Label, rel32};
use crate::model::{Layout, Op, Record, Steps};

/// Where a site's stub can go when it has finished.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exits {
    /// After a hit: the write barrier, if there is one. A routine returns instead.
    pub(crate) stored: Option<usize>,
    pub(crate) miss: usize,
    /// The entry's call of the thunk. A site that has the VM's own slow path has none.
    pub(crate) call: Option<usize>,
    /// The first and last address that the stub may be given.
    pub(crate) heap: [usize; 2],
}

/// Where code gets a case's operands from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operands<'a> {
    /// Immediates, in a stub.
    Known(&'a Record),
    /// Fields that are patched later, in a template.
    Patched,
    /// The record that `s1` points to, in the probe.
    Recorded,
}

/// What a patchable field of a template holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    Map,
    Second,
    Name,
    /// `bias + scale * slot`
    Slot {
        bias: i64,
        scale: i64,
    },
    Word,
    Target,
}

impl Operand {
    #[inline]
    pub(super) fn of(self, record: &Record) -> u64 {
        match self {
            Self::Map => record.map.0,
            Self::Second => record.second,
            Self::Name => record.name,
            Self::Slot { bias, scale } => (bias + scale * i64::from(record.slot)) as u64,
            Self::Word => record.word,
            Self::Target => record.target as u64,
        }
    }
}

pub(super) struct Emitter<'a> {
    pub(super) asm: Assembler,
    pub(super) layout: &'a Layout,
    pub(super) form: &'a Form,
    pub(super) s0: Register,
    pub(super) s1: Register,
    /// Where a failed check goes.
    pub(super) miss: Label,
    /// Where a template goes if it holds no case for the receiver.
    pub(super) dispatch: Label,
    /// A template leaves its branches to those two for its sites to fill in.
    pub(super) branches: Branches,
    /// Whether branches to `dispatch` change while other threads run them (rule 6).
    pub(super) aligns_dispatch: bool,
    /// The index among the assembler's fields of each that holds an operand.
    pub(super) fields: Vec<(usize, Operand)>,
    /// The words that far jumps read, which go after the code.
    literals: Vec<(Label, usize)>,
}

impl<'a> Emitter<'a> {
    pub(super) fn new(mut asm: Assembler, layout: &'a Layout, form: &'a Form) -> Self {
        let ([s0, s1], miss, dispatch) = (form.scratch, asm.label(), asm.label());
        let (branches, aligns_dispatch, fields, literals) = Default::default();
        Self {
            asm,
            layout,
            form,
            s0,
            s1,
            miss,
            dispatch,
            branches,
            aligns_dispatch,
            fields,
            literals,
        }
    }

    pub(super) fn patchable<T: FieldType>(&mut self, code: impl IntoInstruction, holds: Operand) {
        self.fields.push((self.asm.patchable::<T>(code).index, holds));
    }

    /// Pads, so that the rel32 of the next `branch` lies in one aligned word (rule 6).
    pub(super) fn align_branch(&mut self, branch: Code) {
        let in_word = (self.asm.offset() + if branch == Code::Jmp_rel32_64 { 1 } else { 2 }) % 8;
        self.asm.nops(if in_word > 4 { 8 - in_word } else { 0 });
    }

    /// `branch` has a rel32.
    pub(super) fn branch(&mut self, branch: Code, to: Label) {
        if to == self.dispatch && self.aligns_dispatch {
            self.align_branch(branch);
        }
        self.asm.branch(branch, to);
        if to == self.dispatch {
            self.branches.to_dispatch.push(self.asm.offset());
        } else if to == self.miss {
            self.branches.to_miss.push(self.asm.offset());
        }
    }

    pub(super) fn miss_if(&mut self, branch: Code) {
        self.branch(branch, self.miss);
    }

    /// Sets `register`, without changing the flags.
    pub(super) fn constant(&mut self, register: Register, value: u64) {
        self.asm.emit(match u32::try_from(value) {
            Ok(small) => Instruction::with2(Code::Mov_r32_imm32, low32(register), small),
            Err(_) => Instruction::with2(Code::Mov_r64_imm64, register, value),
        });
    }

    /// `cmp register, value`, through `spare` if the value is wide.
    pub(super) fn compare_register(&mut self, register: Register, value: u64, spare: Register) {
        if let Ok(small) = i32::try_from(value as i64) {
            self.asm.emit(Instruction::with2(Code::Cmp_rm64_imm32, register, small));
        } else {
            self.constant(spare, value);
            self.asm.emit(Instruction::with2(Code::Cmp_rm64_r64, register, spare));
        }
    }

    /// `cmp qword [word], value`, through `spare` if the value is wide.
    pub(super) fn compare_word(&mut self, word: MemoryOperand, value: u64, spare: Register) {
        if let Ok(small) = i32::try_from(value as i64) {
            self.asm.emit(Instruction::with2(Code::Cmp_rm64_imm32, word, small));
        } else {
            self.constant(spare, value);
            self.asm.emit(Instruction::with2(Code::Cmp_rm64_r64, word, spare));
        }
    }

    /// The untagged receiver. A masked one is in `s0` only until something else is put there.
    pub(super) fn object(&self) -> Base {
        if self.layout.tag.is_masked() {
            Base::plain(self.s0)
        } else {
            Base { register: self.form.receiver, bias: -(self.layout.tag.bits() as i64) }
        }
    }

    pub(super) fn map_word(&self) -> MemoryOperand {
        self.object().at(self.layout.map.offset)
    }

    /// Makes [`object`](Self::object) valid.
    ///
    /// ```text
    ///     mov  s0, <tag>           ; only if the tag is masked off
    ///     xor  s0, receiver
    /// ```
    pub(super) fn untag(&mut self) {
        if self.layout.tag.is_masked() {
            self.constant(self.s0, self.layout.tag.bits());
            self.asm.emit(Instruction::with2(Code::Xor_r64_rm64, self.s0, self.form.receiver));
        }
    }

    /// In a routine, puts back in `s0` what the site had there.
    pub(super) fn load_route(&mut self) {
        let spilt = at(Register::RSP, SPILT_ROUTE);
        self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, self.s0, spilt));
    }

    /// Leaves a stub.
    ///
    /// ```text
    ///     jmp  target              ; or, out of reach:  notrack jmp [rip + literal]
    /// ```
    fn leave(&mut self, exits: &Exits, target: usize) {
        if exits.heap.iter().all(|&from| rel32(from, target).is_some()) {
            self.asm.emit(Instruction::with_branch(Code::Jmp_rel32_64, target as u64));
        } else {
            let literal: Label = self.asm.label();
            self.literals.push((literal, target));
            branch_through(&mut self.asm, Code::Jmp_rm64, literal);
        }
    }

    /// Leaves a stub after the steps of `op`. No return address points into a stub (rule 5): the
    /// site's entry has made a call site's `call` already, and it calls an accessor, which is in `s1`.
    ///
    /// ```text
    ///     mov  s0, ACCESSOR_CALL
    ///     jmp  <the entry's call>
    /// ```
    pub(super) fn leave_after(&mut self, op: Op, known: Option<&Record>, exits: &Exits) {
        match (op.steps(), exits.call) {
            (Steps::Slot(..) | Steps::Constant | Steps::Continue, _) => match exits.stored {
                Some(stored) => self.leave(exits, stored),
                None => self.asm.emit(Instruction::with(Code::Retnq)),
            },
            (Steps::Call, _) => match known {
                Some(record) => self.leave(exits, record.target),
                None => {
                    let target = at(self.s1, offset_of!(Record, target) as i64);
                    self.asm.emit(untracked(Instruction::with1(Code::Jmp_rm64, target)));
                }
            },
            (Steps::Accessor, Some(call)) => {
                self.constant(self.s0, ACCESSOR_CALL.into());
                self.leave(exits, call);
            }
            (Steps::Accessor, None) => self.leave(exits, exits.miss),
        }
    }

    /// Ends a stub with its way to the site's entry.
    pub(super) fn finish_stub(mut self, exits: &Exits) -> Assembler {
        self.asm.bind(self.miss);
        self.finish(exits)
    }

    /// The same, once `miss` is bound.
    pub(super) fn finish(mut self, exits: &Exits) -> Assembler {
        self.leave(exits, exits.miss);
        for (label, target) in self.literals {
            self.asm.bind(label);
            self.asm.bytes(&target.to_le_bytes());
        }
        self.asm
    }
}
