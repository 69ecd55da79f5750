//! What shared mode adds: threads that pass safepoints, and stopping the world.

use std::marker::PhantomData;

use super::core::Core;
use super::grace::Reader;
use super::raw::RawPatch;
use super::{Batch, Cache, Error, Function, Host, Shared, Verdict};
use crate::asm::{Field, FieldType};
use crate::model::{EventKind, Reason, Reference, Strategy};
use crate::os::fork;

/// A thread's leave to run a shared cache's sites, until it is dropped. It stays on its thread:
///
/// ```compile_fail,E0277
/// fn send(thread: icpatch::Thread) {
///     std::thread::spawn(move || thread.safepoint());
/// }
/// ```
#[derive(Debug)]
pub struct Thread {
    reader: Reader,
    on_one_thread: PhantomData<*const ()>,
}

impl Thread {
    /// Says that this thread is not in the middle of a hit. It is two loads, and sometimes a store.
    ///
    /// Call it now and then, between sites or inside the host's `perform` or `call`. Until every
    /// thread has, old stubs are not freed and inline slots are not retargeted. Nothing goes wrong
    /// meanwhile, but memory grows.
    #[inline]
    pub fn safepoint(&self) {
        self.reader.safepoint();
    }

    /// Steps out while `wait` blocks, so that this thread holds nothing up. `wait` runs no site.
    pub fn blocking<T>(&self, wait: impl FnOnce() -> T) -> T {
        struct StepIn<'a>(&'a Reader);
        impl Drop for StepIn<'_> {
            fn drop(&mut self) {
                self.0.step_in();
            }
        }
        let _step_in: Option<StepIn<'_>> = (!self.reader.is_out()).then(|| StepIn(&self.reader));
        self.reader.step_out();
        wait()
    }
}

/// A shared cache while the world is stopped. Sites are retargeted in place, and memory is reused
/// at once. Like a lock's guard, it stays on its thread.
#[derive(Debug)]
pub struct Stopped<'a, H: Host<Shared>> {
    cache: &'a Cache<H, Shared>,
    on_one_thread: PhantomData<*const ()>,
}

impl<H: Host<Shared>> Cache<H, Shared> {
    /// Lets this thread run sites.
    pub fn register_thread(&self) -> Thread {
        let reader: Reader = self.step(|core| core.grace.register(fork::this_thread()));
        Thread { reader, on_one_thread: PhantomData }
    }

    /// Frees what every thread has left, and says how many things still wait. Every miss and
    /// invalidation does the same, so this is needed only when they have ceased.
    pub fn reclaim(&self) -> usize {
        self.step(|_| ());
        self.step(|core| core.unlinked.len() + core.waiting.len())
    }

    /// Gives the operations that need the world stopped.
    ///
    /// # Safety
    /// Until the result is dropped, every other registered thread is at a safepoint, or has stepped
    /// out.
    pub unsafe fn world_is_stopped(&self) -> Stopped<'_, H> {
        self.step(|core| core.edit_stops(|stops| stops.push(fork::this_thread())));
        Stopped { cache: self, on_one_thread: PhantomData }
    }
}

impl<H: Host<Shared>> Stopped<'_, H> {
    /// As [`Cache::visit`].
    ///
    /// # Safety
    /// As [`Cache::visit`].
    pub unsafe fn visit(&self, visitor: impl FnMut(Reference) -> Verdict) -> Result<(), Error> {
        self.cache.visit_stopped(visitor)
    }

    /// As [`Cache::patch`].
    pub fn patch<T: FieldType>(
        &self,
        function: &Function,
        field: Field<T>,
        value: T::Value,
    ) -> Result<(), Reason> {
        self.cache.step(|core| core.patch_one(RawPatch::new(function, field, value)))
    }

    /// As [`Cache::apply`].
    pub fn apply(&self, batch: &Batch) -> Vec<Result<(), Reason>> {
        self.cache.step(|core| core.patch_all(&batch.patches))
    }
}

impl<H: Host<Shared>> Drop for Stopped<'_, H> {
    fn drop(&mut self) {
        self.cache.step(|core| {
            if let Some(own) = core.stops.iter().position(|&thread| thread == fork::this_thread()) {
                core.edit_stops(|stops| _ = stops.swap_remove(own));
            }
        });
    }
}

impl Core {
    /// Catches up with any fork since the last step.
    #[inline]
    pub(super) fn notice_fork(&mut self) {
        if self.fork_generation != fork::generation() {
            self.enter_child();
        }
    }

    /// The threads that vanished neither hold memory up nor keep the world stopped.
    #[cold]
    fn enter_child(&mut self) {
        self.fork_generation = fork::generation();
        self.grace.keep_only(fork::survivor());
        self.edit_stops(|stops| stops.retain(|&thread| thread == fork::survivor()));
        if let Some((to, reason)) = self.code.as_ref().and_then(|code| code.patcher.fallback()) {
            let reason = format!("after fork, {}", reason.detail().unwrap_or_default()).into();
            self.note(None, || EventKind::Fallback { from: Strategy::Dual, to, reason });
        }
    }

    fn edit_stops(&mut self, edit: impl FnOnce(&mut Vec<usize>)) {
        edit(&mut self.stops);
        let live: bool = self.is_live();
        if let Some(code) = &mut self.code {
            code.patcher.live = live;
        }
    }
}
