//! Finding a slot, and loading or storing it.

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::emitter::{Base, Emitter, at, indexed, low32};
use crate::model::{Block, Hole, Length, Storage, Width};

/// A slot that has been found. Its operand may use both scratch registers.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub(super) operand: MemoryOperand,
    pub(super) hole: Option<Hole>,
}

impl Emitter<'_> {
    pub(super) fn in_object(&self, base: Base, offset: u32) -> Found {
        Found { operand: base.at(offset), hole: self.layout.in_object_hole }
    }

    /// The in-object field whose offset is in `s1`.
    pub(super) fn in_object_at_s1(&self, base: Base) -> Found {
        let operand: MemoryOperand = indexed(base.register, self.s1, 1, base.bias);
        Found { operand, hole: self.layout.in_object_hole }
    }

    /// The slot of `storage` at a known index.
    pub(super) fn in_storage(&mut self, base: Base, storage: Storage, index: u32) -> Found {
        if storage.length.is_some() {
            self.constant(self.s1, index.into());
            return self.in_storage_at_s1(base, storage);
        }
        self.hop(base, storage);
        let offset: i64 = i64::from(storage.start) + i64::from(index) * i64::from(storage.stride);
        Found { operand: at(self.s0, offset), hole: storage.hole }
    }

    /// The slot of `storage` whose index is in `s1`.
    pub(super) fn in_storage_at_s1(&mut self, base: Base, storage: Storage) -> Found {
        self.hop(base, storage);
        if storage.stride > 8 {
            let shift: u32 = storage.stride.ilog2() - 3;
            self.asm.emit(Instruction::with2(Code::Shl_rm64_imm8, self.s1, shift));
        }
        Found { operand: indexed(self.s0, self.s1, 8, storage.start.into()), hole: storage.hole }
    }

    /// Puts the last block in `s0`. If there is a length, checks the index in `s1` on the way.
    ///
    /// ```text
    ///     mov  s0, [base + first]
    ///     test s0, s0              ; if nullable
    ///     jz   miss
    ///     cmp  s1, [s0 + length]   ; in whichever block holds the length
    ///     jae  miss
    ///     mov  s0, [s0 + second]   ; if there are two hops
    /// ```
    pub(super) fn hop(&mut self, base: Base, storage: Storage) {
        let s0: Register = self.s0;
        self.check_length(storage.length, Block::Object, base);
        self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, s0, base.at(storage.first)));
        if storage.nullable {
            self.asm.emit(Instruction::with2(Code::Test_rm64_r64, s0, s0));
            self.miss_if(Code::Je_rel32_64);
        }
        self.check_length(storage.length, Block::FirstHop, Base::plain(s0));
        if let Some(second) = storage.second {
            self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, s0, at(s0, second.into())));
            self.check_length(storage.length, Block::SecondHop, Base::plain(s0));
        }
    }

    fn check_length(&mut self, length: Option<Length>, here: Block, base: Base) {
        if let Some(length) = length.filter(|length| length.block == here) {
            let (code, index): (Code, Register) = match length.width {
                Width::Bits32 => (Code::Cmp_r32_rm32, low32(self.s1)),
                Width::Bits64 => (Code::Cmp_r64_rm64, self.s1),
            };
            self.asm.emit(Instruction::with2(code, index, base.at(length.offset)));
            self.miss_if(Code::Jae_rel32_64);
        }
    }

    /// Does what the site is for, to `slot`.
    pub(super) fn access(&mut self, slot: Found) {
        let first: Instruction = self.begin_access(slot);
        self.asm.emit(first);
        self.end_access(slot);
    }

    /// The one instruction of an access that names the slot, so that a site can patch it.
    pub(super) fn begin_access(&self, slot: Found) -> Instruction {
        let (form, operand) = (self.form, slot.operand);
        let instruction = match (self.checked_hole(slot), form.kind) {
            (None, kind) if kind.is_store() => {
                Instruction::with2(Code::Mov_rm64_r64, operand, form.value)
            }
            (None, kind) if kind.is_address() => {
                Instruction::with2(Code::Lea_r64_m, form.result, operand)
            }
            (None, _) => Instruction::with2(Code::Mov_r64_rm64, form.result, operand),
            (Some(_), kind) if kind.is_store() || kind.is_address() => {
                Instruction::with2(Code::Lea_r64_m, self.s1, operand)
            }
            (Some(_), _) => Instruction::with2(Code::Mov_r64_rm64, self.s1, operand),
        };
        // An invalid instruction fails to encode, and the assembler reports that.
        instruction.unwrap_or_default()
    }

    /// Checks for a hole. The result is written last, because it may be the receiver.
    ///
    /// ```text
    ///     load:                    store:
    ///     mov  s1, [slot]          lea  s1, [slot]
    ///     cmp  s1, <hole>          cmp  [s1], <hole>
    ///     je   miss                je   miss
    ///     mov  result, s1          mov  [s1], value
    /// ```
    pub(super) fn end_access(&mut self, slot: Found) {
        let Some(hole) = self.checked_hole(slot) else {
            return;
        };
        let (form, s0, s1) = (self.form, self.s0, self.s1);
        let is_load: bool = !form.kind.is_store() && !form.kind.is_address();
        if is_load {
            self.compare_register(s1, hole.word, s0);
        } else {
            self.compare_word(at(s1, 0), hole.word, s0);
        }
        if let Some(value) = hole.reads_as.filter(|_| is_load) {
            self.constant(form.result, value);
            return self.asm.emit(Instruction::with2(Code::Cmovne_r64_rm64, form.result, s1));
        }
        self.miss_if(Code::Je_rel32_64);
        self.asm.emit(if form.kind.is_store() {
            Instruction::with2(Code::Mov_rm64_r64, at(s1, 0), form.value)
        } else {
            Instruction::with2(Code::Mov_r64_rm64, form.result, s1)
        });
    }

    fn checked_hole(&self, slot: Found) -> Option<Hole> {
        slot.hole.filter(|hole| !(self.form.kind.is_store() && hole.reads_as.is_some()))
    }

    /// Stores a new property's value, whatever its slot held.
    pub(super) fn initialise(&mut self, slot: Found) {
        self.access(Found { hole: None, ..slot });
    }

    /// Gives the receiver the map in `s1`.
    pub(super) fn set_map_from_s1(&mut self) {
        self.untag();
        self.asm.emit(match self.layout.map.width {
            Width::Bits32 => {
                Instruction::with2(Code::Mov_rm32_r32, self.map_word(), low32(self.s1))
            }
            Width::Bits64 => Instruction::with2(Code::Mov_rm64_r64, self.map_word(), self.s1),
        });
    }
}
