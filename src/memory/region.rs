//! One range of addresses for code, reserved once so that all of it is within a rel32 of the rest.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{Ordering, compiler_fence};

use super::views::Views;
use crate::model::{Reason, Strategy};
use crate::os::{self, Backing, Protection, fork};

#[derive(Debug)]
pub(crate) struct Region {
    views: Arc<Views>,
    strategy: Strategy,
}

impl Region {
    pub(super) fn dual(size: usize) -> Result<Self, Reason> {
        let gate = fork::enter();
        let views = Arc::new(Views::dual(os::pages(&(0..size)).end)?);
        fork::watch(views.clone(), &gate);
        Ok(Self { views, strategy: Strategy::Dual })
    }

    pub(super) fn protect(size: usize) -> Result<Self, Reason> {
        let views = Arc::new(Views::private(os::pages(&(0..size)).end)?);
        Ok(Self { views, strategy: Strategy::Protect })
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

    /// In a forked child that could not map its code twice: how it writes code instead, and why.
    #[inline]
    pub(crate) fn fallback(&self) -> Option<(Strategy, Reason)> {
        let reason: Reason = *self.views.fallback.get()?;
        Some((self.views.rw_address().map_or(Strategy::Data, |_| Strategy::Protect), reason))
    }

    /// Takes `range`, which follows all that is in use, into use, and fills it with `byte`.
    pub(crate) fn commit(&mut self, range: Range<usize>, byte: u8) -> Result<(), Reason> {
        let _gate = fork::enter();
        let pages: Range<usize> = os::pages(&range);
        let start: usize = self.range().start;
        if let Some(rw) = &*self.views.rw() {
            os::populate(rw, &(pages.start - start..pages.end - start))?;
        }
        // The rest of the last page becomes executable too.
        let range: Range<usize> = range.start..pages.end;
        // SAFETY: `write` makes exactly this range writable.
        self.write(range.clone(), |at| unsafe { at.write_bytes(byte, range.len()) })?;
        self.views.committed.fetch_max(range.end - start, Ordering::Relaxed);
        Ok(())
    }

    /// Calls `edit` with a pointer through which `range` can be written. After an error the code
    /// is as it was, unless the OS took execution away for good.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        range: Range<usize>,
        edit: impl FnOnce(*mut u8),
    ) -> Result<(), Reason> {
        let rx: Range<usize> = self.range();
        assert!(rx.start <= range.start && range.end <= rx.end, "a write outside the region");
        let _gate = fork::enter();
        match self.views.rw_address()? {
            Some(rw) => edit((rw + (range.start - rx.start)) as *mut u8),
            None => write_in_place(&range, edit)?,
        }
        // The compiler cannot know that the two views are the same memory.
        compiler_fence(Ordering::SeqCst);
        Ok(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let gate = fork::enter();
        fork::forget(&*self.views, &gate);
        // Unmapped inside the gate, lest a child inherit a view that it no longer replaces.
        self.views.rw().take();
    }
}

/// Writes to private pages, which the caller owns and no other thread is running.
#[inline(never)]
fn write_in_place(range: &Range<usize>, edit: impl FnOnce(*mut u8)) -> Result<(), Reason> {
    if range.is_empty() {
        return Ok(());
    }
    let pages: Range<usize> = os::pages(range);
    // SAFETY: the pages are the caller's, and hold only code.
    let make_executable = || unsafe { os::protect(&pages, Protection::READ_EXECUTE) };
    // Under PR_SET_MDWE, or a seccomp filter that came late, the pages would become writable and
    // never executable again. Asking for what they already have finds the filter out.
    let writable: Result<(), Option<Reason>> = if os::refuses_exec_gain() {
        Err(None)
    } else {
        // SAFETY: the pages are the caller's, and this thread is not running them right now.
        make_executable()
            .and_then(|()| unsafe { os::protect(&pages, Protection::READ_WRITE) })
            .map_err(Some)
    };
    match writable {
        Ok(()) => {
            let at = range.start as *mut u8;
            // SAFETY: every page of a region is readable.
            let before: Vec<u8> = unsafe { std::slice::from_raw_parts(at, range.len()) }.to_vec();
            edit(at);
            make_executable()
                .or_else(|refusal| replace(&pages, |_| ()).map_err(|_| refusal))
                .or_else(|_| make_executable())
                // A later write may make these pages executable, so this one must leave no trace.
                // SAFETY: as above, and the bytes are written only if they are writable.
                .inspect_err(|_| unsafe {
                    if os::protect(&pages, Protection::READ_WRITE).is_ok() {
                        at.copy_from_nonoverlapping(before.as_ptr(), before.len());
                    }
                })
        }
        Err(refusal) => {
            let offset: usize = range.start - pages.start;
            replace(&pages, |copy| edit(copy[offset..].as_mut_ptr())).map_err(|failure| {
                // A call that spans several mappings can fail after changing the first.
                let _ = make_executable();
                refusal.unwrap_or(match failure {
                    // Nobody expects `protect` to need a memfd, so say why it does.
                    Reason::Refused { call: "memfd_create", errno } => {
                        Reason::Refused { call: "under PR_SET_MDWE, memfd_create", errno }
                    }
                    failure => failure,
                })
            })
        }
    }
}

/// Maps an edited copy over `pages`. A new executable mapping is allowed where `mprotect` is not.
fn replace(pages: &Range<usize>, edit: impl FnOnce(&mut [u8])) -> Result<(), Reason> {
    // SAFETY: every page of a region is readable, and only the caller writes to it.
    let code: &[u8] = unsafe { std::slice::from_raw_parts(pages.start as *const u8, pages.len()) };
    let mut copy: Vec<u8> = code.to_vec();
    edit(&mut copy);
    let file = os::memfd(copy.len(), &copy)?;
    // SAFETY: the pages are the caller's, and the file holds what they should.
    unsafe { os::map_over(pages, Backing::Private(&file)) }
}
