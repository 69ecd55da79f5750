//! The C interface. cbindgen makes `icpatch.h` of these files, between `start.h` and `hits.h`, so
//! their names and their documentation are C's.
//!
//! A function is `extern "C"`, which turns a panic into an abort, unless it does an access. Those
//! let the VM's own errors through, and [`Host::IS_FOREIGN`](crate::Host) holds panics back.
//!
//! An enum from C is a `MaybeUninit`, since it may be any number.

#![allow(non_camel_case_types, clippy::upper_case_acronyms)]
// C makes the enums' variants, and reads the fields.
#![allow(dead_code)]

mod argument;
mod cache;
mod case;
mod cells;
mod collect;
mod feedback;
/// cbindgen:ignore
#[cfg(native)]
mod functions;
mod host;
mod invalidate;
mod layout;
mod log;
mod miss;
/// cbindgen:ignore
#[cfg(native)]
mod native;
mod options;
mod site;
mod status;
mod threads;
