//! Tells threads apart.

use std::sync::atomic::{AtomicUsize, Ordering};

/// An id of this thread that a fork does not change, and that no later thread gets. An address
/// would not do: a child's new threads are given the stacks of those that vanished.
pub(crate) fn this_thread() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static ID: usize = NEXT.fetch_add(1, Ordering::Relaxed));
    ID.with(|id| *id)
}

/// This thread in logs: the kernel's id, as profilers show it.
#[cfg(target_os = "linux")]
pub(crate) fn thread_id() -> u32 {
    // SAFETY: gettid takes nothing and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// This thread in logs. A forked child writes to its parent's log, so the process counts too.
#[cfg(not(target_os = "linux"))]
pub(crate) fn thread_id() -> u32 {
    (super::process_id() << 12).wrapping_add(this_thread() as u32)
}
