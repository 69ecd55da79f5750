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

impl Branches {
    #[inline(always)]
    fn fields(&self, aims: Aims) -> impl Iterator<Item = (Range<usize>, [u8; 4])> {
        let field =
            |end: usize, aim: isize| (end - 4..end, ((aim - end as isize) as i32).to_le_bytes());
        let dispatch = self.to_dispatch.iter().map(move |&end| field(end, aims.dispatch));
        dispatch.chain(self.to_miss.iter().map(move |&end| field(end, aims.miss)))
    }

    #[inline]
    pub(crate) fn link(&self, site: &mut [u8], aims: Aims) {
        self.fields(aims).for_each(|(at, bytes)| site[at].copy_from_slice(&bytes));
    }

    #[inline(always)]
    pub(super) fn are_linked(&self, site: &[u8], aims: Aims) -> bool {
        self.fields(aims).all(|(at, bytes)| site[at] == bytes)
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
