//! The cache as a VM holds it, and the VM as a cache holds it. Each names the other.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::{Access, Call, Exclusive, Lookup, Mode, Options, Shared};
use crate::case::{Case, Kind, Layout, Map, Memory, Name, Objects, Reference, Target};
use crate::cell::Links;
use crate::engine::{Advance, Engine, Feedback, Grace, News};
use crate::error::Error;
use crate::native::Code;
use crate::os::{self, Choice, Strategy, fork};
use crate::site::{Directory, SiteId, SiteStore};
use crate::slab::Serial;
use crate::table::Filter;
use crate::trace::{EventKind, Log, RuntimeStats, Stats, Tracer};

/// The VM's side of a cache.
///
/// A miss has three steps: [`lookup`](Self::lookup) finds the case, the cache installs it, and then
/// the access is done: by the cache if the case is a field or a constant, and otherwise by
/// [`call`](Self::call) or [`perform`](Self::perform). At a call site the last step is to find the
/// target, in the case or by [`resolve`](Self::resolve). No lock is held during any method.
/// Each can be re-entered, so each takes `&self`, and a host keeps what changes in cells or locks.
///
/// A panic in a method aborts the process after its message, unless every frame of generated code
/// on the stack has [unwind information](crate::symbols::Symbols::unwind); then it unwinds.
///
/// # Safety
///
/// - The cache's [`Layout`](crate::Layout) describes every object that reaches a site, and every
///   holder. Map words, pointers, lengths and slots are aligned to their size.
/// - A case is right for every object with that map, until the VM invalidates the map or one of the
///   case's validity words. Until then the word of any [second guard](crate::SecondGuard) can be read, and the case need
///   be right only while that guard holds. A map whose objects can differ, such as a dictionary's, is uncacheable.
///   At a site that takes words, they stand for the map.
/// - A lookup whose answer depends on where the access is written learns that from
///   [`Lookup::site`], and in no other way.
/// - A [`Target`] that is given to machine code is code that suits the site's calling convention.
///   It stays so until its cases are dropped or [retargeted](Cache::retarget).
/// - The VM invalidates a map, or a site's word, before that word is used for another, and lets the cache's
///   [`visit`](Cache::visit) see each collection that moves or frees what a case holds.
/// - If there are keyed sites, each [`Name`] is the word that asks for that property as a key.
/// - `name` accepts every word that the VM gives a site as its `Name`, or as a key. `describe_map` accepts
///   every receiver's map, an immediate's too, and every map that is offered with a case that is not stale.
/// - During a miss only `perform`, `resolve` and `call` run user code, change objects, collect garbage, pass a
///   safepoint or step out. The other methods do not, and neither does a sink.
/// - In shared mode the VM's own writes to objects are atomic. It stores a new field first, and then
///   the map, with release order.
/// - In shared mode, while other threads can reach an object, deleting a property, reusing a slot
///   and replacing its storage wait until every thread has passed a safepoint. So do using an
///   invalidated map's word for another map, and freeing what an invalidated case held.
pub unsafe trait Host<M: Mode = Exclusive>: Sized {
    /// The cache's layout, if it is known as the VM is compiled. Cells are then specialised to it,
    /// which an interpreter needs if they are to be fast. A cache with any other is refused.
    const FIXED_LAYOUT: Option<Layout> = None;

    /// For icpatch's C interface, whose callers cannot take a panic.
    #[doc(hidden)]
    const IS_FOREIGN: bool = false;

    /// Says how to do this access for all objects with the receiver's map.
    ///
    /// # Panics
    /// The default panics. Only a host whose cells are all [tried](Cache::try_at) can leave it out.
    fn lookup(&self, lookup: &Lookup<'_>) -> Case {
        let _ = lookup;
        panic!("a site has missed, but the host does not implement `Host::lookup`")
    }

