//! What would help a site.

use super::summary::{Failure, NOT_CACHED, Site};

type Advice = Option<&'static str>;

/// What a site tells its cases apart by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Property,
    Key,
    Method,
    Words,
    Global,
    Point,
}

impl Subject {
    pub fn of(kind: &str) -> Self {
        match kind {
            "KeyedLoadIC" | "KeyedStoreIC" => Self::Key,
            "CallIC" => Self::Method,
            "WordLoadIC" | "WordCallIC" => Self::Words,
            "LoadGlobalIC" | "StoreGlobalIC" | "CallGlobalIC" => Self::Global,
            "InvalidationPoint" => Self::Point,
            _ => Self::Property,
        }
    }
}

/// The advice for the site's gravest cause. `None` if it is as fast as it can be. Reasons that only
/// follow from others, such as `backing_off`, have none.
pub fn advice(site: &Site) -> Advice {
    let failures = site.failures.commonest_first();
    let commonest = |advise: fn(&Site, &Failure) -> Advice, at_least: u64| {
        failures.iter().filter(|it| it.count >= at_least).find_map(|it| advise(site, it))
    };
    // By default a site's first four setbacks are free.
    let churns = site.invalidations > 4 && site.invalidations * 4 >= site.attempts;
    let in_state = |state: &str, advice: &'static str| (site.state == state).then_some(advice);
    commonest(fault, 1)
        // A stray non-object does not explain a site that misses for other reasons.
        .or_else(|| commonest(uncached, site.attempts / 10))
        .or_else(|| churns.then(|| churn(site)))
        .or_else(|| in_state("megamorphic", too_many_cases(site)))
        .or_else(|| in_state("generic", "the site has given up; mend what failed, then clear it"))
        .or_else(|| commonest(not_inline, 1))
        .or_else(|| in_state("polymorphic", several_cases(site)))
}

/// The VM or the host is at fault, and the program is not.
fn fault(_: &Site, failure: &Failure) -> Advice {
    Some(match &*failure.reason {
        "refused" => "a write to code was refused; try another memory strategy",
        "code_space_full" => "code space is full; raise its limit, or free unused code",
        "unexpected_bytes" => "something else wrote to the site; is a breakpoint set in it?",
        "invalid_case" => "the VM's lookup gave a case that does not suit the site or the layout",
        _ => return None,
    })
}

/// Every such access goes to the VM.
fn uncached(site: &Site, failure: &Failure) -> Advice {
    Some(match &*failure.reason {
        "uncacheable" if site.has_uncached_map() => {
            "the VM will not cache this; avoid the cause that it names"
        }
        "not_an_object" => "values that are no objects arrive; give them maps, as immediates",
        "check_failed" => return failed_check(site, &failure.detail),
        "transition" if failure.detail == NOT_CACHED => {
            "a shared cache leaves adding to the VM; promise `one_adder_at_a_time` if that is true"
        }
        "stale" => churn(site),
        "gone" => "the site was disabled, and its code still runs; stop entering that code",
        _ => return None,
    })
}

/// `case` is empty if the log does not say, which leaves the kind of site to go by.
fn failed_check(site: &Site, case: &str) -> Advice {
    Some(match (case, &*site.kind) {
        ("transition", _) | ("", "StoreIC") => {
            "out-of-line storage has to grow; allocate it with room to spare, or have more \
             in-object slots"
        }
        ("field" | "inherited", _) | ("", "LoadIC") => {
            "the field is unset, or its storage is missing or short; set it when the object is made"
        }
        ("append", _) => {
            "the elements have to grow, or a store leaves a gap; reserve capacity, and fill in order"
        }
        ("element", "KeyedStoreIC") => {
            "stores go past the end, or into holes; keep indices in range, or cache them as appends"
        }
        ("element" | "", _) => {
            "a bounds, hole or null check fails; keep storage dense, indices in range"
        }
        _ => return None,
    })
}

/// The access hits, but outside the site's own bytes. A cell cannot be given more room.
fn not_inline(site: &Site, failure: &Failure) -> Advice {
    Some(match &*failure.reason {
        "megamorphic" => too_many_cases(site),
        "inline_taken" => several_cases(site),
        "inline_in_use" => "the inline slot waits for other threads; reach safepoints more often",
        "out_of_range" => "the field is too far into its object; make the object smaller",
        "accessor" => "each hit calls an accessor; a plain field would hit inline",
        "keyed_by_name" if site.is_cell => "the key is a name; where it is fixed, use a named cell",
        _ if site.is_cell => return None,
        "no_inline_form" => "the site has no inline form for this field; emit it with one",
        "not_inobject" => "the field is out of line; add it earlier, or ask for `Room::OutOfLine`",
        "inherited" => "the field is another object's; ask for `Room::Inherited`",
        "constant" => "the value comes from a stub; ask for `Room::Constant`",
        "absent" => "the property is missing; give it a default, or ask for `Room::Constant`",
        "transition" => "each store adds the property; ask for `Room::Transition`",
        "append" => "stores append from a stub; ask for `Room::Append`",
        "second_guard" => "the case has a second guard; ask for `Room::SecondGuard`",
        "narrow" => "the field is a narrow one; ask for `Room::Narrow`",
        "field_call" => "the callee is in a field; ask for the `Room` that its load would need",
        "far_target" => "the target is over 2 GiB away; ask for `Room::FarTarget`",
        "immediate" => "the test for this immediate does not fit; ask for `Room::Immediate`",
        "keyed_by_name" => "the key is a name; use a named site, or ask for `Room::Field`",
        _ => return None,
    })
}

fn churn(site: &Site) -> &'static str {
    match (&*site.last_cause, Subject::of(&site.kind)) {
        ("target", _) => "its callees keep being freed; `retarget` their calls first",
        ("collection", _) => "what its cases hold keeps dying; keep those maps and methods alive",
        ("all" | "site", _) => "the VM keeps clearing it; invalidate only what has changed",
        (_, Subject::Point) => "what this code assumes keeps changing; compile it without that",
        (_, Subject::Global) => "the global keeps changing; cache it as a variable, not a constant",
        (_, Subject::Method) => {
            "its method keeps being invalidated; use narrower validity words, unless it is redefined"
        }
        (_, Subject::Words) => "its words keep being invalidated; key it on words that last",
        (_, Subject::Property | Subject::Key) => {
            "its cases keep being invalidated; stop changing their maps and prototypes"
        }
    }
}

fn several_cases(site: &Site) -> &'static str {
    match Subject::of(&site.kind) {
        Subject::Key => "several maps or keys meet here; where a key is fixed, use a named site",
        Subject::Method => "several classes receive this call; if it is hot, split the site",
        Subject::Words => "several words meet here; if it is hot, key it on what they share",
        _ => "several maps meet here; add properties in one order",
    }
}

fn too_many_cases(site: &Site) -> &'static str {
    match Subject::of(&site.kind) {
        Subject::Key => "too many maps or keys meet here; where a key is fixed, use a named site",
        Subject::Method => "too many classes receive this call; split the site, or raise the limit",
        Subject::Words => "too many words meet here; key it on what they share, or raise the limit",
        _ => {
            "too many maps meet here; add properties in one order, split the site, or raise the limit"
        }
    }
}
