//! The engine's owners, and what it does around every step: logging, and freeing.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{CachedCase, Feedback};
use crate::cells::{Cells, Directory};
use crate::code::Code;
use crate::error::Error;
use crate::grace::{Garbage, Grace};
use crate::model::{Cases, Event, EventKind, Layout, ListedCase, Serial};
use crate::model::{Guard, Kind, Scope, SiteId, SiteInfo, State};
use crate::shortcuts::{Shortcuts, Signposts};
use crate::sites::{Embedding, Policy, SiteStore};
use crate::table::Tables;
use crate::trace::{Log, RuntimeStats, Stats};

/// A moment in a cache's history. Take one before looking a case up for
/// [`Cache::offer`](crate::Cache::offer), or checking the facts for [`Cache::arm`](crate::Cache::arm).
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub(super) cache: Serial,
    /// Counts invalidations and collections. A case looked up before the latest is stale.
    pub(super) epoch: u64,
}

impl Ticket {
    /// A ticket of the same cache, for the present moment.
    pub(crate) fn renewed(self, signposts: &Signposts) -> Self {
        Self { epoch: signposts.epoch(), ..self }
    }
}

#[cfg(feature = "capi")]
impl Ticket {
    pub(crate) fn to_words(self) -> [u64; 2] {
        [self.cache.0.get(), self.epoch]
    }

    pub(crate) fn from_words([cache, epoch]: [u64; 2]) -> Option<Self> {
        Some(Self { cache: Serial(cache.try_into().ok()?), epoch })
    }
}

pub(crate) struct Engine {
    pub(super) layout: Layout,
    pub(super) now: Ticket,
    pub(super) sites: SiteStore,
    pub(super) code: Code,
    pub(super) cells: Cells,
    pub(super) tables: Tables,
    pub(super) shortcuts: Shortcuts,
    pub(super) grace: Grace,
    /// Whether stores that add a property or an element may be cached (rule 8).
    pub(super) may_add: bool,
    /// Sites whose code could not be withdrawn, or synchronised afterwards.
    pub(super) overdue: BTreeSet<SiteId>,
    /// Whether there has been a call site, whose lookups can be overtaken by freeing a function.
    pub(super) has_calls: bool,
    pub(super) log: Log,
    /// The VM is asked for a name during a miss, when its heap is in order, and not again.
    pub(super) names: FxHashMap<SiteId, Arc<str>>,
    /// What the host has been told is wrong with its cases.
    pub(super) flaws: FxHashSet<(Kind, &'static str)>,
    pub(super) stats: Stats,
}

/// All that a site knows, wherever that is kept. One that rests knows nothing.
#[inline(always)]
pub(super) fn cases<'a>(sites: &'a SiteStore, tables: &mut Tables, site: SiteId) -> Cases<'a> {
    match sites.cases(site) {
        Some(list) => Cases::List(list),
        None if sites.is_resting(site) => Cases::List(&[]),
        None => {
            Cases::Table(tables.probe(sites.table(site), sites[site].name, sites.filed_under(site)))
        }
    }
}

impl Engine {
    pub(crate) fn new(
        layout: Layout,
        policy: Policy,
        may_add: bool,
        code: Code,
        grace: Grace,
        log: Log,
        stats: Stats,
    ) -> Self {
        Self {
            layout,
            now: Ticket { cache: Serial::new(), epoch: 0 },
            sites: SiteStore::new(policy),
            code,
            cells: Cells::new(layout, policy.table_bits),
            tables: Tables::new(layout, policy.table_bits),
            shortcuts: Shortcuts::new(),
            grace,
            may_add,
            overdue: BTreeSet::new(),
            has_calls: false,
            log,
            names: FxHashMap::default(),
            flaws: FxHashSet::default(),
            stats,
        }
    }

    pub(crate) fn ticket(&self) -> Ticket {
        self.now
    }

    /// Makes every case that has been looked up so far stale.
    pub(super) fn advance(&mut self) {
        self.now.epoch += 1;
        self.shortcuts.set_epoch(self.now.epoch);
    }

    pub(crate) fn signposts(&self) -> Arc<Signposts> {
        self.shortcuts.signposts()
    }

    pub(crate) fn cell_directory(&self) -> Arc<Directory> {
        self.cells.directory()
    }

    pub(crate) fn grace(&mut self) -> &mut Grace {
        &mut self.grace
    }

    pub(crate) fn code(&mut self) -> (&mut Code, &mut Log) {
        (&mut self.code, &mut self.log)
    }

    /// Catches up with forks and stops of the world.
    #[inline]
    pub(crate) fn begin_step(&mut self) {
        self.grace.notice_fork();
        self.code.begin_step(self.grace.others_may_run(), &mut self.log);
    }

    /// Frees what has become free, and gives the step's events.
    #[inline(always)]
    pub(crate) fn end_step(&mut self) -> Option<Vec<Event>> {
        if self.grace.len() != 0 {
            self.reclaim();
        }
        self.log.take()
    }

