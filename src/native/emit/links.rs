//! The fields that join a site's body and its entry to each other, and to the rest of the code.

use crate::native::asm::Span;

/// What such a field is filled with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    /// Where a body goes when no inline case applies: to the entry, or to a stub. Of a body's links, only
    /// this one changes during a site's life.
    Dispatch,
    /// Where a failed check goes. An entry's link of this sort is patched to lead to a stub.
    Miss,
    /// Where the entry calls an accessor that a routine has found.
    DirectCall,
    /// The site's id or, in 32 bits, its position in the directory.
    Site,
    Thunk,
    /// The site's end.
    Done,
    /// The VM's own code: a slow path or a fallback.
    Own,
    /// The count of passes for a fallback.
    Passes,
}

#[derive(Debug)]
pub(crate) struct Links(pub(super) Vec<(Span, Link)>);

impl Links {
    /// Fills each field of `code`, which is to run at `address`, with its `target`.
    #[inline(always)]
    pub(crate) fn fill(&self, code: &mut [u8], address: usize, target: impl Fn(Link) -> usize) {
        for (span, link) in &self.0 {
            span.stamp(code, span.wrap(address, target(*link)));
        }
    }

    pub(crate) fn to(&self, link: Link) -> impl Iterator<Item = &Span> {
        self.0.iter().filter(move |it| it.1 == link).map(|(span, _)| span)
    }
}
