//! Keeps a failed write from ending the process on a system that may signal any thread, as macOS does.
//!
//! Blocking the signals on the thread that writes is no help there. So the process ignores them for
//! as long as any thread is writing a log.

use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

use super::fork;

const SIGNALS: [libc::c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

/// How many writes are under way, and what the signals did before the first of them.
static WRITES: Mutex<Option<(usize, [libc::sigaction; 2])>> = Mutex::new(None);

/// While one of these lives, a write to a closed pipe, or past the limit on file size, only fails.
pub(crate) struct QuietWrites(());

impl QuietWrites {
    pub(crate) fn begin() -> Self {
        let _no_fork = fork::enter();
        let mut writes = WRITES.lock().unwrap_or_else(PoisonError::into_inner);
        writes.get_or_insert_with(|| (0, SIGNALS.map(ignore))).0 += 1;
        Self(())
    }
}

impl Drop for QuietWrites {
    fn drop(&mut self) {
        let _no_fork = fork::enter();
        let mut writes = WRITES.lock().unwrap_or_else(PoisonError::into_inner);
        match writes.take() {
            Some((count @ 2.., actions)) => *writes = Some((count - 1, actions)),
            Some((_, actions)) => {
                for (signal, action) in SIGNALS.into_iter().zip(actions) {
                    // SAFETY: the system gave us this action for this signal.
                    unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
                }
            }
            None => {}
        }
    }
}

/// Gives what the signal did before.
fn ignore(signal: libc::c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and the call touches only these two.
    unsafe {
        let [mut new, mut old]: [libc::sigaction; 2] = mem::zeroed();
        new.sa_sigaction = libc::SIG_IGN;
        libc::sigaction(signal, &new, &mut old);
        old
    }
}
