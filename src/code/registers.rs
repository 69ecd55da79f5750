//! The frame that a thunk hands to Rust.

use std::cell::Cell;

use iced_x86::Register;

use crate::model::Kind;
use crate::stub::{Entry, Form, GATE, JUMP, SAVED};

/// The general registers at a site, which a moving collector can read and update. They are put
/// back when the miss ends.
#[derive(Debug)]
#[repr(C)]
pub struct SavedRegisters {
    words: [Cell<u64>; SAVED.len()],
    return_address: usize,
}

impl SavedRegisters {
    fn position(register: Register) -> Option<usize> {
        SAVED.iter().position(|&saved| saved == register)
    }

    #[inline]
    pub(crate) fn word(&self, position: usize) -> &Cell<u64> {
        &self.words[position]
    }

    /// The value of a 64-bit general register; `None` for any other register.
    pub fn get(&self, register: Register) -> Option<u64> {
        if register == Register::RSP {
            return Some(std::ptr::from_ref(self) as u64 + size_of::<Self>() as u64);
        }
        Self::position(register).map(|at| self.words[at].get())
    }

    /// Where a 64-bit general register other than `rsp` is saved, for use as a root. It can be read
    /// and written until the host's method returns.
    pub fn slot(&self, register: Register) -> Option<*mut u64> {
        Self::position(register).map(|at| self.words[at].as_ptr())
    }

    /// The address just after the site, where its function goes on: the key for a stack map. A tail
    /// call does not go on, and gives another address in its function.
    pub fn resume_address(&self) -> usize {
        // SAFETY: a thunk's return address is in an entry, at least five bytes from its end.
        let [opcode, distance @ ..] = unsafe { self.read_entry::<GATE>(0) };
        match opcode {
            JUMP => (self.return_address + GATE)
                .wrapping_add_signed(i32::from_le_bytes(distance) as isize),
            _ => self.return_address,
        }
    }

    /// The position of the site that missed, or [`ACCESSOR_CALL`](crate::stub::ACCESSOR_CALL).
    #[inline]
    pub(crate) fn site_number(&self, convention: &Convention) -> u32 {
        if !convention.calls_out {
            return self.words[convention.s0].get() as u32;
        }
        // SAFETY: the entry of such a site has its number there.
        u32::from_le_bytes(unsafe { self.read_entry(Entry::NUMBER) })
    }

    /// # Safety
    /// The bytes at `offset` from the return address are in the site's entry.
    unsafe fn read_entry<const N: usize>(&self, offset: usize) -> [u8; N] {
        // SAFETY: the caller's promise.
        unsafe { ((self.return_address + offset) as *const [u8; N]).read() }
    }
}

/// Where a thunk saves the registers of a form. A register that the form lacks is given as `s0`.
#[derive(Debug)]
pub(crate) struct Convention {
    pub(crate) kind: Kind,
    pub(crate) receiver: usize,
    pub(crate) key: usize,
    pub(crate) value: usize,
    pub(crate) result: usize,
    s0: usize,
    pub(crate) s1: usize,
    calls_out: bool,
}

impl Convention {
    pub(super) fn new(form: &Form) -> Self {
        let [s0, s1] = form.scratch.map(|scratch| SavedRegisters::position(scratch).unwrap_or(0));
        let [receiver, key, value, result] = [form.receiver, form.key, form.value, form.result]
            .map(|register| SavedRegisters::position(register).unwrap_or(s0));
        Self { kind: form.kind, receiver, key, value, result, s0, s1, calls_out: form.calls_out() }
    }
}
