//! The stub that probes the megamorphic table, and acts on the record that it finds.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::abi::{SPILL, SPILT_MAP};
use super::emitter::{Emitter, Operands};
use super::operand::{at, indexed, low32};
use super::{Exits, HitPath};
use crate::asm::{Assembler, Label};
use crate::model::{FRONT_FACTOR, Guard, Level, Op, Probe, Record, SECOND_FACTOR, Width};

/// What one probe looks for.
#[derive(Clone, Copy)]
struct Wanted {
    /// `None` for the key.
    name: Option<u64>,
    is_element: bool,
    /// Otherwise the map, or the word that stands for one, is in the red zone.
    is_object: bool,
}

/// Own in-object fields come first, and all else is further down.
///
/// ```text
///         <probe the front>
///         <probe the first level, or go to second>
/// found:  cmp  word [s1 + OP], IN_OBJECT
///         jne  other
///         mov  s1, [s1 + SLOT]
///         mov  result, [obj + s1]
///         jmp  stored
/// other:  ...                  ; each further kind of record
/// second: <probe the second level, or miss>
///         jmp  found
/// ```
pub(crate) fn megamorphic(site: &HitPath, table: &Probe, exits: &Exits) -> Assembler {
    let (layout, form, (mut emitter, immediates)) = (&site.layout, &site.form, site.begin_stub());
    let (name, is_object) =
        ((!form.kind.is_keyed()).then_some(table.name.0), form.kind.guard() == Guard::Map);
    let (named, spill) =
        (Wanted { name, is_element: false, is_object }, at(Register::RSP, SPILT_MAP));
    if let Some((_, index)) = layout.elements.filter(|_| form.kind.is_keyed()) {
        let by_name = emitter.asm.label();
        emitter.decode_index(index, by_name);
        let element = Wanted { name: Some(Record::ELEMENT), is_element: true, is_object };
        look_up(&mut emitter, element, table, exits);
        emitter.asm.bind(by_name);
    }
    if let Some(row) = table.row {
        probe_front(&mut emitter, row, table.bits, site.is_shared, exits);
    }
    if !is_object {
        emitter.asm.emit(Instruction::with2(Code::Mov_rm64_r64, spill, form.receiver));
    }
    look_up(&mut emitter, named, table, exits);

    if let Some(immediates) = immediates {
        let classified = emitter.asm.label();
        emitter.asm.bind(immediates);
        for &(values, map) in layout.immediates() {
            let next = emitter.asm.label();
            emitter.unless(values, next);
            emitter.constant(emitter.s0, map.0);
            emitter.asm.branch(Code::Jmp_rel32_64, classified);
            emitter.asm.bind(next);
        }
        emitter.miss_if(Code::Jmp_rel32_64);
        emitter.asm.bind(classified);
        emitter.asm.emit(Instruction::with2(Code::Mov_rm64_r64, spill, emitter.s0));
        look_up(&mut emitter, Wanted { is_object: false, ..named }, table, exits);
    }
    emitter.finish_stub(exits)
}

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
fn probe_front(emitter: &mut Emitter<'_>, row: usize, bits: u8, is_shared: bool, exits: &Exits) {
    let (s0, s1, absent) = (emitter.s0, emitter.s1, emitter.asm.label());
    let mut map = emitter.map_word();
    // Another map in the same bucket stands for another name, so both reads must agree.
    if is_shared || emitter.layout.tag.is_masked() {
        emitter.asm.emit(Instruction::with2(Code::Mov_r32_rm32, low32(s0), map));
        map = at(Register::RSP, SPILL);
        emitter.asm.emit(Instruction::with2(Code::Mov_rm32_r32, map, low32(s0)));
    }
    let word = MemoryOperand::with_index_scale_displ_size(s1, 8, 0, 8);
    emitter.asm.emit(Instruction::with3(Code::Imul_r32_rm32_imm32, low32(s1), map, FRONT_FACTOR));
    emitter.asm.emit(Instruction::with2(Code::Shr_rm32_imm8, low32(s1), 32 - u32::from(bits)));
    emitter.constant(s0, row as u64 / 8);
    emitter.asm.emit(Instruction::with2(Code::Lea_r64_m, s1, indexed(s0, s1, 2, 0)));
    emitter.asm.emit(Instruction::with2(Code::Mov_r32_rm32, low32(s0), map));
    emitter.asm.emit(Instruction::with2(Code::Cmp_rm32_r32, word, low32(s0)));
    emitter.asm.emit(Instruction::with2(Code::Adc_rm64_imm8, s1, 0));
    emitter.asm.emit(Instruction::with2(Code::Mov_r64_rm64, s1, word));
    emitter.asm.emit(Instruction::with2(Code::Cmp_rm32_r32, low32(s1), low32(s0)));
    emitter.asm.branch(Code::Jne_rel8_64, absent);
    emitter.asm.emit(Instruction::with2(Code::Shr_rm64_imm8, s1, 32));
    emitter.untag();
    emitter.access_selected();
    emitter.leave_after(Op::InObject, None, exits);
    emitter.asm.bind(absent);
    emitter.untag();
}

