//! The stub that probes the megamorphic table, and acts on the record that it finds.

use std::mem::offset_of;

use iced_x86::{Code, MemoryOperand, Register};

use super::abi::{SPILT_MAP, SPILT_NAME};
use super::emitter::{Emitter, OperandsFrom};
use super::operand::{at, indexed, load, low32, x86};
use super::{Exits, HitPath};
use crate::case::{ANY_SITE, Guard, Op, Record, Selector, Width};
use crate::native::asm::{Assembler, Label};
use crate::table::{Level, Probe};

/// What one probe looks for.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) name: WantedName,
    pub(super) is_element: bool,
    /// Otherwise the map, or the word that stands for one, is in the red zone.
    pub(super) is_object: bool,
}

#[derive(Clone, Copy)]
pub(super) enum WantedName {
    Known(u64),
    Key,
    /// A routine has put its site's name in the red zone.
    Spilt,
}

impl Wanted {
    pub(super) fn map(self, emitter: &Emitter<'_>) -> (MemoryOperand, Width) {
        match self.is_object {
            true => (emitter.map_word(), emitter.layout.map.width),
            false => (at(Register::RSP, SPILT_MAP), Width::Bits64),
        }
    }
}

/// Own in-object fields come first, and all else is further down.
///
/// ```text
///         <probe the front>
///         <probe the first level, or go to second>
/// found:  <test the second guard, further down, if there is one>
///         cmp  byte [s1 + OP], IN_OBJECT
///         jne  other
///         mov  s1, [s1 + SLOT]
///         mov  result, [obj + s1]
///         jmp  stored
/// other:  ...                  ; each further kind of record
/// second: <probe the second level, or miss>
///         jmp  found
/// ```
pub(crate) fn megamorphic(site: &HitPath, table: &Probe, exits: &Exits) -> Assembler {
    let HitPath { layout, form, .. } = site;
    let mut emitter = Emitter::new(layout, form);
    // A hit leaves with no register to spare. So every access is counted, and a miss is taken off again.
    emitter.count(exits, 1);
    let immediates = emitter.begin();
    let name = if form.kind.is_keyed() { WantedName::Key } else { WantedName::Known(table.name.0) };
    let is_object = form.kind.guard() == Guard::Map;
    let named = Wanted { name, is_element: false, is_object };
    if let Some((_, index)) = layout.elements.filter(|_| form.kind.is_keyed()) {
        let by_name = emitter.asm.label();
        emitter.decode_index(index, by_name);
        let element =
            Wanted { name: WantedName::Known(Record::ELEMENT), is_element: true, is_object };
        look_up(&mut emitter, element, table, exits);
        emitter.asm.bind(by_name);
    }
    emitter.probe_front(table, site.is_shared, exits);
    if !is_object {
        emitter.asm.emit(x86!(Mov_rm64_r64, at(Register::RSP, SPILT_MAP), form.receiver));
    }
    look_up(&mut emitter, named, table, exits);
    if let Some(immediates) = immediates {
        spill_map_of_immediate(&mut emitter, immediates);
        look_up(&mut emitter, Wanted { is_object: false, ..named }, table, exits);
    }
    emitter.asm.bind(emitter.miss);
    emitter.count(exits, -1);
    emitter.finish(exits)
}

/// At `start`, puts the map of a receiver that is no object in the red zone, or misses.
pub(super) fn spill_map_of_immediate(emitter: &mut Emitter<'_>, start: Label) {
    let (classified, spill) = (emitter.asm.label(), at(Register::RSP, SPILT_MAP));
    emitter.asm.bind(start);
    for &(values, map) in emitter.layout.immediates() {
        let next = emitter.asm.label();
        emitter.unless(values, next);
        emitter.constant(emitter.s0, map.0);
        emitter.asm.branch(Code::Jmp_rel32_64, classified);
        emitter.asm.bind(next);
    }
    emitter.miss_if(Code::Jmp_rel32_64);
    emitter.asm.bind(classified);
    emitter.asm.emit(x86!(Mov_rm64_r64, spill, emitter.s0));
}

/// Finds the record, and does whichever op it can have here.
pub(super) fn look_up(emitter: &mut Emitter<'_>, wanted: Wanted, table: &Probe, exits: &Exits) {
    let (found, second) = (emitter.asm.label(), emitter.asm.label());
    probe(emitter, wanted, table, 0, second);
    emitter.asm.bind(found);
    act(emitter, wanted, exits);

    emitter.asm.bind(second);
    if wanted.is_object {
        emitter.untag();
    }
    probe(emitter, wanted, table, 1, emitter.miss);
    emitter.asm.branch(Code::Jmp_rel32_64, found);
}

