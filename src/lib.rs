//! Inline caches and a patching assembler for native-code VMs.

#![deny(missing_docs)]

mod model;
pub mod symbols;
pub mod trace;

pub use model::*;
