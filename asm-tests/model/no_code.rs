//! What stands in for `code` where every site is a cell. It does what that does under `data`.

use fastrand::Rng;
use icpatch::{Action, Kind, Strategy};
use test_support::TestMode;
use test_support::dialect_vm::Site;

use crate::program::Program;

#[derive(Default)]
pub struct Point;

pub fn strategy(_: bool, _: &mut Rng) -> Strategy {
    Strategy::Data
}

#[rustfmt::skip]
impl<M: TestMode> Program<'_, M> {
    pub fn is_routed(&self, _: &Site) -> bool {
        false
    }

    pub fn fill_code_space(&self) {}
    pub fn end_fact(&self) {}

    pub fn any_site(&self, _: Kind, _: Kind) -> Site { unreachable!() }
    pub fn check_hit_in_code(&self, _: &Site, _: Action, _: bool, _: bool) { unreachable!() }
    pub fn pass_point(&self, _: &Site, _: usize) { unreachable!() }
}
