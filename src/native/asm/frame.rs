//! What an unwinder needs to know of a function.

/// The shape of a function's stack frame at its sites and calls, for unwinders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Frame {
    /// Not described. A backtrace ends here, and a panic that reaches it aborts.
    #[default]
    Unknown,
    /// The return address is on top of the stack, and no callee-saved register has changed.
    Leaf,
    /// `push rbp; mov rbp, rsp` has run, and no other callee-saved register has changed. Another may
    /// change only if an outer frame's unwind rules restore it before anything catches a panic.
    Pointer,
}
