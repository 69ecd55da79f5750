//! The branches by which a site leaves its own bytes.

use std::ops::Range;

/// Where each ends. All have a rel32.
#[derive(Debug, Default)]
pub(crate) struct Branches {
    /// Taken when no inline case applies. They go to the entry, or to a stub.
    pub(crate) to_dispatch: Vec<usize>,
    /// Taken when a check fails. They always go to the entry.
    pub(super) to_miss: Vec<usize>,
}

/// Where they go, measured from the start of the site.
#[derive(Clone, Copy)]
pub(crate) struct Aims {
    pub(crate) dispatch: isize,
    pub(crate) miss: isize,
}

#[inline(always)]
fn rel32(end: usize, target: isize) -> [u8; 4] {
    ((target - end as isize) as i32).to_le_bytes()
}

impl Branches {
    #[inline]
    pub(crate) fn link(&self, site: &mut [u8], aims: Aims) {
        let mut aim = |end: usize, at: isize| site[end - 4..end].copy_from_slice(&rel32(end, at));
        self.to_dispatch.iter().for_each(|&end| aim(end, aims.dispatch));
        self.to_miss.iter().for_each(|&end| aim(end, aims.miss));
    }

    #[inline(always)]
    pub(super) fn are_linked(&self, site: &[u8], aims: Aims) -> bool {
        let is_aimed = |end: usize, at: isize| site[end - 4..end] == rel32(end, at);
        self.to_dispatch.iter().all(|&end| is_aimed(end, aims.dispatch))
            && self.to_miss.iter().all(|&end| is_aimed(end, aims.miss))
    }

    /// The ranges of `fields`, and of the branches that change during a site's life, in order.
    pub(super) fn patchable(
        &self,
        fields: impl Iterator<Item = Range<usize>>,
    ) -> Vec<Range<usize>> {
        let mut ranges: Vec<_> = fields.collect();
        ranges.extend(self.to_dispatch.iter().map(|&end| end - 4..end));
        ranges.sort_by_key(|range| range.start);
        ranges
    }
}
