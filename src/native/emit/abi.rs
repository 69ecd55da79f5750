//! The seam to the calling convention: System V.

use iced_x86::Register::{self, *};

pub(super) const ARGUMENTS: [Register; 6] = [RDI, RSI, RDX, RCX, R8, R9];
pub(super) const RESULT: Register = RAX;
/// Of a pair of words.
pub(super) const SECOND_RESULT: Register = RDX;
pub(super) const STACK_ALIGNMENT: i32 = 16;

/// The offsets from `rsp` of words in the red zone, which no signal handler touches.
pub(super) const SPILL: i64 = -8;
pub(super) const SPILT_MAP: i64 = -16;
pub(super) const SPILT_NAME: i64 = -24;
/// A routed site's position, and then its name's column.
pub(super) const SPILT_SITE: i64 = -32;
pub(super) const SPILT_COLUMN: i64 = SPILT_SITE + 4;
/// An address site's result, while its receiver is still needed.
pub(super) const SPILT_RESULT: i64 = -40;
/// `s1`, while a compressed pointer is decoded.
pub(super) const SPILT_S1: i64 = -48;

/// The bytes before and after the site in a callable stub: `endbr64` and `ret`.
pub(crate) const CALLABLE: (&[u8], &[u8]) = (&[0xF3, 0x0F, 0x1E, 0xFA], &[0xC3]);

/// The registers that a thunk can save, from the lowest address up. The return address follows.
pub(crate) const SAVED: [Register; 15] =
    [RAX, RCX, RDX, RBX, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15, RBP];

pub(crate) fn saved_position(register: Register) -> Option<usize> {
    SAVED.iter().position(|&saved| saved == register)
}

/// Some of the saved registers. Any other is left out of it.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct RegisterSet(pub(super) u16);

impl RegisterSet {
    /// In the order of [`SAVED`].
    pub(super) fn iter(self) -> impl Iterator<Item = Register> {
        SAVED.into_iter().filter(move |&it| self.has(it))
    }

    pub(crate) fn has(self, register: Register) -> bool {
        self.0 & Self::from_iter([register]).0 != 0
    }
}

impl FromIterator<Register> for RegisterSet {
    fn from_iter<I: IntoIterator<Item = Register>>(registers: I) -> Self {
        let positions = registers.into_iter().filter_map(saved_position);
        Self(positions.fold(0, |set, position| set | 1 << position))
    }
}
