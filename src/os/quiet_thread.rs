//! Keeps a failed write from ending the process on Linux, which signals the thread that wrote.

use std::marker::PhantomData;
use std::{mem, ptr};

use libc::c_int;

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

fn is_pending(signal: c_int) -> bool {
    // SAFETY: zeros are an empty set, and the calls touch only that.
    unsafe {
        let mut pending: libc::sigset_t = mem::zeroed();
        libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1
    }
}
