//! The choice of tools.

use std::path::PathBuf;

/// Which outside tools learn of a cache's code. By default none does.
///
/// A tool that will not show the code on this host, or in this build, does not stop the VM. Call
/// [`Cache::check_symbols`](crate::Cache::check_symbols), and pass its error on as a warning.
///
/// If a profiler's file cannot be written later on, it is closed, and the cache's `flush` reports that. A forked
/// child starts files of its own, which name only code that is made after the fork.
///
/// ```
/// let symbols = icpatch::symbols::Symbols::new().jitdump("/tmp").gdb().unwind();
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Symbols {
    pub(crate) perf_map: bool,
    pub(crate) jitdump: Option<PathBuf>,
    pub(crate) gdb: bool,
    pub(crate) unwind: bool,
}

impl Symbols {
    /// Tells nobody.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names code in `/tmp/perf-PID.map`, which `perf report` reads with no further step.
    ///
    /// perf consults that file only for anonymous memory, so it cannot work with
    /// [`Strategy::Dual`](crate::Strategy::Dual), which `Auto` then passes over in exclusive mode.
    /// It also cannot say that an address was reused.
    #[must_use]
    pub fn perf_map(mut self) -> Self {
        self.perf_map = true;
        self
    }

    /// Writes names and bytes to `jit-PID.dump` in `directory`, for samply, or for `perf record -k
    /// mono` and `perf inject --jit`. It works with every strategy.
    ///
    /// An existing file is never touched: the dump then goes into a subdirectory, `icpatch-N`,
    /// where perf finds it just as well.
    #[must_use]
    pub fn jitdump(mut self, directory: impl Into<PathBuf>) -> Self {
        self.jitdump = Some(directory.into());
        self
    }

    /// Registers code with gdb's JIT interface, so that gdb names it and walks through it. It needs
    /// the feature `symbols`.
    ///
    /// gdb cannot write a breakpoint into [`Strategy::Dual`](crate::Strategy::Dual)'s memory. So if
    /// it is attached already, `Auto` passes that over in exclusive mode.
    ///
    /// gdb's list is shared with any other JIT in the program, and has no lock. So make the first cache that
    /// uses gdb while that JIT is not registering code. If that JIT defines gdb's symbols in Rust,
    /// `lto = "fat"` fails with "symbol is already defined": use `"thin"`.
    #[must_use]
    pub fn gdb(mut self) -> Self {
        self.gdb = true;
        self
    }

    /// Registers unwind information, so that a backtrace or a panic passes through stubs, and
    /// through functions whose [`Frame`](crate::Frame) is known. It needs the feature `symbols`.
    #[must_use]
    pub fn unwind(mut self) -> Self {
        self.unwind = true;
        self
    }
}
