//! The one emitter of a case's steps, for sites, stubs and the megamorphic probe alike.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::abi::{SPILL, SPILT_RESULT, SPILT_S1};
use super::access::Located;
use super::emitter::{Emitter, Operand, OperandsFrom};
use super::operand::{Base, at, indexed, load, low32, x86};
use crate::case::{Area, Block, Effect, Format, Holder, Length, Op, Record, Steps, Storage, Width};
use crate::native::asm::{Imm32, Label};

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
        self.access(self.in_object_at_s1(self.object(), Area::InObject), Effect::Access);
    }

    /// Emits the steps of `op`, but for the branch of a call. A key that is no index goes to
    /// `otherwise`, with `obj` intact.
    pub(super) fn steps(&mut self, op: Op, operands: OperandsFrom<'_>, otherwise: Label) {
        let (holder, area, effect) = match self.form.steps_of(op) {
            Steps::Constant => return self.load_word(self.form.result, operands),
            Steps::Accessor => return self.load_word(self.s1, operands),
            Steps::DirectAccessor => return self.load_word(self.s0, operands),
            Steps::Call if self.form.result == Register::None => return,
            Steps::Call => return self.load_word(self.form.result, operands),
            Steps::Continue => return,
            Steps::Slot(holder, area, effect) => (holder, area, effect),
        };
        // Locating takes both scratch registers, so a recorded map or target waits in the red zone.
        let is_recorded: bool = operands == OperandsFrom::Recorded;
        let kept = match effect {
            Effect::Add => Some(offset_of!(Record, word)),
            Effect::Call => Some(offset_of!(Record, target)),
            Effect::Access | Effect::Append => None,
        };
        if let Some(offset) = kept.filter(|_| is_recorded) {
            self.asm.emit(x86!(Mov_r64_rm64, self.s0, at(self.s1, offset as i64)));
            self.asm.emit(x86!(Mov_rm64_r64, at(Register::RSP, SPILL), self.s0));
        }
        match holder {
            Holder::Word => self.load_word(self.s0, operands),
            Holder::Receiver if is_recorded => self.untag(),
            Holder::Receiver => {}
        }
        let base = if holder == Holder::Word { Base::plain(self.s0) } else { self.object() };
        let storage = match (area, self.layout.elements) {
            (Area::Elements, Some((storage, index))) => {
                self.decode_index(index, otherwise);
                Some(storage)
            }
            (Area::OutOfLine, _) => self.layout.out_of_line,
            _ => None,
        };
        let storage = storage.map(|it| it.for_effect(effect));
        let is_indexed = storage.is_some_and(|it| it.length.is_some() || is_recorded);
        if area != Area::Elements && (is_indexed || is_recorded) {
            self.load_slot(self.s1, operands);
        }
        if let Some(storage @ Storage { length: Some(length), capacity: Some(_), .. }) = storage {
            self.write_or_grow(storage, length, effect);
        } else {
            let mut slot = match storage {
                Some(storage) if is_indexed => self.in_storage_at_s1(base, storage),
                None if is_recorded => self.in_object_at_s1(base, area),
                _ => self.at_displacement(base, (area, storage), operands),
            };
            slot.format.hole.take_if(|_| effect == Effect::Add);
            self.access(slot, effect);
        }
        if effect == Effect::Add {
            self.untag();
            self.set_map(operands);
        }
        if self.spills_result(effect) {
            self.asm.emit(x86!(Mov_r64_rm64, self.form.result, at(Register::RSP, SPILT_RESULT)));
        }
    }

    fn set_map(&mut self, operands: OperandsFrom<'_>) {
        let (word, s1, width) = (self.map_word(), self.s1, self.layout.map.width);
        let narrow = |map: u64| x86!(Mov_rm32_imm32, word, map as u32);
        match operands {
            OperandsFrom::Recorded => {
                self.asm.emit(x86!(Mov_r64_rm64, s1, at(Register::RSP, SPILL)))
            }
            _ if width == Width::Bits64 => self.load_word(s1, operands),
            OperandsFrom::Known(record) => return self.asm.emit(narrow(record.word)),
            OperandsFrom::Patched => return self.patchable::<Imm32>(narrow(0), Operand::Word),
        }
        self.asm.emit(match width {
            Width::Bits32 => x86!(Mov_rm32_r32, word, low32(s1)),
            Width::Bits64 => x86!(Mov_rm64_r64, word, s1),
        });
    }

    /// Writes the slot of a growable array whose index is in `s1`.
    ///
    /// ```text
    ///           cmp  s1, [length]
    ///           jne  existing
    ///           <write, if the index is under the capacity>
    ///           inc  [length]
    ///           jmp  done
    /// existing: <write, if the index is under the length>
    /// ```
    fn write_or_grow(&mut self, storage: Storage, length: Length, effect: Effect) {
        let (existing, done) = (self.asm.label(), self.asm.label());
        let write = |emitter: &mut Self, storage: Storage| {
            emitter.untag();
            let slot = emitter.in_storage_at_s1(emitter.object(), storage);
            emitter.access(slot, effect);
        };
        let block = self.walk_to(length.block, storage);
        self.compare_index(length, block);
        self.asm.branch(Code::Jne_rel32_64, existing);
        let format = Format { hole: None, ..storage.format };
        write(self, Storage { length: storage.capacity, format, ..storage });
        self.untag();
        let block = self.walk_to(length.block, Storage { nullable: false, ..storage });
        let add = if length.width == Width::Bits32 { Code::Inc_rm32 } else { Code::Inc_rm64 };
        self.asm.emit(Instruction::with1(add, block.at(length.offset)));
        self.asm.branch(Code::Jmp_rel32_64, done);
        self.asm.bind(existing);
        write(self, if effect == Effect::Add { Storage { format, ..storage } } else { storage });
        self.asm.bind(done);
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
        if operands != OperandsFrom::Recorded {
            return self.load_operand(register, Operand::Word, operands);
        }
        self.asm.emit(x86!(Mov_r64_rm64, register, at(self.s1, offset_of!(Record, word) as i64)));
    }

    fn load_slot(&mut self, register: Register, operands: OperandsFrom<'_>) {
        let recorded = at(self.s1, offset_of!(Record, slot) as i64);
        match operands {
            OperandsFrom::Known(record) => self.constant(register, record.slot.into()),
            OperandsFrom::Patched => {
                let blank = x86!(Mov_r32_imm32, low32(register), 0);
                self.patchable::<Imm32>(blank, Operand::Slot { bias: 0, scale: 1 });
            }
            OperandsFrom::Recorded => self.asm.emit(load(register, recorded, Width::Bits32)),
        }
    }

    /// A slot that is no run-time index goes into a displacement.
    fn at_displacement(
        &mut self,
        base: Base,
        (area, storage): (Area, Option<Storage>),
        operands: OperandsFrom<'_>,
    ) -> Located {
        let (Base { register, bias }, scale, format, is_short) = match storage {
            None => {
                let format: Format = *self.layout.format(area);
                // A narrow field is nearly always at the start of its object. Any other is left to a stub.
                let size = if area == Area::Narrow { 4 } else { self.layout.object_size };
                let ends = [0, i64::from(size) - i64::from(format.width().bytes())];
                (base, 1, format, ends.iter().all(|end| i8::try_from(base.bias + end).is_ok()))
            }
            Some(storage) => {
                self.hop(base, storage);
                let slots = Base { register: self.s0, bias: storage.start.into() };
                (slots, storage.stride.into(), storage.format, false)
            }
        };
        let (displacement, patch) = match operands {
            OperandsFrom::Known(record) => (bias + scale * i64::from(record.slot), None),
            _ => (0, Some((Operand::Slot { bias, scale }, is_short))),
        };
        Located { operand: at(register, displacement), format, patch }
    }

    fn in_object_at_s1(&self, base: Base, area: Area) -> Located {
        let operand = indexed(base.register, self.s1, 1, base.bias);
        Located { operand, format: *self.layout.format(area), patch: None }
    }

    fn in_storage_at_s1(&mut self, base: Base, storage: Storage) -> Located {
        self.hop(base, storage);
        if storage.stride > 8 {
            self.asm.emit(x86!(Shl_rm64_imm8, self.s1, storage.stride.ilog2() - 3));
        }
        let operand = indexed(self.s0, self.s1, storage.stride.min(8).into(), storage.start.into());
        Located { operand, format: storage.format, patch: None }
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
        self.follow(base.at(storage.first), storage);
        self.check_length(storage.length, Block::FirstHop, Base::plain(s0));
        if let Some(second) = storage.second {
            self.follow(at(s0, second.into()), Storage { nullable: false, ..storage });
            self.check_length(storage.length, Block::SecondHop, Base::plain(s0));
        }
    }

    /// Loads one of the storage's pointers into `s0`, and keeps `s1`.
    fn follow(&mut self, pointer: MemoryOperand, storage: Storage) {
        let (s0, s1, spill) = (self.s0, self.s1, at(Register::RSP, SPILT_S1));
        let format = Format { narrow: storage.pointers, hole: None };
        self.asm.emit(load(s0, pointer, format.width()));
        if storage.nullable {
            self.asm.emit(x86!(Test_rm64_r64, s0, s0));
            self.miss_if(Code::Je_rel32_64);
        }
        match storage.pointers {
            Some(narrow) if i32::try_from(narrow.addend as i64).is_err() => {
                self.asm.emit(x86!(Mov_rm64_r64, spill, s1));
                self.decode(s0, narrow, s1);
                self.asm.emit(x86!(Mov_r64_rm64, s1, spill));
            }
            Some(narrow) => self.decode(s0, narrow, s1),
            None => {}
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
}
