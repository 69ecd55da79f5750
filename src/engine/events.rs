//! Logging what happens to a site.

use std::sync::Arc;

use super::Engine;
use crate::site::{Embedding, Site, SiteId, State};
use crate::sync::Ordering;
use crate::trace::{EventKind, SiteInfo};

impl Engine {
    /// Has the log call the site by `text` from now on.
    pub(crate) fn set_name(&mut self, site: SiteId, text: Arc<str>) {
        self.names.extend(self.sites.get(site).map(|_| (site, text)));
    }

    /// Logs an event of `site`, which is built from its address only if someone listens.
    pub(super) fn log_event(&mut self, site: SiteId, kind: impl FnOnce(usize) -> EventKind) {
        if self.log.is_on() {
            let info = self.describe(self.sites.site(site));
            let kind = kind(info.address);
            self.log.push(Some(info), kind);
        }
    }

    /// Logs a change of state, if the site is not in the state `from` any more.
    pub(super) fn log_state_change(&mut self, site: SiteId, from: State) {
        if self.log.is_on()
            && let to = self.sites.state(site)
            && to != from
        {
            self.log_event(site, |_| EventKind::StateChange { from, to });
        }
    }

    /// Logs the count of each site whose slow hits are counted.
    pub(crate) fn log_counts(&mut self) {
        let sites = self.sites.slow_hits.iter().flat_map(|counts| counts.keys().copied());
        sites.collect::<Vec<SiteId>>().into_iter().for_each(|site| self.log_count(site));
    }

    #[inline]
    pub(super) fn log_count(&mut self, site: SiteId) {
        if let Some(slow_hits) = self.sites.counter(site).map(|it| it.load(Ordering::Relaxed)) {
            self.log_event(site, |_| EventKind::Count { slow_hits });
        }
    }

    #[cold]
    fn describe(&self, site @ Site { id, kind, position, .. }: Site) -> SiteInfo {
        let (source, address, to_fallback) = match site.embedding {
            Embedding::Code(at) => self.code.describe(at),
            Embedding::Cell(address) => (&self.sources[&id], address, 0),
        };
        let name = self.names.get(&id).cloned().unwrap_or_default();
        let (function, file) = (source.function.clone(), source.file.clone().unwrap_or_default());
        let is_cell: bool = site.is_cell();
        SiteInfo { id, kind, name, function, file, position, address, is_cell, to_fallback }
    }
}
