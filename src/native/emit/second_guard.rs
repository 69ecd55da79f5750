//! The test of a case's second guard.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, MemoryOperand};

use super::emitter::{Emitter, Operand, OperandsFrom};
use super::operand::{at, load, low32, x86};
use crate::case::{GuardSort, Record, Width};
use crate::native::asm::{Disp32, Imm32, Label};

impl Emitter<'_> {
    /// Goes to `otherwise` unless a guard of this `sort` holds. It takes `obj`, and keeps it if the guard holds.
    ///
    /// ```text
    ///     mov  s1, <address>           ; unless the word is in the receiver
    ///     cmp  dword [word], <value>   ; if it is masked or wide, it is first loaded into s1
    ///     jne  otherwise
    /// ```
    pub(super) fn second_guard(&mut self, sort: GuardSort, from: OperandsFrom, otherwise: Label) {
        if sort == GuardSort::NONE {
            return;
        }
        let (s0, s1, is_wide) = (self.s0, self.s1, sort.has(GuardSort::IS_WIDE));
        let offset = Operand::GuardAt { bias: self.object().bias };
        let (word, patch): (MemoryOperand, _) = match from {
            _ if !sort.has(GuardSort::IN_RECEIVER) => {
                self.load_operand(s1, Operand::GuardAt { bias: 0 }, from);
                (at(s1, 0), None)
            }
            OperandsFrom::Known(it) => (at(self.object().register, offset.of(it) as i64), None),
            _ => (at(self.object().register, 0), Some(offset)),
        };
        let value = |operand: Operand| from.known().map_or(0, |it| operand.of(it) as u32);
        // An instruction has only one patchable field.
        let is_loaded: bool = is_wide || sort.has(GuardSort::IS_MASKED) || patch.is_some();
        match patch {
            Some(offset) => self.patchable::<Disp32>(load(s1, word, sort.width()), offset),
            None if is_loaded => self.asm.emit(load(s1, word, sort.width())),
            None => {}
        }
        let mask = (Operand::GuardMask, Code::And_rm32_imm32, Code::And_rm64_r64);
        let compare = (Operand::GuardValue, Code::Cmp_rm32_imm32, Code::Cmp_rm64_r64);
        let steps = sort.has(GuardSort::IS_MASKED).then_some(mask).into_iter().chain([compare]);
        for (operand, narrow, wide) in steps {
            if is_wide {
                self.load_operand(s0, operand, from);
                self.asm.emit(Instruction::with2(wide, s1, s0));
                continue;
            }
            let instruction = match is_loaded {
                true => Instruction::with2(narrow, low32(s1), value(operand)),
                false => x86!(Cmp_rm32_imm32, word, value(operand)),
            };
            match from {
                OperandsFrom::Patched => self.patchable::<Imm32>(instruction, operand),
                _ => self.asm.emit(instruction),
            }
        }
        self.branch(Code::Jne_rel32_64, otherwise);
        if is_wide {
            self.untag();
        }
    }

    /// The same for the record in `s1`, which has a guard of some sort. It ends by going to `passed`.
    pub(super) fn recorded_second_guard(&mut self, is_object: bool, passed: Label) {
        let (s0, s1, fixed, narrow) = (self.s0, self.s1, self.asm.label(), self.asm.label());
        let field = |offset: usize| at(s1, offset as i64);
        let unless = |emitter: &mut Self, bit: u8, to: Label| {
            let sort = field(offset_of!(Record, second_guard));
            emitter.asm.emit(x86!(Test_rm8_imm8, sort, u32::from(bit)));
            emitter.asm.branch(Code::Je_rel8_64, to);
        };
        self.constant(s0, 0);
        if is_object {
            unless(self, GuardSort::IN_RECEIVER, fixed);
            self.untag();
            self.asm.emit(x86!(Lea_r64_m, s0, self.object().at(0)));
        }
        self.asm.bind(fixed);
        self.asm.emit(x86!(Add_r64_rm64, s0, field(offset_of!(Record, guard_words.at))));
        let loaded: Label = self.asm.label();
        unless(self, GuardSort::IS_WIDE, narrow);
        self.asm.emit(load(s0, at(s0, 0), Width::Bits64));
        self.asm.branch(Code::Jmp_rel8_64, loaded);
        self.asm.bind(narrow);
        self.asm.emit(load(s0, at(s0, 0), Width::Bits32));
        self.asm.bind(loaded);
        self.asm.emit(x86!(And_r64_rm64, s0, field(offset_of!(Record, guard_words.mask))));
        self.asm.emit(x86!(Cmp_r64_rm64, s0, field(offset_of!(Record, guard_words.value))));
        self.asm.branch(Code::Je_rel32_64, passed);
        self.miss_if(Code::Jmp_rel32_64);
    }
}
