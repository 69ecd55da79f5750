//! What every VM does with a site in code.

use icpatch::{Cache, Error, Function, Host, Mode};

/// # Safety
/// As `Cache::free`.
pub unsafe fn free<H: Host<M>, M: Mode>(
    cache: &Cache<H, M>,
    function: &Function,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    unsafe { cache.free(function) }
}
