//! Threads, stops of the world, and garbage that waits until no thread can be in it.

#![forbid(unsafe_code)]

mod clock;
mod period;

pub(crate) use clock::Reader;
pub(crate) use period::{DeadCode, Garbage, Grace, Records};
