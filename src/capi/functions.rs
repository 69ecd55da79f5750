//! C knows a function by its address.

use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::native::code::Function;
use crate::os::fork;

#[derive(Default)]
pub(super) struct Functions(Mutex<FxHashMap<usize, Function>>);

impl Functions {
    /// The gate keeps a child from inheriting the lock.
    pub(super) fn with<T>(&self, step: impl FnOnce(&mut FxHashMap<usize, Function>) -> T) -> T {
        let _gate = fork::enter();
        step(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
