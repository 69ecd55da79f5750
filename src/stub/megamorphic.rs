//! The stub that probes the megamorphic table, and acts on the record that it finds.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::access::Found;
use super::emitter::{Base, Emitter, at, indexed, low32, masks};
use super::{Exits, Form};
use crate::asm::{Assembler, Label};
use crate::model::{Layout, Level, Name, Op, Record, Width};

/// Two arrays, each of `1 << bits` pointers to records. No pointer is null.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TableAddress {
    pub(crate) levels: [usize; 2],
    /// The site's row in the table's front, if it has one.
    pub(crate) row: Option<usize>,
    pub(crate) bits: u8,
    pub(crate) shared: bool,
}

#[derive(Clone, Copy)]
enum Wanted {
    Constant(u64),
    Key,
}

/// Own in-object fields come first, and all else is further down.
///
/// ```text
///         <probe the front>
///         <probe the first level, or go to second>
/// found:  cmp  dword [s1 + OP], IN_OBJECT
///         jne  other
///         mov  s1, [s1 + SLOT]
///         mov  result, [obj + s1]
///         jmp  stored
/// other:  ...                  ; each further kind of record
/// second: <probe the second level, or miss>
///         jmp  found
/// ```
pub(crate) fn megamorphic(
    layout: &Layout,
    form: &Form,
    name: Name,
    table: TableAddress,
    exits: &Exits,
) -> Assembler {
    let mut emitter = Emitter::new(Assembler::new(), layout, form);
    let loads: &[Op] = &[
        Op::InObject,
        Op::Constant,
        Op::OutOfLine,
        Op::InheritedInObject,
        Op::InheritedOutOfLine,
        Op::Accessor,
    ];
    let stores: &[Op] =
        &[Op::InObject, Op::OutOfLine, Op::AddInObject, Op::AddOutOfLine, Op::Accessor];
    let ops: &[Op] = if form.kind.is_store() { stores } else { loads };

    if let Some((_, index)) = layout.elements.filter(|_| form.kind.is_keyed()) {
        let by_name: Label = emitter.asm.label();
        emitter.decode_index(index, by_name);
        emitter.look_up(Wanted::Constant(Record::ELEMENT), &[Op::Element], table, exits);
        emitter.asm.bind(by_name);
    }
    if let Some(row) = table.row {
        emitter.probe_front(row, table, exits);
    }
    let wanted: Wanted = if form.kind.is_keyed() { Wanted::Key } else { Wanted::Constant(name.0) };
    emitter.look_up(wanted, ops, table, exits);
    emitter.finish_stub(exits)
}

