//! What shared mode adds: threads that pass safepoints, and stopping the world.

use std::marker::PhantomData;

use super::{Cache, Host, Mode, Shared};
use crate::engine::ThreadClock;
use crate::error::Error;
use crate::os;

/// A thread's leave to run a shared cache's sites, until it is dropped. It stays on its thread:
///
/// ```compile_fail,E0277
/// fn send(thread: icpatch::Thread) {
///     std::thread::spawn(move || thread.safepoint());
/// }
/// ```
#[derive(Debug)]
pub struct Thread {
    pub(crate) clock: ThreadClock,
    on_one_thread: PhantomData<*const ()>,
}

impl Thread {
    /// Says that this thread is not in the middle of a hit. It is two loads, and sometimes two stores.
    ///
    /// Call it now and then, between sites or inside the host's `perform` or `call`. Until every
    /// thread has, old stubs are not freed, and a site that has changed may be slower. Nothing goes wrong
    /// meanwhile, but memory grows, and the log gets a [`Stall`](crate::EventKind::Stall).
    #[inline]
    pub fn safepoint(&self) {
        self.clock.safepoint();
    }

    /// Steps out while `wait` blocks, so that this thread holds nothing up. `wait` runs no site.
    pub fn blocking<T>(&self, wait: impl FnOnce() -> T) -> T {
        struct StepIn<'a>(&'a ThreadClock);
        impl Drop for StepIn<'_> {
            fn drop(&mut self) {
                self.0.step_in();
            }
        }
        let _step_in: Option<StepIn<'_>> = (!self.clock.is_out()).then(|| StepIn(&self.clock));
        self.clock.step_out();
        wait()
    }
}

/// A shared cache while the world is stopped. Like a lock's guard, it stays on its thread.
///
/// That thread may run sites. Its own calls retarget them in place, and reuse memory at once. A
/// thread that is unregistered or has stepped out may still invalidate, offer and free, and what it
/// takes out waits as usual.
#[derive(Debug)]
pub struct Stopped<'a, H: Host<Shared>> {
    pub(super) cache: &'a Cache<H, Shared>,
    /// A thread that was not registered is so meanwhile, or others would not wait for its hits.
    _thread: Option<Thread>,
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Fails unless this thread may run sites. What a thread uses could otherwise be freed under it.
    pub(crate) fn check_thread(&self) -> Result<(), Error> {
        let is_known = !M::SHARED || os::has_mark(self.inner.thread_mark);
        if is_known || self.admits_this_thread() { Ok(()) } else { Err(Error::NotRegistered) }
    }

    /// What machine code and cells do as they call the library. Neither has a way to return an error.
    #[inline(always)]
    pub(super) fn enter_miss(&self) {
        if M::SHARED && (self.inner.advance.is_new() || !os::has_mark(self.inner.thread_mark)) {
            self.catch_up();
        }
    }

    /// A site that waits for a grace period keeps calling the library, and so gets its code back here.
    #[cold]
    fn catch_up(&self) {
        Self::contained(|| {
            self.check_thread().unwrap_or_else(|error| panic!("{error}"));
            if self.inner.advance.is_new() {
                self.step(|_| ());
            }
        });
    }

    #[cold]
    fn admits_this_thread(&self) -> bool {
        self.step(|engine| engine.grace.admits_this_thread())
    }
}

impl<H: Host<Shared>> Cache<H, Shared> {
    /// Lets this thread run sites, until the result is dropped. A miss on a thread that has not
    /// registered panics.
    #[must_use = "the thread is registered only until this is dropped"]
    pub fn register_thread(&self) -> Thread {
        let clock = self.step(|engine| engine.grace.clock.register());
        Thread { clock, on_one_thread: PhantomData }
    }

    /// Frees what every thread has left, and says how many things still wait. Every miss and
    /// invalidation does the same, so this is needed only when they have ceased.
    pub fn reclaim(&self) -> usize {
        self.step(|_| ());
        self.step(|engine| engine.grace.len())
    }

    /// Gives the operations that need the world stopped.
    ///
    /// # Safety
    /// Until the result is dropped, every other registered thread is at a safepoint, or has stepped
    /// out. If this thread is registered, it runs no site after it has dropped its [`Thread`].
    pub unsafe fn world_is_stopped(&self) -> Stopped<'_, H> {
        let is_registered = self.step(|engine| engine.grace.clock.has_this_thread());
        self.step(|engine| engine.grace.stop());
        Stopped { cache: self, _thread: (!is_registered).then(|| self.register_thread()) }
    }
}

impl<H: Host<Shared>> Drop for Stopped<'_, H> {
    fn drop(&mut self) {
        self.cache.step(|engine| engine.grace.resume());
    }
}
