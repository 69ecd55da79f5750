//! What every system that forks has.

use std::hint::black_box;
pub(crate) use std::process::id as process_id;

use crate::case::Reason;

/// Has `fork` call these before it, and afterwards in the parent and in the child.
pub(super) fn at_fork([prepare, parent, child]: [extern "C" fn(); 3]) -> Result<(), Reason> {
    // An allocator may register handlers at its first use. They must take its locks after our
    // `prepare`, which waits for threads that allocate. Rust's allocator need not be C's.
    drop(black_box(Box::new(0u8)));
    // SAFETY: the block is freed once, and never used.
    unsafe { libc::free(black_box(libc::malloc(1))) };
    // SAFETY: the handlers are functions that live as long as this library.
    match unsafe { libc::pthread_atfork(Some(prepare), Some(parent), Some(child)) } {
        0 => Ok(()),
        errno => Err(Reason::Refused { call: "pthread_atfork", errno }),
    }
}

/// Puts `errno` back as it is dropped. The VM's program must not see the calls that a miss makes.
#[cfg(not(target_os = "linux"))]
pub(crate) struct SavedErrno(errno::Errno);

/// The same, with one call of libc. The `errno` crate takes four, which slow a miss by a tenth.
#[cfg(target_os = "linux")]
pub(crate) struct SavedErrno(*mut libc::c_int, libc::c_int);

impl SavedErrno {
    #[inline]
    pub(crate) fn new() -> Self {
        #[cfg(not(target_os = "linux"))]
        return Self(errno::errno());
        #[cfg(target_os = "linux")]
        // SAFETY: the call gives this thread's own `errno`.
        unsafe {
            let address = libc::__errno_location();
            Self(address, *address)
        }
    }
}

impl Drop for SavedErrno {
    #[inline]
    fn drop(&mut self) {
        #[cfg(not(target_os = "linux"))]
        errno::set_errno(self.0);
        #[cfg(target_os = "linux")]
        // SAFETY: a pointer keeps this value on its thread.
        unsafe {
            *self.0 = self.1;
        }
    }
}

/// Without the lock of `io::stderr`, which a thread that vanished at a fork may hold.
pub(crate) fn write_to_stderr(bytes: &[u8]) -> std::io::Result<usize> {
    // SAFETY: the call only reads `bytes`.
    let written = unsafe { libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), bytes.len()) };
    usize::try_from(written).map_err(|_| std::io::Error::last_os_error())
}
