//! The checks that every sequence is made of.

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::operand::{Base, at, jump_through, low8, low32};
use super::{ACCESSOR_CALL, Form};
use crate::asm::{Assembler, FieldType, IntoInstruction, Label};
use crate::model::{IndexKey, IndexTest, Layout, Op, Steps, TagTest};

/// Where a site's stub can go when it has finished.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exits {
    /// After a hit: the write barrier, if there is one.
    pub(crate) stored: usize,
    pub(crate) miss: usize,
    /// The entry's call of the thunk. A site that has the VM's own slow path has none.
    pub(crate) call: Option<usize>,
    /// Whether these are beyond a rel32's reach.
    pub(crate) far: bool,
}

/// What a patchable field of a template holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    Map,
    /// `bias + scale * slot`
    Slot {
        bias: i64,
        scale: i64,
    },
    Word,
}

pub(super) struct Emitter<'a> {
    pub(super) asm: Assembler,
    pub(super) layout: &'a Layout,
    pub(super) form: &'a Form,
    pub(super) s0: Register,
    pub(super) s1: Register,
    /// Where a failed check goes.
    pub(super) miss: Label,
    /// Where each branch to `miss` ends. A template leaves them for its sites to fill in.
    pub(super) miss_branches: Vec<usize>,
    /// The index among the assembler's fields of each that holds an operand.
    pub(super) fields: Vec<(usize, Operand)>,
    /// The words that far jumps read, which go after the code.
    literals: Vec<(Label, usize)>,
}

impl<'a> Emitter<'a> {
    pub(super) fn new(mut asm: Assembler, layout: &'a Layout, form: &'a Form) -> Self {
        let ([s0, s1], miss) = (form.scratch, asm.label());
        let (miss_branches, fields, literals) = Default::default();
        Self { asm, layout, form, s0, s1, miss, miss_branches, fields, literals }
    }

    pub(super) fn patchable<T: FieldType>(&mut self, code: impl IntoInstruction, holds: Operand) {
        self.fields.push((self.asm.patchable::<T>(code).index, holds));
    }

    pub(super) fn miss_if(&mut self, branch: Code) {
        self.asm.branch(branch, self.miss);
        self.miss_branches.push(self.asm.offset());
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

    /// Misses unless the receiver is an object, and untags it.
    ///
    /// ```text
    ///     low bits:                NaN box:
    ///     test receiver, <mask>    <untag>
    ///     jnz  miss                mov  s1, obj
    ///                              shr  s1, <64 - count>
    ///                              jnz  miss
    /// ```
    pub(super) fn test_tag(&mut self) {
        let receiver: Register = self.form.receiver;
        match self.layout.tag.test {
            TagTest::None | TagTest::LowBits { mask: 0, .. } => {}
            TagTest::LowBits { mask, tag } if mask == tag && mask.is_power_of_two() => {
                self.test_low_bits(receiver, mask, 0);
                self.miss_if(Code::Je_rel32_64);
            }
            TagTest::LowBits { mask, tag } => {
                self.test_low_bits(receiver, mask, tag);
                self.miss_if(Code::Jne_rel32_64);
            }
            TagTest::HighBits { count, .. } => {
                self.untag();
                let (s1, object) = (self.s1, self.object().register);
                self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, s1, object));
                self.asm.emit(Instruction::with2(Code::Shr_rm64_imm8, s1, 64 - u32::from(count)));
                self.miss_if(Code::Jne_rel32_64);
            }
        }
        if self.layout.tag.nonzero {
            self.asm.emit(Instruction::with2(Code::Test_rm64_r64, receiver, receiver));
            self.miss_if(Code::Je_rel32_64);
        }
    }

    /// Sets ZF if `register & mask == tag`. May change `s1`.
    fn test_low_bits(&mut self, mut register: Register, mask: u8, tag: u8) {
        if tag != 0 {
            let untagged: MemoryOperand = at(register, -i64::from(tag));
            self.asm.emit(Instruction::with2(Code::Lea_r32_m, low32(self.s1), untagged));
            register = self.s1;
        }
        self.asm.emit(Instruction::with2(Code::Test_rm8_imm8, low8(register), u32::from(mask)));
    }

    /// Puts the key's index, under 2³¹, in `s1`; or goes to `otherwise` with ZF clear.
    ///
    /// ```text
    ///     low bits:                NaN box:
    ///     test key, <mask>         mov  s1, <tag>
    ///     jnz  otherwise           xor  s1, key
    ///     mov  s1, key
    ///     sar  s1, <shift>
    ///                 cmp  s1, 0x7fffffff
    ///                 ja   otherwise
    /// ```
    pub(super) fn decode_index(&mut self, IndexKey(test): IndexKey, otherwise: Label) {
        let (key, s1) = (self.form.key, self.s1);
        match test {
            IndexTest::LowBits { mask, tag, shift } => {
                self.test_low_bits(key, mask, tag);
                self.asm.branch(Code::Jne_rel32_64, otherwise);
                self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, s1, key));
                self.asm.emit(Instruction::with2(Code::Sar_rm64_imm8, s1, u32::from(shift)));
            }
            IndexTest::HighHalf { tag } => {
                self.constant(s1, u64::from(tag) << 32);
                self.asm.emit(Instruction::with2(Code::Xor_r64_rm64, s1, key));
            }
        }
        self.asm.emit(Instruction::with2(Code::Cmp_rm64_imm32, s1, i32::MAX));
        self.asm.branch(Code::Ja_rel32_64, otherwise);
    }

    /// Leaves a stub.
    ///
    /// ```text
    ///     jmp  target              ; or, out of reach:  notrack jmp [rip + literal]
    /// ```
    fn leave(&mut self, exits: &Exits, target: usize) {
        if exits.far {
            let literal: Label = self.asm.label();
            self.literals.push((literal, target));
            jump_through(&mut self.asm, literal);
        } else {
            self.asm.emit(Instruction::with_branch(Code::Jmp_rel32_64, target as u64));
        }
    }

    /// Leaves a stub after the steps of `op`. The site's entry calls an accessor, which is in `s1`,
    /// so that no return address points into a stub (rule 5).
    ///
    /// ```text
    ///     mov  s0, ACCESSOR_CALL
    ///     jmp  <the entry's call>
    /// ```
    pub(super) fn leave_after(&mut self, op: Op, exits: &Exits) {
        match (op.steps(), exits.call) {
            (Steps::Slot(..) | Steps::Constant, _) => self.leave(exits, exits.stored),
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
        self.leave(exits, exits.miss);
        for (label, target) in self.literals {
            self.asm.bind(label);
            self.asm.bytes(&target.to_le_bytes());
        }
        self.asm
    }
}
