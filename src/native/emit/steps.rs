//! The one emitter of a case's steps, for sites, stubs and the megamorphic probe alike.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::abi::SPILL;
use super::emitter::{Emitter, Operand, OperandsFrom};
use super::operand::{Base, at, indexed, low32, x86};
use crate::case::{Area, Block, Effect, Holder, Hole, Length, Op, Record, Steps, Storage, Width};
use crate::native::asm::{Disp8, Disp32, Imm32, Imm64, Label};

/// A slot that has been located. Its operand may use both scratch registers.
#[derive(Clone, Copy)]
struct Located {
    operand: MemoryOperand,
    hole: Option<Hole>,
    /// What its displacement is patched with, if it is, and whether one byte will do.
    patch: Option<(Operand, bool)>,
}

impl Emitter<'_> {
    /// Chooses among in-object fields without a branch, which varying receivers would mispredict,
    /// and sets SF if none applies. It starts with a move, and not the shorter `or`, so that it
    /// does not wait for the last site's `s1`.
    ///
    /// ```text
    ///     mov   s1, -1
    ///     cmp   dword [obj + MAP], <map>   ; these three for each case
    ///     mov   s0, <offset>
    ///     cmove s1, s0
    ///     test  s1, s1
    /// ```
    pub(super) fn select<'a>(&mut self, cases: impl Iterator<Item = &'a Record>) {
        let (s0, s1) = (low32(self.s0), low32(self.s1));
        self.constant(self.s1, u32::MAX.into());
        for record in cases {
            self.guard(Some(record), self.s0);
            self.load_slot(self.s0, OperandsFrom::Known(record));
            self.asm.emit(x86!(Cmove_r32_rm32, s1, s0));
        }
        self.asm.emit(x86!(Test_rm32_r32, s1, s1));
    }

    /// Accesses the receiver's in-object field whose offset is in `s1`.
    pub(super) fn access_selected(&mut self) {
        self.access(self.in_object_at_s1(self.object()));
    }

    /// Emits the steps of `op`, but for the branch of a call. A key that is no index goes to
    /// `otherwise`, with `obj` intact.
    pub(super) fn steps(&mut self, op: Op, operands: OperandsFrom<'_>, otherwise: Label) {
        let (holder, area, effect) = match op.steps() {
            Steps::Constant => return self.load_word(self.form.result, operands),
            Steps::Accessor => return self.load_word(self.s1, operands),
            Steps::Call if self.form.result == Register::None => return,
            Steps::Call => return self.load_word(self.form.result, operands),
            Steps::Continue => return,
            Steps::Slot(holder, area, effect) => (holder, area, effect),
        };
        // Locating takes both scratch registers, so a recorded map waits in the red zone.
        let (is_recorded, spill) = (operands == OperandsFrom::Recorded, at(Register::RSP, SPILL));
        if is_recorded && effect == Effect::Add {
            self.load_word(self.s0, operands);
            self.asm.emit(x86!(Mov_rm64_r64, spill, self.s0));
        }
        match holder {
            Holder::Word => self.load_word(self.s0, operands),
            Holder::Receiver if is_recorded => self.untag(),
            Holder::Receiver => {}
        }
        let base = if holder == Holder::Word { Base::plain(self.s0) } else { self.object() };
        if let (Effect::Append, Some((storage, index))) = (effect, self.layout.elements) {
            self.decode_index(index, otherwise);
            return self.append(storage);
        }
        let Some(slot) = self.locate(base, area, operands, otherwise) else {
            return self.miss_if(Code::Jmp_rel32_64);
        };
        match effect {
            Effect::Access | Effect::Append => self.access(slot),
            Effect::Add => {
                self.access(Located { hole: None, ..slot });
                self.untag();
                self.set_map(operands);
            }
        }
    }

    fn set_map(&mut self, operands: OperandsFrom<'_>) {
        let (word, map, width) = (self.map_word(), self.s1, self.layout.map.width);
        let narrow = |map: u64| x86!(Mov_rm32_imm32, word, map as u32);
        match (operands, width) {
            (OperandsFrom::Known(record), Width::Bits32) => {
                return self.asm.emit(narrow(record.word));
            }
            (OperandsFrom::Patched, Width::Bits32) => {
                return self.patchable::<Imm32>(narrow(0), Operand::Word);
            }
            (OperandsFrom::Recorded, _) => {
                self.asm.emit(x86!(Mov_r64_rm64, map, at(Register::RSP, SPILL)));
            }
            (_, Width::Bits64) => self.load_word(map, operands),
        }
        self.asm.emit(match width {
            Width::Bits32 => x86!(Mov_rm32_r32, word, low32(map)),
            Width::Bits64 => x86!(Mov_rm64_r64, word, map),
        });
    }

    /// Stores the element whose index is in `s1`.
    ///
    /// ```text
    ///           cmp  s1, [length]
    ///           jne  existing
    ///           <store, if the index is under the capacity>
    ///           inc  [length]
    ///           jmp  done
    /// existing: <store, if the index is under the length>
    /// ```
    fn append(&mut self, storage: Storage) {
        let Some(length) = storage.length else { return self.miss_if(Code::Jmp_rel32_64) };
        let (existing, done) = (self.asm.label(), self.asm.label());
        let block = self.walk_to(length.block, storage);
        self.compare_index(length, block);
        self.asm.branch(Code::Jne_rel32_64, existing);
        self.store_element(storage.spare());
        self.untag();
        let block = self.walk_to(length.block, Storage { nullable: false, ..storage });
        let add = if length.width == Width::Bits32 { Code::Inc_rm32 } else { Code::Inc_rm64 };
        self.asm.emit(Instruction::with1(add, block.at(length.offset)));
        self.asm.branch(Code::Jmp_rel32_64, done);
        self.asm.bind(existing);
        self.store_element(storage);
        self.asm.bind(done);
    }

    fn store_element(&mut self, storage: Storage) {
        self.untag();
        let slot = self.in_storage_at_s1(self.object(), storage);
        self.access(slot);
    }

    /// Finds one of the receiver's blocks, and checks only for null on the way.
    fn walk_to(&mut self, block: Block, storage: Storage) -> Base {
        if block == Block::Object {
            return self.object();
        }
        let second = storage.second.filter(|_| block == Block::SecondHop);
        self.hop(self.object(), Storage { length: None, second, ..storage });
        Base::plain(self.s0)
    }

    fn load_word(&mut self, register: Register, operands: OperandsFrom<'_>) {
        let recorded = at(self.s1, offset_of!(Record, word) as i64);
        match operands {
            OperandsFrom::Known(record) => self.constant(register, record.word),
            OperandsFrom::Patched => {
                let load = x86!(Mov_r64_imm64, register, 0u64);
                self.patchable::<Imm64>(load, Operand::Word);
            }
            OperandsFrom::Recorded => {
                self.asm.emit(x86!(Mov_r64_rm64, register, recorded));
            }
        }
    }

    fn load_slot(&mut self, register: Register, operands: OperandsFrom<'_>) {
        let recorded = at(self.s1, offset_of!(Record, slot) as i64);
        match operands {
            OperandsFrom::Known(record) => self.constant(register, record.slot.into()),
            OperandsFrom::Patched => {
                let load = x86!(Mov_r32_imm32, low32(register), 0);
                self.patchable::<Imm32>(load, Operand::Slot { bias: 0, scale: 1 });
            }
            OperandsFrom::Recorded => {
                self.asm.emit(x86!(Mov_r32_rm32, low32(register), recorded));
            }
        }
    }

    /// `None` if the layout has no such area.
    fn locate(
        &mut self,
        base: Base,
        area: Area,
        operands: OperandsFrom<'_>,
        otherwise: Label,
    ) -> Option<Located> {
        let layout = self.layout;
        // A slot that is no run-time index goes into a displacement.
        let (Base { register, bias }, scale, hole, is_short) = match area {
            Area::InObject if operands == OperandsFrom::Recorded => {
                self.load_slot(self.s1, operands);
                return Some(self.in_object_at_s1(base));
            }
            Area::InObject => {
                let ends = [base.bias, base.bias + i64::from(layout.object_size) - 8];
                (base, 1, layout.in_object_hole, ends.iter().all(|&end| i8::try_from(end).is_ok()))
            }
            Area::OutOfLine => {
                let storage = layout.out_of_line?;
                if storage.length.is_some() || operands == OperandsFrom::Recorded {
                    self.load_slot(self.s1, operands);
                    return Some(self.in_storage_at_s1(base, storage));
                }
                self.hop(base, storage);
                let slots = Base { register: self.s0, bias: storage.start.into() };
                (slots, storage.stride.into(), storage.hole, false)
            }
            Area::Elements => {
                let (storage, index) = layout.elements?;
                self.decode_index(index, otherwise);
                return Some(self.in_storage_at_s1(base, storage));
            }
        };
        let (displacement, patch) = match operands {
            OperandsFrom::Known(record) => (bias + scale * i64::from(record.slot), None),
            _ => (0, Some((Operand::Slot { bias, scale }, is_short))),
        };
        Some(Located { operand: at(register, displacement), hole, patch })
    }

    fn in_object_at_s1(&self, base: Base) -> Located {
        let operand = indexed(base.register, self.s1, 1, base.bias);
        Located { operand, hole: self.layout.in_object_hole, patch: None }
    }

    fn in_storage_at_s1(&mut self, base: Base, storage: Storage) -> Located {
        self.hop(base, storage);
        if storage.stride > 8 {
            let shift = storage.stride.ilog2() - 3;
            self.asm.emit(x86!(Shl_rm64_imm8, self.s1, shift));
        }
        let operand = indexed(self.s0, self.s1, 8, storage.start.into());
        Located { operand, hole: storage.hole, patch: None }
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
    fn hop(&mut self, base: Base, storage: Storage) {
        let s0: Register = self.s0;
        self.check_length(storage.length, Block::Object, base);
        self.asm.emit(x86!(Mov_r64_rm64, s0, base.at(storage.first)));
        if storage.nullable {
            self.asm.emit(x86!(Test_rm64_r64, s0, s0));
            self.miss_if(Code::Je_rel32_64);
        }
        self.check_length(storage.length, Block::FirstHop, Base::plain(s0));
        if let Some(second) = storage.second {
            self.asm.emit(x86!(Mov_r64_rm64, s0, at(s0, second.into())));
            self.check_length(storage.length, Block::SecondHop, Base::plain(s0));
        }
    }

    fn check_length(&mut self, length: Option<Length>, here: Block, base: Base) {
        if let Some(length) = length.filter(|length| length.block == here) {
            self.compare_index(length, base);
            self.miss_if(Code::Jae_rel32_64);
        }
    }

    fn compare_index(&mut self, length: Length, block: Base) {
        let (code, index): (Code, Register) = match length.width {
            Width::Bits32 => (Code::Cmp_r32_rm32, low32(self.s1)),
            Width::Bits64 => (Code::Cmp_r64_rm64, self.s1),
        };
        self.asm.emit(Instruction::with2(code, index, block.at(length.offset)));
    }

    /// Does what the site is for. One instruction names the slot, so that a site can patch it.
    fn access(&mut self, Located { operand, hole, patch }: Located) {
        let (form, kind) = (self.form, self.form.kind);
        let hole = hole.filter(|hole| !(kind.is_store() && hole.reads_as.is_some()));
        let into = if hole.is_some() { self.s1 } else { form.result };
        let first = if kind.is_store() && hole.is_none() {
            x86!(Mov_rm64_r64, operand, form.value)
        } else if kind.is_store() || kind.is_address() {
            x86!(Lea_r64_m, into, operand)
        } else {
            x86!(Mov_r64_rm64, into, operand)
        };
        match patch {
            Some((slot, true)) => self.patchable::<Disp8>(first, slot),
            Some((slot, false)) => self.patchable::<Disp32>(first, slot),
            None => self.asm.emit(first),
        }
        if let Some(hole) = hole {
            self.access_unless(hole);
        }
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
    fn access_unless(&mut self, hole: Hole) {
        let (form, s0, s1) = (self.form, self.s0, self.s1);
        let is_load: bool = !form.kind.is_store() && !form.kind.is_address();
        if is_load {
            self.compare_register(s1, hole.word, s0);
        } else {
            self.compare_word(at(s1, 0), hole.word, s0);
        }
        if let Some(value) = hole.reads_as.filter(|_| is_load) {
            self.constant(form.result, value);
            return self.asm.emit(x86!(Cmovne_r64_rm64, form.result, s1));
        }
        self.miss_if(Code::Je_rel32_64);
        self.asm.emit(if form.kind.is_store() {
            x86!(Mov_rm64_r64, at(s1, 0), form.value)
        } else {
            x86!(Mov_r64_rm64, form.result, s1)
        });
    }
}
