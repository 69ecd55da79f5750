//! What the clock is built from, so that a model checker can stand in for it.

pub(super) use std::sync::Arc;
pub(super) use std::sync::atomic::{AtomicU64, Ordering, fence};
