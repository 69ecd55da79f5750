//! Folds a log's events into one record for each site.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::field::{Field, Place};
use super::log::{Record, text};

/// How many different maps are told apart at a site, so that its record stays small.
const MAX_MAPS: usize = 100;

#[derive(Default)]
pub struct Summary {
    pub events: u64,
    pub fallbacks: BTreeSet<String>,
    /// Failed raw patches, and failures at the megamorphic table.
    pub siteless_failures: Failures,
    sites: HashMap<u64, Site>,
}

#[derive(Default)]
pub struct Site {
    pub place: String,
    pub kind: String,
    pub name: String,
    pub state: String,
    pub misses: u64,
    pub attempts: u64,
    pub invalidations: u64,
    pub failures: Failures,
    maps: Vec<String>,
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
        Self { place, kind, ..Self::default() }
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
                if let Some(map) = record.map.as_deref()
                    && self.maps.len() < MAX_MAPS
                    && !self.maps.iter().any(|seen| seen == map)
                {
                    self.maps.push(map.to_owned());
                }
            }
            "invalidation" => self.invalidations += 1,
            _ => {}
        }
    }

    /// How many maps missed here, such as `3` or `100+`.
    pub fn maps(&self) -> String {
        format!("{}{}", self.maps.len(), if self.maps.len() == MAX_MAPS { "+" } else { "" })
    }
}

impl Failures {
    fn add(&mut self, record: &Record) {
        let (reason, detail) = (text(&record.reason), text(&record.detail));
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
