//! Numbered records, and sets of their numbers. Nothing here knows what a record is.

#![forbid(unsafe_code)]

mod census;
mod number;
mod records;

pub(crate) use census::{Census, Positions, Scope, ones};
pub(crate) use number::*;
pub(crate) use records::Slab;
