//! The cache as a VM holds it.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::code_heap::{CodeHeap, Fallback};
use super::core::Core;
use super::{Error, Exclusive, Host, Mode, Options, Shared};
use crate::model::{Event, EventKind, Layout, Strategy};
use crate::os::fork;
use crate::trace::{Phase, RuntimeStats, Stats, Timer, Tracer};

/// The inline caches of one VM: its sites, their code, and the megamorphic table.
///
/// | To | Use |
/// |---|---|
/// | put sites in your own functions | [`template`](Self::template), then [`install`](Self::install) or [`attach`](Self::attach) |
/// | get a function that does one access | [`callable`](Self::callable) |
/// | cache without executable memory | [`cell`](Self::cell), then [`load`](Self::load) or [`store`](Self::store) |
/// | say that something changed | [`invalidate`](Self::invalidate), [`invalidate_map`](Self::invalidate_map) |
/// | collect garbage | [`visit`](Self::visit), [`free`](Self::free) |
///
/// Dropping the cache unmaps its code and frees its cells.
pub struct Cache<H: Host<M>, M: Mode = Exclusive> {
    /// Thunks hold this address. It is an `Arc` because a `Box` would claim to be the only way in.
    pub(super) inner: Arc<Inner<H, M>>,
}

pub(super) struct Inner<H, M: Mode> {
    pub(super) layout: Layout,
    core: M::Lock<Core>,
    pub(super) tracer: Tracer,
    stats: Option<Arc<Stats>>,
    pub(super) wants_names: bool,
    strategy: Strategy,
    fallbacks: Vec<Fallback>,
    pub(super) host: H,
}

impl<H: Host> Cache<H> {
    /// A cache whose code one thread runs.
    pub fn new(layout: Layout, host: H, options: Options) -> Result<Self, Error> {
        Self::open(layout, host, options)
    }
}

impl<H: Host<Shared> + Send + Sync> Cache<H, Shared> {
    /// A cache whose code many threads run, each of them [registered](Self::register_thread).
    ///
    /// Patching it needs [`Strategy::Dual`] and `membarrier`. Without them, `Auto` gives data
    /// cells.
    pub fn shared(layout: Layout, host: H, options: Options) -> Result<Self, Error> {
        Self::open(layout, host, options)
    }
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    fn open(layout: Layout, host: H, options: Options) -> Result<Self, Error> {
        layout.check().map_err(Error::InvalidLayout)?;
        options.check().map_err(Error::InvalidOptions)?;
        let (code, fallbacks) =
            CodeHeap::open(options.strategy, options.code_limit, M::SHARED, &options.symbols)?;
        let strategy: Strategy =
            code.as_ref().map_or(Strategy::Data, |code| code.patcher.strategy());
        let wants_names: bool = code.as_ref().is_some_and(|code| code.symbols.wants_names());
        let tracer = Tracer::new(options.sinks);
        let stats: Option<Arc<Stats>> = options.runtime_stats.then(Arc::default);

        let mut core = Core::new(layout, options.policy, M::SHARED, tracer.is_listening());
        core.code = code;
        core.stats = stats.clone();
        let next = fallbacks.iter().skip(1).map(|&(next, _)| next).chain([strategy]);
        for ((from, reason), to) in fallbacks.iter().zip(next) {
            core.note(None, || EventKind::Fallback {
                from: *from,
                to,
                reason: reason.as_str().into(),
            });
        }
        let core: M::Lock<Core> = M::new_lock(core);
        let inner = Inner { layout, core, tracer, stats, wants_names, strategy, fallbacks, host };
        let cache = Self { inner: Arc::new(inner) };
        cache.step(|_| ());
        Ok(cache)
    }

    /// # Safety
    /// `inner` is the address of a live cache's `Inner`, and the result is not used beyond its
    /// life.
    #[inline]
    pub(super) unsafe fn borrow_raw(inner: *const Inner<H, M>) -> ManuallyDrop<Self> {
        // SAFETY: the caller's promise. The count is never decremented.
        ManuallyDrop::new(Self { inner: unsafe { Arc::from_raw(inner) } })
    }

    /// Locks the core for one step. Then frees what has become free, unlocks, and tells the sinks.
    #[inline(always)]
    pub(super) fn step<T>(&self, step: impl FnOnce(&mut Core) -> T) -> T {
        let _gate: Option<fork::Gate> = M::SHARED.then(fork::enter);
        let mut events: Option<Vec<Event>> = None;
        let result: T = M::locked(
            &self.inner.core,
            #[inline(always)]
            |core| {
                if M::SHARED || core.log.is_some() {
                    core.notice_fork();
                }
                let result: T = step(core);
                core.settle();
                if let Some(log) = core.log.as_mut().filter(|log| !log.pending.is_empty()) {
                    events = Some(std::mem::take(&mut log.pending));
                }
                result
            },
        );
        if let Some(events) = events {
            self.inner.tracer.emit(&events);
        }
        result
    }

    /// Counts under `phase` until the result is dropped, if statistics are on.
    #[inline(always)]
    pub(super) fn time(&self, phase: Phase) -> Option<Timer<'_>> {
        self.inner.stats.as_deref().map(|stats| stats.time(phase))
    }

    /// The VM's side of the cache.
    #[inline]
    pub fn host(&self) -> &H {
        &self.inner.host
    }

    /// The strategy in use: never `Auto`.
    pub fn strategy(&self) -> Strategy {
        self.inner.strategy
    }

    /// The strategies that `Auto` passed over, in order, and why.
    pub fn fallbacks(&self) -> impl Iterator<Item = (Strategy, &str)> {
        self.inner.fallbacks.iter().map(|(strategy, reason)| (*strategy, reason.as_str()))
    }

    /// Memory in use and, if [`Options::runtime_stats`] is on, counts and times.
    pub fn runtime_stats(&self) -> RuntimeStats {
        self.step(|core| {
            let code: usize = core.code.as_ref().map_or(0, |code| code.patcher.allocated_bytes());
            core.stats.clone().unwrap_or_default().snapshot(code, core.bookkeeping_bytes())
        })
    }

    /// Flushes the sinks, and reports whatever they, or a profiler's file, have lost. Dropping the
    /// cache flushes too, but cannot report.
    pub fn flush(&self) -> Result<(), Error> {
        let _gate: Option<fork::Gate> = M::SHARED.then(fork::enter);
        self.inner.tracer.flush()?;
        let failure = self.step(|core| core.code.as_mut()?.symbols.take_failure());
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }
}

impl<H: Host<M>, M: Mode> fmt::Debug for Cache<H, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("strategy", &self.strategy()).finish_non_exhaustive()
    }
}
