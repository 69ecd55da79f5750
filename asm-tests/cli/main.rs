//! The `icpatch` program, run as a user runs it.

mod demo;
mod heap;
mod hosts;
mod json;
mod paths;
mod real;
mod scale;
mod streams;
mod support;
mod watching;
