//! Kinds of site, and their places in the user's program.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use super::argument::{StartsWithSize, text, variant};
use super::status::Outcome;
use crate::case::Kind;
use crate::site::{Position, Source};

/// What a site does.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum icpatch_kind {
    /// `o.x`
    ICPATCH_LOAD,
    /// `o.x = v`
    ICPATCH_STORE,
    /// `o[k]`
    ICPATCH_KEYED_LOAD,
    /// `o[k] = v`
    ICPATCH_KEYED_STORE,
    /// `&o.x`, to be read, for values wider than a word. A constant, and what the host returns, are given as
    /// they are.
    ICPATCH_ADDRESS,
    /// `&o[k]`
    ICPATCH_KEYED_ADDRESS,
    /// `o.f(...)`
    ICPATCH_CALL,
    /// A constant that is chosen by any word of the VM's.
    ICPATCH_WORD_LOAD,
    /// A call that is chosen by any word of the VM's, such as a closure's code.
    ICPATCH_WORD_CALL,
    /// A constant that is chosen by two words.
    ICPATCH_PAIR_LOAD,
    /// A call that is chosen by two words, such as the types of two operands.
    ICPATCH_PAIR_CALL,
    /// `x`: a constant or, for a variable, an inherited field.
    ICPATCH_GLOBAL,
    /// `&x`
    ICPATCH_GLOBAL_ADDRESS,
    /// `f(...)` or `super.f(...)`
    ICPATCH_GLOBAL_CALL,
    /// Machine code that does nothing while it is armed, and otherwise takes its slow path.
    ICPATCH_INVALIDATION_POINT,
    /// `&o.x`, for the VM to write to, and then run its own write barrier. It has a store's cases. One that
    /// adds `x` changes the map and gives the new slot: write that before anything can collect or read it.
    ICPATCH_WRITE_ADDRESS,
    /// `&o[k]`, to be written. It can append.
    ICPATCH_KEYED_WRITE_ADDRESS,
    /// `&x`, to be written.
    ICPATCH_GLOBAL_WRITE_ADDRESS,
}

impl From<Kind> for icpatch_kind {
    fn from(kind: Kind) -> Self {
        const { assert!(Self::ICPATCH_GLOBAL_WRITE_ADDRESS as usize + 1 == Kind::ALL.len()) };
        // SAFETY: there are as many of each.
        unsafe { std::mem::transmute(kind as u32) }
    }
}

/// # Safety
/// `given` is some number.
#[inline(always)]
pub(super) unsafe fn read_kind(given: MaybeUninit<icpatch_kind>) -> Outcome<Kind> {
    // SAFETY: that is the last.
    let kind = unsafe { variant(given, icpatch_kind::ICPATCH_GLOBAL_WRITE_ADDRESS, "kind") }?;
    Ok(Kind::ALL[kind as usize])
}

/// A place in the user's program, for logs and profilers. Lines and columns count from 1.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_source {
    size: usize,
    function: *const c_char,
    file: *const c_char,
    line: u32,
    column: u32,
}

// SAFETY: it starts with its size, and is otherwise numbers and pointers.
unsafe impl StartsWithSize for icpatch_source {}

impl icpatch_source {
    pub(super) const UNKNOWN: Self = {
        let (size, none) = (size_of::<Self>(), std::ptr::null());
        Self { size, function: none, file: none, line: 0, column: 0 }
    };

    pub(super) fn position(&self) -> Position {
        Position::new(self.line, self.column)
    }

    pub(super) unsafe fn convert(&self) -> Source {
        // SAFETY: C's promise.
        let (function, file) = unsafe { (text(self.function), text(self.file)) };
        let source = function.map(Source::new).unwrap_or_default();
        if let Some(file) = file { source.at(file, self.position()) } else { source }
    }
}
