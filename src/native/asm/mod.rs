//! The patching assembler: iced-x86 instructions and labels in, bytes and typed fields out.
//!
//! Nothing here touches executable memory. [`CodeSpace`](crate::CodeSpace) runs and patches what
//! an [`Assembler`] makes.

#![forbid(unsafe_code)]

mod assembled;
mod assembler;
#[cfg(feature = "code_asm")]
mod code_asm;
mod error;
mod field;
pub(crate) mod frame;
mod listing;

pub use assembled::{Assembled, Label};
pub use assembler::{Assembler, IntoInstruction};
pub(crate) use assembler::{Built, nop};
#[cfg(feature = "code_asm")]
pub use code_asm::CodeAsm;
pub use error::Error;
pub(crate) use field::{Disp8, Encoding, Span, rel32};
pub use field::{Disp32, Field, FieldType, Imm32, Imm64, Rel32};
pub(crate) use frame::Frame;
pub use listing::{Line, Listing};

pub(crate) const LONGEST_INSTRUCTION: usize = 15;

/// `int3`, which fills every code byte that is not in use.
pub(crate) const TRAP: u8 = 0xCC;
