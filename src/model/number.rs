//! Numbers of different kinds, as different types.

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::atomic::Ordering;

use crate::sync::StaticU64;

/// Names a record of a [`Slab`](super::Slab).
pub(crate) trait Number: Copy {
    fn at(position: usize) -> Self;
    fn position(self) -> usize;
}

/// Each is stored plus one, so that an `Option` of it is no larger.
macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) struct $name(NonZeroU32);

        impl Number for $name {
            #[inline]
            fn at(position: usize) -> Self {
                Self(NonZeroU32::MIN.saturating_add(position as u32))
            }

            #[inline]
            fn position(self) -> usize {
                self.0.get() as usize - 1
            }
        }
    )*};
}

numbers! {
    /// Executable memory that waits to be freed.
    BlockIndex,
    CellIndex,
    /// An entry of the megamorphic table.
    EntryIndex,
    FunctionIndex,
    /// One dependency of one case.
    LinkIndex,
    /// The list of a site that has learnt something.
    ListIndex,
}

impl CellIndex {
    /// Never 0.
    #[inline(always)]
    pub(crate) const fn to_bits(self) -> u32 {
        self.0.get()
    }

    #[inline(always)]
    pub(crate) fn from_bits(bits: u32) -> Option<Self> {
        NonZeroU32::new(bits).map(Self)
    }
}

/// A site in machine code: its function, and its position among that function's sites.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Location {
    pub(crate) function: FunctionIndex,
    pub(crate) position: u32,
}

/// A number that nothing else in this process has, so that a handle fits only what made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Serial(pub(crate) NonZeroU64);

impl Serial {
    pub(crate) fn new() -> Self {
        static NEXT: StaticU64 = StaticU64::new(0);
        Self(NonZeroU64::MIN.saturating_add(NEXT.fetch_add(1, Ordering::Relaxed)))
    }
}
