//! The `icpatch` program, run as a user runs it.

#[cfg(native)]
mod code;
#[cfg(native)]
mod demo;
#[cfg(target_os = "linux")]
mod devices;
mod heap;
#[cfg(native)]
mod hosts;
mod json;
#[cfg(not(native))]
mod no_code;
mod paths;
#[cfg(native)]
mod real;
mod report;
#[cfg(native)]
mod scale;
mod streams;
mod support;
mod watching;
