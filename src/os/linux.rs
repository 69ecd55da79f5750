//! The system calls of the native part, but for those on pages. Each failure names its call.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::FromRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

pub(crate) use libc::ENOMEM as OUT_OF_MEMORY;
use libc::c_int;

use super::quiet::QuietWrites;
use crate::case::Reason;

pub(super) fn failed(call: &'static str) -> impl Fn(io::Error) -> Reason {
    move |error| Reason::refused(call, &error)
}

pub(super) fn last_error(call: &'static str) -> Reason {
    failed(call)(io::Error::last_os_error())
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
