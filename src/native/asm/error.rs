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
    /// The instruction at this offset is not after the last one that was made patchable.
    #[error("the instruction at offset {0} is not after the last that was made patchable")]
    OutOfOrder(usize),
    /// A label was used and never bound, bound twice, or made by another assembler.
    #[error("a label {0}")]
    Label(&'static str),
    /// A branch or a rip-relative operand cannot reach its target.
    #[error(
        "the operand at offset {offset} cannot reach {target:#x} from {from:#x}: {}",
        limit_and_advice(*.bits)
    )]
    #[non_exhaustive]
    OutOfReach {
        /// Where the operand is.
        offset: usize,
        /// The address that it counts from or, if its target is a label, that offset in the code.
        from: usize,
        /// The target's address, or the label's offset.
        target: usize,
        /// The operand's width.
        bits: u8,
    },
    /// An alignment is not a power of two up to 4,096.
    #[error("cannot align code to {0} bytes")]
    Alignment(usize),
}

fn limit_and_advice(bits: u8) -> &'static str {
    if bits < 32 {
        "the limit of a short branch is 128 bytes; use its rel32 form"
    } else {
        "the limit is 2 GiB; load the address into a register with `mov r64, imm64`, and go \
         through that"
    }
}