    /// Does the whole access the slow way. It may run user code, re-enter generated code, collect
    /// and invalidate. What it returns for a store is ignored; for an
    /// [address](crate::Kind::is_address) site it returns an address.
    ///
    /// For an error, keep that in the host and return a word that stands for one, or unwind: the cache holds
    /// nothing meanwhile. An interpreter can [try](Cache::try_at) its cells instead.
    ///
    /// # Panics
    /// The default panics. Only a host whose sites are all calls, or cells that are tried, can leave it out.
    fn perform(&self, cache: &Cache<Self, M>, access: &Access<'_>) -> u64 {
        let _ = (cache, access);
        panic!("a site has missed, but the host does not implement `Host::perform`")
    }

    /// Calls a getter or a setter, and may do all that `perform` may.
    ///
    /// # Panics
    /// The default panics: a host whose lookup gives accessors must provide it.
    fn call(&self, cache: &Cache<Self, M>, call: &Call<'_>) -> u64 {
        let _ = (cache, call);
        panic!("the host's lookup gave an accessor, but the host does not implement `Host::call`")
    }

    /// Finds what a call site is to call this once, because it is warming up or the lookup gave no
    /// case. For a method that is missing, that is the VM's code that says so. It may compile the
    /// method, and do all that `perform` may. The arguments are in [`Access::registers`], and on the
    /// stack.
    ///
    /// # Panics
    /// The default panics: a host that has call sites must provide it.
    fn resolve(&self, cache: &Cache<Self, M>, access: &Access<'_>) -> Target {
        let _ = (cache, access);
        panic!("a call site has missed, but the host does not implement `Host::resolve`")
    }

    /// Hears that `lookup` was answered with a `case` that such a site can never use, and `why`. Those
    /// accesses are still right, since they go to `perform` or `resolve`, but they are never cached.
    ///
    /// It is called once for each kind of site and reason. The default writes a line to standard error.
    fn refused(&self, lookup: &Lookup<'_>, case: &Case, why: &'static str) {
        let (action, kind) = (case.action().as_str(), lookup.kind());
        let line =
            format!("icpatch: a {kind:?} site cannot use the host's case ({action}): {why}\n");
        let _errno = os::SavedErrno::new();
        let _quiet = os::QuietWrites::begin();
        _ = os::write_to_stderr(line.as_bytes());
    }

    /// The text of `name`, for logs and profilers. It is asked for only if one of them listens. At
    /// a keyed site, `name` can be any key that is not an index.
    fn name(&self, name: Name) -> String {
        format!("{:#x}", name.0)
    }

    /// What objects with this map have, such as `{x, y}`, so that `icpatch report` can show how a site's
    /// maps differ. It is asked for only if a sink listens, as a site tries to learn.
    fn describe_map(&self, map: Map) -> Option<String> {
        let _ = map;
        None
    }

    /// Runs after a case has stored `value` into `receiver`, and has changed its map if the case says
    /// so. A hit in machine code calls it too, unless its form [has a barrier] or [needs none]. A host
    /// that leaves this method out pays nothing for it.
    ///
    /// [has a barrier]: crate::Form::write_barrier
    /// [needs none]: crate::Form::without_write_barrier
    #[cfg_attr(native, unsafe(link_section = "icpatch_no_barrier"))]
    fn write_barrier(&self, receiver: u64, value: u64) {
        let _ = (receiver, value);
    }

    /// For icpatch's C interface, whose barrier is a pointer that may be null.
    #[cfg(native)]
    #[doc(hidden)]
    fn has_write_barrier(&self) -> bool {
        !crate::native::barrier::is_default(Self::write_barrier as *const ())
    }

    /// Tells a generational or concurrent collector that the cache now holds `reference`: a site's
    /// name as the site is made, and each word of a case that it is about to learn. A cell may get its site only at
    /// its second run. A [visit](Cache::visit) shows nothing else, but for the address that the VM gives
    /// [`Cache::retarget`].
    fn holds(&self, site: SiteId, reference: Reference) {
        let _ = (site, reference);
    }

