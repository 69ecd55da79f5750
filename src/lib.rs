//! Inline caches and a patching assembler for native-code VMs.

#![deny(missing_docs)]

#[cfg(feature = "heap")]
pub mod heap;
mod model;
pub mod symbols;
pub mod trace;

pub use model::*;
