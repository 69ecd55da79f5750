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

mod abi;
mod access;
mod body;
mod emitter;
mod entry;
mod form;
mod front;
mod guard;
mod hit_path;
mod links;
mod megamorphic;
mod operand;
mod polymorphic;
mod routine;
mod second_guard;
mod steps;
mod thunk;
mod vectors;

pub(crate) use abi::{CALLABLE, SAVED, saved_position};
pub(crate) use body::{Body, GATE, JUMP, Sort};
pub(crate) use emitter::{Exits, Operand};
pub(crate) use entry::{ACCESSOR_CALL, Entry, Exit, Reach};
pub use form::Form;
pub(crate) use hit_path::HitPath;
pub(crate) use links::{Link, Links};
pub(crate) use megamorphic::megamorphic;
pub(crate) use polymorphic::polymorphic;
pub(crate) use routine::{Route, routine};
pub(crate) use thunk::{BARRIER_CALL, Convention, Handler, thunk, with_barrier};
