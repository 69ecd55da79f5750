//! The patching assembler: iced-x86 instructions and labels in, bytes and typed fields out.
//!
//! Nothing here touches executable memory. [`CodeSpace`](crate::CodeSpace) runs and patches what
//! an [`Assembler`] makes.

#![forbid(unsafe_code)]

mod assembler;
mod field;
mod listing;

pub(crate) use assembler::nop;
pub use assembler::{Assembled, Assembler, IntoInstruction, Label};
pub(crate) use field::{Disp8, Encoding, Span, rel32};
pub use field::{Disp32, Field, FieldType, Imm32, Imm64, Rel32};
pub use listing::{Line, Listing};

/// `int3`, which fills every code byte that is not in use.
pub(crate) const TRAP: u8 = 0xCC;

/// Why code could not be assembled.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// iced-x86 could not build or encode an instruction.
    #[error("cannot encode the instruction at offset {offset}: {cause}")]
    #[non_exhaustive]
    Encoding {
        /// Where the instruction would have started.
        offset: usize,
        /// What iced-x86 said.
        cause: iced_x86::IcedError,
    },
    /// An instruction has no operand of the type that was asked for.
    #[error("the instruction at offset {offset} has no {wanted}")]
    #[non_exhaustive]
    NoSuchOperand {
        /// Where the instruction starts.
        offset: usize,
        /// The type that was asked for.
        wanted: &'static str,
    },
    /// A label was used and never bound, bound twice, or made by another assembler.
    #[error("a label {0}")]
    Label(&'static str),
    /// A branch or a rip-relative operand cannot reach its target.
    #[error("the operand at offset {offset} cannot reach its target")]
    #[non_exhaustive]
    OutOfReach {
        /// Where the operand is.
        offset: usize,
    },
    /// An alignment is not a power of two up to 4,096.
    #[error("cannot align code to {0} bytes")]
    Alignment(usize),
}
