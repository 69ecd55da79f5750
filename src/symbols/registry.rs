//! Passes a cache's code on to each tool that was asked for.

use std::ops::Range;

use super::jitdump::Jitdump;
#[cfg(not(feature = "symbols"))]
use super::not_built::{Gdb, Unwinder};
use super::perf_map::PerfMap;
use super::{Error, Symbol, Symbols};
#[cfg(feature = "symbols")]
use super::{gdb::Gdb, unwind::Unwinder};
use crate::model::{Frame, Strategy};

/// What one cache has told outside tools. Dropping it takes back all that can be taken back.
pub(crate) struct Registry {
    perf_map: Option<PerfMap>,
    jitdump: Option<Jitdump>,
    gdb: Option<Gdb>,
    unwinder: Option<Unwinder>,
    failure: Option<Error>,
}

impl Registry {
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

    /// Names the pieces of the block at `address`, whose bytes are `code`.
    pub(crate) fn add(&mut self, address: usize, code: &[u8], symbols: &[Symbol]) {
        if !self.wants_names() {
            return;
        }
        let symbols: Vec<Symbol> = symbols.iter().filter_map(|s| s.tidied(code.len())).collect();
        tell(&mut self.perf_map, &mut self.failure, |map| map.add(address, &symbols));
        tell(&mut self.jitdump, &mut self.failure, |dump| dump.add(address, code, &symbols));
        let block = address..address + code.len();
        tell(&mut self.gdb, &mut self.failure, |gdb| gdb.add(&block, &symbols));
    }

    /// Forgets the block that starts at `address`. perf's files have no way to say so.
    pub(crate) fn remove(&mut self, address: usize) {
        if let Some(gdb) = &mut self.gdb {
            gdb.remove(address);
        }
    }

    /// Says that all code in `range` has frames of one shape, until this is called for it again. No
    /// code is in it now, and it is the same as each earlier range or apart from it.
    pub(crate) fn cover(&mut self, range: Range<usize>, frame: Frame) {
        if let Some(gdb) = &mut self.gdb {
            gdb.cover(&range, frame);
        }
        // The unwinder stays open after a failure: frames on the stack rely on the earlier ranges.
        if let Some(Err(error)) = self.unwinder.as_mut().map(|all| all.cover(&range, frame)) {
            self.failure.get_or_insert(error);
        }
    }

    /// The first failure since the last call.
    pub(crate) fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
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
