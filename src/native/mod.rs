//! Sites as machine code. All of this exists on x86-64 Linux only; `absent.rs` stands in elsewhere.
//!
//! | Folder | Job |
//! |---|---|
//! | `code` | what each site's code holds, and bringing that into line with what the site knows |
//! | `emit` | the instruction sequences of sites, stubs, routines and thunks |
//! | `patch` | the only writer of live code. It states the eight rules |
//! | `symbols` | profilers, gdb and the unwinder |
//! | `barrier` | telling whether a host has a write barrier |
//! | `memory` | executable memory |
//! | `asm` | instructions in, bytes and typed patchable fields out |

pub mod asm;
pub(crate) mod barrier;
pub(crate) mod code;
pub(crate) mod emit;
pub(crate) mod memory;
pub(crate) mod patch;
pub mod symbols;

pub use code::SavedRegisters;
pub(crate) use code::{Code, Settings};
