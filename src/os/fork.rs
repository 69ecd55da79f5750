//! Keeps a parent's patches out of its child, and the child's out of the parent.
//!
//! A `dual` region is a shared mapping, so after `fork` both processes would run the same pages.
//! Copying them in the child is too late: by then the parent may have patched again. So the
//! *prepare* handler copies the code into private pages, which the child inherits as it was, and
//! the *child* handler maps that copy over the shared pages.
//!
//! The copy must not catch a patch half done, and the child must not inherit a lock whose owner has
//! vanished. Every write to `dual` code, and every lock of a shared cache, is therefore held inside
//! the **fork latch**. Any number of threads can be inside; `fork` shuts it and waits for them to leave.
//!
//! A VM's own handler may wait for a thread that is about to patch, or use a cache itself, so the
//! fork latch must shut after it and open before it. `fork` prepares in the reverse order of
//! registration, so our handlers are registered as the library is loaded. They neither allocate nor
//! free, since an allocator may be locked by then.
//!
//! On a system with no `fork`, the fork latch costs nothing and the handlers never run.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use super::thread::this_thread;
use super::{Mapping, system};
use crate::case::Reason;

static INSIDE: AtomicUsize = AtomicUsize::new(0);
static SHUT: AtomicBool = AtomicBool::new(false);
static FORKS: AtomicUsize = AtomicUsize::new(0);
static SURVIVOR: AtomicUsize = AtomicUsize::new(0);

/// Locked only inside the fork latch, or by the thread that has shut it.
static REGIONS: Mutex<Vec<Shared>> = Mutex::new(Vec::new());

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static HANDLER_DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Pages that a child would share with its parent.
pub(crate) trait SharedPages: Send + Sync {
    /// A copy of them for a child, unless memory is short.
    fn snapshot(&self) -> Option<Mapping>;

    /// Gives a child its own pages, and says whether its children would share those in turn.
    ///
    /// # Safety
    /// This is a new child, with one thread, and `snapshot` was taken just before the fork.
    unsafe fn leave_parent(&self, snapshot: Option<Mapping>) -> bool;
}

struct Shared {
    views: Arc<dyn SharedPages>,
    snapshot: Option<Mapping>,
}

fn regions() -> MutexGuard<'static, Vec<Shared>> {
    REGIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While one of these lives, no other thread forks. They nest.
pub(crate) struct NoFork(PhantomData<*const ()>);

#[inline]
pub(crate) fn enter() -> NoFork {
    if cfg!(forks) && DEPTH.replace(DEPTH.get() + 1) == 0 {
        step_inside();
    }
    NoFork(PhantomData)
}

#[inline(always)]
fn step_inside() {
    INSIDE.fetch_add(1, Ordering::SeqCst);
    while SHUT.load(Ordering::SeqCst) {
        INSIDE.fetch_sub(1, Ordering::SeqCst);
        while SHUT.load(Ordering::Relaxed) {
            std::thread::yield_now();
        }
        INSIDE.fetch_add(1, Ordering::SeqCst);
    }
}

impl Drop for NoFork {
    #[inline]
    fn drop(&mut self) {
        if cfg!(forks) && DEPTH.replace(DEPTH.get() - 1) == 1 {
            INSIDE.fetch_sub(1, Ordering::Release);
        }
    }
}

/// Runs before `main`, and before the constructors of C and C++, whose priorities start at 101.
/// Mach-O has no priorities. Under other formats than that and ELF, the first cache does it.
#[used]
// SAFETY: the section holds pointers to functions that the loader calls, with arguments to ignore.
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs"))]
#[cfg_attr(
    all(forks, not(any(target_vendor = "apple", target_os = "aix", target_os = "cygwin"))),
    unsafe(link_section = ".init_array.00100")
)]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        // The first cache tries again, and can report a failure.
        _ = install_handlers();
    }
    at_load
};

/// Installs the fork handlers, once in a process.
pub(crate) fn install_handlers() -> Result<(), Reason> {
    // A linker takes from a static library only the objects that something refers to.
    std::hint::black_box(&AT_LOAD);
    // A lock here could itself be inherited locked. Threads that race may each install the
    // handlers, which is why they count their depth.
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if !INSTALLED.load(Ordering::Acquire) {
        system::at_fork([prepare, parent, child])?;
        INSTALLED.store(true, Ordering::Release);
    }
    Ok(())
}

/// Has every child get its own copy of `views`, until [`forget`].
pub(crate) fn watch(views: Arc<dyn SharedPages>, _: &NoFork) {
    regions().push(Shared { views, snapshot: None });
}

pub(crate) fn forget(views: &dyn SharedPages, _: &NoFork) {
    regions().retain(|region| !std::ptr::addr_eq(&*region.views, views));
}

/// How many forks lie between this process and the one that installed the handlers.
pub(crate) fn generation() -> u64 {
    FORKS.load(Ordering::Relaxed) as u64
}

/// The [`this_thread`] of the one thread that came through the latest fork.
pub(crate) fn survivor() -> usize {
    SURVIVOR.load(Ordering::Relaxed)
}

extern "C" fn prepare() {
    if HANDLER_DEPTH.replace(HANDLER_DEPTH.get() + 1) > 0 {
        return;
    }
    // A sink may fork from inside the fork latch, and must not wait for itself.
    if DEPTH.get() > 0 {
        INSIDE.fetch_sub(1, Ordering::SeqCst);
    }
    while SHUT.swap(true, Ordering::SeqCst) {
        std::thread::yield_now();
    }
    while INSIDE.load(Ordering::SeqCst) > 0 {
        std::thread::yield_now();
    }
    for region in regions().iter_mut() {
        region.snapshot = region.views.snapshot();
    }
}

extern "C" fn parent() {
    if HANDLER_DEPTH.replace(HANDLER_DEPTH.get() - 1) == 1 {
        regions().iter_mut().for_each(|region| region.snapshot = None);
        reopen();
    }
}

extern "C" fn child() {
    if HANDLER_DEPTH.replace(HANDLER_DEPTH.get() - 1) > 1 {
        return;
    }
    regions().retain_mut(|region| {
        // SAFETY: this is the child, and `prepare` took the snapshot.
        unsafe { region.views.leave_parent(region.snapshot.take()) }
    });
    FORKS.fetch_add(1, Ordering::Relaxed);
    SURVIVOR.store(this_thread(), Ordering::Relaxed);
    // A thread that has vanished may have been counted while it found the fork latch shut.
    INSIDE.store(0, Ordering::SeqCst);
    reopen();
}

fn reopen() {
    if DEPTH.get() > 0 {
        INSIDE.fetch_add(1, Ordering::SeqCst);
    }
    SHUT.store(false, Ordering::SeqCst);
}
