//! The C interface, as C uses it.

mod compiler;
mod header;
mod programs;
