//! The ways to make code writable.

use std::fmt;

use crate::case::named;

named! {
    /// How code is made writable. No mapping is ever writable and executable at once.
    #[derive(Default)]
    pub enum Strategy {
        /// The first of `Dual`, `Protect` and `Data` that works on this host.
        #[default]
        Auto = "auto",
        /// A memfd mapped twice: once to run, once to write.
        Dual = "dual",
        /// `mprotect` around each write. Exclusive mode only.
        Protect = "protect",
        /// No executable memory: cells only.
        Data = "data",
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
