//! Folds a log's events into one record for each site.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::field::{Field, Place};
use super::log::{Record, text};

/// How many different maps are told apart at a site, so that its record stays small.
const MAX_MAPS: usize = 100;

/// The detail of a transition that a shared cache leaves to the VM.
pub const NOT_CACHED: &str = "not cached";

#[derive(Default)]
pub struct Summary {
    pub events: u64,
    pub fallbacks: BTreeSet<String>,
    /// For each thread that has passed no safepoint for long, the most things that waited for it.
    pub stalls: BTreeMap<u64, u64>,
    /// Failed raw patches, and failures at the megamorphic table.
    pub siteless_failures: Failures,
    sites: HashMap<u64, Site>,
}

#[derive(Default)]
pub struct Site {
    pub place: String,
    pub kind: String,
    pub is_cell: bool,
    pub name: String,
    pub state: String,
    pub misses: u64,
    pub attempts: u64,
    pub invalidations: u64,
    /// The cause of the latest of those.
    pub last_cause: String,
    pub failures: Failures,
    /// Each map, and whether the VM has refused to cache it and not relented.
    maps: Vec<(String, bool)>,
    /// When `state` was reached. Threads can log out of order.
    state_time_ns: Option<u64>,
}

/// Counts by reason. The reasons and details that one VM can give are few.
#[derive(Default)]
pub struct Failures(Vec<Failure>);

pub struct Failure {
    pub reason: String,
    pub detail: String,
    pub count: u64,
}

impl Summary {
    pub fn add(&mut self, record: &Record) {
        self.events += 1;
        match (&*record.event, record.site) {
            ("fallback", _) => {
                let (from, to) = (Field(text(&record.from)), Field(text(&record.to)));
                let reason = text(&record.reason).escape_debug();
                self.fallbacks.insert(format!("Fell back from {from} to {to}: {reason}"));
            }
            ("stall", _) => {
                let most = self.stalls.entry(record.idle_thread.unwrap_or(0)).or_default();
                *most = record.waiting.unwrap_or(0).max(*most);
            }
            (_, Some(id)) => {
                self.sites.entry(id).or_insert_with(|| Site::new(record)).add(record);
            }
            (_, None) => self.siteless_failures.add(record),
        }
    }

    /// The sites with their numbers: most misses first, and among equals the slower state.
    pub fn worst_first(&self) -> Vec<(u64, &Site)> {
        let slowness = |site: &Site| {
            ["polymorphic", "megamorphic", "generic"].iter().position(|&slow| slow == site.state)
        };
        let mut sites: Vec<(u64, &Site)> =
            self.sites.iter().map(|(&id, site)| (id, site)).collect();
        sites.sort_unstable_by_key(|&(id, site)| (Reverse((site.misses, slowness(site))), id));
        sites
    }
}

impl Site {
    fn new(record: &Record) -> Self {
        let (place, kind) = (Place(record).to_string(), text(&record.kind).to_owned());
        Self { place, kind, is_cell: record.cell == Some(true), ..Self::default() }
    }

    fn add(&mut self, record: &Record) {
        text(&record.name).clone_into(&mut self.name);
        if let Some(state) = record.to.as_deref()
            && record.time_ns >= self.state_time_ns
        {
            self.state_time_ns = record.time_ns;
            state.clone_into(&mut self.state);
        }
        self.failures.add(record);
        match &*record.event {
            "patch" | "miss" => {
                self.misses += 1;
                self.attempts += u64::from(&*record.event == "patch");
                self.add_map(record);
            }
            "invalidation" => {
                self.invalidations += 1;
                text(&record.cause).clone_into(&mut self.last_cause);
            }
            _ => {}
        }
    }

    /// A site with no guard has one map, which is empty.
    fn add_map(&mut self, record: &Record) {
        let map = text(&record.map);
        let at = self.maps.iter().position(|(seen, _)| seen == map).unwrap_or(self.maps.len());
        if at == self.maps.len() && at < MAX_MAPS {
            self.maps.push((map.to_owned(), false));
        }
        if let Some((_, is_refused)) = self.maps.get_mut(at) {
            *is_refused |= text(&record.reason) == "uncacheable";
            *is_refused &= record.cached != Some(true);
        }
    }

    /// A VM may give no case until it has made what the case needs, and that is no fault.
    pub fn has_uncached_map(&self) -> bool {
        self.maps.len() == MAX_MAPS || self.maps.iter().any(|&(_, is_refused)| is_refused)
    }

    /// How many maps missed here, such as `3` or `100+`.
    pub fn maps(&self) -> String {
        let count = self.maps.iter().filter(|(map, _)| !map.is_empty()).count();
        format!("{count}{}", if self.maps.len() == MAX_MAPS { "+" } else { "" })
    }
}

/// What tells apart failures of one reason that have different causes.
fn detail<'a>(record: &'a Record) -> &'a str {
    match text(&record.reason) {
        // A slot in the object is always there, so another thread had just cached the case.
        "check_failed" if record.offset.is_some() => "in-object",
        "check_failed" => text(&record.case),
        "transition" if record.cached == Some(false) => NOT_CACHED,
        _ => text(&record.detail),
    }
}

impl Failures {
    fn add(&mut self, record: &Record) {
        let (reason, detail) = (text(&record.reason), detail(record));
        // Every site warms up, and nothing has gone wrong when it does.
        if matches!(reason, "" | "warming_up") {
            return;
        }
        match self.0.iter_mut().find(|known| known.reason == reason && known.detail == detail) {
            Some(known) => known.count += 1,
            None => self.0.push(Failure { reason: reason.into(), detail: detail.into(), count: 1 }),
        }
    }

    pub fn commonest_first(&self) -> Vec<&Failure> {
        let mut failures: Vec<&Failure> = self.0.iter().collect();
        failures.sort_by_key(|failure| Reverse(failure.count));
        failures
    }
}
