//! What a race has got through.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use icpatch::{Event, EventKind, Kind, Outcome, State};
use test_support::Way;

thread_local! {
    /// This thread's misses.
    pub static MISSES: Cell<u64> = const { Cell::new(0) };
}

#[derive(Debug, Default)]
pub struct Counts {
    pub loads: AtomicU64,
    pub stores: AtomicU64,
    pub calls: AtomicU64,
    /// Times that a thread came to an invalidation point.
    pub points: AtomicU64,
    pub misses: AtomicU64,
    /// Misses that rewrote a site's code: its inline case, or its jump to a new stub. Where there
    /// is no code, those that rewrote a cell.
    pub patches: AtomicU64,
    pub inline_patches: AtomicU64,
    /// Misses that gave an inline cell its first case.
    pub first_cases: AtomicU64,
    pub moved_cells: AtomicU64,
    pub freed_cells: AtomicU64,
    pub invalidations: AtomicU64,
    /// Methods that were recompiled, and had their callers retargeted.
    pub retargets: AtomicU64,
    pub frees: AtomicU64,
    /// Times that methods were freed under their callers.
    pub freed_targets: AtomicU64,
    pub collections: AtomicU64,
    pub runs_alone: AtomicU64,
    pub pauses: AtomicU64,
    /// Pauses at a site that was routed.
    pub routed_pauses: AtomicU64,
    /// Times that a site which had been routed held a case inline again.
    pub comebacks: AtomicU64,
    /// Each state that a site reached, in each way.
    states: Mutex<HashSet<(State, Way)>>,
}

pub fn bump(counter: &AtomicU64) {
    counter.fetch_add(1, Relaxed);
}

impl Counts {
    pub fn record(&self, event: &Event) {
        let way = match event.site.as_ref().map(|site| &*site.function) {
            Some("code") => Way::Code,
            Some(_) => Way::Cell,
            None => return,
        };
        if matches!(event.kind, EventKind::Patch(_) | EventKind::Miss { .. }) {
            bump(&self.misses);
            MISSES.set(MISSES.get() + 1);
        }
        if let (Way::Cell, EventKind::Patch(attempt)) = (way, &event.kind) {
            self.first_cases.fetch_add((attempt.outcome == Outcome::Patched).into(), Relaxed);
        }
        match event.kind {
            EventKind::StateChange { to, .. } => {
                self.states.lock().unwrap().insert((to, way));
            }
            EventKind::Patch(attempt)
                if (way == Way::Code) == cfg!(native)
                    && attempt.cached
                    && attempt.from != State::Megamorphic =>
            {
                bump(&self.patches);
                self.inline_patches
                    .fetch_add((attempt.outcome == Outcome::Patched).into(), Relaxed);
            }
            _ => {}
        }
    }

    /// The counter of accesses that were checked at sites of `kind`.
    pub fn checked(&self, kind: Kind) -> &AtomicU64 {
        match kind {
            Kind::InvalidationPoint => &self.points,
            _ if kind.is_call() => &self.calls,
            _ if kind.is_store() => &self.stores,
            _ => &self.loads,
        }
    }

    pub fn saw_everything(&self, routes: bool) -> bool {
        if routes {
            return [&self.routed_pauses, &self.comebacks].iter().all(|it| it.load(Relaxed) >= 10);
        }
        let of_cells = [&self.stores, &self.runs_alone, &self.inline_patches, &self.collections];
        let of_inline_cells =
            [&self.calls, &self.retargets, &self.first_cases, &self.moved_cells, &self.freed_cells];
        let of_code =
            [&self.points, &self.frees, &self.freed_targets].into_iter().filter(|_| cfg!(native));
        let states = 6 * Way::ALL.len();
        let mut all = of_cells.into_iter().chain(of_inline_cells).chain(of_code);
        all.all(|counter| counter.load(Relaxed) > 0) && self.states.lock().unwrap().len() == states
    }
}
