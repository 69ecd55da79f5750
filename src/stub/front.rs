//! Finding an in-object field among packed words: in the table's front, or in a route.
//!
//! Each does the access if the word is there, and falls through if not.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::Exits;
use super::abi::SPILL;
use super::emitter::Emitter;
use super::operand::{at, indexed, low16, low32};
use crate::model::{FRONT_FACTOR, Op, Packed, Route, Width};

impl Emitter<'_> {
    /// In a routine, `row` is the first, and the number of the site's own is in `s0`.
    ///
    /// ```text
    ///     imul s1, [obj + MAP], <factor>
    ///     shr  s1, <32 - bits>
    ///     add  s1, s0              ; in a routine
    ///     mov  s0, <row / 8>
    ///     lea  s1, [s0 + s1 * 2]
    ///     mov  s0, [obj + MAP]
    ///     shl  s0, 16
    ///     cmp  [s1 * 8], s0        ; the second word, if the first has a lesser map
    ///     adc  s1, 0
    ///     mov  s0, [s1 * 8]
    /// ```
    pub(super) fn probe_front(
        &mut self,
        row: usize,
        is_routine: bool,
        bits: u8,
        is_shared: bool,
        exits: &Exits,
    ) {
        // Another map in the same bucket stands for another name, so all reads must agree.
        let (s0, s1, map) = (self.s0, self.s1, self.hold_map(is_shared, is_routine));
        self.asm.emit(Instruction::with3(Code::Imul_r32_rm32_imm32, low32(s1), map, FRONT_FACTOR));
        self.asm.emit(Instruction::with2(Code::Shr_rm32_imm8, low32(s1), 32 - u32::from(bits)));
        if is_routine {
            self.asm.emit(Instruction::with2(Code::Add_r32_rm32, low32(s1), low32(s0)));
        }
        self.constant(s0, row as u64 / 8);
        let word = MemoryOperand::with_index_scale_displ_size(s1, 8, 0, 8);
        self.asm.emit(Instruction::with2(Code::Lea_r64_m, s1, indexed(s0, s1, 2, 0)));
        self.load_map(s0, (map, self.layout.map.width));
        self.asm.emit(Instruction::with2(Code::Shl_rm64_imm8, s0, Packed::OFFSET_BITS));
        self.asm.emit(Instruction::with2(Code::Cmp_rm64_r64, word, s0));
        self.asm.emit(Instruction::with2(Code::Adc_rm64_imm8, s1, 0));
        self.access_packed(word, map, exits);
    }

    /// The route is in `s0`.
    ///
    /// ```text
    ///     mov  s1, [obj + MAP]
    ///     <find its place>
    ///     mov  s0, [s0 + WORDS + s1 * 8]
    /// ```
    pub(super) fn probe_route(&mut self, exits: &Exits) {
        let map = self.hold_map(false, true);
        self.load_map(self.s1, (map, self.layout.map.width));
        self.find_place();
        let word = indexed(self.s0, self.s1, 8, offset_of!(Route, words) as i64);
        self.access_packed(word, map, exits);
    }

    /// Turns the map in `s1` into its place in the route in `s0`.
    ///
    /// ```text
    ///     imul s1, [s0 + FACTOR]
    ///     shr  s1, 62
    /// ```
    pub(super) fn find_place(&mut self) {
        let factor = at(self.s0, offset_of!(Route, factor) as i64);
        self.asm.emit(Instruction::with2(Code::Imul_r64_rm64, self.s1, factor));
        self.asm.emit(Instruction::with2(Code::Shr_rm64_imm8, self.s1, Route::SHIFT));
    }

    pub(super) fn load_map(&mut self, register: Register, (map, width): (MemoryOperand, Width)) {
        self.asm.emit(match width {
            Width::Bits32 => Instruction::with2(Code::Mov_r32_rm32, low32(register), map),
            Width::Bits64 => Instruction::with2(Code::Mov_r64_rm64, register, map),
        });
    }

    /// Gives the receiver's map as an operand that needs neither scratch register: in the red zone,
    /// if it has to be read just `once`, or if `obj` has taken the route's register.
    fn hold_map(&mut self, once: bool, has_route: bool) -> MemoryOperand {
        let (is_masked, spill) = (self.layout.tag.is_masked(), at(Register::RSP, SPILL));
        if !once && !is_masked {
            return self.map_word();
        }
        self.load_map(self.s1, (self.map_word(), self.layout.map.width));
        self.asm.emit(Instruction::with2(Code::Mov_rm64_r64, spill, self.s1));
        if is_masked && has_route {
            self.load_route();
        }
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
        self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, s0, word));
        self.asm.emit(Instruction::with2(Code::Movzx_r32_rm16, low32(s1), low16(s0)));
        self.asm.emit(Instruction::with2(Code::Sar_rm64_imm8, s0, Packed::OFFSET_BITS));
        self.asm.emit(match self.layout.map.width {
            Width::Bits32 => Instruction::with2(Code::Cmp_r32_rm32, low32(s0), map),
            Width::Bits64 => Instruction::with2(Code::Cmp_r64_rm64, s0, map),
        });
        self.asm.branch(Code::Jne_rel8_64, absent);
        self.untag();
        self.access_selected();
        self.leave_after(Op::InObject, None, exits);
        self.asm.bind(absent);
        self.untag();
    }
}
