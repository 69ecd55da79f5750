//! A VM's own slow path.

use super::argument::{output, reference};
use super::cache::{either, handle, icpatch_cache, with_cache};
use super::case::{icpatch_answer, icpatch_case};
use super::host::Foreign;
use super::status::icpatch_status::{self, ICPATCH_REFUSED};
use super::status::{Failure, Outcome};
use crate::api::{Cache, Mode};
use crate::case::{Map, Reason};
use crate::site::{SiteId, Ticket};
use crate::slab::Serial;

/// A moment in a cache's history.
#[repr(C)]
pub struct icpatch_ticket {
    opaque: [u64; 2],
}

impl From<Ticket> for icpatch_ticket {
    fn from(ticket: Ticket) -> Self {
        Self { opaque: [ticket.cache.0.get(), ticket.epoch] }
    }
}

pub(super) unsafe fn read_ticket(ticket: *const icpatch_ticket) -> Outcome<Ticket> {
    // SAFETY: C's promise.
    let [cache, epoch] = unsafe { reference(ticket, "ticket") }?.opaque;
    let cache = cache.try_into().map_err(|_| Failure::bad("`ticket` was never taken"))?;
    Ok(Ticket { cache: Serial(cache), epoch })
}

/// The cache calls a disabled site gone, which in C means that it was freed.
pub(super) fn refusal<M: Mode>(
    cache: &Cache<Foreign, M>,
    sites: &[SiteId],
    reason: Reason,
) -> Failure {
    if reason == Reason::Gone && sites.iter().all(|&site| cache.feedback(site).is_ok()) {
        return Failure::new(ICPATCH_REFUSED, "the site is disabled");
    }
    reason.into()
}

/// Handles a miss for a site's own slow path, just as the built-in one would. A site that takes
/// words has them in `receiver` and `key_or_second`. An operand that the site lacks is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn icpatch_miss(
    cache: *mut icpatch_cache,
    site: u64,
    receiver: u64,
    key_or_second: u64,
    value: u64,
) -> icpatch_answer {
    let (site, operands) = (SiteId::from_bits(site), [receiver, key_or_second, value]);
    // SAFETY: C's promise.
    let answer = unsafe { handle(cache) }.and_then(|handle| unsafe {
        either!(&handle.cache, |cache| {
            cache.kind_of(site).map_or(Ok(()), |kind| cache.host().check_misses(kind))?;
            Ok(cache.miss_at(site, operands)?)
        })
    });
    answer.map_or_else(Into::into, Into::into)
}

/// Gives the present moment, for `icpatch_offer` and `icpatch_arm`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_take_ticket(
    cache: *mut icpatch_cache,
    ticket: *mut icpatch_ticket,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe {
        let result = output(ticket, "ticket");
        with_cache!(cache, result.map(|result| result.write(cache.ticket().into())))
    }
}

/// Counts a miss at `site` and offers it a case, for a VM that looks up and accesses in one go. Take
/// the ticket before looking up. `key` counts only at a keyed site, and a site that takes words has
/// them in `map` and `key`. The case serves this site alone, unless it is `for_any_site`. It gives
/// `ICPATCH_OK` if the case is now cached. In shared mode, call it from a registered thread, so that no other
/// frees the map, or what the case holds, meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_offer(
    cache: *mut icpatch_cache,
    ticket: *const icpatch_ticket,
    site: u64,
    map: u64,
    key: u64,
    offered: *const icpatch_case,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe {
        with_cache!(cache, {
            let (ticket, site) = (read_ticket(ticket)?, SiteId::from_bits(site));
            let case = cache.host().read_case(offered)?;
            let attempt = cache.offer(ticket, site, Map(map), key, &case);
            let attempt = attempt.map_err(|reason| refusal(cache, &[site], reason))?;
            attempt.outcome.reason().filter(|_| !attempt.cached).map_or(Ok(()), Err)
        })
    }
}
