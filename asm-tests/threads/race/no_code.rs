//! What stands in for `code` where every site is a cell.

use fastrand::Rng;
use icpatch::{Cache, Shared};
use test_support::atomic_vm::{Site, Vm};

use super::Race;
use super::counts::bump;
use super::places::Plan;

pub fn prepare(cache: &Cache<Vm, Shared>) {
    cache.host().methods.install(cache);
}

pub fn new_site(_: &Cache<Vm, Shared>, _: Plan, _: &mut Rng) -> Site {
    unreachable!()
}

pub fn is_routed(_: &Site) -> bool {
    false
}

impl Race<'_> {
    /// Nothing can stop a thread inside the access, so it gives way just before.
    pub fn pause_within(&self, _: usize, _: &Site, run: &dyn Fn() -> u64, _: &mut Rng) -> u64 {
        std::thread::yield_now();
        bump(&self.counts.pauses);
        run()
    }

    /// With no code, there is none to free.
    pub fn free_methods(&self) {}
}
