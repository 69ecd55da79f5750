//! The mappings of one region, which a forked child must replace with its own.
//!
//! All of a region's addresses are reserved at once, but only as many are mapped as have been needed.
//! `mlockall` and a core dump would take memory for the rest.
//!
//! ```text
//!     spare page | mapped | only reserved
//!                ^ the region starts here
//! ```
//!
//! A child that cannot map its code twice gets private pages, and patches them as `protect` does. If
//! that fails too, its code stops being executable and every write to it is refused.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::extents::{Extents, State};
use crate::case::Reason;
use crate::os::fork::SharedPages;
use crate::os::{self, Addresses, Backing, Mapping, PAGE, PageAdvice, Protection, Strategy};

/// The fork latch orders every access that changes something here, so the atomics are relaxed.
#[derive(Debug)]
pub(super) struct Views {
    rx: Addresses,
    rw: Mutex<Option<Addresses>>,
    /// Where the region starts in `rw`, or 0, so that a patch takes no lock.
    rw_address: AtomicUsize,
    /// How many bytes of the region are mapped, in each view.
    mapped: AtomicUsize,
    pub(super) extents: Extents,
    /// In a forked child that could not map its code twice: how it writes code instead, and why. That is
    /// `Data` if it could not get private pages either.
    pub(super) fallback: OnceLock<(Strategy, Reason)>,
}

const NO_SNAPSHOT: Reason =
    Reason::Refused { call: "copying the code at fork", errno: os::OUT_OF_MEMORY };

/// Puts the start of new shared memory, of the given size, over executable pages and writable ones.
type Share = unsafe fn(usize, &Range<usize>, &Range<usize>) -> Result<(), Reason>;

/// # Safety
/// The caller owns both ranges, and nothing relies on their contents.
unsafe fn share_file(size: usize, rx: &Range<usize>, rw: &Range<usize>) -> Result<(), Reason> {
    let file = os::memfd(size)?;
    // SAFETY: the caller's promise.
    unsafe {
        os::map_over(rx, Backing::Shared(&file))?;
        // samply takes any executable file for a library, whose lack of names outranks a jitdump. It
        // forgets a library once another overlaps it, and that is what the spare page is for. It is
        // private, or the kernel would merge the two.
        os::map_over(&(rx.start..rx.start + PAGE), Backing::Private(&file))?;
        os::map_over(rw, Backing::Writable(&file))
    }
}

/// Needs no descriptor. It is only for a new child, which has no memory locked: under `mlockall` it
/// would all become resident at once.
///
/// # Safety
/// As `share_file`.
unsafe fn share_memory(size: usize, rx: &Range<usize>, rw: &Range<usize>) -> Result<(), Reason> {
    let memory = Addresses::shared_code(size)?;
    // SAFETY: the caller's promise, and `memory` is ours.
    unsafe {
        os::alias(memory.range().start, rx)?;
        os::alias(memory.range().start, rw)?;
        os::protect(rw, Protection::READ_WRITE)
    }
}

/// Has the view that ends at `pages` go on over them.
///
/// # Safety
/// The caller owns that view and `pages`, and nothing uses `pages`.
unsafe fn lengthen(pages: &Range<usize>) -> Result<(), Reason> {
    // An alias starts at a page that is mapped, and must not overlap it. So this takes two steps.
    let detour = Addresses::reserve(PAGE + pages.len())?;
    // SAFETY: the caller's promise, and `detour` is ours.
    unsafe {
        os::alias(pages.start - PAGE, &detour.range())?;
        os::alias(detour.range().start + PAGE, pages)
    }
}

impl Views {
    /// The start is mapped at once, so that it can be probed without `mremap`, which emulators lack.
    pub(super) fn dual(size: usize) -> Result<Self, Reason> {
        let views = Self::private(size)?;
        views.mapped.store(views.extents.parts.size().min(size), Relaxed);
        // SAFETY: nothing has been put in the region.
        views.keep(unsafe { views.map_twice(share_file) }?);
        Ok(views)
    }

    pub(super) fn private(size: usize) -> Result<Self, Reason> {
        let rx = Addresses::reserve(PAGE + size)?;
        Ok(Self {
            extents: Extents::new(rx.range().start + PAGE..rx.range().end),
            rx,
            rw: Mutex::new(None),
            rw_address: AtomicUsize::new(0),
            mapped: AtomicUsize::new(0),
            fallback: OnceLock::new(),
        })
    }

