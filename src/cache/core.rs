//! All of a cache that changes, behind its one lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::Error;
use super::code_heap::CodeHeap;
use super::dependents::Dependents;
use super::front::Front;
use super::grace::Grace;
use super::policy::{Policy, Progress};
use super::reclaim::Garbage;
use super::site::{Held, Life, Site, Unit, Warm};
use super::slab::{Slab, heap_bytes};
use super::table::Table;
use super::template::Compiled;
use crate::model::{Event, EventKind, Layout, SiteId, SiteInfo};
use crate::stub::Form;
use crate::trace::{Phase, Stats};

/// A number that nothing else in this process has.
pub(super) fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(super) struct Core {
    pub(super) serial: u64,
    pub(super) layout: Layout,
    pub(super) policy: Policy,
    pub(super) shared: bool,
    /// The thread that made each `Stopped` guard.
    pub(super) stops: Vec<usize>,
    /// `None` under `Strategy::Data`.
    pub(super) code: Option<CodeHeap>,
    pub(super) templates: Vec<Arc<Compiled>>,
    pub(super) template_numbers: FxHashMap<Form, u16>,
    pub(super) sites: Slab<Site>,
    pub(super) units: Slab<Unit>,
    /// The sites that have learnt something since everything was last invalidated.
    pub(super) warm_sites: Vec<u32>,
    pub(super) dependents: Dependents,
    pub(super) tables: [Option<Arc<Table>>; Table::KINDS],
    pub(super) fronts: [Option<Front>; Table::KINDS],
    /// Counts invalidations and collections. A case looked up before the latest is stale.
    pub(super) epoch: u64,
    /// Sites whose code could not be withdrawn.
    pub(super) overdue: Vec<u32>,
    /// A withdrawal was written, but other threads may not have seen it.
    pub(super) owes_synchronisation: bool,
    /// What the current step has unlinked.
    pub(super) unlinked: Vec<Garbage>,
    /// What earlier steps unlinked, with the tick that frees it.
    pub(super) waiting: VecDeque<(u64, Garbage)>,
    pub(super) grace: Grace,
    pub(super) fork_generation: u64,
    pub(super) log: Option<Log>,
    pub(super) stats: Option<Arc<Stats>>,
}

/// Events wait here until the lock is released.
pub(super) struct Log {
    start: Instant,
    pub(super) pending: Vec<Event>,
    /// The VM is asked for a name during a miss, when its heap is in order, and not again.
    pub(super) names: FxHashMap<u32, Arc<str>>,
}

impl Core {
    pub(super) fn new(layout: Layout, policy: Policy, shared: bool, listening: bool) -> Self {
        let log = || Log { start: Instant::now(), pending: Vec::new(), names: Default::default() };
        Self {
            serial: serial(),
            layout,
            policy,
            shared,
            stops: Vec::new(),
            code: None,
            templates: Vec::new(),
            template_numbers: FxHashMap::default(),
            sites: Slab::new(),
            units: Slab::new(),
            warm_sites: Vec::new(),
            dependents: Dependents::new(),
            tables: Default::default(),
            fronts: Default::default(),
            epoch: 0,
            overdue: Vec::new(),
            owes_synchronisation: false,
            unlinked: Vec::new(),
            waiting: VecDeque::new(),
            grace: Grace::new(),
            fork_generation: crate::os::fork::generation(),
            log: listening.then(log),
            stats: None,
        }
    }

    /// Whether other threads may be running the code at this moment.
    #[inline]
    pub(super) fn is_live(&self) -> bool {
        self.shared && self.stops.is_empty()
    }

    pub(super) fn code(&mut self) -> Result<&mut CodeHeap, Error> {
        self.code.as_mut().ok_or(Error::NoExecutableMemory)
    }

    #[inline]
    pub(super) fn id(&self, site: u32) -> SiteId {
        SiteId::new(site, self.sites[site].generation)
    }

    #[inline]
    pub(super) fn resolve(&self, id: SiteId) -> Result<u32, Error> {
        match self.sites.get(id.index()) {
            Some(site) if site.life != Life::Freed && self.id(id.index()) == id => Ok(id.index()),
            _ => Err(Error::Gone),
        }
    }

    /// Runs `step`, and counts it under `phase` if statistics are on.
    #[inline(always)]
    pub(super) fn timed<T>(&mut self, phase: Phase, step: impl FnOnce(&mut Self) -> T) -> T {
        let stats: Option<Arc<Stats>> = self.stats.clone();
        let _timer = stats.as_deref().map(|stats| stats.time(phase));
        step(self)
    }

    /// Logs an event, which is built only if someone listens.
    #[inline]
    pub(super) fn note(&mut self, site: Option<u32>, kind: impl FnOnce() -> EventKind) {
        if self.log.is_some() {
            self.push_event(site, kind());
        }
    }

    #[cold]
    fn push_event(&mut self, site: Option<u32>, kind: EventKind) {
        let site: Option<SiteInfo> = site.map(|site| self.describe(site));
        if let Some(log) = &mut self.log {
            let time_ns = log.start.elapsed().as_nanos() as u64;
            log.pending.push(Event { time_ns, thread: crate::os::thread_id(), site, kind });
        }
    }

    pub(super) fn describe(&self, index: u32) -> SiteInfo {
        let site: &Site = &self.sites[index];
        let unit: &Unit = &self.units[site.function];
        SiteInfo {
            id: self.id(index),
            kind: site.kind,
            name: self
                .log
                .as_ref()
                .and_then(|log| log.names.get(&index).cloned())
                .unwrap_or_default(),
            function: Arc::clone(&unit.source.function),
            file: unit.source.file.clone().unwrap_or_default(),
            position: site.position,
            address: unit.range.start + site.offset as usize,
        }
    }

    /// Logs a change of state, if `before` is not the site's state any more.
    #[inline]
    pub(super) fn note_change(&mut self, site: u32, before: Progress) {
        let (from, to) = (before.state, self.sites[site].progress.state);
        if from != to {
            self.note(Some(site), || EventKind::StateChange { from, to });
        }
    }

    /// Bytes of ordinary memory, leaving out the allocator's own.
    pub(super) fn bookkeeping_bytes(&self) -> usize {
        let warm = self.sites.iter().filter_map(|(_, site)| site.warm.as_deref());
        let warm = warm.map(|warm| size_of::<Warm>() + warm.cases.capacity() * size_of::<Held>());
        let units = self.units.iter().map(|(_, unit)| unit.heap_bytes());
        let tables = self.tables.iter().flatten().map(|table| table.heap_bytes());
        let fronts = self.fronts.iter().flatten().map(Front::heap_bytes);
        warm.chain(units).chain(tables).chain(fronts).sum::<usize>()
            + self.sites.heap_bytes()
            + self.units.heap_bytes()
            + self.dependents.heap_bytes()
            + heap_bytes(&self.warm_sites)
    }
}
