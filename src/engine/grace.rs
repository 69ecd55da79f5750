//! Stops of the world, and garbage that waits until no thread can be in it (rules 3 and 5).

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::clock::Clock;
use crate::case::Reference;
use crate::os::fork;
use crate::site::{DeadCode, SiteId};
use crate::slab::{CaseIndex, RowIndex};
use crate::table::{Column, TableId};

pub(crate) type References = SmallVec<[Reference; 4]>;

pub(crate) enum Garbage {
    /// One whose record was in a row or a table.
    Case(CaseIndex),
    Row(RowIndex),
    Code(DeadCode),
    /// What this site held inline. Its operands may change afterwards (rule 3).
    InlineCase(SiteId),
    Column(TableId, Column),
    /// Words that the host is to hear have been let go.
    References(Box<References>),
}

struct Retired {
    garbage: Garbage,
    /// The thread that freed it, if it is a function of a shared cache. Any other may be
    /// in it even while it calls the cache.
    freed_by: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Grace {
    pub(crate) is_shared: bool,
    pub(crate) clock: Clock,
    /// The thread that made each `Stopped` guard.
    stops: Vec<usize>,
    /// What has been unlinked, though other threads may not see that yet.
    unlinked: Vec<Retired>,
    /// What was unlinked earlier, with the tick that frees it.
    waiting: VecDeque<(u64, Retired)>,
    forks: u64,
}

impl Grace {
    pub(crate) fn new(is_shared: bool) -> Self {
        Self { is_shared, forks: fork::generation(), ..Self::default() }
    }

    /// Whether other threads may be running sites at this moment. Whoever has stopped the world
    /// may, so a stop spares only its own thread the rules.
    #[inline]
    pub(crate) fn others_may_run(&self) -> bool {
        self.is_shared && (self.stops.is_empty() || !self.stops.contains(&fork::this_thread()))
    }

    /// Whether this thread may run sites: it is registered and has not stepped out, or it has stopped
    /// the world.
    pub(crate) fn admits_this_thread(&self) -> bool {
        !self.others_may_run() || self.clock.has_this_thread()
    }

    /// A thread that has passed no safepoint in many periods. Ask as each period starts: it is given
    /// once, and again each time that its lag has doubled.
    pub(crate) fn idle_thread(&self) -> Option<u32> {
        const LEAST_LAG: u64 = 256;
        let (thread, lag) = self.clock.laggard().filter(|_| self.others_may_run())?;
        (lag >= LEAST_LAG && lag.is_power_of_two()).then_some(thread)
    }

    pub(crate) fn stop(&mut self) {
        self.stops.push(fork::this_thread());
    }

    pub(crate) fn resume(&mut self) {
        if let Some(own) = self.stops.iter().position(|&thread| thread == fork::this_thread()) {
            self.stops.swap_remove(own);
        }
    }

    /// The threads that a fork left behind neither hold memory up nor keep the world stopped.
    pub(crate) fn notice_fork(&mut self) {
        if std::mem::replace(&mut self.forks, fork::generation()) != self.forks {
            self.clock.keep_only(fork::survivor());
            self.stops.retain(|&thread| thread == fork::survivor());
        }
    }

    pub(crate) fn retire(&mut self, garbage: Garbage) {
        let is_the_vms = matches!(garbage, Garbage::Code(DeadCode::Function(_)));
        let freed_by = (self.is_shared && is_the_vms).then(fork::this_thread);
        self.unlinked.push(Retired { garbage, freed_by });
    }

    /// How many things are not yet free.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.unlinked.len() + self.waiting.len()
    }

    /// The words that wait to be released.
    pub(crate) fn words(&mut self) -> impl Iterator<Item = &mut References> {
        let all = self.unlinked.iter_mut().chain(self.waiting.iter_mut().map(|(_, it)| it));
        all.filter_map(|it| {
            if let Garbage::References(words) = &mut it.garbage { Some(&mut **words) } else { None }
        })
    }

    pub(crate) fn has_unlinked(&self) -> bool {
        !self.unlinked.is_empty()
    }

    /// Starts the wait of all that has been retired. No thread may still find its way in.
    pub(crate) fn start_period(&mut self) {
        let tick = if self.is_shared { self.clock.tick() } else { 0 };
        self.waiting.extend(self.unlinked.drain(..).map(|retired| (tick, retired)));
    }

    /// How many of the oldest things every thread has left.
    pub(crate) fn count_free(&mut self) -> usize {
        if !self.is_shared {
            return self.waiting.len();
        }
        let (all_count, this) = (self.others_may_run(), fork::this_thread());
        let horizon = self.clock.horizon(|thread| all_count || thread == this);
        let is_free = |&&(tick, Retired { freed_by, .. }): &&_| {
            tick <= horizon || !all_count && freed_by.is_none_or(|thread| thread == this)
        };
        self.waiting.iter().take_while(is_free).count()
    }

    pub(crate) fn take_oldest(&mut self, count: usize) -> impl Iterator<Item = Garbage> {
        self.waiting.drain(..count).map(|(_, it)| it.garbage)
    }
}
