//! Finding an in-object field among packed words: in the table's front, or in a row.
//!
//! Each does the access if the word is there, and falls through if not.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::Exits;
use super::abi::{SPILL, SPILT_COLUMN, SPILT_SITE};
use super::emitter::Emitter;
use super::operand::{at, indexed, load, low16, low32, x86};
use crate::case::{Op, Packed, Width};
use crate::site::Row;
use crate::table::{FRONT_FACTOR, Probe};

impl Emitter<'_> {
    /// Emits nothing unless the site can use the front. `start` is the address of the name's column. In a
    /// routine it is that of the front, and the column is in `s0` or, if `obj` needs that, in the red zone.
    ///
    /// ```text
    ///     imul s1, [obj + MAP], <factor>
    ///     shr  s1, <32 - bits>
    ///     add  s1, <column>        ; in a routine
    ///     mov  s0, <start / 8>
    ///     lea  s1, [s0 + s1 * 2]
    ///     mov  s0, [obj + MAP]
    ///     shl  s0, 16
    ///     cmp  [s1 * 8], s0        ; the second word, if the first has a lesser map
    ///     adc  s1, 0
    ///     mov  s0, [s1 * 8]
    /// ```
    pub(super) fn probe_front(&mut self, table: &Probe, is_shared: bool, exits: &Exits) {
        let (bits, is_routine) = (table.bits, exits.stored.is_none());
        let start = if is_routine { table.front } else { table.column_address() };
        let Some(start) = start else { return };
        // Another map in the same bucket stands for another name, so all reads must agree.
        let (s0, s1, map) = (self.s0, self.s1, self.hold_map(is_shared));
        self.asm.emit(Instruction::with3(Code::Imul_r32_rm32_imm32, low32(s1), map, FRONT_FACTOR));
        self.asm.emit(x86!(Shr_rm32_imm8, low32(s1), 32 - u32::from(bits)));
        if is_routine && self.layout.tag.is_masked() {
            self.asm.emit(x86!(Add_r32_rm32, low32(s1), at(Register::RSP, SPILT_COLUMN)));
        } else if is_routine {
            self.asm.emit(x86!(Add_r32_rm32, low32(s1), low32(s0)));
        }
        self.constant(s0, start as u64 / 8);
        let word = MemoryOperand::with_index_scale_displ_size(s1, 8, 0, 8);
        self.asm.emit(x86!(Lea_r64_m, s1, indexed(s0, s1, 2, 0)));
        self.asm.emit(load(s0, map, self.layout.map.width));
        self.asm.emit(x86!(Shl_rm64_imm8, s0, Packed::OFFSET_BITS));
        self.asm.emit(x86!(Cmp_rm64_r64, word, s0));
        self.asm.emit(x86!(Adc_rm64_imm8, s1, 0));
        self.access_packed(word, map, exits);
    }

    /// ```text
    ///     <find the map's place>
    ///     mov  s0, [s0 + OWN_FIELDS + s1 * 8]
    /// ```
    pub(super) fn probe_row(&mut self, base_of_rows: usize, exits: &Exits) {
        let map = (self.hold_map(false), self.layout.map.width);
        self.fetch_row(base_of_rows, true);
        self.find_place(map, offset_of!(Row, fields.factor));
        let word = indexed(self.s0, self.s1, 8, offset_of!(Row, own_fields) as i64);
        self.access_packed(word, map.0, exits);
    }

    /// In a routine, puts the site's row in `s0`. If nothing but the test of an unmasked tag has run, the
    /// site's position is still there.
    ///
    /// ```text
    ///     mov  s0, [rsp - 32]      ; unless it is there
    ///     mov  s1, <base of rows>
    ///     mov  s0, [s1 + s0 * 8]
    /// ```
    pub(super) fn fetch_row(&mut self, base_of_rows: usize, is_first: bool) {
        let (s0, s1) = (self.s0, self.s1);
        if !is_first || self.layout.tag.is_masked() {
            self.asm.emit(x86!(Mov_r32_rm32, low32(s0), at(Register::RSP, SPILT_SITE)));
        }
        self.constant(s1, base_of_rows as u64);
        self.asm.emit(x86!(Mov_r64_rm64, s0, indexed(s1, s0, 8, 0)));
    }

    /// Puts in `s1` which of the own places of the row in `s0` is that of `map`, by the factor at that offset.
    ///
    /// ```text
    ///     mov  s1, <map>
    ///     imul s1, [s0 + FACTOR]
    ///     shr  s1, 62
    /// ```
    pub(super) fn find_place(&mut self, (map, width): (MemoryOperand, Width), factor: usize) {
        self.asm.emit(load(self.s1, map, width));
        self.asm.emit(x86!(Imul_r64_rm64, self.s1, at(self.s0, factor as i64)));
        self.asm.emit(x86!(Shr_rm64_imm8, self.s1, u64::BITS - Row::PLACES.ilog2()));
    }

    /// Gives the receiver's map as an operand that needs neither scratch register: in the red zone,
    /// if it has to be read just `once`, or if `obj` is in `s0`.
    pub(super) fn hold_map(&mut self, once: bool) -> MemoryOperand {
        let (is_masked, spill) = (self.layout.tag.is_masked(), at(Register::RSP, SPILL));
        if !once && !is_masked {
            return self.map_word();
        }
        self.asm.emit(load(self.s1, self.map_word(), self.layout.map.width));
        self.asm.emit(x86!(Mov_rm64_r64, spill, self.s1));
        spill
    }

    /// ```text
    ///     mov   s0, <word>
    ///     movzx s1, s0w
    ///     sar   s0, 16
    ///     cmp   s0, [obj + MAP]
    ///     jne   absent
    ///     mov   result, [obj + s1]
    ///     jmp   stored
    /// ```
    fn access_packed(&mut self, word: MemoryOperand, map: MemoryOperand, exits: &Exits) {
        let (s0, s1, absent) = (self.s0, self.s1, self.asm.label());
        self.asm.emit(x86!(Mov_r64_rm64, s0, word));
        self.asm.emit(x86!(Movzx_r32_rm16, low32(s1), low16(s0)));
        self.asm.emit(x86!(Sar_rm64_imm8, s0, Packed::OFFSET_BITS));
        self.asm.emit(match self.layout.map.width {
            Width::Bits32 => x86!(Cmp_r32_rm32, low32(s0), map),
            Width::Bits64 => x86!(Cmp_r64_rm64, s0, map),
        });
        self.asm.branch(Code::Jne_rel8_64, absent);
        self.untag();
        self.access_selected();
        self.leave_after(Op::InObject, None, exits);
        self.asm.bind(absent);
        self.untag();
    }
}
