//! Passes a cache's code on to each tool that was asked for.

use std::ops::Range;

use super::jitdump::Jitdump;
#[cfg(not(feature = "symbols"))]
use super::not_built::{Gdb, Unwinder};
use super::perf_map::PerfMap;
use super::{Error, Symbol, Symbols};
#[cfg(feature = "symbols")]
use super::{gdb::Gdb, unwind::Unwinder};
use crate::native::asm::Frame;
use crate::os::{self, Strategy};

/// What one cache has told outside tools. Dropping it takes back all that can be taken back.
pub(crate) struct Registry {
    perf_map: Option<PerfMap>,
    jitdump: Option<Jitdump>,
    gdb: Option<Gdb>,
    unwinder: Option<Unwinder>,
    /// The first since one was last taken.
    pub(crate) failure: Option<Error>,
}

impl Registry {
    /// Why a tool that `symbols` asks for is better served by `protect` than by `dual`, if one is.
    pub(crate) fn objection_to_dual(symbols: &Symbols) -> Option<&'static str> {
        if symbols.perf_map {
            Some("perf reads a perf map only for anonymous memory")
        } else if symbols.gdb && Gdb::is_listening() {
            Some("a debugger is attached, and cannot write breakpoints into shared memory")
        } else {
            None
        }
    }

    /// Opens what `symbols` asks for. `strategy` is the one in use, never `Auto`.
    pub(crate) fn open(symbols: &Symbols, strategy: Strategy) -> Result<Self, Error> {
        if symbols.perf_map && strategy == Strategy::Dual {
            return Err(Error::PerfMapWithDual);
        }
        Ok(Self {
            gdb: symbols.gdb.then(Gdb::open).transpose()?,
            unwinder: symbols.unwind.then(Unwinder::open).transpose()?,
            perf_map: symbols.perf_map.then(PerfMap::open).transpose()?,
            jitdump: symbols.jitdump.as_deref().map(Jitdump::open).transpose()?,
            failure: None,
        })
    }

    /// Whether names are worth building for [`add`](Self::add).
    #[inline]
    pub(crate) fn wants_names(&self) -> bool {
        self.perf_map.is_some() || self.jitdump.is_some() || self.gdb.is_some()
    }

    /// Names the block at `address`, whose bytes are `code` and whose frames have one shape: the
    /// `functions` that fill it, in order, and the sites that are in them.
    pub(crate) fn add(
        &mut self,
        address: usize,
        code: &[u8],
        frame: Frame,
        functions: &[Symbol],
        mut sites: Vec<Symbol>,
    ) {
        if !self.wants_names() || code.is_empty() {
            return;
        }
        sites.sort_by_key(|site| site.range.start);
        let split = |it: &Symbol| it.split(&sites, |_| it.name.clone());
        let pieces: Vec<Symbol> = functions.iter().flat_map(split).collect();
        tell(&mut self.perf_map, &mut self.failure, |map| map.add(address, &pieces));
        tell(&mut self.jitdump, &mut self.failure, |dump| dump.add(address, code, &pieces));
        tell(&mut self.gdb, &mut self.failure, |gdb| {
            gdb.add(address..address + code.len(), frame, functions, &sites)
        });
    }

    /// Forgets the block that starts at `address`. perf's files have no way to say so.
    pub(crate) fn remove(&mut self, address: usize) {
        if let Some(gdb) = &mut self.gdb {
            gdb.remove(address);
        }
    }

    /// Tells the unwinder that all code in `range` has frames of one shape, until this is called for it again. No
    /// code is in it now, and it is the same as each earlier range or apart from it.
    pub(crate) fn cover(&mut self, range: Range<usize>, frame: Frame) {
        // The unwinder stays open after a failure: frames on the stack rely on the earlier ranges.
        if let Some(Err(error)) = self.unwinder.as_mut().map(|all| all.cover(&range, frame)) {
            self.failure.get_or_insert(error);
        }
    }

    /// Fails if a tool is being told of code, and will not show it.
    pub(crate) fn check(&self, is_anonymous: bool) -> Result<(), Error> {
        if self.perf_map.is_some() && !is_anonymous {
            Err(Error::PerfMapIgnored)
        } else if self.gdb.is_some() && !Gdb::is_listening() && os::is_traced() {
            Err(Error::DebuggerNotListening)
        } else {
            Ok(())
        }
    }
}

/// Closes a tool that fails: in a file, nothing after a torn record could be read.
fn tell<T>(
    tool: &mut Option<T>,
    failure: &mut Option<Error>,
    message: impl FnOnce(&mut T) -> Result<(), Error>,
) {
    if let Some(Err(error)) = tool.as_mut().map(message) {
        *tool = None;
        failure.get_or_insert(error);
    }
}