/// Finds the record, and does whichever op it can have here.
fn look_up(emitter: &mut Emitter<'_>, wanted: Wanted, table: &Probe, exits: &Exits) {
    let (found, second) = (emitter.asm.label(), emitter.asm.label());
    probe(emitter, wanted, table, 0, second);
    emitter.asm.bind(found);
    let (layout, kind) = (emitter.layout, emitter.form.kind);
    let can_be = |op: &&Op| {
        op.serves(kind)
            && layout.allows(**op)
            && op.is_indexed() == wanted.is_element
            && (wanted.is_object || !op.needs_object())
    };
    for &op in Op::ALL.iter().filter(can_be) {
        let (other, recorded) = (emitter.asm.label(), field(emitter, offset_of!(Record, op)));
        emitter.asm.emit(Instruction::with2(Code::Cmp_rm16_imm8, recorded, op as i32));
        emitter.asm.branch(Code::Jne_rel32_64, other);
        emitter.steps(op, Operands::Recorded, emitter.miss);
        emitter.leave_after(op, None, exits);
        emitter.asm.bind(other);
    }
    emitter.miss_if(Code::Jmp_rel32_64);

    emitter.asm.bind(second);
    if wanted.is_object {
        emitter.untag();
    }
    probe(emitter, wanted, table, 1, emitter.miss);
    emitter.asm.branch(Code::Jmp_rel32_64, found);
}

/// A field of the record in `s1`.
fn field(emitter: &Emitter<'_>, offset: usize) -> MemoryOperand {
    at(emitter.s1, offset as i64)
}

/// Puts the record for the receiver's map in `s1`, or goes to `otherwise`. It takes the record
/// from one pointer, which it reads once (rule 7).
///
/// ```text
///     mov  s1, <the name's part of the hash>
///     xor  s1, [obj + MAP]
///     mov  s0, <factor>
///     imul s1, s0              ; for the second level, then `bswap s1` and this again
///     shr  s1, <64 - bits>
///     mov  s0, <level>
///     mov  s1, [s0 + s1 * 8]
///     mov  s0, [obj + MAP]
///     cmp  s0, [s1 + MAP]
///     jne  otherwise
///     cmp  [s1 + NAME], <name>
///     jne  otherwise
/// ```
fn probe(emitter: &mut Emitter<'_>, wanted: Wanted, table: &Probe, level: usize, otherwise: Label) {
    let (s0, s1, key, name) = (emitter.s0, emitter.s1, emitter.form.key, wanted.name);
    let (hash, is_pair) = (Level::BOTH[level], emitter.form.kind.guard() == Guard::Pair);
    let (map, width) = match wanted.is_object {
        true => (emitter.map_word(), emitter.layout.map.width),
        false => (at(Register::RSP, SPILT_MAP), Width::Bits64),
    };
    if let Some(name) = name.filter(|_| !is_pair) {
        emitter.constant(s1, hash.name_hash(name));
    } else {
        emitter
            .constant(s1, hash.name_factor.wrapping_mul(if is_pair { SECOND_FACTOR } else { 1 }));
        emitter.asm.emit(Instruction::with2(Code::Imul_r64_rm64, s1, key));
        if let Some(name) = name {
            emitter.constant(s0, hash.name_factor.wrapping_mul(name));
            emitter.asm.emit(Instruction::with2(Code::Add_r64_rm64, s1, s0));
        }
        emitter.asm.emit(Instruction::with2(Code::Shr_rm64_imm8, s1, 32));
    }
    emitter.asm.emit(match width {
        Width::Bits32 => Instruction::with2(Code::Xor_r32_rm32, low32(s1), map),
        Width::Bits64 => Instruction::with2(Code::Xor_r64_rm64, s1, map),
    });
    emitter.constant(s0, hash.factor);
    emitter.asm.emit(Instruction::with2(Code::Imul_r64_rm64, s1, s0));
    if hash.mixes_twice {
        emitter.asm.emit(Instruction::with1(Code::Bswap_r64, s1));
        emitter.asm.emit(Instruction::with2(Code::Imul_r64_rm64, s1, s0));
    }
    emitter.asm.emit(Instruction::with2(Code::Shr_rm64_imm8, s1, 64 - u32::from(table.bits)));
    emitter.constant(s0, (table.levels + ((8 * level) << table.bits)) as u64);
    emitter.asm.emit(Instruction::with2(Code::Mov_r64_rm64, s1, indexed(s0, s1, 8, 0)));

    if wanted.is_object {
        emitter.untag();
    }
    emitter.asm.emit(match width {
        Width::Bits32 => Instruction::with2(Code::Mov_r32_rm32, low32(s0), map),
        Width::Bits64 => Instruction::with2(Code::Mov_r64_rm64, s0, map),
    });
    let recorded = field(emitter, offset_of!(Record, map));
    emitter.asm.emit(Instruction::with2(Code::Cmp_r64_rm64, s0, recorded));
    emitter.asm.branch(Code::Jne_rel32_64, otherwise);
    let recorded = field(emitter, offset_of!(Record, name));
    match name {
        Some(name) => emitter.compare_word(recorded, name, s0),
        None => emitter.asm.emit(Instruction::with2(Code::Cmp_r64_rm64, key, recorded)),
    }
    emitter.asm.branch(Code::Jne_rel32_64, otherwise);
    if is_pair {
        let recorded = field(emitter, offset_of!(Record, second));
        emitter.asm.emit(Instruction::with2(Code::Cmp_r64_rm64, key, recorded));
        emitter.asm.branch(Code::Jne_rel32_64, otherwise);
    }
}