    /// Tells a VM that counts references that the cache has let one go. Each call of [`holds`](Self::holds) is
    /// followed by one of this: when the case is dropped or refused, the site is freed, or the cache ends. In shared mode
    /// that is once every thread has passed a safepoint. So a VM whose objects never move needs no
    /// [visit](Cache::visit). A word that a visit or a `retarget` has moved is let go as its new word, and one
    /// that a visit has cleared is not let go.
    ///
    /// It can come during any miss, or any call of the cache. It may free what nothing else can reach, and may
    /// invalidate, unless the cache is ending. It leaves finalizers for later, since it runs no user code.
    fn releases(&self, reference: Reference) {
        let _ = reference;
    }
}

/// The inline caches of one VM: its sites, their code, and the megamorphic table.
///
/// | To | Use |
/// |---|---|
/// | put sites in your own functions | [`template`](Self::template), then [`install`](Self::install) or [`attach`](Self::attach) |
/// | get a function that does one access | [`callable`](Self::callable) |
/// | cache in an interpreter, or without executable memory | [`at`](Self::at), with a [`cell_table`](Self::cell_table) |
/// | say that something changed | [`invalidate`](Self::invalidate), [`invalidate_map`](Self::invalidate_map) |
/// | have calls follow recompiled code | [`retarget`](Self::retarget) |
/// | collect garbage | [`visit`](Self::visit), [`visit_young`](Self::visit_young), [`free`](Self::free) |
///
/// Dropping the cache unmaps its code. It leaves cold the cells that
/// are in a [`CellTable`](crate::CellTable) or, on Linux, are `static`. It touches no others, so they
/// may go first, if the cache is not called in between. Zero those before they run in another cache.
pub struct Cache<H: Host<M>, M: Mode = Exclusive> {
    /// Thunks hold this address. It is an `Arc` because a `Box` would claim to be the only way in.
    pub(super) inner: Arc<Inner<H, M>>,
}

pub(super) struct Inner<H: Host<M>, M: Mode> {
    pub(super) layout: Layout,
    pub(super) directory: Arc<Directory>,
    pub(super) links: Links,
    pub(super) filter: Box<Filter>,
    /// The mark of a thread that is registered, and has not stepped out.
    pub(super) thread_mark: Serial,
    pub(super) advance: Arc<Advance>,
    /// Whether stores that add a property or an element may be cached (rule 8).
    pub(super) may_add: bool,
    /// A sink listens, or statistics are on.
    pub(super) is_watched: bool,
    pub(super) counts_slow_hits: bool,
    /// Whether nothing needs a site at a cell's first run, if the cache is exclusive.
    pub(super) marks_cells: bool,
    pub(super) engine: M::Lock<Engine>,
    pub(super) tracer: Tracer,
    pub(super) stats: Stats,
    /// Empty until executable memory is first needed.
    choice: Arc<OnceLock<Choice>>,
    pub(super) host: H,
}

