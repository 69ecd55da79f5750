//! Running, moving and freeing cells.

use std::mem::MaybeUninit;

use super::argument::{output, reference, slice};
use super::cache::{either, handle, icpatch_cache, with_cache};
use super::case::icpatch_answer;
use super::host::{Foreign, icpatch_cell};
use super::site::{icpatch_kind, read_kind};
use super::status::{Failure, Outcome, icpatch_status};
use crate::api::{Cache, Misuse, Mode, without_unwinding};
use crate::case::{Answer, Kind, Name};
use crate::cell::{InlineCell, Way};
use crate::error::Error;

/// Does an access through a cell, with any of its cases. `icpatch_load` and its kin call this when
/// their own test fails; call it yourself from generated code, or from another language.
///
/// `name` is the site's name or, at a keyed site, the key. A site that takes words has them in
/// `receiver` and `value_or_second`. An operand that the kind lacks is ignored.
///
/// A cell keeps its cache, its kind and its name. Any other is an error, once the cell has run twice. After
/// another kind or name the cell caches nothing, so that no hit can hide the mistake.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn icpatch_run(
    cache: *mut icpatch_cache,
    cell: *mut icpatch_cell,
    kind: MaybeUninit<icpatch_kind>,
    receiver: u64,
    name: u64,
    value_or_second: u64,
) -> icpatch_answer {
    let operands = [receiver, name, value_or_second];
    // SAFETY: C's promise.
    let answer = (|| unsafe {
        let (cell, kind) = (reference(cell.cast(), "cell")?, read_kind(kind)?);
        either!(&handle(cache)?.cache, |cache| run(cache, cell, kind, operands))
    })();
    answer.map_or_else(Into::into, Into::into)
}

#[cfg_attr(optimised, inline(always))]
unsafe fn run<M: Mode>(
    cache: &Cache<Foreign, M>,
    cell: &InlineCell,
    kind: Kind,
    [receiver, name, value]: [u64; 3],
) -> Outcome<Answer> {
    // SAFETY: C's promise, and the cell is cold or of this kind.
    unsafe {
        without_unwinding(|| cache.check_thread())?;
        cache
            .check_cell(cell, kind, Some(Name(name)))
            .map_err(|misuse| refuse(cache, cell, misuse))?;
        if kind.is_call() && !cell.is_introduced() {
            cache.host().check_calls()?;
        }
        let site = move || cache.host().locate(cell, Name(name), cache.is_logging());
        macro_rules! run {
            ($($kinds:ident)|* => $operands:expr) => {$(
                if kind == Kind::$kinds {
                    const KIND: usize = Kind::$kinds as usize;
                    // The caller may not have tested the cell, whose one case is in no row.
                    let own = cache.try_cell::<KIND, false>(cell, Way::Field, $operands);
                    return Ok(own.unwrap_or_else(|| cache.run_in_library::<KIND, _>(cell, site, $operands)));
                }
            )*};
        }
        run!(Load | Address | Call | WordLoad | WordCall => [receiver, 0, 0]);
        run!(Store => [receiver, 0, value]);
        run!(KeyedLoad | KeyedAddress => [receiver, name, 0]);
        run!(KeyedStore => [receiver, name, value]);
        run!(PairLoad | PairCall => [receiver, value, 0]);
        run!(Global | GlobalAddress | GlobalCall => [0; 3]);
        Err(Failure::bad("a cell is no invalidation point"))
    }
}

#[cold]
fn refuse<M: Mode>(cache: &Cache<Foreign, M>, cell: &InlineCell, misuse: Misuse) -> Failure {
    without_unwinding(|| match cache.site_of(cell) {
        Some(site) => {
            _ = cache.disable(site);
            Failure::bad(misuse)
        }
        None => Failure::new(icpatch_status::ICPATCH_GONE, misuse),
    })
}

/// Gives the site of a cell, or `ICPATCH_GONE` if it has not run in this cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_site_of(
    cache: *mut icpatch_cache,
    cell: *const icpatch_cell,
    site: *mut u64,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe {
        let result = output(site, "site");
        with_cache!(cache, {
            let (result, cell) = (result?, reference(cell.cast(), "cell")?);
            cache.site_of(cell).map(|site| _ = result.write(site.to_bits())).ok_or(Error::Gone)
        })
    }
}

/// Frees the sites of those cells that have run, and leaves them all cold. No access through them
/// may be under way, but for one that is inside `perform`, `call` or `resolve`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_free_cells(
    cache: *mut icpatch_cache,
    cells: *mut icpatch_cell,
    count: usize,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { with_cache!(cache, cache.free_cells(slice(cells.cast(), count, "cells")?)) }
}

/// Says that cells have been copied here, as by `realloc` or a moving collector. Call it before
/// they run and, if the originals are gone, once for all of them and before any other function of the
/// cache. No other thread may have been in a function of the cache while they were copied. Each is its
/// original's only copy, and neither has run since. No original runs again, or has been given to
/// `icpatch_free_cells`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_cells_moved(
    cache: *mut icpatch_cache,
    cells: *mut icpatch_cell,
    count: usize,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { with_cache!(cache, cache.cells_moved(slice(cells.cast(), count, "cells")?)) }
}
