//! All that a log says of one site.

use std::cmp::Reverse;

use super::field::place;
use super::log::{Record, text};

/// How many different maps are told apart at a site, so that its record stays small.
const MOST_MAPS: usize = 100;

/// How many of those keep their description, and how many characters of it.
pub const MAPS_SHOWN: usize = 8;
const LONGEST_DESCRIPTION: usize = 200;

/// A site that has slow hits, and no count of them, ranks as if it had this many.
const UNCOUNTED_HITS: u64 = 1000;

#[derive(Default)]
pub struct Site {
    pub place: String,
    pub kind: String,
    pub is_cell: bool,
    pub name: String,
    pub state: String,
    pub misses: u64,
    pub attempts: u64,
    /// How many of those put a case in another's place.
    pub replacements: u64,
    /// An estimate of the misses that went to its fallback, which are not logged.
    pub fallbacks: u64,
    pub slow_hits: Option<u64>,
    pub has_accessor: bool,
    /// It has an accessor that it does not call directly.
    pub calls_host: bool,
    pub invalidations: u64,
    /// The cause of the latest of those.
    pub last_cause: String,
    pub failures: Failures,
    pub maps: Vec<SeenMap>,
    /// As of its last event, how many of its next misses go to its fallback.
    to_fallback: u64,
    /// When `state` was reached. Threads can log out of order.
    state_time_ns: Option<u64>,
}

pub struct SeenMap {
    /// It is empty at a site with no guard.
    pub word: String,
    pub description: Option<String>,
    /// The VM has refused to cache it, and has not relented.
    is_refused: bool,
}

/// How often each failure came. The reasons and details that one VM can give are few.
#[derive(Default)]
pub struct Failures(Vec<(Failure, u64)>);

#[derive(PartialEq)]
pub struct Failure {
    pub reason: String,
    pub detail: String,
    pub case: String,
    /// The `Room` for the case's slot, unless that is a plain one in an object.
    pub area: Option<&'static str>,
    pub is_cached: bool,
}

impl Site {
    pub fn new(record: &Record) -> Self {
        let (place, kind) = (place(record), text(&record.kind).to_owned());
        Self { place, kind, is_cell: record.cell == Some(true), ..Self::default() }
    }

    pub fn add(&mut self, record: &Record) {
        text(&record.name).clone_into(&mut self.name);
        if record.to.is_some() && record.time_ns >= self.state_time_ns {
            self.state_time_ns = record.time_ns;
            text(&record.to).clone_into(&mut self.state);
        }
        self.failures.add(record);
        self.slow_hits = record.slow_hits.or(self.slow_hits);
        let passes = std::mem::replace(&mut self.to_fallback, record.to_fallback.unwrap_or(0));
        // A miss is logged only once all of those have gone to the fallback.
        let used = match &*record.event {
            "patch" | "miss" => {
                self.add_miss(record);
                passes
            }
            "invalidation" => {
                self.invalidations += 1;
                text(&record.cause).clone_into(&mut self.last_cause);
                0
            }
            "count" => passes.saturating_sub(self.to_fallback),
            "rewrite" => passes,
            _ => 0,
        };
        self.fallbacks = self.fallbacks.saturating_add(used);
    }

    fn add_miss(&mut self, record: &Record) {
        self.misses += 1;
        self.attempts += u64::from(&*record.event == "patch");
        self.replacements += u64::from(record.recomputed == Some(true));
        let is_accessor: bool = text(&record.case) == "accessor";
        self.has_accessor |= is_accessor;
        self.calls_host |= is_accessor && record.cached == Some(true) && record.direct.is_none();
        let word: &str = text(&record.map);
        let at = self.maps.iter().position(|seen| seen.word == word).unwrap_or(self.maps.len());
        if at == self.maps.len() && at < MOST_MAPS {
            self.maps.push(SeenMap { word: word.into(), description: None, is_refused: false });
        }
        let Some(map) = self.maps.get_mut(at) else { return };
        map.is_refused |= text(&record.reason) == "uncacheable";
        map.is_refused &= record.cached != Some(true);
        if let Some(description) = record.map_text.as_deref().filter(|_| at < MAPS_SHOWN) {
            map.description = Some(description.chars().take(LONGEST_DESCRIPTION).collect());
        }
    }

    /// As far as the log counts them.
    pub fn slow_accesses(&self) -> u64 {
        self.misses.saturating_add(self.fallbacks).saturating_add(self.slow_hits.unwrap_or(0))
    }

    /// Whether even its hits are slow, and the log does not count them.
    pub fn lacks_count(&self) -> bool {
        (self.has_accessor || self.state == "megamorphic") && self.slow_hits.is_none()
    }

    /// What it is ranked by.
    pub fn cost(&self) -> u64 {
        self.slow_accesses().saturating_add(if self.lacks_count() { UNCOUNTED_HITS } else { 0 })
    }

    pub fn has_more_maps(&self) -> bool {
        self.maps.len() == MOST_MAPS
    }

    /// A VM may give no case until it has made what the case needs, and that is no fault.
    pub fn has_uncached_map(&self) -> bool {
        self.has_more_maps() || self.maps.iter().any(|map| map.is_refused)
    }
}

impl Failures {
    pub fn add(&mut self, record: &Record) {
        // Every site warms up, and one that waits does so for another of its failures.
        if matches!(text(&record.reason), "" | "warming_up" | "backing_off") {
            return;
        }
        let failure = Failure {
            reason: text(&record.reason).into(),
            detail: text(&record.detail).into(),
            case: text(&record.case).into(),
            area: record.index.map(|_| "OutOfLine").or(record.narrow.map(|_| "Narrow")),
            is_cached: record.cached != Some(false),
        };
        match self.0.iter_mut().find(|(known, _)| *known == failure) {
            Some((_, count)) => *count += 1,
            None => self.0.push((failure, 1)),
        }
    }

    pub fn commonest_first(&self) -> Vec<&(Failure, u64)> {
        let mut failures: Vec<_> = self.0.iter().collect();
        failures.sort_by_key(|(_, count)| Reverse(count));
        failures
    }
}
