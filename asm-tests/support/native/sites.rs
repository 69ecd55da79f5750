//! What every VM does with a site in code.

use icpatch::{Cache, Error, Function, Host, Mode, SiteId};

/// Frees `function`, or else the cell `id`.
///
/// # Safety
/// As `Cache::free`.
pub unsafe fn free<H: Host<M>, M: Mode>(
    cache: &Cache<H, M>,
    id: SiteId,
    function: Option<&Function>,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    unsafe { function.map_or_else(|| cache.free_cell(id), |it| cache.free(it)) }
}
