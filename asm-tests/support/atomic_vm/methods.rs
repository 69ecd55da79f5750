//! The code that call sites call. Each method gives its own number plus its callee.
//!
//! A shape has one method for its even versions and one for its odd ones. Recompiling moves both to
//! the next *tier*: two tiers are in the cache's memory, the next two far from it, and so on.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use icpatch::{Cache, Error, Mode};

use super::{SHAPES, Vm};
use crate::{Function, OwnMemory};

const TIERS: usize = 8;
pub(crate) const COUNT: usize = 2 * SHAPES * TIERS;
pub(crate) const SIZE: usize = 8;

#[derive(Default)]
pub struct Methods {
    pub(crate) near: AtomicUsize,
    pub(super) far: OnceLock<OwnMemory>,
    /// What is at `near`. Whoever replaces methods holds this, and no access takes it.
    pub(super) installed: Mutex<Option<Function>>,
    pub(super) tiers: [AtomicU64; SHAPES],
    /// The latest tier of each shape whose retargeting has returned.
    pub(super) settled: [AtomicU64; SHAPES],
}

fn number(shape: usize, version: u64, tier: u64) -> usize {
    (2 * shape + version as usize % 2) * TIERS + tier as usize % TIERS
}

impl Methods {
    /// An address in the cache's memory.
    pub fn anchor(&self) -> usize {
        self.near.load(SeqCst)
    }

    pub(super) fn at(&self, shape: usize, version: u64, tier: u64) -> usize {
        let far = self.far.get().map_or(self.anchor(), OwnMemory::address);
        let table = if (shape + tier as usize) % 4 < 2 { self.anchor() } else { far };
        table + SIZE * number(shape, version, tier)
    }

    pub(super) fn address(&self, shape: usize, version: u64) -> usize {
        self.at(shape, version, self.tiers[shape].load(SeqCst))
    }

    /// Moves `shape` to its next tier, and retargets its callers.
    pub fn recompile<M: Mode>(&self, cache: &Cache<Vm, M>, shape: usize) -> Result<(), Error> {
        let _installed = self.installed.lock().unwrap();
        let old = self.tiers[shape].fetch_add(1, SeqCst);
        let [even, odd] = [0, 1].map(|version| {
            let [old, new] = [old, old + 1].map(|tier| self.at(shape, version, tier));
            // SAFETY: it is the same method.
            unsafe { cache.retarget(old, new) }
        });
        self.settled[shape].store(old + 1, SeqCst);
        even.and(odd)
    }

    /// The oldest tier that a call which starts now may enter.
    pub fn floor(&self, shape: usize) -> u64 {
        self.settled[shape].load(SeqCst)
    }

    pub(super) fn allows(&self, shape: usize, version: u64, floor: u64, got: u64) -> bool {
        let mut tiers = floor..=self.tiers[shape].load(SeqCst);
        tiers.any(|tier| (COUNT + number(shape, version, tier)) as u64 == got)
    }

    /// A collection moves every method to its next tier.
    pub(super) fn collect(&self) {
        self.tiers.iter().chain(&self.settled).for_each(|tier| _ = tier.fetch_add(1, SeqCst));
    }

    /// Where the method that was at `address` is now.
    pub(super) fn moved(&self, address: usize) -> usize {
        let tables = [self.anchor()].into_iter().chain(self.far.get().map(OwnMemory::address));
        let offset = tables.map(|table| address.wrapping_sub(table)).min().unwrap();
        let method = offset / SIZE / TIERS;
        self.address(method / 2, method as u64)
    }
}
