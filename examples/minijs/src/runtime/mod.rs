//! Everything that a running script needs: values, the heap, objects and built-in functions.

pub mod builtins;
pub mod calls;
mod console;
mod heap;
pub mod helpers;
pub mod ic;
pub mod maps;
pub mod object;
mod operators;
pub mod value;
pub mod vm;
