//! Noticing an inline cell that is run as another site than at first.
//!
//! A hit in the VM's own code trusts its cell, as a hand-written cache does. Whatever reaches the
//! library is checked, and in a debug build every access is.

use super::{Cache, Host, Mode};
use crate::cells::DataCell;
use crate::inline::InlineCell;
use crate::model::{Kind, Name};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Misuse {
    #[error("the cell has run in another cache, or has moved unknown to this one")]
    Foreign,
    #[error("the cell first ran as {first:?}, and now as {now:?}")]
    Kind { first: Kind, now: Kind },
    #[error("the cell first ran for the name {:#x}, and now for {:#x}; each needs a cell of its own", first.0, now.0)]
    Name { first: Name, now: Name },
}

impl Misuse {
    /// For an access from Rust, which has no way to return an error.
    #[cold]
    pub(super) fn panic<T>(self) -> T {
        panic!("{self}")
    }
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// The data cell of `cell`, which has run, and is now run as `kind` and for `name` if that is known.
    ///
    /// # Safety
    /// `cell` is not freed while the result is used.
    #[inline]
    pub(crate) unsafe fn check_cell(
        &self,
        cell: &InlineCell,
        kind: Kind,
        name: Option<Name>,
    ) -> Result<&DataCell, Misuse> {
        // SAFETY: the caller's promise.
        let (data, first) = unsafe { self.inner.cells.behind(cell) }.ok_or(Misuse::Foreign)?;
        match name {
            _ if data.kind() != kind => Err(Misuse::Kind { first: data.kind(), now: kind }),
            Some(now) if now != first && !kind.is_keyed() => Err(Misuse::Name { first, now }),
            _ => Ok(data),
        }
    }
}