/// Does whichever op the record in `s1` can have here, or misses.
pub(super) fn act(emitter: &mut Emitter<'_>, wanted: Wanted, exits: &Exits) {
    let (layout, kind) = (emitter.layout, emitter.form.kind);
    let can_be = |op: &&Op| {
        op.serves(kind)
            && layout.allows(**op)
            && op.is_indexed() == wanted.is_element
            && (wanted.is_object || !op.needs_object())
    };
    let (guarded, passed) = (emitter.asm.label(), emitter.asm.label());
    emitter.asm.emit(x86!(Cmp_rm8_imm8, field(emitter, offset_of!(Record, second_guard)), 0));
    emitter.asm.branch(Code::Jne_rel32_64, guarded);
    emitter.asm.bind(passed);
    for &op in Op::ALL.iter().filter(can_be) {
        let (other, recorded) = (emitter.asm.label(), field(emitter, offset_of!(Record, op)));
        emitter.asm.emit(x86!(Cmp_rm8_imm8, recorded, op as i32));
        emitter.asm.branch(Code::Jne_rel32_64, other);
        emitter.steps(op, OperandsFrom::Recorded, emitter.miss);
        emitter.leave_after(op, None, exits);
        emitter.asm.bind(other);
    }
    emitter.miss_if(Code::Jmp_rel32_64);
    emitter.asm.bind(guarded);
    emitter.recorded_second_guard(wanted.is_object, passed);
}

/// Goes to `otherwise` unless the record in `s1` is for the receiver's map.
pub(super) fn require_map(emitter: &mut Emitter<'_>, wanted: Wanted, otherwise: Label) {
    if wanted.is_object {
        emitter.untag();
    }
    let (map, width) = wanted.map(emitter);
    emitter.asm.emit(load(emitter.s0, map, width));
    emitter.asm.emit(x86!(Cmp_r64_rm64, emitter.s0, field(emitter, offset_of!(Record, map))));
    emitter.asm.branch(Code::Jne_rel32_64, otherwise);
}

/// A field of the record in `s1`.
fn field(emitter: &Emitter<'_>, offset: usize) -> MemoryOperand {
    at(emitter.s1, offset as i64)
}

/// Puts the record for the receiver's map in `s1`, or goes to `otherwise`. It takes the record
/// from one pointer, which it reads once (rule 7).
///
/// ```text
///     mov  s1, <seed>          ; worked out here if the name is not known, or at a pair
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
///     cmp  [s1 + SITE], <site> ; if the table is private
///     jne  otherwise
/// ```
fn probe(emitter: &mut Emitter<'_>, wanted: Wanted, table: &Probe, level: usize, otherwise: Label) {
    let (s0, s1, key, name) = (emitter.s0, emitter.s1, emitter.form.key, wanted.name);
    let (hash, is_pair) = (Level::BOTH[level], emitter.form.kind.guard() == Guard::Pair);
    let ((map, width), spilt) = (wanted.map(emitter), at(Register::RSP, SPILT_NAME));
    if let WantedName::Known(name) = name {
        emitter.constant(s1, hash.seed(name, table.site).into());
    } else {
        emitter.constant(s1, hash.name_factor);
        emitter.asm.emit(match name {
            WantedName::Spilt => x86!(Imul_r64_rm64, s1, spilt),
            _ => x86!(Imul_r64_rm64, s1, key),
        });
        emitter.asm.emit(x86!(Shr_rm64_imm8, s1, 32));
        if table.site != ANY_SITE {
            emitter.asm.emit(x86!(Xor_rm32_imm32, low32(s1), hash.seed(0, table.site)));
        }
    }
    if is_pair {
        emitter.constant(s0, Selector::SECOND_FACTOR);
        emitter.asm.emit(x86!(Imul_r64_rm64, s0, key));
        emitter.asm.emit(x86!(Xor_r64_rm64, s1, s0));
    }
    emitter.asm.emit(match width {
        Width::Bits32 => x86!(Xor_r32_rm32, low32(s1), map),
        Width::Bits64 => x86!(Xor_r64_rm64, s1, map),
    });
    emitter.constant(s0, hash.factor);
    emitter.asm.emit(x86!(Imul_r64_rm64, s1, s0));
    if hash.mixes_twice {
        emitter.asm.emit(x86!(Bswap_r64, s1));
        emitter.asm.emit(x86!(Imul_r64_rm64, s1, s0));
    }
    emitter.asm.emit(x86!(Shr_rm64_imm8, s1, 64 - u32::from(table.bits)));
    emitter.constant(s0, (table.levels + ((8 * level) << table.bits)) as u64);
    emitter.asm.emit(x86!(Mov_r64_rm64, s1, indexed(s0, s1, 8, 0)));

    require_map(emitter, wanted, otherwise);
    let recorded = field(emitter, offset_of!(Record, name));
    match name {
        WantedName::Known(name) => emitter.compare_memory((recorded, Width::Bits64), name, s0),
        WantedName::Key => emitter.asm.emit(x86!(Cmp_r64_rm64, key, recorded)),
        WantedName::Spilt => {
            emitter.asm.emit(x86!(Mov_r64_rm64, s0, spilt));
            emitter.asm.emit(x86!(Cmp_r64_rm64, s0, recorded));
        }
    }
    emitter.asm.branch(Code::Jne_rel32_64, otherwise);
    if is_pair {
        emitter.asm.emit(x86!(Cmp_r64_rm64, key, field(emitter, offset_of!(Record, second))));
        emitter.asm.branch(Code::Jne_rel32_64, otherwise);
    }
    if table.site != ANY_SITE {
        let recorded = field(emitter, offset_of!(Record, site));
        emitter.asm.emit(x86!(Cmp_rm32_imm32, recorded, table.site));
        emitter.asm.branch(Code::Jne_rel32_64, otherwise);
    }
}
