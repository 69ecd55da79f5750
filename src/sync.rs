//! What threads share a cache through, named once so that a model checker can stand in for it.

pub(crate) use std::sync::Mutex;
pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64};
pub(crate) use std::sync::atomic::{AtomicUsize, Ordering, fence};
