//! Telling profilers, debuggers and unwinders about generated code.

#[cfg(feature = "symbols")]
mod dwarf;
#[cfg(feature = "symbols")]
mod elf;
mod error;
mod file;
#[cfg(feature = "symbols")]
mod gdb;
#[cfg(feature = "symbols")]
mod gdb_list;
mod jitdump;
#[cfg(not(feature = "symbols"))]
mod not_built;
mod options;
mod perf_map;
mod registry;
mod symbol;
#[cfg(feature = "symbols")]
mod unwind;

pub use error::Error;
pub use options::Symbols;
pub(crate) use registry::Registry;
pub(crate) use symbol::Symbol;
