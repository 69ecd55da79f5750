//! A few marks that each thread keeps for itself, to be checked with no lock. One may displace another.

use std::cell::Cell;

use crate::slab::Serial;

thread_local! {
    static MARKS: [Cell<Option<Serial>>; 8] = const { [const { Cell::new(None) }; 8] };
}

#[inline]
fn with_place<T>(mark: Serial, access: impl FnOnce(&Cell<Option<Serial>>) -> T) -> T {
    MARKS.with(|all| access(&all[mark.0.get() as usize % all.len()]))
}

#[inline]
pub(crate) fn set_mark(mark: Serial, is_set: bool) {
    with_place(mark, |place| place.set(is_set.then_some(mark)));
}

#[inline]
pub(crate) fn has_mark(mark: Serial) -> bool {
    with_place(mark, Cell::get) == Some(mark)
}
