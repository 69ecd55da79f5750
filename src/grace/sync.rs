//! What the clock is built from, so that a model checker can stand in for it.

pub(super) use std::sync::Arc;

pub(super) use crate::sync::{AtomicU64, Ordering, fence};
