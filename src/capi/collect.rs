//! Showing C's collector what a cache holds.

use std::ffi::c_void;

use super::argument::callback;
use super::cache::{Either, handle, icpatch_cache};
use super::host::icpatch_reference;
use super::status::{icpatch_status, status};
use crate::api::{Age, Verdict};
use crate::case::Reference;

/// A word that the cache holds, for a collector to decide about.
#[repr(C)]
pub struct icpatch_held {
    what: icpatch_reference,
    /// Set it to drop the cases that hold the word. A site whose own name is dead never runs again.
    is_dead: bool,
    /// Set it, in a minor collection, if no later one will move or free the thing.
    is_old: bool,
    /// Change it if the thing has moved.
    word: u64,
}

/// It does not make or run a site, offer, arm, retarget, or raise an error.
pub type icpatch_visitor =
    Option<unsafe extern "C-unwind" fn(context: *mut c_void, held: *mut icpatch_held)>;

unsafe fn visit(
    cache: *mut icpatch_cache,
    visitor: icpatch_visitor,
    context: *mut c_void,
    is_minor: bool,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let (handle, visitor) = (handle(cache)?, callback(visitor, "visitor")?);
        let decide = |reference: Reference| {
            let (what, word) = (reference.into(), reference.word());
            let mut held = icpatch_held { what, is_dead: false, is_old: false, word };
            visitor(context, &raw mut held);
            let verdict = if held.is_dead { Verdict::Clear } else { Verdict::Move(held.word) };
            (verdict, if held.is_old { Age::Old } else { Age::Young })
        };
        Ok(match (&handle.cache, is_minor) {
            (Either::Exclusive(cache), true) => cache.visit_young(decide),
            (Either::Exclusive(cache), false) => cache.visit(|it| decide(it).0),
            (Either::Shared(cache), true) => cache.world_is_stopped().visit_young(decide),
            (Either::Shared(cache), false) => cache.world_is_stopped().visit(|it| decide(it).0),
        }?)
    })
}

/// Shows `visitor` each distinct word that the cache holds, and then follows what it decided. Call
/// it at each collection that moves or frees any: after tracing to treat them as weak, and while
/// tracing too for those that are strong. In shared mode every other thread is at a safepoint, or has
/// stepped out, and none makes a site, looks up, offers, arms or retargets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_visit(
    cache: *mut icpatch_cache,
    visitor: icpatch_visitor,
    context: *mut c_void,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { visit(cache, visitor, context, false) }
}

/// As `icpatch_visit`, for a minor collection. It shows, and costs, only the cases that are new or
/// that hold something not yet called old.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_visit_young(
    cache: *mut icpatch_cache,
    visitor: icpatch_visitor,
    context: *mut c_void,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { visit(cache, visitor, context, true) }
}
