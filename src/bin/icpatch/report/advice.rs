//! Why a site is slow, and what would help.

use std::collections::BTreeSet;

use super::field::prose;
use super::site::{Failure, Site};

#[derive(Clone, Copy)]
pub enum Gravity {
    /// The VM or the host is at fault, however seldom the site runs.
    Fault,
    /// The site will be slow for as long as it runs.
    Lasting,
    /// It matters only if it happens often.
    Passing,
}

pub struct Advice {
    pub gravity: Gravity,
    pub why: String,
    pub help: String,
}

/// Why, and what to do.
type Words = (String, String);

fn words(why: impl Into<String>, help: impl Into<String>) -> Option<Words> {
    Some((why.into(), help.into()))
}

/// The advice for the site's gravest cause. `None` if it is as fast as it can be.
pub fn advice(site: &Site) -> Option<Advice> {
    let failures = site.failures.commonest_first();
    let commonest = |advise: fn(&Site, &Failure) -> Option<Words>, at_least: u64| {
        failures.iter().filter(|it| it.1 >= at_least).find_map(|it| advise(site, &it.0))
    };
    // A stray failure does not explain a site that is slow for another reason.
    let often: u64 = (site.attempts / 10).max(site.slow_hits.unwrap_or(0) / 1000);
    // By default a site's first four setbacks are free.
    let churns: bool = site.invalidations > 4 && site.invalidations * 4 >= site.attempts;
    let causes = [
        (Gravity::Fault, commonest(fault, 1)),
        (Gravity::Lasting, commonest(uncached, often)),
        (Gravity::Lasting, churn(site).filter(|_| churns && site.invalidations >= often)),
        (Gravity::Lasting, slow_hits(site)),
        (Gravity::Passing, replaced(site).filter(|_| site.replacements > often.max(4))),
        (Gravity::Passing, commonest(failed_check, often)),
        (Gravity::Passing, many_cases(site).filter(|_| site.state == "polymorphic")),
        (Gravity::Passing, commonest(not_inline, 1)),
    ];
    causes.into_iter().find_map(|(gravity, it)| it.map(|(why, help)| Advice { gravity, why, help }))
}

fn fault(_: &Site, Failure { reason, detail, .. }: &Failure) -> Option<Words> {
    let detail = prose(detail);
    match reason.as_str() {
        "refused" if detail.starts_with("Writer") => {
            words(format!("the VM's writer failed ({detail})"), "mend `Writer::open`")
        }
        "refused" => words(
            format!("a write to its code was refused ({detail})"),
            "choose an `Options::strategy` that `icpatch doctor` says works here",
        ),
        "code_space_full" => {
            words("there is no space for its stub", "raise `Options::code_limit`, or free code")
        }
        "unexpected_bytes" => words("something else wrote to it", "take any breakpoint out of it"),
        "invalid_case" => words(
            format!("it cannot use the case that the VM gave ({detail})"),
            "mend that case in `Host::lookup`",
        ),
        _ => None,
    }
}

/// Every such access goes to the VM.
fn uncached(site: &Site, failure: &Failure) -> Option<Words> {
    let refusal = format!("the VM does not cache it ({})", prose(&failure.detail));
    match failure.reason.as_str() {
        "uncacheable" if !site.has_uncached_map() => None,
        "uncacheable" if failure.detail.contains("dictionary") => words(
            refusal,
            "keep that object from becoming a dictionary: delete none of its properties, and give \
             it few",
        ),
        "uncacheable" => {
            words(refusal, "have `Host::lookup` give a case, or keep such objects from this site")
        }
        "not_an_object" => words(
            "values that are no objects reach it",
            "give them a map with `Layout::immediate`, or test for them before the site",
        ),
        "transition" if !failure.is_cached => words(
            "a shared cache leaves it to the VM to add a property",
            "if only one thread adds to an object at a time, say `Options::one_adder_at_a_time`",
        ),
        "out_of_range" if !failure.is_cached => {
            words("the field lies past the layout's end", "raise `Layout::max_object_size`")
        }
        "gone" | "gave_up" => words("it is disabled, and still runs", "compile its function again"),
        "stale" if site.invalidations == 0 && site.misses >= 100 => words(
            "something is invalidated during each of its lookups",
            "invalidate in `Host::perform`, and not in `Host::lookup`",
        ),
        _ => None,
    }
}

fn churn(site: &Site) -> Option<Words> {
    let (what, help) = match (site.last_cause.as_str(), site.kind.as_str()) {
        ("target", _) => ("its callee was freed", "call `Cache::retarget` before `Cache::free`"),
        ("collection", _) => ("what its case holds died", "make those classes once, and keep them"),
        ("all" | "site", _) => {
            ("the VM cleared it", "invalidate only the map or the validity word")
        }
        (_, "InvalidationPoint") => ("its assumption ended", "compile the function without it"),
        (_, "LoadGlobalIC") => {
            ("the global changed", "give a variable's case: `Action::Inherited`")
        }
        ("map", _) => ("its map was invalidated", "stop changing that class or prototype"),
        _ => (
            "its validity word was invalidated",
            "stop redefining it or, if other changes are to blame, give it a word of its own",
        ),
    };
    words(format!("it lost its case {} times, because {what}", site.invalidations), help)
}

