//! What stands in for gdb and the unwinder without the feature `symbols`: types with no values.

use std::ops::Range;

use super::{Error, Symbol};
use crate::native::asm::Frame;

pub(super) enum Gdb {}

impl Gdb {
    pub(super) fn open() -> Result<Self, Error> {
        Err(Error::NotBuilt("registering code with gdb"))
    }

    pub(super) fn is_listening() -> bool {
        false
    }

    pub(super) fn add(
        &mut self,
        _: Range<usize>,
        _: Frame,
        _: &[Symbol],
        _: &[Symbol],
    ) -> Result<(), Error> {
        match *self {}
    }

    pub(super) fn remove(&mut self, _: usize) {}
}

pub(super) enum Unwinder {}

impl Unwinder {
    pub(super) fn open() -> Result<Self, Error> {
        Err(Error::NotBuilt("unwind information"))
    }

    pub(super) fn cover(&mut self, _: &Range<usize>, _: Frame) -> Result<(), Error> {
        match *self {}
    }
}
