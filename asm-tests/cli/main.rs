//! The `icpatch` program, run as a user runs it.

mod json;
mod paths;
mod support;
