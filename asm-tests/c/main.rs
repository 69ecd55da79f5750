//! The C interface, as C uses it.

mod header;