impl<H: Host<M>, M: Mode> Drop for Inner<H, M> {
    fn drop(&mut self) {
        let counts = M::locked(&self.engine, |engine| {
            engine.log_counts();
            engine.log.take()
        });
        self.tracer.emit(&counts);
        M::locked(&self.engine, |engine| engine.each_held(|it| self.host.releases(it)));
    }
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
    /// Patching it needs [`Strategy::Dual`] and `membarrier`. Without them, `Auto` gives only
    /// cells.
    ///
    /// A target that has no 64-bit atomics is refused. The locks that stand in for them would not
    /// exclude the VM's own accesses.
    pub fn shared(layout: Layout, host: H, options: Options) -> Result<Self, Error> {
        if cfg!(not(target_has_atomic = "64")) {
            let reason = "a shared cache needs 64-bit atomics, which this target lacks".into();
            return Err(Error::Unavailable { strategy: options.code.strategy, reason });
        }
        Self::open(layout, host, options)
    }
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    fn open(layout: Layout, host: H, options: Options) -> Result<Self, Error> {
        layout.check().map_err(Error::InvalidLayout)?;
        if H::FIXED_LAYOUT.is_some_and(|fixed| fixed != layout) {
            return Err(Error::InvalidLayout("it is not the host's `FIXED_LAYOUT`"));
        }
        options.check().map_err(Error::InvalidOptions)?;
        let tracer = Tracer::new(options.sinks, M::SHARED);
        let stats = Stats::new(options.runtime_stats);
        let mut log = Log::new(tracer.is_listening());
        let is_watched = tracer.is_listening() || options.runtime_stats;
        let may_add = !M::SHARED || options.has_one_adder;
        let code = Code::new(options.code, M::SHARED, stats.clone(), &mut log)?;
        if M::SHARED
            && let Err(reason) = fork::install_handlers()
        {
            // Even cells have a lock, which a fork must not catch held.
            let strategy = code.strategy();
            return Err(Error::Unavailable { strategy, reason: reason.to_string() });
        }
        let counts_slow_hits = options.counts_slow_hits && tracer.is_listening();
        let sites = SiteStore::new(layout, options.policy, counts_slow_hits);
        let engine = Engine::new(sites, code, Grace::new(M::SHARED), log, stats.clone());
        let inner = Inner {
            layout,
            directory: Arc::clone(&engine.sites.directory),
            links: engine.cells.links,
            filter: Box::new(Filter::new(options.policy.free_sightings())),
            thread_mark: engine.grace.clock.serial,
            advance: Arc::clone(&engine.grace.clock.advance),
            may_add,
            is_watched,
            counts_slow_hits,
            marks_cells: !is_watched && options.policy.warm_up > 0,
            choice: Arc::clone(&engine.code.choice),
            engine: engine.into(),
            tracer,
            stats,
            host,
        };
        let cache = Self { inner: Arc::new(inner) };
        cache.step(|_| ());
        Ok(cache)
    }

    /// Locks the engine for one step. Then frees garbage and refills sites whose grace period has ended,
    /// unlocks, and tells the sinks and the host.
    #[cfg_attr(optimised, inline(always))]
    pub(super) fn step<T>(&self, step: impl FnOnce(&mut Engine) -> T) -> T {
        let _errno = os::SavedErrno::new();
        let no_fork = M::SHARED.then(fork::enter);
        let mut news = None;
        let result = M::locked(
            &self.inner.engine,
            #[inline(always)]
            |engine| {
                if M::SHARED || self.inner.tracer.is_listening() {
                    engine.begin_step();
                }
                let result = step(engine);
                engine.end_step(&mut news);
                result
            },
        );
        drop(no_fork);
        if let Some(news) = &news {
            self.spread(news);
        }
        result
    }

    #[inline(never)]
    fn spread(&self, News { events, released }: &News) {
        self.inner.tracer.emit(events);
        released.iter().for_each(|&it| self.host().releases(it));
    }

    /// Runs a part of an access that could panic. For a foreign host that aborts, so only the host's
    /// own errors leave an access, and the frames that they pass have nothing to drop.
    #[inline(always)]
    pub(super) fn contained<T>(part: impl FnOnce() -> T) -> T {
        if H::IS_FOREIGN { without_unwinding(part) } else { part() }
    }

