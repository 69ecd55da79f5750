//! Why a tool cannot be told.

use std::io;
use std::path::PathBuf;

/// Why code cannot be described to a profiler, a debugger or the unwinder.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A perf map was asked for together with `dual` memory.
    #[error(
        "a perf map cannot name code in `dual` memory, since perf reads one only for anonymous \
         mappings; use a jitdump or, with one thread, the `protect` strategy"
    )]
    PerfMapWithDual,
    /// The host refuses `mprotect`, so `protect` maps files, for which perf reads no perf map.
    #[error(
        "perf will ignore the perf map: this host does not let anonymous memory become executable \
         (PR_SET_MDWE, or a security policy), and perf reads a map for no other; use a jitdump"
    )]
    PerfMapIgnored,
    /// The process is being traced, by something that has not found gdb's JIT interface.
    #[error(
        "the attached debugger will name no generated code: it has not found \
         `__jit_debug_descriptor`, as in a stripped program; debug one that is not stripped, or \
         link with `-Wl,--export-dynamic-symbol=__jit_debug_*`"
    )]
    DebuggerNotListening,
    /// A perf map or a jitdump could not be made or written. It gets no further names.
    #[error("cannot write {path:?}: {cause}")]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The library was built without the feature `symbols`.
    #[error("{0} needs icpatch's feature `symbols`")]
    NotBuilt(&'static str),
    /// A description could not be encoded, such as that of a range of 4 GiB.
    #[error("cannot describe code: {0}")]
    Encoding(String),
}

impl Error {
    pub(super) fn encoding(cause: impl ToString) -> Self {
        Self::Encoding(cause.to_string())
    }
}
