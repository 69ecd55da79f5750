//! A cache's executable memory, and the outside tools that are told what is in it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Error;
use super::core::Core;
use super::site::{Home, Unit};
use crate::asm::Assembled;
use crate::memory;
use crate::model::{Reason, Strategy};
use crate::patch::{Block, Patcher, Pool, Write};
use crate::symbols::{Registry, Symbol, Symbols};
use crate::trace::Phase;

pub(super) struct CodeHeap {
    /// Before `patcher`, so that tools forget the code before it is unmapped.
    pub(super) symbols: Registry,
    /// The text of each site's name, for naming its stubs; empty unless `symbols` wants names.
    pub(super) site_names: FxHashMap<u32, Arc<str>>,
    pub(super) patcher: Patcher,
}

/// A strategy that was passed over, and why.
pub(super) type Fallback = (Strategy, String);

impl CodeHeap {
    /// `None` is the data strategy.
    pub(super) fn open(
        wanted: Strategy,
        limit: usize,
        shared: bool,
        symbols: &Symbols,
    ) -> Result<(Option<Self>, Vec<Fallback>), Error> {
        let candidates: &[Strategy] = match wanted {
            Strategy::Auto => &[Strategy::Dual, Strategy::Protect],
            Strategy::Dual => &[Strategy::Dual],
            Strategy::Protect => &[Strategy::Protect],
            Strategy::Data => &[],
        };
        let mut fallbacks: Vec<Fallback> = Vec::new();
        for &strategy in candidates {
            // `Protect` can serve a perf map, unless other threads are to run the code.
            let spoils_perf_map: bool = symbols.perf_map
                && strategy == Strategy::Dual
                && wanted == Strategy::Auto
                && !shared;
            let region = if spoils_perf_map {
                Err("perf reads a perf map only for anonymous memory".to_owned())
            } else {
                memory::open(strategy, limit, shared)
            };
            match region {
                Ok(region) => {
                    let symbols = Registry::open(symbols, strategy)?;
                    let patcher = Patcher::new(region, limit, shared);
                    let site_names = FxHashMap::default();
                    return Ok((Some(Self { symbols, site_names, patcher }), fallbacks));
                }
                Err(reason) if wanted == Strategy::Auto => fallbacks.push((strategy, reason)),
                Err(reason) => return Err(Error::Unavailable { strategy, reason }),
            }
        }
        if shared {
            // A shared cache has a lock, which a fork must not catch held.
            let unavailable = |reason: Reason| Error::Unavailable {
                strategy: Strategy::Data,
                reason: reason.to_string(),
            };
            crate::os::fork::install_handlers().map_err(unavailable)?;
        }
        Ok((None, fallbacks))
    }

    pub(super) fn allocate(
        &mut self,
        pool: Pool,
        size: usize,
        alignment: usize,
    ) -> Result<Block, Reason> {
        self.patcher
            .allocate(pool, size, alignment, |chunk| self.symbols.cover(chunk, pool.frame()))
    }

    /// Writes `code` to a new block, under one name. The caller synchronises.
    pub(super) fn place(
        &mut self,
        pool: Pool,
        mut code: Assembled,
        name: impl FnOnce() -> String,
    ) -> Result<Block, Reason> {
        let mut bytes: Vec<u8> = std::mem::take(&mut code.bytes);
        let block: Block = self.allocate(pool, bytes.len(), code.alignment)?;
        let address: usize = block.range().start;
        let written: Result<(), Reason> = code
            .relocate(&mut bytes, address)
            .map_err(|_| Reason::OutOfRange)
            .and_then(|()| self.patcher.write(&[Write::Code { address, bytes: &bytes }]));
        if let Err(reason) = written {
            self.patcher.release(block);
            return Err(reason);
        }
        if self.symbols.wants_names() {
            self.symbols.add(
                address,
                &bytes,
                &[Symbol { offset: 0, len: bytes.len(), name: name() }],
            );
        }
        Ok(block)
    }
}

impl Core {
    /// Does `writes`, which lie in the code of `unit`, wherever that is.
    #[inline(always)]
    pub(super) fn write(&mut self, unit: u32, writes: &[Write<'_>]) -> Result<(), Reason> {
        let patcher: &mut Patcher = &mut self.code.as_mut().ok_or(Reason::Gone)?.patcher;
        match &mut self.units[unit].home {
            Home::Ours(_) => patcher.write(writes),
            // SAFETY: the VM attached this code with this writer, and has not freed it.
            Home::Theirs(writer) => unsafe { patcher.write_through(writer.as_mut(), writes) },
            Home::Cell(_) | Home::Freed => Err(Reason::Gone),
        }
    }

    /// The bytes of `unit`, where they run. They are not to be kept across a write.
    #[inline]
    pub(super) fn live_code(&self, unit: u32) -> &[u8] {
        let Unit { range, home, .. } = &self.units[unit];
        match home {
            // SAFETY: code is readable until it is freed, and only the lock's holder writes to it.
            Home::Ours(_) | Home::Theirs(_) => unsafe {
                std::slice::from_raw_parts(range.start as *const u8, range.len())
            },
            Home::Cell(_) | Home::Freed => &[],
        }
    }

    #[inline(always)]
    pub(super) fn synchronise(&mut self) -> Result<(), Reason> {
        if self.code.as_ref().is_none_or(|code| code.patcher.is_synchronised()) {
            return Ok(());
        }
        self.timed(Phase::Synchronisation, |core| {
            core.code.as_mut().map_or(Ok(()), |code| code.patcher.synchronise())
        })
    }
}
