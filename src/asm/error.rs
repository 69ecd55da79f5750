//! Why code could not be assembled.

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
