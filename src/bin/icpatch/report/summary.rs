//! Folds a log's events into one record for each site.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::field::field;
use super::log::{Record, text};
use super::site::{Failures, Site};

#[derive(Default)]
pub struct Summary {
    pub events: u64,
    pub fallbacks: BTreeSet<String>,
    /// For each thread that has passed no safepoint for long, the most things that waited for it.
    pub stalls: BTreeMap<u64, u64>,
    /// Failed raw patches, and failures at the megamorphic table.
    pub siteless_failures: Failures,
    pub sites: HashMap<u64, Site>,
}

impl Summary {
    pub fn add(&mut self, record: &Record) {
        self.events += 1;
        match (&*record.event, record.site) {
            ("fallback", _) => {
                let (from, to) = (field(text(&record.from)), field(text(&record.to)));
                let reason = text(&record.reason).escape_debug();
                self.fallbacks.insert(format!("Fell back from {from} to {to}: {reason}"));
            }
            ("stall", _) => {
                let most = self.stalls.entry(record.idle_thread.unwrap_or(0)).or_default();
                *most = record.waiting.unwrap_or(0).max(*most);
            }
            (_, Some(id)) => self.sites.entry(id).or_insert_with(|| Site::new(record)).add(record),
            (_, None) => self.siteless_failures.add(record),
        }
    }
}
