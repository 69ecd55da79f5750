//! One range of addresses for code, reserved once so that all of it is within a rel32 of the rest.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{Ordering, compiler_fence};

use super::extents::State;
use super::in_place;
use super::views::Views;
use super::write::Write;
use crate::case::Reason;
use crate::os::{self, Backing, PageAdvice, Strategy, fork};

#[derive(Debug)]
pub(crate) struct Region {
    views: Arc<Views>,
    strategy: Strategy,
}

impl Region {
    /// `strategy` is `Dual` or `Protect`.
    pub(super) fn new(strategy: Strategy, size: usize) -> Result<Self, Reason> {
        let no_fork = (strategy == Strategy::Dual).then(fork::enter);
        let reserve = if strategy == Strategy::Dual { Views::dual } else { Views::private };
        let views = Arc::new(reserve(size.next_multiple_of(os::PAGE))?);
        if let Some(no_fork) = &no_fork {
            fork::watch(views.clone(), no_fork);
        }
        Ok(Self { views, strategy })
    }

    pub(crate) fn strategy(&self) -> Strategy {
        self.strategy
    }

    /// The addresses at which code runs.
    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.views.rx()
    }

    /// Whether a write leaves the code runnable throughout.
    #[inline]
    pub(crate) fn has_writable_view(&self) -> bool {
        matches!(self.views.rw_address(), Ok(Some(_)))
    }

    /// Whether no code has been mapped from a file.
    pub(crate) fn is_anonymous(&self) -> bool {
        self.strategy == Strategy::Protect && !self.views.extents.has_copies.load(Ordering::Relaxed)
    }

    /// In a forked child that could not map its code twice: how it writes code instead, and why.
    #[inline]
    pub(crate) fn fallback(&self) -> Option<(Strategy, Reason)> {
        self.views.fallback.get().copied()
    }

    /// The unit in which memory is given back. It is a power of two.
    pub(crate) fn extent_size(&self) -> usize {
        self.views.extents.parts.size()
    }

    /// Maps the region up to the address `end`, with no memory behind what is new.
    fn map_up_to(&mut self, end: usize) -> Result<(), Reason> {
        let _no_fork = self.has_writable_view().then(fork::enter);
        self.views.map_up_to(end)
    }

    /// Checks that more of the region can be mapped, unless all of it is.
    pub(super) fn try_growing(&mut self) -> Result<(), Reason> {
        self.map_up_to(self.views.mapped().end + 1)
    }

    /// Makes sure that `range` has memory behind it. What is new is filled with traps.
    pub(crate) fn commit(&mut self, range: &Range<usize>) -> Result<(), Reason> {
        self.map_up_to(range.end)?;
        let extents = &self.views.extents;
        for state in [State::Untouched, State::Released] {
            for pages in extents.stretches(range, state) {
                let traps = [Write::Traps { address: pages.start, size: pages.len() }];
                let _no_fork = self.has_writable_view().then(fork::enter);
                // SAFETY: the pages are ours, and hold no code.
                unsafe {
                    if let Some(view) = self.writable_view(&pages)? {
                        os::advise(&view, PageAdvice::Populate)?;
                        traps[0].apply(pages.start, view.start as *mut u8);
                        if state == State::Released {
                            os::advise(&pages, PageAdvice::Unguard)?;
                        }
                    } else {
                        // A failure may have left zeros executable.
                        in_place::write(extents, &traps)
                            .inspect_err(|_| _ = os::map_over(&pages, Backing::Zeros))?;
                    }
                }
                extents.set(&pages, State::Committed);
            }
        }
        Ok(())
    }

    /// Gives the system the extents that lie wholly in `range`, and makes them fault if they are
    /// run. Any that it will not take stay committed.
    ///
    /// # Safety
    /// Nothing runs, reads or writes `range` until it is committed again.
    pub(crate) unsafe fn release(&mut self, range: &Range<usize>) -> Result<(), Reason> {
        let extents = &self.views.extents;
        let range = extents.parts.within(range);
        if range.is_empty() {
            return Ok(());
        }
        for pages in extents.stretches(&range, State::Committed) {
            let _no_fork = self.has_writable_view().then(fork::enter);
            // SAFETY: the pages are ours, and the caller says that they are not in use.
            unsafe {
                if let Some(view) = self.writable_view(&pages)? {
                    // A guard that runs out of memory is partly in place.
                    let is_guarded = os::advise(&pages, PageAdvice::Guard)
                        .inspect_err(|_| _ = os::advise(&pages, PageAdvice::Unguard))?;
                    let removed = os::advise(&view, PageAdvice::Remove);
                    if is_guarded || removed == Ok(true) {
                        extents.set(&pages, State::Released);
                    }
                    removed?;
                } else {
                    os::map_over(&pages, Backing::Zeros)?;
                    extents.set(&pages, State::Released);
                }
            }
        }
        Ok(())
    }

    /// Does `writes`, which lie in committed memory, in order. After an error the code is as it
    /// was, unless the OS took execution away for good.
    #[inline(always)]
    pub(crate) fn write(&mut self, writes: &[Write<'_>]) -> Result<(), Reason> {
        let rx = self.range();
        for Range { start, end } in writes.iter().map(Write::range) {
            assert!(rx.start <= start && end <= rx.end, "a write outside the region");
        }
        match self.views.rw_address()? {
            Some(rw) => {
                let _no_fork = fork::enter();
                for write in writes {
                    // SAFETY: the view is of the whole region.
                    unsafe { write.apply(rx.start, rw as *mut u8) };
                }
            }
            // SAFETY: a region without a second view is private and readable, and is written only
            // while no other thread runs it.
            None => unsafe { in_place::write(&self.views.extents, writes) }?,
        }
        // The compiler cannot know that the two views are the same memory.
        compiler_fence(Ordering::SeqCst);
        Ok(())
    }

    /// Where `pages` are in the second view, if there is one.
    fn writable_view(&self, pages: &Range<usize>) -> Result<Option<Range<usize>>, Reason> {
        let start = self.views.rw_address()?.map(|rw| rw + (pages.start - self.range().start));
        Ok(start.map(|start| start..start + pages.len()))
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let no_fork = fork::enter();
        fork::forget(&*self.views, &no_fork);
        // Unmapped inside the fork latch, lest a child inherit a view that it no longer replaces.
        self.views.rw().take();
    }
}
