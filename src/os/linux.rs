//! The system calls of the native part. Each failure names its call.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

pub(crate) use libc::ENOMEM as OUT_OF_MEMORY;
use libc::{c_int, c_void};
pub(crate) use memmap2::MmapRaw as Mapping;
use memmap2::{Advice, MmapOptions};
pub(crate) use region::Protection;

use super::system::QuietWrites;
use crate::model::Reason;

fn failed(call: &'static str) -> impl Fn(io::Error) -> Reason {
    move |error| Reason::refused(call, &error)
}

fn last_error(call: &'static str) -> Reason {
    failed(call)(io::Error::last_os_error())
}

/// The whole pages that `range` touches.
pub(crate) fn pages(range: &Range<usize>) -> Range<usize> {
    let size: usize = region::page::size();
    range.start / size * size..range.end.next_multiple_of(size)
}

/// The size that a file can reach. Growing it further raises SIGXFSZ, which ends the process.
fn file_size_limit() -> io::Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the result.
    let failed: bool = unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) } != 0;
    if failed { Err(io::Error::last_os_error()) } else { Ok(limit.rlim_cur) }
}

/// A file in memory, `size` bytes long.
pub(crate) fn memfd(size: usize) -> Result<File, Reason> {
    if file_size_limit().map_err(failed("getrlimit"))? < size as u64 {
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
    Ok(file)
}

pub(crate) fn write_at(file: &File, bytes: &[u8], offset: usize) -> Result<(), Reason> {
    file.write_all_at(bytes, offset as u64).map_err(failed("pwrite"))
}

pub(crate) fn map_executable(file: &File, size: usize) -> io::Result<Mapping> {
    // SAFETY: the mapping becomes raw at once, so no slice ever sees the file change.
    unsafe { MmapOptions::new().len(size).map_exec(file) }.map(Mapping::from)
}

/// A writable view that no child inherits, even one made without the fork handlers.
pub(crate) fn map_rw(file: &File, size: usize) -> Result<Mapping, Reason> {
    let view: Mapping = MmapOptions::new().len(size).map_raw(file).map_err(failed("mmap"))?;
    view.advise(Advice::DontFork).map_err(failed("madvise"))?;
    Ok(view)
}

/// Private zeroed pages that are readable and writable.
pub(crate) fn map_private(size: usize) -> Result<Mapping, Reason> {
    MmapOptions::new().len(size).map_anon().map(Mapping::from).map_err(failed("mmap"))
}

/// Private zeroed pages that are readable only, and so cost nothing until they are written.
pub(crate) fn reserve(size: usize) -> Result<Mapping, Reason> {
    let pages =
        MmapOptions::new().len(size).no_reserve_swap().map_anon().map_err(failed("mmap"))?;
    pages.make_read_only().map(Mapping::from).map_err(failed("mprotect"))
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

/// Whether `PR_SET_MDWE` forbids making a page executable again.
pub(crate) fn refuses_exec_gain() -> bool {
    // SAFETY: this request only reads a flag.
    let flags: c_int = unsafe { libc::prctl(libc::PR_GET_MDWE, 0usize, 0usize, 0usize, 0usize) };
    flags > 0 && flags as u32 & libc::PR_MDWE_REFUSE_EXEC_GAIN != 0
}

/// Whether a debugger, or any other tracer, is attached.
pub(crate) fn is_traced() -> bool {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    let mut lines = status.split(|&byte| byte == b'\n');
    lines.any(|line| line.strip_prefix(b"TracerPid:").is_some_and(|pid| pid.trim_ascii() != b"0"))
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

/// Nanoseconds on the clock that `perf record -k mono` uses.
pub(crate) fn monotonic_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Appends `bytes`, or none of them if they would take `file` past the limit on file size.
pub(crate) fn append(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    let limit = file_size_limit().unwrap_or(libc::RLIM_INFINITY);
    if limit == libc::RLIM_INFINITY {
        return file.write_all(bytes);
    }
    if file.metadata()?.len() + bytes.len() as u64 > limit {
        return Err(io::Error::from_raw_os_error(libc::EFBIG));
    }
    // Another writer may fill the file after that check.
    let _quiet = QuietWrites::begin();
    file.write_all(bytes)
}

/// A new file to append to, which only this user can read.
pub(crate) fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).create_new(true).mode(0o600).open(path)
}

/// As `create_private`, or the file that is there. Anyone who can guess the path may have put a
/// link, a pipe or a file of their own there.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)?;
    let metadata = file.metadata()?;
    // SAFETY: the call has no preconditions.
    let user = unsafe { libc::geteuid() };
    if metadata.is_file() && metadata.uid() == user && metadata.nlink() == 1 {
        Ok(file)
    } else {
        Err(io::Error::new(io::ErrorKind::PermissionDenied, "not a plain file of this user's"))
    }
}
