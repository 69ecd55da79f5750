//! The ways to make code writable.

use std::fmt;

use crate::case::named;

named! {
    /// How code is made writable. No mapping is ever writable and executable at once.
    #[derive(Default)]
    pub enum Strategy {
        /// The first of `Dual`, `Protect` and `Data` that works on this host. It is chosen when the cache
        /// first needs executable memory, so a cache that has only cells maps none.
        #[default]
        Auto = "auto",
        /// A memfd mapped twice: once to run, once to write.
        Dual = "dual",
        /// `mprotect` around each write. Exclusive mode only.
        ///
        /// Places less than 256 KiB apart are made writable together. Where `mprotect` is refused, a patched
        /// copy of each 64 KiB takes the code's place. A write that fails changes nothing, unless the system
        /// makes pages writable and then refuses every way back. That is an error, and those pages fault.
        Protect = "protect",
        /// No executable memory: cells only.
        Data = "data",
    }
}

/// The strategy that a cache has settled on.
pub(crate) struct Choice {
    pub(crate) strategy: Strategy,
    /// Those that `Auto` passed over, in order, and why.
    pub(crate) passed_over: Vec<(Strategy, String)>,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
