//! What stands in for `code` where every site is a cell.

use fastrand::Rng;
use icpatch::{Kind, Name, SiteId};

pub struct Conventions;

pub struct Site {
    pub calls_accessors: bool,
    pub has_barrier: bool,
}

#[rustfmt::skip]
impl Conventions {
    pub fn new<C>(_: &C, _: &mut Rng) -> Self { Self }
    pub fn site<C>(&self, _: &C, _: (Kind, Name), _: &mut Rng) -> Site { Site { calls_accessors: false, has_barrier: false } }
}

#[rustfmt::skip]
impl Site {
    pub fn id(&self) -> SiteId { unreachable!() }
    pub fn run<C>(&self, _: &C, _: Kind, _: [u64; 3]) -> (u64, usize) { unreachable!() }
    pub fn is_routed<C>(&self, _: &C) -> bool { unreachable!() }
    pub fn free<C>(self, _: &C) {}
}