impl Emitter<'_> {
    /// Does the access if the front has it, and falls through if not.
    ///
    /// ```text
    ///     imul s1, [obj + MAP], <factor>
    ///     shr  s1, <32 - bits>
    ///     mov  s0, <row / 8>
    ///     lea  s1, [s0 + s1 * 2]
    ///     mov  s0, [obj + MAP]
    ///     cmp  [s1 * 8], s0        ; the second word, if the first has a lesser map
    ///     adc  s1, 0
    ///     mov  s1, [s1 * 8]
    ///     cmp  s1d, s0d
    ///     jne  absent
    ///     shr  s1, 32
    ///     mov  result, [obj + s1]
    ///     jmp  stored
    /// ```
    fn probe_front(&mut self, row: usize, table: TableAddress, exits: &Exits) {
        let (s0, s1, absent) = (self.s0, self.s1, self.asm.label());
        let mut map: MemoryOperand = self.map_word();
        // Another map in the same bucket stands for another name, so both reads must agree.
        if table.shared || masks(self.layout) {
            self.asm.emit(Instruction::with2(Code::Mov_r32_rm32, low32(s0), map));
            map = at(Register::RSP, -8);
            self.asm.emit(Instruction::with2(Code::Mov_rm32_r32, map, low32(s0)));
        }
        let word = MemoryOperand::with_index_scale_displ_size(s1, 8, 0, 8);
        let factor: u32 = Level::BOTH[0].factor;
        self.asm.emit(Instruction::with3(Code::Imul_r32_rm32_imm32, low32(s1), map, factor));
        self.asm.emit(Instruction::with2(
            Code::Shr_rm32_imm8,
            low32(s1),
            32 - u32::from(table.bits),
        ));
        self.constant(s0, row as u64 / 8);
        self.asm.emit(Instruction::with2(Code::Lea_r64_m, s1, indexed(s0, s1, 2, 0)));
        self.asm.emit(Instruction::with2(Code::Mov_r32_rm32, low32(s0), map));
        self.asm.emit(Instruction::with2(Code::Cmp_rm32_r32, word, low32(s0)));
        self.asm.emit(Instruction::with2(Code::Adc_rm64_imm8, s1, 0));
        self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, s1, word));
        self.asm.emit(Instruction::with2(Code::Cmp_rm32_r32, low32(s1), low32(s0)));
        self.asm.branch(Code::Jne_rel8_64, absent);
        self.asm.emit(Instruction::with2(Code::Shr_rm64_imm8, s1, 32));
        self.untag();
        self.access(self.in_object_at_s1(self.object()));
        self.leave(exits, exits.stored);
        self.asm.bind(absent);
        self.untag();
    }

    fn look_up(&mut self, wanted: Wanted, ops: &[Op], table: TableAddress, exits: &Exits) {
        let [found, second]: [Label; 2] = [self.asm.label(), self.asm.label()];
        self.probe(wanted, table, 0, second);
        self.asm.bind(found);
        let has_storage: bool = self.layout.out_of_line.is_some();
        for &op in ops.iter().filter(|op| has_storage || !op.is_out_of_line()) {
            let other: Label = self.asm.label();
            let recorded: MemoryOperand = self.record(offset_of!(Record, op));
            self.asm.emit(Instruction::with2(Code::Cmp_rm32_imm8, recorded, op as i32));
            self.asm.branch(Code::Jne_rel32_64, other);
            self.act(op, exits);
            self.asm.bind(other);
        }
        self.miss_if(Code::Jmp_rel32_64);

        self.asm.bind(second);
        self.untag();
        self.probe(wanted, table, 1, self.miss);
        self.asm.branch(Code::Jmp_rel32_64, found);
    }

    /// A field of the record in `s1`.
    fn record(&self, offset: usize) -> MemoryOperand {
        at(self.s1, offset as i64)
    }

    /// Puts the record for the receiver's map in `s1`, or goes to `otherwise`. It takes the record
    /// from one pointer, which it reads once (rule 7).
    ///
    /// ```text
    ///     mov  s1, <the name's part of the hash>
    ///     xor  s1, [obj + MAP]
    ///     imul s1, s1, <factor>
    ///     shr  s1, <32 - bits>
    ///     mov  s0, <level>
    ///     mov  s1, [s0 + s1 * 8]
    ///     mov  s0, [obj + MAP]
    ///     cmp  s0, [s1 + MAP]
    ///     jne  otherwise
    ///     cmp  [s1 + NAME], <name>
    ///     jne  otherwise
    /// ```
    fn probe(&mut self, wanted: Wanted, table: TableAddress, level: usize, otherwise: Label) {
        let (s0, s1, key) = (self.s0, self.s1, self.form.key);
        let (hash, Level { name_factor, factor }) = (low32(s1), Level::BOTH[level]);
        let multiply = Code::Imul_r32_rm32_imm32;
        match wanted {
            Wanted::Constant(name) => {
                self.constant(s1, (name as u32).wrapping_mul(name_factor).into())
            }
            Wanted::Key => {
                self.asm.emit(Instruction::with3(multiply, hash, low32(key), name_factor))
            }
        }
        self.asm.emit(Instruction::with2(Code::Xor_r32_rm32, hash, self.map_word()));
        self.asm.emit(Instruction::with3(multiply, hash, hash, factor));
        self.asm.emit(Instruction::with2(Code::Shr_rm32_imm8, hash, 32 - u32::from(table.bits)));
        self.constant(s0, table.levels[level] as u64);
        self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, s1, indexed(s0, s1, 8, 0)));

        self.untag();
        self.asm.emit(match self.layout.map.width {
            Width::Bits32 => Instruction::with2(Code::Mov_r32_rm32, low32(s0), self.map_word()),
            Width::Bits64 => Instruction::with2(Code::Mov_r64_rm64, s0, self.map_word()),
        });
        self.asm.emit(Instruction::with2(
            Code::Cmp_r64_rm64,
            s0,
            self.record(offset_of!(Record, map)),
        ));
        self.asm.branch(Code::Jne_rel32_64, otherwise);
        let recorded: MemoryOperand = self.record(offset_of!(Record, name));
        match wanted {
            Wanted::Constant(name) => self.compare_word(recorded, name, s0),
            Wanted::Key => self.asm.emit(Instruction::with2(Code::Cmp_r64_rm64, key, recorded)),
        }
        self.asm.branch(Code::Jne_rel32_64, otherwise);
    }

    /// Does what the record in `s1` says, given that its op is `op`.
    fn act(&mut self, op: Op, exits: &Exits) {
        let word: MemoryOperand = self.record(offset_of!(Record, word));
        let load_word = |register: Register| Instruction::with2(Code::Mov_r64_rm64, register, word);
        match (op, self.layout.elements) {
            (Op::InObject | Op::OutOfLine, _) => {
                self.untag();
                let field: Found = self.recorded_field(self.object(), op);
                self.access(field);
            }
            (Op::InheritedInObject | Op::InheritedOutOfLine, _) => {
                self.asm.emit(load_word(self.s0));
                let field: Found = self.recorded_field(Base::plain(self.s0), op);
                self.access(field);
            }
            (Op::AddInObject | Op::AddOutOfLine, _) => {
                // Finding the slot takes both scratch registers, so the map waits in the red zone.
                let spilt: MemoryOperand = at(Register::RSP, -8);
                self.asm.emit(load_word(self.s0));
                self.asm.emit(Instruction::with2(Code::Mov_rm64_r64, spilt, self.s0));
                self.untag();
                let field: Found = self.recorded_field(self.object(), op);
                self.initialise(field);
                self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, self.s1, spilt));
                self.set_map_from_s1();
            }
            (Op::Element, Some((storage, index))) => {
                self.untag();
                self.decode_index(index, self.miss);
                let element: Found = self.in_storage_at_s1(self.object(), storage);
                self.access(element);
            }
            (Op::Constant, _) => self.asm.emit(load_word(self.form.result)),
            (Op::Accessor, _) => {
                self.asm.emit(load_word(self.s1));
                return self.leave_to_accessor(exits);
            }
            (Op::Element | Op::End | Op::Table, _) => return self.miss_if(Code::Jmp_rel32_64),
        }
        self.leave(exits, exits.stored);
    }

    fn recorded_field(&mut self, holder: Base, op: Op) -> Found {
        let slot: MemoryOperand = self.record(offset_of!(Record, slot));
        self.asm.emit(Instruction::with2(Code::Mov_r32_rm32, low32(self.s1), slot));
        match self.layout.out_of_line {
            Some(storage) if op.is_out_of_line() => self.in_storage_at_s1(holder, storage),
            _ => self.in_object_at_s1(holder),
        }
    }
}