    /// Replaces what is mapped with shared zeros, and gives a writable view of them.
    ///
    /// # Safety
    /// Nothing runs or reads the region meanwhile.
    unsafe fn map_twice(&self, share: Share) -> Result<Addresses, Reason> {
        let rw = Addresses::reserve(self.rx.range().len())?;
        let size = PAGE + self.mapped.load(Relaxed);
        let [rx_pages, rw_pages] =
            [&self.rx, &rw].map(|it| it.range().start..it.range().start + size);
        // SAFETY: both views are ours, and the caller says that the old pages are not in use.
        unsafe {
            share(rw.range().len(), &rx_pages, &rw_pages)?;
            os::map_over(&(rx_pages.start..self.rx().start), Backing::Zeros)?;
            os::advise(&rw.range(), PageAdvice::DontFork)?;
            os::advise(&rw.range(), PageAdvice::DontDump)?;
        }
        Ok(rw)
    }

    fn keep(&self, rw: Addresses) {
        self.rw_address.store(rw.range().start + PAGE, Relaxed);
        *self.rw() = Some(rw);
    }

    #[inline]
    pub(super) fn rx(&self) -> Range<usize> {
        self.rx.range().start + PAGE..self.rx.range().end
    }

    /// The part of the region that is mapped.
    pub(super) fn mapped(&self) -> Range<usize> {
        self.rx().start..self.rx().start + self.mapped.load(Relaxed)
    }

    /// Maps the region up to the address `end` at least. The caller is inside the fork latch, if there
    /// is a writable view.
    pub(super) fn map_up_to(&self, end: usize) -> Result<(), Reason> {
        let (rx, old) = (self.rx(), self.mapped().len());
        // Doubling keeps the calls few.
        let new = (end - rx.start).next_power_of_two().max(self.extents.parts.size()).min(rx.len());
        if new <= old {
            return Ok(());
        }
        // SAFETY: the pages are ours, and have only been reserved.
        unsafe {
            match self.rw_address()? {
                Some(rw) => {
                    lengthen(&(rw + old..rw + new))?;
                    lengthen(&(rx.start + old..rx.start + new))?;
                }
                None => os::map_over(&(rx.start + old..rx.start + new), Backing::Zeros)?,
            }
        }
        self.mapped.store(new, Relaxed);
        Ok(())
    }

    /// The start of the writable view, if there is one.
    #[inline]
    pub(super) fn rw_address(&self) -> Result<Option<usize>, Reason> {
        match self.rw_address.load(Relaxed) {
            0 if let Some(&(Strategy::Data, why)) = self.fallback.get() => Err(why),
            0 => Ok(None),
            address => Ok(Some(address)),
        }
    }

    pub(super) fn rw(&self) -> MutexGuard<'_, Option<Addresses>> {
        self.rw.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each stretch of committed memory, and its offset in a snapshot.
    fn packed(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        self.extents.stretches(&self.mapped(), State::Committed).scan(0, |end, pages| {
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
            // SAFETY: committed bytes are readable, and the closed fork latch keeps writers out.
            unsafe { code.copy_to_nonoverlapping(copy.as_mut_ptr().add(offset), pages.len()) };
        }
        Some(copy)
    }

    unsafe fn leave_parent(&self, snapshot: Option<Mapping>) -> bool {
        let snapshot = snapshot.as_ref().map(|copy| {
            // SAFETY: nothing else refers to the copy, which outlives the slice.
            unsafe { std::slice::from_raw_parts(copy.as_ptr(), copy.len()) }
        });
        // The child never had this view, and something else may be at its address by now.
        std::mem::forget(self.rw().take());
        self.rw_address.store(0, Relaxed);
        let rx: Range<usize> = self.mapped();

        let dual = |code: &[u8], share: Share| -> Result<(), Reason> {
            // SAFETY: these pages are ours, and no other thread exists to run them meanwhile.
            unsafe {
                let rw = self.map_twice(share)?;
                for (pages, offset) in self.packed() {
                    let start = rw.range().start + PAGE + (pages.start - rx.start);
                    os::advise(&(start..start + pages.len()), PageAdvice::Populate)?;
                    code[offset..].as_ptr().copy_to_nonoverlapping(start as _, pages.len());
                }
                for pages in self.extents.stretches(&rx, State::Released) {
                    os::advise(&pages, PageAdvice::Guard)?;
                }
                self.keep(rw);
            }
            Ok(())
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

        let either = |code| dual(code, share_file).or_else(|_| dual(code, share_memory));
        let Err(why) = snapshot.ok_or(NO_SNAPSHOT).and_then(either) else { return true };
        let is_lost: bool = snapshot.is_none_or(|code| private(code).is_err());
        _ = self.fallback.set((if is_lost { Strategy::Data } else { Strategy::Protect }, why));
        if is_lost {
            // A fault is better than values from the parent's patches.
            // SAFETY: these pages are ours, and they stay readable.
            let _ = unsafe {
                os::protect(&rx, Protection::READ).or_else(|_| os::map_over(&rx, Backing::Zeros))
            };
        }
        false
    }
}
