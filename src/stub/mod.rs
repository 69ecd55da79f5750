//! The instruction sequences of sites and cases. Everything here is pure: descriptions in, bytes
//! out.
//!
//! The drawings call the two scratch registers `s0` and `s1`. `obj` is the untagged receiver: the
//! receiver itself with its tag folded into each displacement, or `s0` when a NaN box has to be
//! masked off. A site has three places that its stubs jump to:
//!
//! ```text
//!         <checks, access>     ; the hit path, in the VM's function
//! stored: <write barrier>
//! done:   ...
//!
//! miss:   mov  s0, <site>      ; its entry, after the function's last instruction
//!         call thunk
//!         jmp  done
//! ```

#![forbid(unsafe_code)]

mod access;
mod cases;
mod emitter;
mod entry;
mod form;
mod megamorphic;
mod shape;
mod thunk;

pub(crate) use cases::{callable_wrapper, polymorphic};
pub(crate) use emitter::Exits;
pub(crate) use entry::{ACCESSOR_CALL, Entries, Reach};
pub use form::Form;
pub(crate) use form::MAX_INLINE_CASES;
pub(crate) use megamorphic::{TableAddress, megamorphic};
pub(crate) use shape::{CaseFields, Shape};
pub(crate) use thunk::{SAVED, thunk};
