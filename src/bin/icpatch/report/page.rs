//! Writes a summary out: what is slow, why, and what to do.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::advice::{Advice, Gravity, advice};
use super::field::{described, field, with_detail};
use super::site::{MAPS_SHOWN, Site};
use super::summary::Summary;

/// By default a report lists no more sites than this.
const MOST_SITES: usize = 10;

/// A site needs attention if it has one in this many of the log's slow accesses. If its cause may pass, it
/// also has to have this many.
const NOTICEABLE: u64 = 100;

pub fn write(out: &mut impl Write, summary: &Summary, lists_all: bool) -> io::Result<()> {
    let slow: u64 = summary.sites.values().map(Site::slow_accesses).fold(0, u64::saturating_add);
    let (events, count) = (summary.events, summary.sites.len());
    writeln!(out, "Events: {events}. Sites: {count}. Slow accesses: {slow}.")?;
    summary.fallbacks.iter().try_for_each(|fallback| writeln!(out, "{fallback}"))?;
    for (thread, waiting) in &summary.stalls {
        write!(out, "Thread {thread} passed no safepoint while {waiting} things waited to be ")?;
        writeln!(out, "freed. Have it step out while it is idle.")?;
    }
    for (failure, times) in summary.siteless_failures.commonest_first() {
        writeln!(
            out,
            "Failed outside sites: {times} {}",
            with_detail(&failure.reason, &failure.detail)
        )?;
    }

    let mut sites: Vec<_> = summary.sites.iter().collect();
    sites.retain(|(_, site)| lists_all || needs_attention(site, slow));
    sites.sort_unstable_by_key(|&(id, site)| (Reverse((site.cost(), site.maps.len())), id));
    let shown = &sites[..if lists_all { count } else { sites.len().min(MOST_SITES) }];
    shown.iter().try_for_each(|(id, site)| write_site(out, **id, site))?;

    if shown.len() < count {
        let (hidden, slow) = (count - shown.len(), sites.len() - shown.len());
        write!(out, "\nSites not listed: {hidden}, of which {slow} need attention. ")?;
        writeln!(out, "`--all` lists them.")?;
    }
    if shown.iter().any(|(_, site)| site.lacks_count()) {
        write!(out, "\nTo count slow hits, set `Options::count_slow_hits`, ")?;
        writeln!(out, "and flush or drop the cache.")?;
    }
    Ok(())
}

/// `all_slow` is how many slow accesses the whole log has.
fn needs_attention(site: &Site, all_slow: u64) -> bool {
    let least: u64 = all_slow / NOTICEABLE;
    match advice(site).map_or(Gravity::Passing, |it| it.gravity) {
        Gravity::Fault => true,
        Gravity::Lasting => site.cost() >= least || site.lacks_count(),
        Gravity::Passing => site.cost() >= least.max(NOTICEABLE),
    }
}

fn write_site(out: &mut impl Write, id: u64, site: &Site) -> io::Result<()> {
    let (kind, name, state) = (field(&site.kind), field(&site.name), field(&site.state));
    writeln!(out, "\nSite {id}: {kind} {name} at {}, {state}", site.place)?;
    write!(out, "  slow: {} logged misses", site.misses)?;
    if site.fallbacks > 0 {
        write!(out, ", and an estimated {} that went to its fallback", site.fallbacks)?;
    }
    match site.slow_hits {
        Some(hits) => writeln!(out, ", and {hits} counted slow hits")?,
        None if site.lacks_count() => writeln!(out, ", and slow hits that were not counted")?,
        None => writeln!(out)?,
    }
    let Some(Advice { why, help, .. }) = advice(site) else { return Ok(()) };
    writeln!(out, "  why:  {why}")?;
    let maps = site.maps.iter().filter(|map| !map.word.is_empty());
    for (map, label) in maps.take(MAPS_SHOWN).zip(["maps:"].into_iter().chain([""; MAPS_SHOWN])) {
        writeln!(out, "  {label:6}{}", described(&map.word, map.description.as_deref()))?;
    }
    if let Some(more @ 1..) = site.maps.len().checked_sub(MAPS_SHOWN) {
        writeln!(out, "        and {more}{} more", if site.has_more_maps() { " or" } else { "" })?;
    }
    writeln!(out, "  help: {help}")
}
