//! The engine's owners, and what it does around every step.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::grace::{Garbage, Grace, References};
use crate::case::{Kind, Layout};
use crate::cell::Cells;
use crate::error::Error;
use crate::native::Code;
use crate::site::{Site, SiteId, SiteStore, Source};
use crate::trace::{Event, EventKind, Log, RuntimeStats, Stats};

/// What the sinks and the host are to hear of a step, once the lock is released.
pub(crate) struct News {
    pub(crate) events: Vec<Event>,
    pub(crate) released: References,
}

pub(crate) struct Engine {
    pub(super) layout: Layout,
    pub(crate) sites: SiteStore,
    pub(crate) cells: Cells,
    pub(crate) code: Code,
    pub(crate) grace: Grace,
    /// For each site whose old inline case a thread may be in, how many grace periods have yet to end.
    pub(super) draining: FxHashMap<SiteId, u32>,
    /// Sites whose code may hold stale cases, because a write was refused.
    pub(super) overdue: BTreeSet<SiteId>,
    /// Whether there has been a call site, whose lookups can be overtaken by freeing a function.
    pub(super) has_calls: bool,
    /// The words that this step has let go, though a thread may still be using them.
    pub(super) dropped: References,
    /// Those that no thread is using.
    pub(super) released: References,
    pub(crate) log: Log,
    /// For the log: each site's name as of its last miss, when the VM's heap was in order.
    pub(super) names: FxHashMap<SiteId, Arc<str>>,
    /// For the log: the function that each cell is in.
    pub(super) sources: FxHashMap<SiteId, Source>,
    /// What the host has been told is wrong with its cases.
    pub(crate) flaws: FxHashSet<(Kind, &'static str)>,
    pub(super) stats: Stats,
}

impl Engine {
    pub(crate) fn new(sites: SiteStore, code: Code, grace: Grace, log: Log, stats: Stats) -> Self {
        let layout = sites.cases.layout;
        Self {
            layout,
            sites,
            cells: Cells::new(layout),
            code,
            grace,
            draining: FxHashMap::default(),
            overdue: BTreeSet::new(),
            has_calls: false,
            dropped: References::new(),
            released: References::new(),
            log,
            names: FxHashMap::default(),
            sources: FxHashMap::default(),
            flaws: FxHashSet::default(),
            stats,
        }
    }

    /// The site of an id that the VM has given.
    #[inline]
    pub(crate) fn site(&self, id: SiteId) -> Result<Site, Error> {
        self.sites.get(id).ok_or(Error::Gone)
    }

    /// Catches up with forks and stops of the world.
    pub(crate) fn begin_step(&mut self) {
        self.grace.notice_fork();
        self.grace.clock.advance.take();
        self.code.begin_step(self.grace.others_may_run(), &mut self.log);
    }

    /// Frees what has become free, and gives the step's news, if it has any.
    #[inline(always)]
    pub(crate) fn end_step(&mut self, news: &mut Option<News>) {
        if self.grace.len() + self.dropped.len() + self.released.len() != 0 || self.log.has_events()
        {
            self.wind_up(news);
        }
    }

    #[inline(never)]
    fn wind_up(&mut self, news: &mut Option<News>) {
        self.let_go();
        if self.grace.len() != 0 {
            self.reclaim();
        }
        *news =
            Some(News { events: self.log.take(), released: std::mem::take(&mut self.released) });
    }

    fn reclaim(&mut self) {
        // The step may have stopped the world.
        self.begin_step();
        self.start_grace_period();
        // Freeing may retire more, which is free at once if no other thread is registered.
        while let count @ 1.. = self.grace.count_free() {
            self.dispose_of_oldest(count);
            self.start_grace_period();
        }
    }

    fn dispose_of_oldest(&mut self, count: usize) {
        let (mut dead_code, mut drained) = (Vec::new(), Vec::new());
        for garbage in self.grace.take_oldest(count) {
            match garbage {
                Garbage::Case(case) => self.sites.cases.kept.free(case),
                Garbage::Row(row) => self.sites.rows.free(row),
                Garbage::Code(code) => dead_code.push(code),
                Garbage::InlineCase(site) => drained.push(site),
                Garbage::References(words) => self.released.extend(*words),
                // Code that could not be withdrawn may still read the column, so no name gets it.
                Garbage::Column(..) if !self.overdue.is_empty() => {}
                Garbage::Column(id, column) => self.sites.tables.open(id).columns.free(column),
            }
        }
        if !dead_code.is_empty() {
            let functions = self.code.free(dead_code, &mut self.log);
            functions.iter().for_each(|sites| self.release_and_remove(sites));
        }
        if !drained.is_empty() {
            self.refill(drained);
        }
    }

    fn start_grace_period(&mut self) {
        // It cannot start while a thread might still fetch an old jump.
        if self.grace.has_unlinked() && self.code.synchronise().is_ok() {
            self.grace.start_period();
            if self.log.is_on()
                && let Some(idle_thread) = self.grace.idle_thread()
            {
                self.log.push(None, EventKind::Stall { idle_thread, waiting: self.grace.len() });
            }
        }
    }

    /// Removes sites that have been cleared, and that no thread is running.
    pub(super) fn remove_sites(&mut self, sites: &[SiteId]) {
        // In reverse, so that the next function gets their positions in order.
        for site in sites.iter().rev() {
            if let Some(row) = self.sites.remove(*site) {
                self.grace.retire(Garbage::Row(row));
            }
            if self.log.is_on() {
                self.names.remove(site);
                self.sources.remove(site);
            }
        }
    }

    pub(crate) fn runtime_stats(&self) -> RuntimeStats {
        let (code, functions) = self.code.bytes();
        self.stats.snapshot(code, functions + self.sites.heap_bytes())
    }
}
