//! Running, moving and freeing cells.

use std::mem::MaybeUninit;

use super::argument::{output, reference, slice};
use super::cache::{Either, either, handle, icpatch_cache, with_cache};
use super::case::{icpatch_answer, icpatch_case};
use super::host::{Foreign, icpatch_cell};
use super::miss::{icpatch_ticket, read_ticket, refusal};
use super::site::{icpatch_kind, read_kind};
use super::status::{Failure, Outcome, icpatch_status, refuse_if};
use crate::api::{Cache, Missed, Misuse, Mode, Wish, without_unwinding};
use crate::case::{Answer, Guard, Kind, Map, Name};
use crate::cell::InlineCell;
use crate::error::Error;
use crate::site::SiteId;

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
    let words = [receiver, name, value_or_second];
    // SAFETY: C's promise.
    unsafe {
        let read = || Ok((reference(cell.cast(), "cell")?, read_kind(kind)?, handle(cache)?));
        let (cell, kind, handle): (&InlineCell, _, _) = match read() {
            Ok(arguments) => arguments,
            Err(failure @ Failure { .. }) => return failure.into(),
        };
        // A copy for each kind and mode would be a tenth of a program, so only the commonest have one.
        match (&handle.cache, kind) {
            (Either::Exclusive(it), Kind::Load) => {
                run::<_, { Kind::Load as usize }>(it, cell, kind, words)
            }
            (Either::Exclusive(it), Kind::Store) => {
                run::<_, { Kind::Store as usize }>(it, cell, kind, words)
            }
            (cache, _) => either!(cache, |it| run::<_, { Kind::ANY }>(it, cell, kind, words)),
        }
    }
}

/// The receiver, the key and the value, as `At` gives them.
#[inline(always)]
fn operands(kind: Kind, [receiver, name, value]: [u64; 3]) -> [u64; 3] {
    match kind.guard() {
        Guard::None => [0; 3],
        Guard::Pair => [receiver, value, 0],
        Guard::Map | Guard::Word => [
            receiver,
            if kind.is_keyed() { name } else { 0 },
            if kind.is_store() { value } else { 0 },
        ],
    }
}

#[inline(never)]
unsafe fn run<M: Mode, const KIND: usize>(
    cache: &Cache<Foreign, M>,
    cell: *const InlineCell,
    kind: Kind,
    words @ [_, name, _]: [u64; 3],
) -> icpatch_answer {
    let kind = Kind::ALL.get(KIND).copied().unwrap_or(kind);
    // SAFETY: C's promise.
    unsafe {
        if without_unwinding(|| cache.check_thread().is_ok())
            && (*cell).is_introduced()
            && cache.host().can_miss(kind)
            && let Some(answer) = cache.check_and_run(cell, kind, Name(name), operands(kind, words))
        {
            return answer.into();
        }
        match prepare(cache, cell, kind, words) {
            Ok(None) => {}
            Ok(Some(first)) => return first.into(),
            Err(failure) => return failure.into(),
        }
        run::<M, KIND>(cache, cell, kind, words)
    }
}

/// Says why a cell cannot run, or does its first run, or else leaves it ready for `check_and_run`.
#[cold]
unsafe fn prepare<M: Mode>(
    cache: &Cache<Foreign, M>,
    cell: *const InlineCell,
    kind: Kind,
    words @ [_, name, _]: [u64; 3],
) -> Outcome<Option<Answer>> {
    // SAFETY: C's promise. The cell is there until the host runs.
    unsafe {
        check(cache, &*cell, kind, Name(name))?;
        cache.host().check_misses(kind)?;
        let site = || cache.host().locate(&*cell, Name(name), cache.is_logging());
        Ok(cache.run_or_introduce(cell, kind, site, operands(kind, words)))
    }
}

fn check<M: Mode>(cache: &Cache<Foreign, M>, cell: &InlineCell, kind: Kind, name: Name) -> Outcome {
    without_unwinding(|| cache.check_thread())?;
    cache.check_cell(cell, kind, Some(name)).map_err(|it| refuse(cache, cell, it))?;
    refuse_if(kind == Kind::InvalidationPoint, "a cell is no invalidation point")
}

/// What a cell that was tried, and has missed, would like a case for.
#[repr(C)]
pub struct icpatch_missed {
    /// Whether the cell would learn a case now. If not, the VM need not work one out.
    wants_case: bool,
    ticket_: icpatch_ticket,
    site_: u64,
    map_: u64,
    key_: u64,
}

/// As `icpatch_run`, for `icpatch_try`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_try_run(
    cache: *mut icpatch_cache,
    cell: *mut icpatch_cell,
    kind: MaybeUninit<icpatch_kind>,
    receiver: u64,
    name: u64,
    value_or_second: u64,
    missed: *mut icpatch_missed,
) -> icpatch_answer {
    // SAFETY: C's promise.
    let tried = || unsafe {
        // It is all zeros, which wants no case.
        let missed = output(missed, "missed")?;
        let (cell, kind): (&InlineCell, _) = (reference(cell.cast(), "cell")?, read_kind(kind)?);
        let [receiver, key, value] = operands(kind, [receiver, name, value_or_second]);
        let tried = either!(&handle(cache)?.cache, |it| {
            check(it, cell, kind, Name(name))?;
            let site = || it.host().locate(cell, Name(name), it.is_logging());
            it.try_in_library::<{ Kind::ANY }>(cell, kind, site, receiver, key, value)
        });
        if let Err(Missed(Some(Wish { ticket, site, map: Map(map_), key: key_ }))) = tried {
            let (ticket_, site_) = (ticket.into(), site.to_bits());
            missed.write(icpatch_missed { wants_case: true, ticket_, site_, map_, key_ });
        }
        Outcome::Ok(tried.unwrap_or(Answer::of(0)))
    };
    tried().map_or_else(Into::into, Into::into)
}

/// Teaches a cell that `wants_case` the case for the map that its receiver had when it was tried. That can be
/// before the VM's own access or after it. The case is `ICPATCH_STALE` if anything has been invalidated or
/// collected since. It serves this cell alone, unless it is `for_any_site`. In shared mode, call it from a
/// registered thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_offer_missed(
    cache: *mut icpatch_cache,
    missed: *const icpatch_missed,
    offered: *const icpatch_case,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe {
        with_cache!(cache, {
            let it = reference(missed, "missed")?;
            let case = cache.host().read_case(offered)?;
            let (site, map) = (SiteId::from_bits(it.site_), Map(it.map_));
            let ticket = it.wants_case.then(|| read_ticket(&it.ticket_)).transpose()?;
            let missed = Missed(ticket.map(|ticket| Wish { ticket, site, map, key: it.key_ }));
            missed.offer(cache, &case).map_err(|reason| refusal(cache, &[site], reason))
        })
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
            cache.site_of(cell).map(|site| result.write(site.to_bits())).ok_or(Error::Gone)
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
/// original's only copy, and neither has run or been asked for its site since. No original runs again,
/// or has been given to `icpatch_free_cells`. If the cells are not adjacent, keep the originals until you
/// have called this for each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_cells_moved(
    cache: *mut icpatch_cache,
    cells: *mut icpatch_cell,
    count: usize,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { with_cache!(cache, cache.cells_moved(slice(cells.cast(), count, "cells")?)) }
}