    /// Whatever is inlined around this sees a fixed layout as a constant.
    #[inline(always)]
    pub(super) fn objects(&self, memory: Memory) -> Objects<'_> {
        let fixed: &'static Option<Layout> = const { &H::FIXED_LAYOUT };
        Objects { layout: if let Some(fixed) = fixed { fixed } else { &self.inner.layout }, memory }
    }

    #[cfg(feature = "capi")]
    pub(crate) fn is_logging(&self) -> bool {
        self.inner.tracer.is_listening()
    }

    #[cfg(feature = "capi")]
    pub(crate) fn kind_of(&self, site: SiteId) -> Option<Kind> {
        self.inner.directory.get(site).map(|it| it.kind)
    }

    /// Tells the host that a new site holds its name.
    pub(super) fn report_name(&self, site: SiteId, kind: Kind, name: Name) {
        if !kind.is_keyed() {
            self.host().holds(site, Reference::Name(name));
        }
    }

    /// The VM's side of the cache.
    pub fn host(&self) -> &H {
        &self.inner.host
    }

    /// Has `Auto` choose, if it has not yet.
    fn choice(&self) -> &Choice {
        if self.inner.choice.get().is_none() {
            // Settings that can be refused were tried as the cache was made.
            _ = self.step(|engine| engine.code.open_heap(&mut engine.log));
        }
        static NO_CODE: Choice = Choice { strategy: Strategy::Data, passed_over: Vec::new() };
        self.inner.choice.get().unwrap_or(&NO_CODE)
    }

    /// The strategy in use: never `Auto`.
    ///
    /// `Auto` chooses, and maps executable memory, at the first template, function, or call of this or
    /// of [`fallbacks`](Self::fallbacks). So a VM that will restrict itself calls this first.
    pub fn strategy(&self) -> Strategy {
        self.choice().strategy
    }

    /// The strategies that `Auto` passed over, in order, and why. As [`strategy`](Self::strategy) does,
    /// this has it choose.
    pub fn fallbacks(&self) -> impl Iterator<Item = (Strategy, &str)> {
        self.choice().passed_over.iter().map(|(strategy, reason)| (*strategy, reason.as_str()))
    }

    /// Memory in use and, if [`Options::runtime_stats`] is on, counts and times.
    pub fn runtime_stats(&self) -> RuntimeStats {
        self.step(|engine| engine.runtime_stats())
    }

    /// A site's state and cases.
    pub fn feedback(&self, site: SiteId) -> Result<Feedback, Error> {
        self.step(|engine| engine.feedback(site))
    }

    /// For icpatch's own tests. In a debug build, panics unless the cache's records agree.
    #[doc(hidden)]
    pub fn verify(&self) {
        if cfg!(debug_assertions) {
            self.step(|engine| engine.verify());
        }
    }

    /// Gives the sinks the `text` of a `file` that a [`Source`](crate::Source) names, so that V8's
    /// viewers can show each site on its line. Call it once for each file, before its code runs.
    /// The cache keeps no copy.
    pub fn log_script(&self, file: &str, text: &str) {
        let script = || EventKind::Script { file: file.into(), text: text.into() };
        self.step(|engine| engine.log.note(script));
    }

    /// Says why a tool of [`Options::symbols`] will not show this cache's code, and what to do
    /// instead. Nothing else is wrong, so a VM prints that as a warning and goes on.
    pub fn check_symbols(&self) -> Result<(), Error> {
        self.step(|engine| engine.code.check_symbols())
    }

    /// Flushes the sinks, and reports whatever they, or a profiler's file, have lost. Dropping the
    /// cache flushes too, but cannot report.
    pub fn flush(&self) -> Result<(), Error> {
        self.step(Engine::log_counts);
        self.inner.tracer.flush()?;
        self.step(|engine| engine.code.flush())
    }
}

/// Aborts, with a message, if a panic or a C++ exception leaves `work`.
#[inline(always)]
pub(crate) extern "C" fn without_unwinding<T, F: FnOnce() -> T>(work: F) -> T {
    work()
}

impl<H: Host<M>, M: Mode> fmt::Debug for Cache<H, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let strategy = self.inner.choice.get().map_or(Strategy::Auto, |it| it.strategy);
        f.debug_struct("Cache").field("strategy", &strategy).finish_non_exhaustive()
    }
}
