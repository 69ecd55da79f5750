//! Inline caches and a patching assembler for native-code VMs.

#![deny(missing_docs)]

pub mod asm;
mod cache;
#[cfg(feature = "heap")]
pub mod heap;
mod memory;
mod model;
mod patch;
mod stub;
pub mod symbols;
pub mod trace;

pub use cache::*;
pub use iced_x86::{self, Register};
pub use memory::Platform;
pub use model::*;
pub use patch::Writer;
pub use stub::Form;
