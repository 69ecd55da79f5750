//! What every sequence is made of: constants, comparisons, branches and exits.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::operand::{Base, at, branch_through, low32, untracked, x86};
use super::{ACCESSOR_CALL, Branches, Form};
use crate::case::{Layout, Op, Record, Steps};
use crate::native::asm::{Assembler, FieldType, IntoInstruction, Label, rel32};

/// Where a stub or a routine can go when it has finished.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exits {
    /// After a hit: the write barrier, if there is one. A routine returns instead.
    pub(crate) stored: Option<usize>,
    /// A routine that has none returns with the carry flag set, and after a hit with it clear.
    pub(crate) miss: Option<usize>,
    /// Where an accessor is called. With none, it is a miss.
    pub(crate) call: Option<usize>,
    /// The first and last address that the stub may be given.
    pub(crate) heap: [usize; 2],
}

/// Where code gets a case's operands from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OperandsFrom<'a> {
    /// Immediates, in a stub.
    Known(&'a Record),
    /// Fields that are patched later, in a template.
    Patched,
    /// The record that `s1` points to, in the probe.
    Recorded,
}

/// What a patchable field of a template holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    /// Or the first word, at a site that takes words.
    Map,
    /// The second word of a pair.
    Second,
    /// The name, at a keyed site.
    Name,
    /// `bias + scale * slot`
    Slot { bias: i64, scale: i64 },
    /// A constant, a holder, a new map or a callee.
    Word,
    /// The address that is called.
    Target,
}

impl Operand {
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
    pub(super) is_live: bool,
    /// The index among the assembler's fields of each that holds an operand.
    pub(super) fields: Vec<(usize, Operand)>,
    /// The words that far jumps read, which go after the code.
    literals: Vec<(Label, usize)>,
}

impl<'a> Emitter<'a> {
    pub(super) fn new(mut asm: Assembler, layout: &'a Layout, form: &'a Form) -> Self {
        let ([s0, s1], miss, dispatch) = (form.scratch, asm.label(), asm.label());
        let (branches, is_live, fields, literals) = Default::default();
        Self { asm, layout, form, s0, s1, miss, dispatch, branches, is_live, fields, literals }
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
        if to == self.dispatch && self.is_live {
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
            Ok(small) => x86!(Mov_r32_imm32, low32(register), small),
            Err(_) => x86!(Mov_r64_imm64, register, value),
        });
    }

    /// `cmp register, value`, through `spare` if the value is wide.
    pub(super) fn compare_register(&mut self, register: Register, value: u64, spare: Register) {
        let Ok(small) = i32::try_from(value as i64) else {
            self.constant(spare, value);
            return self.asm.emit(x86!(Cmp_rm64_r64, register, spare));
        };
        self.asm.emit(x86!(Cmp_rm64_imm32, register, small));
    }

    /// `cmp qword [word], value`, through `spare` if the value is wide.
    pub(super) fn compare_word(&mut self, word: MemoryOperand, value: u64, spare: Register) {
        let Ok(small) = i32::try_from(value as i64) else {
            self.constant(spare, value);
            return self.asm.emit(x86!(Cmp_rm64_r64, word, spare));
        };
        self.asm.emit(x86!(Cmp_rm64_imm32, word, small));
    }

    /// The untagged receiver. A masked one is in `s0` only until something else is put there.
    pub(super) fn object(&self) -> Base {
        if self.layout.tag.is_masked() {
            Base::plain(self.s0)
        } else {
            Base { register: self.form.receiver, bias: -(self.layout.tag.bits as i64) }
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
            self.constant(self.s0, self.layout.tag.bits);
            self.asm.emit(x86!(Xor_r64_rm64, self.s0, self.form.receiver));
        }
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
        let recorded_target = at(self.s1, offset_of!(Record, target) as i64);
        match (op.steps(), known, exits.miss) {
            (Steps::Call, Some(record), _) => self.leave(exits, record.target),
            (Steps::Call, None, Some(_)) => {
                self.asm.emit(untracked(x86!(Jmp_rm64, recorded_target)));
            }
            (Steps::Call, None, None) => {
                self.asm.emit(x86!(Mov_r64_rm64, self.s1, recorded_target));
                self.leave_by_hit(exits);
            }
            (Steps::Accessor, ..) => match exits.call {
                Some(call) => {
                    self.constant(self.s0, ACCESSOR_CALL.into());
                    self.leave(exits, call);
                }
                None => self.leave_by_miss(exits),
            },
            (Steps::Slot(..) | Steps::Constant | Steps::Continue, ..) => self.leave_by_hit(exits),
        }
    }

    fn leave_by_hit(&mut self, exits: &Exits) {
        if let Some(stored) = exits.stored {
            return self.leave(exits, stored);
        } else if exits.miss.is_none() {
            self.asm.emit(x86!(Clc));
        }
        self.asm.emit(x86!(Retnq));
    }

    fn leave_by_miss(&mut self, exits: &Exits) {
        match exits.miss {
            Some(miss) => self.leave(exits, miss),
            None => [x86!(Stc), x86!(Retnq)].into_iter().for_each(|it| self.asm.emit(it)),
        }
    }

    /// Ends a stub or a routine with its miss. The caller has bound `miss`.
    pub(super) fn finish(mut self, exits: &Exits) -> Assembler {
        self.leave_by_miss(exits);
        for (label, target) in self.literals {
            self.asm.bind(label);
            self.asm.bytes(&target.to_le_bytes());
        }
        self.asm
    }
}
