//! The settings of a cache or a code space.

use std::fmt;

use crate::native::Settings;
use crate::os::Strategy;
use crate::site::Policy;
use crate::trace::Sink;

/// The settings of a [`Cache`](crate::Cache) or a [`CodeSpace`](crate::CodeSpace).
///
/// ```
/// use icpatch::{Options, Policy, trace};
///
/// let options = Options::new()
///     .policy(Policy::new().max_cases(8))
///     .sink(trace::Text::new(std::io::stderr()));
/// ```
#[must_use]
pub struct Options {
    pub(crate) code: Settings,
    pub(crate) policy: Policy,
    pub(crate) sinks: Vec<Box<dyn Sink>>,
    pub(crate) runtime_stats: bool,
    pub(crate) counts_slow_hits: bool,
    pub(crate) has_one_adder: bool,
}

impl Options {
    /// [`Strategy::Auto`], 256 MiB for code, the default policy, and nobody watching.
    pub fn new() -> Self {
        let code = Settings { limit: 256 << 20, own_stubs: 256, ..Settings::default() };
        let (policy, sinks, runtime_stats, counts_slow_hits, has_one_adder) = Default::default();
        Self { code, policy, sinks, runtime_stats, counts_slow_hits, has_one_adder }
    }

    /// How code is made writable. A strategy other than `Auto` that cannot work is an error.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.code.strategy = strategy;
        self
    }

    /// The most bytes of code, stubs included: from 1 KiB to just under 2 GiB. That many addresses
    /// are reserved at once, and memory is taken as it is used.
    pub fn code_limit(mut self, bytes: usize) -> Self {
        self.code.limit = bytes;
        self
    }

    /// How many sites can have a stub of their own at once: 256 by default.
    ///
    /// Such a site keeps its first case inline, but thousands of stubs overflow the branch predictor.
    /// So each further site that would need one calls a routine that its template shares, with its
    /// cases as data. That takes a named site with at most four cases on its list, or with a table that
    /// it shares, and code within 2 GiB of the cache's. A site that has a fallback, a slow path, a write
    /// barrier or a tail call also has to be 17 bytes long, or 21 if it is a call.
    pub fn own_stubs(mut self, count: usize) -> Self {
        self.code.own_stubs = count;
        self
    }

    /// When sites learn and wait.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// Adds a listener for events. With none, no event is built.
    pub fn sink(mut self, sink: impl Sink + 'static) -> Self {
        self.sinks.push(Box::new(sink));
        self
    }

    /// Counts and times misses, patches and invalidations, for `Cache::runtime_stats`.
    pub fn runtime_stats(mut self, enabled: bool) -> Self {
        self.runtime_stats = enabled;
        self
    }

    /// Counts each site's *slow hits*: those that call an accessor, or search a megamorphic table.
    /// `icpatch report` ranks sites by them. The sinks get the counts as a site is freed, and as the cache
    /// is flushed or dropped.
    ///
    /// Unlike a sink, this changes how a site with such a case hits. Its code gets a stub of its own, which
    /// counts, and its cell leaves every access to the library, which takes the lock to count.
    pub fn count_slow_hits(mut self, enabled: bool) -> Self {
        self.counts_slow_hits = enabled;
        self
    }

    /// Lets a shared cache hit on stores that [add a property](crate::Action::Transition) or
    /// [an element](crate::Action::Append), as an exclusive one does. Other threads may read the
    /// object meanwhile: the slot is written before the map or the length.
    ///
    /// # Safety
    /// While a thread runs a store that may add to an object, no other thread changes that object's
    /// map, length or storage. That is so if objects have an owner or a lock, or are shared only once
    /// they are complete. A [write address](crate::Kind::WriteAddress) is given after the map or the length has
    /// changed, so no other thread reads the new slot until the VM has written it, unless spare slots hold values.
    pub unsafe fn one_adder_at_a_time(mut self) -> Self {
        self.has_one_adder = true;
        self
    }

    /// Which profilers, debuggers and unwinders learn of the code.
    #[cfg(native)]
    pub fn symbols(mut self, symbols: crate::native::symbols::Symbols) -> Self {
        self.code.symbols = symbols;
        self
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        if !(1 << 10..1 << 31).contains(&self.code.limit) {
            return Err("the code limit must be at least 1 KiB, and under 2 GiB");
        }
        self.policy.check()
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("strategy", &self.code.strategy)
            .field("code_limit", &self.code.limit)
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}
