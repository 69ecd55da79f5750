//! From a file to a syntax tree that holds the subset and nothing else.

pub mod ast;
mod parse;
mod source;

pub use parse::{parse, stack_needed};
pub use source::{Offset, Source};
