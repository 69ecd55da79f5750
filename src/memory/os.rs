//! Every system call that executable memory needs. Each failure names its call.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;

use libc::{c_int, c_void};
use memmap2::{Advice, MmapOptions, MmapRaw};
pub(super) use region::Protection;

use crate::model::Reason;

fn failed(call: &'static str) -> impl Fn(io::Error) -> Reason {
    move |error| Reason::refused(call, &error)
}

fn last_error(call: &'static str) -> Reason {
    failed(call)(io::Error::last_os_error())
}

/// The whole pages that `range` touches.
pub(super) fn pages(range: &Range<usize>) -> Range<usize> {
    let size: usize = region::page::size();
    range.start / size * size..range.end.next_multiple_of(size)
}

/// A file in memory, `size` bytes long, that starts with `contents`.
pub(super) fn memfd(size: usize, contents: &[u8]) -> Result<File, Reason> {
    // Growing a file past this limit raises SIGXFSZ, which would end the process.
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the result.
    if unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) } != 0 {
        return Err(last_error("getrlimit"));
    }
    if limit.rlim_cur < size as u64 {
        return Err(Reason::Refused { call: "ftruncate", errno: libc::EFBIG });
    }
    // SAFETY: the name is a C string.
    let create = |flags: u32| unsafe { libc::memfd_create(c"icpatch".as_ptr(), flags) };
    // The seal forbids `execve`, not executable mappings, and `vm.memfd_noexec` may demand it.
    // Kernels before 6.3 do not know it.
    let mut fd: c_int = create(libc::MFD_CLOEXEC | libc::MFD_NOEXEC_SEAL);
    if fd < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL) {
        fd = create(libc::MFD_CLOEXEC);
    }
    if fd < 0 {
        return Err(last_error("memfd_create"));
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let file: File = unsafe { File::from_raw_fd(fd) };
    file.set_len(size as u64).map_err(failed("ftruncate"))?;
    file.write_all_at(contents, 0).map_err(failed("pwrite"))?;
    Ok(file)
}

pub(super) fn map_rx(file: &File, size: usize) -> Result<MmapRaw, Reason> {
    // SAFETY: the mapping becomes raw at once, so no slice ever sees the file change.
    unsafe { MmapOptions::new().len(size).map_exec(file) }
        .map(MmapRaw::from)
        .map_err(failed("mmap"))
}

/// A writable view that no child inherits, even one made without the fork handlers.
pub(super) fn map_rw(file: &File, size: usize) -> Result<MmapRaw, Reason> {
    let view: MmapRaw = MmapOptions::new().len(size).map_raw(file).map_err(failed("mmap"))?;
    view.advise(Advice::DontFork).map_err(failed("madvise"))?;
    Ok(view)
}

/// Private zeroed pages that are readable only, and so cost nothing until they are written.
pub(super) fn reserve(size: usize) -> Result<MmapRaw, Reason> {
    let pages =
        MmapOptions::new().len(size).no_reserve_swap().map_anon().map_err(failed("mmap"))?;
    pages.make_read_only().map(MmapRaw::from).map_err(failed("mprotect"))
}

/// Backs `range` of `view` with memory now, so that a shortage is an error and not a SIGBUS.
pub(super) fn populate(view: &MmapRaw, range: &Range<usize>) -> Result<(), Reason> {
    match view.advise_range(Advice::PopulateWrite, range.start, range.len()) {
        // Kernels before 5.14 cannot, and fault the pages in on first use.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
        result => result.map_err(failed("madvise")),
    }
}

/// # Safety
/// The caller owns `pages`, and nothing uses them in a way that `protection` forbids.
pub(super) unsafe fn protect(pages: &Range<usize>, protection: Protection) -> Result<(), Reason> {
    // SAFETY: the caller's promise.
    match unsafe { region::protect(pages.start as *const u8, pages.len(), protection) } {
        Ok(()) => Ok(()),
        Err(region::Error::SystemCall(errno)) => Err(Reason::Refused { call: "mprotect", errno }),
        Err(_) => Err(Reason::Refused { call: "mprotect", errno: libc::EINVAL }),
    }
}

/// What [`map_over`] puts in place.
#[derive(Clone, Copy)]
pub(super) enum Backing<'a> {
    /// Executable, and changed by writes through other views.
    Shared(&'a File),
    /// Executable, and copied on write.
    Private(&'a File),
    /// Readable zeros.
    Zeros,
}

/// Replaces `pages` in one step. memmap2 takes no address, so this one calls `mmap` itself.
///
/// # Safety
/// The caller owns `pages`, and nothing relies on their old contents.
pub(super) unsafe fn map_over(pages: &Range<usize>, backing: Backing<'_>) -> Result<(), Reason> {
    let rx: c_int = libc::PROT_READ | libc::PROT_EXEC;
    let (protection, flags, fd): (c_int, c_int, c_int) = match backing {
        Backing::Shared(file) => (rx, libc::MAP_SHARED, file.as_raw_fd()),
        Backing::Private(file) => (rx, libc::MAP_PRIVATE, file.as_raw_fd()),
        Backing::Zeros => {
            (libc::PROT_READ, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1)
        }
    };
    let at = pages.start as *mut c_void;
    // SAFETY: MAP_FIXED overwrites only `pages`, which the caller owns.
    let mapped = unsafe { libc::mmap(at, pages.len(), protection, flags | libc::MAP_FIXED, fd, 0) };
    if mapped == libc::MAP_FAILED { Err(last_error("mmap")) } else { Ok(()) }
}

/// Whether `PR_SET_MDWE` forbids making a page executable again.
pub(super) fn refuses_exec_gain() -> bool {
    // SAFETY: this request only reads a flag.
    let flags: c_int = unsafe { libc::prctl(libc::PR_GET_MDWE, 0usize, 0usize, 0usize, 0usize) };
    flags > 0 && flags as u32 & libc::PR_MDWE_REFUSE_EXEC_GAIN != 0
}

/// Makes every running thread of this process execute a serialising instruction.
pub(crate) fn synchronise_cores() -> Result<(), Reason> {
    // SAFETY: membarrier touches no memory of ours.
    let membarrier =
        |command: c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } == 0;
    // The first use in a process fails, for want of registering.
    let done: bool = membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE)
        || membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE)
            && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE);
    if done { Ok(()) } else { Err(last_error("membarrier")) }
}

/// The kernel's id of this thread.
pub(crate) fn thread_id() -> u32 {
    // SAFETY: gettid takes nothing and cannot fail.
    unsafe { libc::gettid() as u32 }
}
