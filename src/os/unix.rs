//! Forks and signals, on a system that has them.

use std::hint::black_box;
use std::marker::PhantomData;
pub(crate) use std::process::id as process_id;
use std::{mem, ptr};

use libc::c_int;

use crate::model::Reason;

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

/// While one of these lives, a write of this thread's to a closed pipe, or past the limit on file
/// size, only fails. The signal that comes with it would end the process.
pub(crate) struct QuietWrites {
    mask: libc::sigset_t,
    /// The signals to discard: not one that the VM had blocked, and has yet to take.
    ours: libc::sigset_t,
    this_thread: PhantomData<*const ()>,
}

impl QuietWrites {
    const SIGNALS: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

    pub(crate) fn begin() -> Self {
        // SAFETY: zeros are an empty set, and the calls touch only these sets and this thread's
        // mask.
        unsafe {
            let [mut mask, mut ours]: [libc::sigset_t; 2] = mem::zeroed();
            for signal in Self::SIGNALS {
                libc::sigaddset(&mut ours, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &ours, &mut mask);
            for signal in Self::SIGNALS {
                if libc::sigismember(&mask, signal) == 1 && is_pending(signal) {
                    libc::sigdelset(&mut ours, signal);
                }
            }
            Self { mask, ours, this_thread: PhantomData }
        }
    }
}

impl Drop for QuietWrites {
    /// It always looks, since a buffering writer may have swallowed the error.
    fn drop(&mut self) {
        discard_pending(self.ours);
        // SAFETY: the call touches only this thread's mask.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut()) };
    }
}

/// Takes those of `signals` that a write has raised. This thread has blocked them.
#[cfg(target_os = "linux")]
fn discard_pending(mut signals: libc::sigset_t) {
    // SAFETY: zeros are a valid time and `siginfo_t`, and both of our signals come with a sender.
    unsafe {
        let (now, mut info): (libc::timespec, libc::siginfo_t) = mem::zeroed();
        while let signal @ 1.. = libc::sigtimedwait(&signals, &mut info, &now) {
            // The kernel sends them in the writer's name. Another process's is for the VM.
            if info.si_pid() != libc::getpid() {
                libc::sigdelset(&mut signals, signal);
                libc::kill(libc::getpid(), signal);
            }
        }
    }
}

/// Not every system has `sigtimedwait`, and `sigwait` does not name the sender.
#[cfg(not(target_os = "linux"))]
fn discard_pending(signals: libc::sigset_t) {
    for signal in QuietWrites::SIGNALS {
        // SAFETY: the calls touch only these locals. The wait ends at once, as a signal is pending.
        unsafe {
            if libc::sigismember(&signals, signal) == 1 && is_pending(signal) {
                libc::sigwait(&signals, &mut 0);
            }
        }
    }
}

fn is_pending(signal: c_int) -> bool {
    // SAFETY: zeros are an empty set, and the calls touch only that.
    unsafe {
        let mut pending: libc::sigset_t = mem::zeroed();
        libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1
    }
}

/// Without the lock of `io::stderr`, which a thread that vanished at a fork may hold.
#[cfg(feature = "capi")]
pub(crate) fn write_to_stderr(bytes: &[u8]) -> std::io::Result<usize> {
    // SAFETY: the call only reads `bytes`.
    let written = unsafe { libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), bytes.len()) };
    usize::try_from(written).map_err(|_| std::io::Error::last_os_error())
}
