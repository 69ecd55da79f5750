//! Telling a cache that something it knows is no longer true.

use super::cache::{icpatch_cache, with_cache};
use super::status::icpatch_status;
use crate::case::{Map, Validity};
use crate::site::SiteId;

/// Drops every case that rests on `validity`. Make the change first. Once this or any other
/// invalidation returns, no thread starts a hit on what it dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_invalidate(
    cache: *mut icpatch_cache,
    validity: u64,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { with_cache!(cache, cache.invalidate(Validity(validity))) }
}

/// Drops every case for a map or a word, and every transition to it. Call it before that word is used
/// for another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_invalidate_map(
    cache: *mut icpatch_cache,
    map: u64,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { with_cache!(cache, cache.invalidate_map(Map(map))) }
}

/// Drops every case.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_invalidate_all(cache: *mut icpatch_cache) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { with_cache!(cache, cache.invalidate_all()) }
}

/// Makes every case that calls `from` call `to`, with no miss. Have `lookup` give `to` first. In
/// shared mode a thread may still enter `from` until its next safepoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_retarget(
    cache: *mut icpatch_cache,
    from: usize,
    to: usize,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { with_cache!(cache, cache.retarget(from, to)) }
}

/// Makes a site forget all that it has learnt.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_clear_site(
    cache: *mut icpatch_cache,
    site: u64,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { with_cache!(cache, cache.clear(SiteId::from_bits(site))) }
}

/// Makes a site cache nothing, for good. It still works.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_disable_site(
    cache: *mut icpatch_cache,
    site: u64,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { with_cache!(cache, cache.disable(SiteId::from_bits(site))) }
}
