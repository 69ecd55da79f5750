//! Reading and writing words that other threads may, or may not, be using.

use super::Width;
use crate::sync::{AtomicU32, AtomicU64, Ordering};

pub(super) const POINTER: Width = if usize::BITS == 64 { Width::Bits64 } else { Width::Bits32 };

/// It is a constant wherever it is used, so only one side of each choice is compiled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Memory {
    /// Loads acquire, and stores release.
    Atomic,
    /// Loads are plain, so that the compiler can fold them, or drop them if they are not used.
    Private,
}

/// Loads one of a cell's atomics, in `unsafe` code that knows that `Private` memory is.
macro_rules! peek {
    ($memory:expr, $atomic:expr) => {
        match $memory {
            Memory::Atomic => $atomic.load(Ordering::Acquire),
            Memory::Private => *$atomic.as_ptr(),
        }
    };
}
pub(crate) use peek;

impl Memory {
    /// # Safety
    /// An aligned integer of `width` is at `base + offset`. If the memory is `Private`, no other
    /// thread writes it meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn read(self, base: u64, offset: i32, width: Width) -> u64 {
        let at = address(base, offset);
        // SAFETY: an aligned integer of this width is there.
        unsafe {
            match width {
                Width::Bits32 => peek!(self, AtomicU32::from_ptr(at.cast())).into(),
                Width::Bits64 => peek!(self, AtomicU64::from_ptr(at.cast())),
            }
        }
    }

    /// # Safety
    /// As `read`.
    #[inline(always)]
    pub(crate) unsafe fn write(self, base: u64, offset: i32, width: Width, value: u64) {
        let at = address(base, offset);
        // Still atomic, since a concurrent collector may be reading.
        let order = if self == Self::Atomic { Ordering::Release } else { Ordering::Relaxed };
        // SAFETY: an aligned integer of this width is there.
        unsafe {
            match width {
                Width::Bits32 => AtomicU32::from_ptr(at.cast()).store(value as u32, order),
                Width::Bits64 => AtomicU64::from_ptr(at.cast()).store(value, order),
            }
        }
    }
}

#[inline(always)]
fn address(base: u64, offset: i32) -> *mut u8 {
    (base as *mut u8).wrapping_offset(offset as isize)
}
