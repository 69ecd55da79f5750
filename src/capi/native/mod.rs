//! Sites in machine code.

mod code;
mod registers;
mod template;
mod writer;

/// rustc exports only Rust's own symbols from a shared library, and gdb's two are weak ones in assembly.
/// It lists this name in the linker's version script, where it is a pattern that matches them.
#[unsafe(export_name = "__jit_debug_*")]
static EXPORTS_GDBS_SYMBOLS: u8 = 0;