fn replaced(site: &Site) -> Option<Words> {
    let why = format!("its case gave way to another {} times", site.replacements);
    words(why, "keep its map, and any word that its second guard tests, from changing")
}

fn slow_hits(site: &Site) -> Option<Words> {
    match site.state.as_str() {
        "megamorphic" => many_cases(site),
        _ if !site.has_accessor => None,
        _ if site.calls_host && !site.is_cell => words(
            "it calls a getter or a setter through `Host::call`",
            "make the property a plain field, or call directly, with `Case::calling` and \
             `Form::calls_accessors`",
        ),
        _ => words(
            "it calls a getter or a setter",
            "make the property a plain field, or use it once outside the loop",
        ),
    }
}

fn many_cases(site: &Site) -> Option<Words> {
    let (what, help) = match site.kind.as_str() {
        _ if differ_only_in_order(site) => {
            ("maps that differ only in order", "add these objects' properties in one order")
        }
        "KeyedLoadIC" | "KeyedStoreIC" => {
            ("maps or keys", "where a key is fixed, use a named site")
        }
        "WordLoadIC" | "WordCallIC" => ("words", "choose its case by a word that they share"),
        _ if site.state == "megamorphic" && site.maps.len() <= 16 => {
            let count: usize = site.maps.len();
            let help = format!("give the objects one map, or raise `Policy::max_cases` to {count}");
            return words("it sees too many maps, and searches a table", help);
        }
        _ => ("maps", "give the objects one map, or give each caller its own copy of this code"),
    };
    match site.state.as_str() {
        "megamorphic" => words(format!("it sees too many {what}, and searches a table"), help),
        _ => words(format!("it sees several {what}"), help),
    }
}

/// Whether one order of the words that describe the site's maps would leave half as many maps. Two that
/// have the same description differ in something else.
fn differ_only_in_order(site: &Site) -> bool {
    let described: Vec<&str> =
        site.maps.iter().filter_map(|it| it.description.as_deref()).collect();
    let ordered: BTreeSet<&str> = described.iter().copied().collect();
    let unordered: BTreeSet<BTreeSet<&str>> =
        described.iter().map(|it| it.split([' ', ',', '{', '}']).collect()).collect();
    ordered.len() - unordered.len() >= described.len().div_ceil(2).max(1)
}

/// A log of 0.1.0 does not name the case, which leaves the kind of site to go by.
fn failed_check(site: &Site, failure: &Failure) -> Option<Words> {
    match (failure.case.as_str(), site.kind.as_str()) {
        _ if failure.reason == "inline_in_use" => {
            words("it waits for other threads", "call `Thread::safepoint` more often")
        }
        _ if failure.reason != "check_failed" => None,
        ("transition", _) | ("", "StoreIC") => words(
            "the object has no room for the new property",
            "allocate objects with spare slots, and give the layout their `Storage::capacity`",
        ),
        ("field" | "inherited", _) | ("", "LoadIC") => {
            words("the field is unset, or its storage is short", "set it when the object is made")
        }
        ("append", _) => words(
            "the array has to grow, or the store leaves a gap",
            "reserve the array's capacity, and fill it in order",
        ),
        ("element", "KeyedStoreIC") => words(
            "it stores past the end, or into a hole",
            "keep indices in range, or have `Host::lookup` give `Action::Append`",
        ),
        ("element" | "", _) => words("it reads past the end, or a hole", "keep indices in range"),
        _ => None,
    }
}

/// The access hits, but in a stub. A cell cannot be given more room.
fn not_inline(site: &Site, failure: &Failure) -> Option<Words> {
    let for_reason: &[&str] = match failure.reason.as_str() {
        _ if site.is_cell => return None,
        // The log does not say how far off the target of such a call is.
        "second_guard" if site.kind.contains("Call") => &["SecondGuard", "FarTarget"],
        "second_guard" => &["SecondGuard"],
        "far_target" | "field_call" => &["FarTarget"],
        "immediate" => &["Immediate"],
        "no_inline_form" | "not_inobject" | "inherited" | "constant" | "absent" => &[],
        "transition" | "append" | "narrow" | "keyed_by_name" => &[],
        _ => return None,
    };
    let for_case: Option<&str> = match failure.case.as_str() {
        "field" if failure.area.is_none() => Some("Field"),
        "inherited" => Some("Inherited"),
        "constant" | "absent" => Some("Constant"),
        "transition" => Some("Transition"),
        "element" => Some("Element"),
        "append" => Some("Append"),
        _ => None,
    };
    let rooms = for_case.iter().chain(&failure.area).chain(for_reason);
    let calls: String = rooms.map(|it| format!(".room_for(Room::{it})")).collect();
    words("it hits, but outside its own bytes", format!("add `{calls}` to its form"))
}
