//! Loading, storing or giving the address of a slot that has been located.

use iced_x86::{Code, MemoryOperand, Register};

use super::abi::SPILT_RESULT;
use super::emitter::{Emitter, Operand};
use super::operand::{at, indexed, load, low32, x86};
use crate::case::{Effect, Format, Hole, Narrow};
use crate::native::asm::{Disp8, Disp32};

/// A slot that has been located. Its operand may use both scratch registers.
#[derive(Clone, Copy)]
pub(super) struct Located {
    pub(super) operand: MemoryOperand,
    pub(super) format: Format,
    /// What its displacement is patched with, if it is, and whether one byte will do.
    pub(super) patch: Option<(Operand, bool)>,
}

impl Emitter<'_> {
    /// Whether an address has to wait in the red zone, since its register is still needed for the receiver.
    pub(super) fn spills_result(&self, effect: Effect) -> bool {
        effect.grows() && self.form.result == self.form.receiver
    }

    /// Does what the site is for. One instruction names the slot, so that a site can patch it. If there is
    /// more to do, that puts the slot's value or its address in `s1`. The result is written last, because it
    /// may be the receiver.
    pub(super) fn access(&mut self, Located { operand, format, patch }: Located, effect: Effect) {
        let (form, kind) = (self.form, self.form.kind);
        let is_load: bool = !kind.is_store() && !kind.is_address();
        let hole = format.hole.filter(|hole| !(kind.writes() && hole.reads_as.is_some()));
        let format = Format { hole, ..format };
        let is_direct: bool = hole.is_none()
            && (format.narrow.is_none() || !kind.is_store())
            && !self.spills_result(effect);
        let into = if is_direct { form.result } else { self.s1 };
        let first = match is_load {
            true => load(into, operand, format.width()),
            false if kind.is_store() && is_direct => x86!(Mov_rm64_r64, operand, form.value),
            false => x86!(Lea_r64_m, into, operand),
        };
        match patch {
            Some((slot, true)) => self.patchable::<Disp8>(first, slot),
            Some((slot, false)) => self.patchable::<Disp32>(first, slot),
            None => self.asm.emit(first),
        }
        if let Some(narrow) = format.narrow.filter(|_| is_load) {
            self.decode(into, narrow, self.s0);
        }
        match hole {
            Some(hole) if is_load => {
                self.load_unless(Hole { word: format.decode(hole.word), ..hole })
            }
            _ if is_direct => {}
            _ => self.finish_at_address(format, effect),
        }
    }

    /// ```text
    ///     cmp  s1, <hole>
    ///     je   miss                ; or choose what the hole reads as
    ///     mov  result, s1
    /// ```
    fn load_unless(&mut self, hole: Hole) {
        let (result, s1) = (self.form.result, self.s1);
        self.compare_register(s1, hole.word, self.s0);
        if let Some(value) = hole.reads_as {
            self.constant(result, value);
            return self.asm.emit(x86!(Cmovne_r64_rm64, result, s1));
        }
        self.miss_if(Code::Je_rel32_64);
        self.asm.emit(x86!(Mov_r64_rm64, result, s1));
    }

    /// ```text
    ///     cmp  [s1], <hole>
    ///     je   miss
    ///     mov  [s1], value         ; or `mov result, s1`
    /// ```
    fn finish_at_address(&mut self, format: Format, effect: Effect) {
        let (form, s0, s1, slot) = (self.form, self.s0, self.s1, at(self.s1, 0));
        if let Some(hole) = format.hole {
            self.compare_memory((slot, format.width()), hole.word, s0);
            self.miss_if(Code::Je_rel32_64);
        }
        let last = match format.narrow {
            _ if self.spills_result(effect) => {
                x86!(Mov_rm64_r64, at(Register::RSP, SPILT_RESULT), s1)
            }
            _ if form.kind.is_address() => x86!(Mov_r64_rm64, form.result, s1),
            None => x86!(Mov_rm64_r64, slot, form.value),
            Some(narrow) => {
                self.encode(narrow);
                x86!(Mov_rm32_r32, slot, low32(s0))
            }
        };
        self.asm.emit(last);
    }

    /// Replaces `bits` with the word that they stand for. It may change `spare`.
    ///
    /// ```text
    ///     lea  bits, [bits * <1 << shift> + <addend>]      ; a wide addend is in `spare`
    /// ```
    pub(super) fn decode(&mut self, bits: Register, narrow: Narrow, spare: Register) {
        let scale: u32 = if narrow.shift <= 3 { 1 << narrow.shift } else { 1 };
        if narrow.shift > 3 {
            self.asm.emit(x86!(Shl_rm64_imm8, bits, u32::from(narrow.shift)));
        }
        let sum = match i32::try_from(narrow.addend as i64) {
            Ok(small) if scale == 1 => at(bits, small.into()),
            Ok(small) if scale == 2 => indexed(bits, bits, 1, small.into()),
            Ok(small) => MemoryOperand::with_index_scale_displ_size(bits, scale, small.into(), 8),
            Err(_) => {
                self.constant(spare, narrow.addend);
                indexed(spare, bits, scale, 0)
            }
        };
        self.asm.emit(x86!(Lea_r64_m, bits, sum));
    }

    /// Puts the bits that stand for the site's value in `s0`, or misses.
    ///
    /// ```text
    ///     mov  s0, <-addend>
    ///     add  s0, value
    ///     ror  s0, <shift + 32>    ; whatever does not fit is now in the lower half
    ///     test s0d, s0d
    ///     jnz  miss
    ///     shr  s0, 32
    /// ```
    fn encode(&mut self, narrow: Narrow) {
        let s0: Register = self.s0;
        self.constant(s0, narrow.addend.wrapping_neg());
        self.asm.emit(x86!(Add_r64_rm64, s0, self.form.value));
        self.asm.emit(x86!(Ror_rm64_imm8, s0, (u32::from(narrow.shift) + 32) % 64));
        self.asm.emit(x86!(Test_rm32_r32, low32(s0), low32(s0)));
        self.miss_if(Code::Jne_rel32_64);
        self.asm.emit(x86!(Shr_rm64_imm8, s0, 32));
    }
}
