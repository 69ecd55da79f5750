//! The branches by which a site leaves its own bytes.

use std::ops::Range;

/// Where each ends. All have a rel32.
#[derive(Debug, Default)]
pub(crate) struct Branches {
    /// Taken when no inline case applies. They go to the entry, or to a stub.
    pub(super) to_dispatch: Vec<usize>,
    /// Taken when a check fails. They always go to the entry.
    pub(super) to_miss: Vec<usize>,
    /// Taken when a routine has found an accessor that the entry is to call.
    pub(super) to_direct_call: Vec<usize>,
}

impl Branches {
    /// Points the branches of a `site`, which is to run at `start`, at these addresses.
    pub(crate) fn link(
        &self,
        site: &mut [u8],
        start: usize,
        [dispatch, miss, direct_call]: [usize; 3],
    ) {
        let mut link = |end: usize, to: usize| {
            site[end - 4..end]
                .copy_from_slice(&(to.wrapping_sub(start + end) as u32).to_le_bytes());
        };
        self.to_dispatch.iter().for_each(|&end| link(end, dispatch));
        self.to_miss.iter().for_each(|&end| link(end, miss));
        self.to_direct_call.iter().for_each(|&end| link(end, direct_call));
    }

    /// The rel32 of each branch that changes during a site's life.
    pub(crate) fn dispatch_fields(&self) -> impl Iterator<Item = Range<usize>> {
        self.to_dispatch.iter().map(|&end| end - 4..end)
    }
}
