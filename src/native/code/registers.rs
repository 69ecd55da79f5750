//! The frame that a thunk hands to Rust.

use std::cell::Cell;
use std::fmt;
use std::mem::MaybeUninit;

use iced_x86::Register;

use crate::case::Kind;
use crate::native::emit::{Convention, GATE, JUMP, SAVED, saved_position};

/// The general registers at a site, which a moving collector can read and update. They are put
/// back when the miss ends.
#[repr(C)]
pub struct SavedRegisters {
    convention: Convention,
    /// Only those that the convention saves have been written.
    words: [MaybeUninit<Cell<u64>>; SAVED.len()],
    return_address: usize,
}

impl SavedRegisters {
    #[inline(always)]
    pub(crate) fn kind(&self) -> Kind {
        Kind::ALL[usize::from(self.convention.kind)]
    }

    /// The word that a stub has left for an [accessor call](crate::native::emit::ACCESSOR_CALL).
    #[inline(always)]
    pub(crate) fn accessor(&self) -> u64 {
        // SAFETY: a thunk always saves `s1`.
        unsafe { self.words.get_unchecked(usize::from(self.convention.s1)).assume_init_ref() }.get()
    }

    fn word(&self, register: Register) -> Option<&Cell<u64>> {
        let position = saved_position(register).filter(|_| self.convention.saved.has(register))?;
        // SAFETY: the thunk has written those that its convention saves.
        Some(unsafe { self.words[position].assume_init_ref() })
    }

    /// The value of a 64-bit general register; `None` for any other register, and for one that the
    /// form [gives up](crate::Form::clobbers) and takes no operand in.
    pub fn get(&self, register: Register) -> Option<u64> {
        if register == Register::RSP {
            return Some(std::ptr::from_ref(self) as u64 + size_of::<Self>() as u64);
        }
        self.word(register).map(Cell::get)
    }

    /// Where a 64-bit general register other than `rsp` is saved, if it is, for use as a root. It can be read
    /// and written until the host's method returns.
    pub fn slot(&self, register: Register) -> Option<*mut u64> {
        self.word(register).map(Cell::as_ptr)
    }

    /// The address just after the site, where its function goes on: the key for a stack map. A tail
    /// call does not go on, and gives another address in its function.
    pub fn resume_address(&self) -> usize {
        let next = self.return_address as *const u8;
        // SAFETY: unless it is routed, a thunk returns to a whole instruction in an entry.
        unsafe {
            if self.convention.is_routed || next.read() != JUMP {
                return self.return_address;
            }
            let distance = next.add(1).cast::<i32>().read_unaligned();
            (self.return_address + GATE).wrapping_add_signed(distance as isize)
        }
    }
}

impl fmt::Debug for SavedRegisters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(SAVED.iter().filter_map(|&it| Some((it, self.get(it)?)))).finish()
    }
}
