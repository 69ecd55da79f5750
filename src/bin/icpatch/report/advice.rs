//! What would help a site.

use super::summary::Site;

/// Reasons, each with its advice. Those that only follow from others, such as `backing_off`, have
/// none.
type Advice = &'static [(&'static str, &'static str)];

/// The VM or the host is at fault, and the program is not.
const FAULTS: Advice = &[
    ("refused", "a write to code was refused; try another memory strategy"),
    ("code_space_full", "code space is full; raise its limit, or free unused code"),
    ("unexpected_bytes", "something else wrote to the site; is a breakpoint set in it?"),
    ("invalid_case", "the VM's lookup gave a case that does not suit the site or the layout"),
];

/// Every such access goes to the VM.
const UNCACHED: Advice = &[
    ("uncacheable", "the VM will not cache these receivers; avoid the cause that it names"),
    ("not_an_object", "values that are no objects arrive; handle them before the site"),
    ("check_failed", "a bounds, hole or null check fails; keep storage dense, indices in range"),
    ("stale", CHURN),
    ("gone", "the site was disabled, and its code still runs; stop entering that code"),
];

/// The access hits, but outside the site's own bytes.
const NOT_INLINE: Advice = &[
    ("megamorphic", TOO_MANY_MAPS),
    ("inline_taken", SEVERAL_MAPS),
    ("inline_in_use", "the inline slot waits for other threads; reach safepoints more often"),
    ("no_inline_form", "the site has no inline form for this field; emit it with one"),
    ("out_of_range", "the field is too far away to patch in; make the object smaller"),
    ("not_inobject", "the field is out of line; add it earlier, or have more in-object slots"),
    ("inherited", "the field is a prototype's; an own field would hit inline"),
    ("constant", "the value comes from a stub; an optimising tier can fold it"),
    ("absent", "the property is missing; give these objects a field with a default"),
    ("accessor", "each hit calls an accessor; a plain field would hit inline"),
    ("transition", "each store adds the property; create objects with it in place"),
    ("append", "stores append from a stub; give the site room for that"),
    ("far_target", "the target is over 2 GiB away; give the site room for a far target"),
    ("immediate", "the test for this immediate does not fit; give the site room for immediates"),
    ("keyed_by_name", "the key is a name; where it is constant, use a named site"),
];

const CHURN: &str = "its cases keep being invalidated; stop changing their maps and prototypes";
const SEVERAL_MAPS: &str =
    "several maps meet here; add properties in one order, or emit more inline cases";
const TOO_MANY_MAPS: &str =
    "too many maps meet here; add properties in one order, split the site, or raise the limit";
const GAVE_UP: &str = "the site has given up; mend what failed, then clear it";

/// The advice for the site's gravest cause. `None` if it is as fast as it can be.
pub fn advice(site: &Site) -> Option<&'static str> {
    let failures = site.failures.commonest_first();
    let commonest = |table: Advice, at_least: u64| {
        failures.iter().filter(|failure| failure.count >= at_least).find_map(|failure| {
            table.iter().find(|(reason, _)| *reason == failure.reason).map(|(_, advice)| *advice)
        })
    };
    let churns = site.invalidations >= 3 && site.invalidations * 4 >= site.attempts;
    let in_state = |state: &str, advice: &'static str| (site.state == state).then_some(advice);
    commonest(FAULTS, 1)
        // A stray non-object does not explain a site that misses for other reasons.
        .or_else(|| commonest(UNCACHED, site.attempts / 10))
        .or_else(|| churns.then_some(CHURN))
        .or_else(|| in_state("megamorphic", TOO_MANY_MAPS))
        .or_else(|| in_state("generic", GAVE_UP))
        .or_else(|| commonest(NOT_INLINE, 1))
        .or_else(|| in_state("polymorphic", SEVERAL_MAPS))
}
