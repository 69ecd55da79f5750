//! What C's optimising compiler can read of a site.

use std::ffi::c_void;

use super::argument::output;
use super::cache::{either, handle, icpatch_cache};
use super::case::icpatch_case;
use super::status::{icpatch_status, status};
use crate::case::Key;
use crate::site::{SiteId, State};

/// How much a site has learnt.
#[repr(C)]
pub enum icpatch_state {
    ICPATCH_UNINITIALIZED,
    /// It has run, and holds no case yet.
    ICPATCH_PREMONOMORPHIC,
    ICPATCH_MONOMORPHIC,
    ICPATCH_POLYMORPHIC,
    /// It saw too many maps, and has its cases in a table that sites of its kind share.
    ICPATCH_MEGAMORPHIC,
    /// It learns nothing more.
    ICPATCH_GENERIC,
}

/// One case of a site.
#[repr(C)]
pub struct icpatch_cached {
    /// The receiver's map, or the first word.
    map: u64,
    second: u64,
    /// What is asked for, unless `is_index`.
    name: u64,
    is_index: bool,
    /// Whether it is in the site's own bytes, or is a cell's first case.
    is_inline: bool,
    how: *const icpatch_case,
}

/// Gives a site's state, and shows its cases, oldest first, to `each` unless that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_feedback(
    cache: *mut icpatch_cache,
    site: u64,
    state: *mut icpatch_state,
    each: Option<unsafe extern "C-unwind" fn(context: *mut c_void, cached: *const icpatch_cached)>,
    context: *mut c_void,
) -> icpatch_status {
    use icpatch_state::*;
    // SAFETY: C's promise.
    status(|| unsafe {
        let (result, site) = (output(state, "state")?, SiteId::from_bits(site));
        let feedback = either!(&handle(cache)?.cache, |cache| cache.feedback(site))?;
        result.write(match feedback.state {
            State::Uninitialized => ICPATCH_UNINITIALIZED,
            State::Premonomorphic => ICPATCH_PREMONOMORPHIC,
            State::Monomorphic => ICPATCH_MONOMORPHIC,
            State::Polymorphic => ICPATCH_POLYMORPHIC,
            State::Megamorphic => ICPATCH_MEGAMORPHIC,
            State::Generic => ICPATCH_GENERIC,
        });
        let Some(each) = each else { return Ok(()) };
        for case in &feedback.cases {
            let how = icpatch_case::of(case);
            let cached = icpatch_cached {
                map: case.map.0,
                second: case.second_word.unwrap_or(0),
                name: if let Key::Name(name) = case.key { name.0 } else { 0 },
                is_index: case.key == Key::Index,
                is_inline: case.inline,
                how: &raw const how,
            };
            each(context, &raw const cached);
        }
        Ok(())
    })
}