    fn reclaim(&mut self) {
        // The step may have stopped the world.
        self.begin_step();
        // A grace period cannot start while a thread might still fetch the old jump.
        if self.grace.has_unlinked() && self.code.synchronise().is_ok() {
            self.grace.start_period();
            if self.log.is_on()
                && let Some(idle_thread) = self.grace.idle_thread()
            {
                self.log.push(None, EventKind::Stall { idle_thread, waiting: self.grace.len() });
            }
        }
        let mut dead = Vec::new();
        for garbage in self.grace.take_free() {
            match garbage {
                Garbage::Records(records) => drop(records),
                Garbage::Row(cells) => drop(cells),
                Garbage::Shortcut(shortcut) => drop(shortcut),
                Garbage::Posts(posts) => drop(posts),
                Garbage::FrontCell(kind, at) => self.tables.reopen(kind, at),
                Garbage::Code(code) => dead.push(code),
                Garbage::InlineSlot(site, slot) => self.reopen_slot(site, slot),
                Garbage::Rows(table, rows) => self.tables.free_rows(table, rows),
                Garbage::Cell(cell) => {
                    let site = self.cells.free(cell);
                    self.remove_sites(&[site]);
                }
            }
        }
        self.code.free(dead, &mut self.log).iter().for_each(|sites| self.remove_sites(sites));
    }

    /// In reverse, so that the next function gets their positions in order.
    pub(super) fn remove_sites(&mut self, sites: &[SiteId]) {
        for site in sites.iter().rev() {
            self.sites.remove(*site);
            self.names.remove(site);
        }
    }

    /// A case that had to wait in a stub can now move inline.
    fn reopen_slot(&mut self, site: SiteId, slot: usize) {
        let Ok(embedding) = self.embedding(site) else { return };
        let may_patch = self.sites[site].state() != State::Generic && !self.overdue.contains(&site);
        let list = Cases::List(self.sites.cases(site).filter(|_| may_patch).unwrap_or_default());
        let moved = match embedding {
            Embedding::Code(at) => self.code.reopen_slot(at, slot, list, &self.grace),
            Embedding::Cell(cell) => {
                let cases = cases(&self.sites, &mut self.tables, site);
                Ok(self.cells.reopen(cell, cases, &mut self.grace))
            }
        };
        if moved != Ok(false) {
            self.note(site, |address| EventKind::Rewrite { address, failure: moved.err() });
        }
    }

    /// Fails if there is no such site.
    pub(super) fn embedding(&self, site: SiteId) -> Result<Embedding, Error> {
        self.sites.get(site).map(|site| site.embedding).ok_or(Error::Gone)
    }

    /// Logs an event of `site`, which is built from its address only if someone listens.
    #[inline]
    pub(super) fn note(&mut self, site: SiteId, kind: impl FnOnce(usize) -> EventKind) {
        if self.log.is_on() {
            let info = self.describe(site);
            let kind = kind(info.address);
            self.log.push(Some(info), kind);
        }
    }

    /// Logs a change of state, if the site is not in the state `from` any more.
    #[inline]
    pub(super) fn note_change(&mut self, site: SiteId, from: State) {
        if self.log.is_on()
            && let to = self.sites[site].state()
            && to != from
        {
            self.note(site, |_| EventKind::StateChange { from, to });
        }
    }

    #[cold]
    fn describe(&self, id: SiteId) -> SiteInfo {
        let (site, name) = (&self.sites[id], self.names.get(&id).cloned().unwrap_or_default());
        let (source, address) = match site.embedding {
            Embedding::Code(at) => self.code.describe(at),
            Embedding::Cell(cell) => self.cells.describe(cell),
        };
        let (function, file) = (source.function.clone(), source.file.clone().unwrap_or_default());
        let (kind, position) = (site.kind, site.position);
        let is_cell = site.is_cell();
        SiteInfo { id, kind, name, function, file, position, address, is_cell }
    }

    pub(crate) fn feedback(&self, site: SiteId) -> Result<Feedback, Error> {
        let embedding = self.embedding(site)?;
        let case = |case @ ListedCase { record, .. }: &ListedCase| CachedCase {
            map: record.map,
            second_word: (record.guard == Guard::Pair).then_some(record.second),
            key: record.key(),
            action: record.action(&self.layout),
            tag: record.tag,
            validity: self.sites.validity(case),
            inline: match embedding {
                Embedding::Code(at) => self.code.is_inline(at, record),
                Embedding::Cell(cell) => self.cells.is_inline(cell, record),
            },
        };
        let cases = self.sites.cases(site).unwrap_or_default().iter().map(case).collect();
        Ok(Feedback { state: self.sites[site].state(), cases })
    }

    pub(crate) fn runtime_stats(&self) -> RuntimeStats {
        let (code, functions) = self.code.bytes();
        let others = self.sites.heap_bytes() + self.cells.heap_bytes() + self.tables.heap_bytes();
        self.stats.snapshot(code, functions + others + self.shortcuts.heap_bytes())
    }

    /// Panics unless lists, code, cells, tables, shortcuts and dependents agree.
    pub(crate) fn verify(&mut self) {
        self.sites.verify();
        self.tables.verify();
        for site in self.shortcuts.all().map(|it| it.site).collect::<Vec<_>>() {
            let expected = self.shortcut(site);
            assert!(self.shortcuts.get(site) == Some(&expected), "the shortcut of {site} is stale");
        }
        for site in self.sites.ids(Scope::All).filter(|site| !self.overdue.contains(site)) {
            let cases = cases(&self.sites, &mut self.tables, site);
            match self.sites[site].embedding {
                Embedding::Code(at) => self.code.verify(at, cases),
                Embedding::Cell(cell) => self.cells.verify(cell, cases),
            }
        }
    }
}
