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
            fn at(position: usize) -> Self {
                Self(NonZeroU32::MIN.saturating_add(position as u32))
            }

            fn position(self) -> usize {
                self.0.get() as usize - 1
            }
        }
    )*};
}

numbers! {
    CaseIndex,
    /// What the code of a site holds.
    ContentsIndex,
    FunctionIndex,
    /// Joins a case to one word that it rests on.
    LinkIndex,
    RowIndex,
    StubIndex,
    WordIndex,
}

/// A number that nothing else in this process has, so that a handle fits only what made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Serial(pub(crate) NonZeroU64);

impl Default for Serial {
    fn default() -> Self {
        static NEXT: StaticU64 = StaticU64::new(0);
        Self(NonZeroU64::MIN.saturating_add(NEXT.fetch_add(1, Ordering::Relaxed)))
    }
}
