//! The mappings of one region, which a forked child must replace with its own.
//!
//! If the child cannot make a memfd, it gets private pages and patches them as `protect` does. If
//! that fails too, its code stops being executable and every write to it is refused.

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::extents::{Extents, State};
use crate::model::Reason;
use crate::os::fork::SharedPages;
use crate::os::{self, Backing, Mapping, PageAdvice, Protection};

/// The fork gate orders every access that changes something here, so the atomics are relaxed.
#[derive(Debug)]
pub(super) struct Views {
    /// The region, and under `dual` a spare page.
    mapping: Mapping,
    size: usize,
    rw: Mutex<Option<Mapping>>,
    /// Where `rw` is, or 0, so that a patch takes no lock.
    rw_address: AtomicUsize,
    pub(super) extents: Extents,
    /// Why a forked child could not map its code twice, if it could not.
    pub(super) fallback: OnceLock<Reason>,
    /// Set in a child that could not get private pages either.
    lost: AtomicBool,
}

const NO_SNAPSHOT: Reason =
    Reason::Refused { call: "copying the code at fork", errno: os::OUT_OF_MEMORY };

impl Views {
    pub(super) fn dual(size: usize) -> Result<Self, Reason> {
        let file = os::memfd(size)?;
        let rx = os::map_executable(&file, os::pages(&(0..size + 1)).end);
        let rx = rx.map_err(|error| Reason::refused("mmap", &error))?;
        let views = Self::new(rx, size, Some(os::map_rw(&file, size)?));
        views.disown(&file).map(|()| views)
    }

    pub(super) fn private(size: usize) -> Result<Self, Reason> {
        Ok(Self::new(os::reserve(size)?, size, None))
    }

    fn new(mapping: Mapping, size: usize, rw: Option<Mapping>) -> Self {
        let start = mapping.as_ptr() as usize;
        Self {
            extents: Extents::new(start..start + size),
            mapping,
            size,
            rw_address: AtomicUsize::new(rw.as_ref().map_or(0, |rw| rw.as_ptr() as usize)),
            rw: Mutex::new(rw),
            fallback: OnceLock::new(),
            lost: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn rx(&self) -> Range<usize> {
        let start = self.mapping.as_ptr() as usize;
        start..start + self.size
    }

    fn with_spare(&self) -> Range<usize> {
        self.rx().start..self.rx().start + self.mapping.len()
    }

    /// samply takes any executable file for a library, whose lack of names outranks a jitdump. It
    /// forgets a library once another overlaps it, and that is what the spare page is for.
    fn disown(&self, file: &File) -> Result<(), Reason> {
        let spare = self.rx().end..self.with_spare().end;
        // SAFETY: the page is ours, and nothing uses it.
        unsafe {
            os::map_over(&spare, Backing::Shared(file))?;
            os::map_over(&spare, Backing::Zeros)
        }
    }

    /// The start of the writable view, if there is one.
    #[inline]
    pub(super) fn rw_address(&self) -> Result<Option<usize>, Reason> {
        match self.rw_address.load(Relaxed) {
            0 => self
                .fallback
                .get()
                .filter(|_| self.lost.load(Relaxed))
                .map_or(Ok(None), |&why| Err(why)),
            address => Ok(Some(address)),
        }
    }

    pub(super) fn rw(&self) -> MutexGuard<'_, Option<Mapping>> {
        self.rw.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each stretch of committed memory, and its offset in a snapshot.
    fn packed(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        self.extents.stretches(&self.rx(), State::Committed).scan(0, |end, pages| {
            let offset = std::mem::replace(end, *end + pages.len());
            Some((pages, offset))
        })
    }
}

impl SharedPages for Views {
    fn snapshot(&self) -> Option<Mapping> {
        let copy = os::map_private(self.packed().map(|(pages, _)| pages.len()).sum()).ok()?;
        for (pages, offset) in self.packed() {
            let code = pages.start as *const u8;
            // SAFETY: committed bytes are readable, and the closed gate keeps writers out.
            unsafe { code.copy_to_nonoverlapping(copy.as_mut_ptr().add(offset), pages.len()) };
        }
        Some(copy)
    }

    unsafe fn leave_parent(&self, snapshot: Option<Mapping>) -> bool {
        let snapshot = snapshot.as_ref().map(|copy| {
            // SAFETY: nothing else refers to the copy, which outlives the slice.
            unsafe { std::slice::from_raw_parts(copy.as_ptr(), copy.len()) }
        });
        let mut rw = self.rw();
        // The child never had this view, and something else may be at its address by now.
        std::mem::forget(rw.take());
        self.rw_address.store(0, Relaxed);
        let rx: Range<usize> = self.rx();

        let dual = |code: &[u8]| -> Result<Mapping, Reason> {
            let file = os::memfd(rx.len())?;
            for (pages, offset) in self.packed() {
                os::write_at(&file, &code[offset..][..pages.len()], pages.start - rx.start)?;
            }
            let view: Mapping = os::map_rw(&file, rx.len())?;
            // SAFETY: these pages are ours, and the new ones hold the same code, or none.
            unsafe {
                os::map_over(&self.with_spare(), Backing::Shared(&file))?;
                self.disown(&file)?;
                for pages in self.extents.stretches(&rx, State::Released) {
                    os::advise(&pages, PageAdvice::Guard)?;
                }
            }
            Ok(view)
        };
        let private = |code: &[u8]| -> Result<(), Reason> {
            // SAFETY: these pages are ours, and no other thread exists to run them meanwhile.
            unsafe {
                os::map_over(&rx, Backing::Zeros)?;
                self.packed().try_for_each(|(pages, offset)| {
                    os::protect(&pages, Protection::READ_WRITE)?;
                    code[offset..].as_ptr().copy_to_nonoverlapping(pages.start as _, pages.len());
                    os::protect(&pages, Protection::READ_EXECUTE)
                })
            }
        };

        match snapshot.ok_or(NO_SNAPSHOT).and_then(dual) {
            Ok(view) => {
                self.rw_address.store(view.as_ptr() as usize, Relaxed);
                *rw = Some(view);
                return true;
            }
            Err(reason) => _ = self.fallback.set(reason),
        }
        if snapshot.is_none_or(|code| private(code).is_err()) {
            self.lost.store(true, Relaxed);
            // A fault is better than values from the parent's patches.
            // SAFETY: these pages are ours, and they stay readable.
            let _ = unsafe {
                os::protect(&rx, Protection::READ).or_else(|_| os::map_over(&rx, Backing::Zeros))
            };
        }
        false
    }
}
