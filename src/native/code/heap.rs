//! A cache's executable memory, and the outside tools that are told what is in it.

use crate::case::Reason;
use crate::error::Error;
use crate::native::asm::Assembled;
use crate::native::memory;
use crate::native::patch::{Block, Patcher, Pool, Write};
use crate::native::symbols::{Registry, Symbol, Symbols};
use crate::os::Strategy;
use crate::trace::{Phase, Stats};

#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) strategy: Strategy,
    pub(crate) limit: usize,
    pub(crate) own_stubs: usize,
    pub(crate) symbols: Symbols,
}

pub(super) struct CodeHeap {
    /// Before `patcher`, so that tools forget the code before it is unmapped.
    pub(super) symbols: Registry,
    pub(super) patcher: Patcher,
    pub(super) stats: Stats,
}

impl CodeHeap {
    /// `None` is the data strategy. `passed_over` gets each strategy that is passed over, and why.
    pub(super) fn open(
        &Settings { strategy: wanted, limit, ref symbols, .. }: &Settings,
        shared: bool,
        stats: Stats,
        passed_over: &mut Vec<(Strategy, String)>,
    ) -> Result<Option<Self>, Error> {
        let is_auto = wanted == Strategy::Auto;
        for strategy in [Strategy::Dual, Strategy::Protect] {
            let region = match (strategy, Registry::objection_to_dual(symbols)) {
                _ if !is_auto && strategy != wanted => continue,
                // `Protect` can take its place, unless other threads are to run the code.
                (Strategy::Dual, Some(why)) if is_auto && !shared => Err(why.to_owned()),
                _ => memory::open(strategy, limit, shared),
            };
            match region {
                Ok(region) => {
                    let symbols = Registry::open(symbols, strategy)?;
                    let patcher = Patcher::new(region, limit, shared);
                    return Ok(Some(Self { symbols, patcher, stats }));
                }
                Err(reason) if is_auto => passed_over.push((strategy, reason)),
                Err(reason) => return Err(Error::Unavailable { strategy, reason }),
            }
        }
        Ok(None)
    }

    pub(super) fn allocate(
        &mut self,
        pool: Pool,
        size: usize,
        alignment: usize,
    ) -> Result<Block, Reason> {
        let cover = |chunk| self.symbols.cover(chunk, pool.frame());
        self.patcher.allocate(pool, size, alignment, cover)
    }

    /// Writes `code` to a new block, under one name. The caller synchronises.
    pub(super) fn place(
        &mut self,
        pool: Pool,
        mut code: Assembled,
        name: Option<String>,
    ) -> Result<Block, Reason> {
        let mut bytes = std::mem::take(&mut code.bytes);
        let block = self.allocate(pool, bytes.len(), code.alignment)?;
        let address = block.range().start;
        let relocated = code.relocate(&mut bytes, address).map_err(|_| Reason::OutOfRange);
        let write = Write::Code { address, bytes: &bytes };
        if let Err(reason) = relocated.and_then(|()| self.patcher.write(&[write])) {
            self.patcher.release(block);
            return Err(reason);
        }
        if let Some(name) = name {
            let whole = [Symbol::new(0..bytes.len(), &name)];
            self.symbols.add(address, &bytes, pool.frame(), &whole, Vec::new());
        }
        Ok(block)
    }

    /// Frees what was placed, and has never been reachable.
    pub(super) fn discard(&mut self, block: Block) {
        self.symbols.remove(block.range().start);
        // The caller has a failure of its own to report.
        _ = self.patcher.free(vec![block]);
    }

    pub(super) fn synchronise(&mut self) -> Result<(), Reason> {
        if self.patcher.is_synchronised() {
            return Ok(());
        }
        let _timer = self.stats.time(Phase::Synchronisation);
        self.patcher.synchronise()
    }
}
