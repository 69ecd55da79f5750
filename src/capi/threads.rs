//! The threads of a shared cache.

use super::argument::{free, output, reference};
use super::cache::{Either, handle, icpatch_cache};
use super::status::{Failure, icpatch_status, status};
use crate::api::Thread;

/// One thread's leave to run a shared cache's sites. It stays on that thread.
pub struct icpatch_thread(Thread);

/// Lets this thread run sites. On a thread that has not registered, a cell's miss is an error, and a
/// miss in machine code aborts with a message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_register_thread(
    cache: *mut icpatch_cache,
    thread: *mut *mut icpatch_thread,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let result = output(thread, "thread")?;
        let Either::Shared(cache) = &handle(cache)?.cache else {
            return Err(Failure::bad("only the cache of a `shared` host has threads"));
        };
        result.write(Box::into_raw(Box::new(icpatch_thread(cache.register_thread()))));
        Ok(())
    })
}

/// It may come before or after `icpatch_free`. A null thread is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_unregister_thread(thread: *mut icpatch_thread) {
    // SAFETY: C's promise.
    unsafe { free(thread, "thread") }
}

/// Says that this thread is not in the middle of a hit. Call it now and then: until every thread has,
/// old cases are not freed, and a site's first case is not replaced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_safepoint(thread: *mut icpatch_thread) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe { reference(thread, "thread") }.map(|it| it.0.safepoint()))
}

/// Frees what every thread has left, refills the cells that waited for that, and gives the number of
/// things that still wait. Every miss and invalidation does so too, so call it when they have ceased.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_reclaim(
    cache: *mut icpatch_cache,
    waiting: *mut usize,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        output(waiting, "waiting")?.write(match &handle(cache)?.cache {
            Either::Exclusive(_) => 0,
            Either::Shared(cache) => cache.reclaim(),
        });
        Ok(())
    })
}

/// Says that this thread runs no site until `icpatch_step_in`, so that it holds nothing up while it
/// blocks. These two do not nest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_step_out(thread: *mut icpatch_thread) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe { reference(thread, "thread") }.map(|it| it.0.clock.step_out()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_step_in(thread: *mut icpatch_thread) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe { reference(thread, "thread") }.map(|it| it.0.clock.step_in()))
}
