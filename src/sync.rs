//! What threads share a cache through, named once so that a model checker can stand in for it.

pub(crate) use std::sync::Mutex;
#[cfg(target_has_atomic = "64")]
pub(crate) use std::sync::atomic::AtomicU64;
pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU16, AtomicU32};
pub(crate) use std::sync::atomic::{AtomicUsize, Ordering, fence};

#[cfg(not(target_has_atomic = "64"))]
pub(crate) use portable_atomic::AtomicU64;

/// For a `static`, which a model checker's atomics cannot be.
pub(crate) type StaticU64 = AtomicU64;
