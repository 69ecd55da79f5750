//! Sites in machine code.

mod code;
mod registers;
mod template;
mod writer;
