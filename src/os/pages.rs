//! Mapping and protecting pages. Each failure names its call.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use libc::{c_int, c_void};
use memmap2::MmapOptions;
pub(crate) use memmap2::MmapRaw as Mapping;
pub(crate) use region::Protection;

use super::linux::{failed, last_error};
use crate::case::Reason;

pub(crate) const PAGE: usize = 4096;

/// The whole pages that `range` touches.
pub(crate) fn pages(range: &Range<usize>) -> Range<usize> {
    range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE)
}

pub(crate) fn map_executable(file: &File, size: usize) -> io::Result<Mapping> {
    // SAFETY: the mapping becomes raw at once, so no slice ever sees the file change.
    unsafe { MmapOptions::new().len(size).map_exec(file) }.map(Mapping::from)
}

/// Private zeroed pages that are readable and writable.
pub(crate) fn map_private(size: usize) -> Result<Mapping, Reason> {
    MmapOptions::new().len(size).map_anon().map(Mapping::from).map_err(failed("mmap"))
}

/// Addresses that are unmapped as this is dropped, whatever has been mapped over them.
#[derive(Debug)]
pub(crate) struct Addresses(Range<usize>);

impl Addresses {
    /// Nothing can be read there, so they take no memory, under `mlockall` or in a core dump.
    pub(crate) fn reserve(size: usize) -> Result<Self, Reason> {
        Self::map(size, libc::PROT_NONE, libc::MAP_PRIVATE)
    }

    /// Executable zeros that can be given an [`alias`], as those of a memfd can.
    pub(crate) fn shared_code(size: usize) -> Result<Self, Reason> {
        Self::map(size, libc::PROT_READ | libc::PROT_EXEC, libc::MAP_SHARED)
    }

    fn map(size: usize, protection: c_int, flags: c_int) -> Result<Self, Reason> {
        let flags = flags | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel picks addresses that are not in use.
        match unsafe { libc::mmap(std::ptr::null_mut(), size, protection, flags, -1, 0) } {
            libc::MAP_FAILED => Err(last_error("mmap")),
            start => Ok(Self(start as usize..start as usize + size)),
        }
    }

    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.0.clone()
    }
}

impl Drop for Addresses {
    fn drop(&mut self) {
        // SAFETY: they are this value's alone.
        unsafe { libc::munmap(self.0.start as *mut c_void, self.0.len()) };
    }
}

/// Replaces `pages` with a further view of the shared memory at `source`, and of what follows that in
/// its file. They get its protection and its advice. It takes no descriptor, and is allowed where new
/// executable mappings are not.
///
/// # Safety
/// The caller owns `source` and `pages`, and nothing relies on the old contents of `pages`.
pub(crate) unsafe fn alias(source: usize, pages: &Range<usize>) -> Result<(), Reason> {
    let (flags, start) = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, pages.start as *mut c_void);
    // SAFETY: with an old size of 0 the source stays as it is, so only `pages` change.
    match unsafe { libc::mremap(source as *mut c_void, 0, pages.len(), flags, start) } {
        libc::MAP_FAILED => Err(last_error("mremap")),
        _ => Ok(()),
    }
}

/// What [`advise`] does to pages.
#[derive(Clone, Copy)]
pub(crate) enum PageAdvice {
    /// Backs them with memory now, so that a shortage is an error and not a SIGBUS. Linux 5.14.
    Populate = libc::MADV_POPULATE_WRITE as isize,
    /// Frees the memory of the file that they are a writable view of.
    Remove = libc::MADV_REMOVE as isize,
    /// Makes every access fault. Unlike `mprotect` it splits no mapping, and can be undone under
    /// `PR_SET_MDWE`. Linux 6.15.
    Guard = 102,
    Unguard = 103,
    /// No child inherits them, even one that is made without the fork handlers.
    DontFork = libc::MADV_DONTFORK as isize,
    /// Leaves them out of a core dump.
    DontDump = libc::MADV_DONTDUMP as isize,
}

/// Gives whether the kernel can do that to these pages.
///
/// # Safety
/// The caller owns `pages`. For `Remove` and `Guard`, nothing uses them.
pub(crate) unsafe fn advise(pages: &Range<usize>, advice: PageAdvice) -> Result<bool, Reason> {
    // SAFETY: the caller's promise.
    if unsafe { libc::madvise(pages.start as *mut c_void, pages.len(), advice as c_int) } == 0 {
        return Ok(true);
    }
    match last_error("madvise") {
        Reason::Refused { errno: libc::EINVAL, .. } => Ok(false),
        refusal => Err(refusal),
    }
}

/// # Safety
/// The caller owns `pages`, and nothing uses them in a way that `protection` forbids.
pub(crate) unsafe fn protect(pages: &Range<usize>, protection: Protection) -> Result<(), Reason> {
    // SAFETY: the caller's promise.
    match unsafe { region::protect(pages.start as *const u8, pages.len(), protection) } {
        Ok(()) => Ok(()),
        Err(region::Error::SystemCall(errno)) => Err(Reason::Refused { call: "mprotect", errno }),
        Err(_) => Err(Reason::Refused { call: "mprotect", errno: libc::EINVAL }),
    }
}

/// What [`map_over`] puts in place.
#[derive(Clone, Copy)]
pub(crate) enum Backing<'a> {
    /// Executable, and changed by writes through other views.
    Shared(&'a File),
    /// Executable, and copied on write.
    Private(&'a File),
    /// Writable, and seen through other views.
    Writable(&'a File),
    /// Readable zeros.
    Zeros,
}

/// Replaces `pages` in one step. memmap2 takes no address, so this one calls `mmap` itself.
///
/// # Safety
/// The caller owns `pages`, and nothing relies on their old contents.
pub(crate) unsafe fn map_over(pages: &Range<usize>, backing: Backing<'_>) -> Result<(), Reason> {
    let rx: c_int = libc::PROT_READ | libc::PROT_EXEC;
    let (protection, flags, fd): (c_int, c_int, c_int) = match backing {
        Backing::Shared(file) => (rx, libc::MAP_SHARED, file.as_raw_fd()),
        Backing::Private(file) => (rx, libc::MAP_PRIVATE, file.as_raw_fd()),
        Backing::Writable(file) => {
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, file.as_raw_fd())
        }
        Backing::Zeros => {
            (libc::PROT_READ, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1)
        }
    };
    let at = pages.start as *mut c_void;
    // SAFETY: MAP_FIXED overwrites only `pages`, which the caller owns.
    let mapped = unsafe { libc::mmap(at, pages.len(), protection, flags | libc::MAP_FIXED, fd, 0) };
    if mapped == libc::MAP_FAILED { Err(last_error("mmap")) } else { Ok(()) }
}
