//! What every sequence is made of: constants, comparisons, branches and exits.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::abi::SPILL;
use super::operand::{Base, at, branch_through, low32, untracked, x86};
use super::{ACCESSOR_CALL, Form, Link};
use crate::case::{Effect, Guard, Layout, Op, Record, Steps, Width};
use crate::native::asm::{Assembler, Built, Encoding, FieldType, Imm64, Label, Span, rel32};

/// Where a stub or a routine can go when it has finished.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Exits {
    /// After a hit: the write barrier, if there is one. A routine returns instead.
    pub(crate) stored: Option<usize>,
    /// A routine that has none returns with the carry flag set, and after a hit with it clear. It sets the
    /// zero flag if the site is to call an accessor directly.
    pub(crate) miss: Option<usize>,
    /// Where an accessor is called. With none, it is a miss.
    pub(crate) call: Option<usize>,
    /// Where a stub has the site's entry call an accessor directly, if the form allows that.
    pub(crate) direct_call: Option<usize>,
    /// The first and last address that the stub may be given.
    pub(crate) heap: [usize; 2],
    /// Where a stub counts its slow hits, if it does.
    pub(crate) counter: Option<usize>,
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

impl<'a> OperandsFrom<'a> {
    pub(super) fn known(self) -> Option<&'a Record> {
        if let Self::Known(record) = self { Some(record) } else { None }
    }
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
    Slot {
        bias: i64,
        scale: i64,
    },
    /// A constant, a holder, a new map or a callee.
    Word,
    /// The address that is called.
    Target,
    /// The address or the offset of the second guard's word, plus `bias`.
    GuardAt {
        bias: i64,
    },
    GuardMask,
    GuardValue,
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
            Self::GuardAt { bias } => record.guard_words.at.wrapping_add_signed(bias),
            Self::GuardMask => record.guard_words.mask,
            Self::GuardValue => record.guard_words.value,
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
    /// Where a routed template goes to call an accessor directly.
    pub(super) direct_call: Label,
    /// A template leaves its branches to those three for its sites to fill in.
    pub(super) links: Vec<(Span, Link)>,
    /// Whether branches to `dispatch` change while other threads run them (rule 6).
    pub(super) is_live: bool,
    /// The index among the assembler's fields of each that holds an operand.
    pub(super) fields: Vec<(usize, Operand)>,
    /// The words that far jumps read, which go after the code.
    literals: Vec<(Label, usize)>,
}

impl<'a> Emitter<'a> {
    pub(super) fn new(layout: &'a Layout, form: &'a Form) -> Self {
        let mut asm = Assembler::new();
        Self {
            layout,
            form,
            s0: form.scratch[0],
            s1: form.scratch[1],
            miss: asm.label(),
            dispatch: asm.label(),
            direct_call: asm.label(),
            asm,
            links: Vec::new(),
            is_live: false,
            fields: Vec::new(),
            literals: Vec::new(),
        }
    }

    pub(super) fn patchable<T: FieldType>(&mut self, code: Built, holds: Operand) {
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
        let link = match to {
            _ if to == self.dispatch => Link::Dispatch,
            _ if to == self.miss => Link::Miss,
            _ if to == self.direct_call => Link::DirectCall,
            _ => return,
        };
        let end: usize = self.asm.offset();
        let span = Span { offset: end - 4, encoding: Encoding::Relative32, instruction: end..end };
        self.links.push((span, link));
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

    /// Sets `into` to an operand that is known, or else that is patched in.
    pub(super) fn load_operand(&mut self, into: Register, operand: Operand, from: OperandsFrom) {
        match from.known() {
            Some(record) => self.constant(into, operand.of(record)),
            None => self.patchable::<Imm64>(x86!(Mov_r64_imm64, into, 0u64), operand),
        }
    }

    /// `cmp register, value`, through `spare` if the value is wide.
    pub(super) fn compare_register(&mut self, register: Register, value: u64, spare: Register) {
        let Ok(small) = i32::try_from(value as i64) else {
            self.constant(spare, value);
            return self.asm.emit(x86!(Cmp_rm64_r64, register, spare));
        };
        self.asm.emit(x86!(Cmp_rm64_imm32, register, small));
    }

    /// `cmp [word], value`, through `spare` if the value is wide.
    pub(super) fn compare_memory(
        &mut self,
        (word, width): (MemoryOperand, Width),
        value: u64,
        spare: Register,
    ) {
        if width == Width::Bits32 {
            return self.asm.emit(x86!(Cmp_rm32_imm32, word, value as u32));
        }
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
        if self.layout.tag.is_masked() && self.form.kind.guard() == Guard::Map {
            self.constant(self.s0, self.layout.tag.bits);
            self.asm.emit(x86!(Xor_r64_rm64, self.s0, self.form.receiver));
        }
    }

    /// Adds to a stub's count of its slow hits, if it keeps one.
    ///
    /// ```text
    ///     mov  s1, <counter>
    ///     lock add qword [s1], <change>
    /// ```
    pub(super) fn count(&mut self, exits: &Exits, change: i32) {
        const LOCK: u8 = 0xF0;
        let Some(counter) = exits.counter else { return };
        self.asm.emit(x86!(Mov_r64_imm64, self.s1, counter as u64));
        self.asm.bytes(&[LOCK]);
        self.asm.emit(x86!(Add_rm64_imm8, at(self.s1, 0), change));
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
    /// site's entry has made a call site's `call` already, and it calls an accessor.
    ///
    /// ```text
    ///     by the host, with its word in s1:    directly, with its word in s0:
    ///     mov  s0, ACCESSOR_CALL               mov  s1, <target>
    ///     jmp  <the entry's call>              jmp  <the entry's direct call>
    /// ```
    pub(super) fn leave_after(&mut self, op: Op, known: Option<&Record>, exits: &Exits) {
        let steps: Steps = self.form.steps_of(op);
        let recorded_target = match steps {
            Steps::Slot(..) => at(Register::RSP, SPILL),
            _ => at(self.s1, offset_of!(Record, target) as i64),
        };
        let is_accessor: bool = match steps {
            Steps::Slot(_, _, Effect::Call) | Steps::Call => false,
            Steps::DirectAccessor => true,
            Steps::Accessor => {
                let Some(call) = exits.call else { return self.leave_by_miss(exits) };
                self.constant(self.s0, ACCESSOR_CALL.into());
                return self.leave(exits, call);
            }
            Steps::Slot(..) | Steps::Constant | Steps::Continue => return self.leave_by_hit(exits),
        };
        let can_jump: bool = exits.miss.is_some() && !(is_accessor && exits.direct_call.is_some());
        match known {
            Some(record) if can_jump => return self.leave(exits, record.target),
            None if can_jump => return self.asm.emit(untracked(x86!(Jmp_rm64, recorded_target))),
            Some(record) => self.constant(self.s1, record.target as u64),
            None => self.asm.emit(x86!(Mov_r64_rm64, self.s1, recorded_target)),
        }
        match exits.direct_call {
            _ if !is_accessor => self.leave_by_hit(exits),
            Some(call) => self.leave(exits, call),
            None => {
                self.asm.emit(x86!(Cmp_r64_rm64, self.s1, self.s1));
                self.asm.emit(x86!(Retnq));
            }
        }
    }

    fn leave_by_hit(&mut self, exits: &Exits) {
        if let Some(stored) = exits.stored {
            return self.leave(exits, stored);
        } else if exits.miss.is_none() {
            self.asm.emit(x86!(Test_rm64_r64, Register::RSP, Register::RSP));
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
