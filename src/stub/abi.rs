//! The seam to the calling convention: System V.

use iced_x86::Register::{self, *};

pub(super) const ARGUMENTS: [Register; 3] = [RDI, RSI, RDX];
pub(super) const RESULT: Register = RAX;
pub(super) const STACK_ALIGNMENT: i32 = 16;

/// The offsets from `rsp` of two words in the red zone, which no signal handler touches.
pub(super) const SPILL: i64 = -8;
pub(super) const SPILT_MAP: i64 = -16;

/// The bytes before and after the site in a callable stub: `endbr64` and `ret`.
pub(crate) const CALLABLE: (&[u8], &[u8]) = (&[0xF3, 0x0F, 0x1E, 0xFA], &[0xC3]);

/// The registers that a thunk saves, from the lowest address up. The return address follows.
pub(crate) const SAVED: [Register; 15] =
    [RAX, RCX, RDX, RBX, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15, RBP];
