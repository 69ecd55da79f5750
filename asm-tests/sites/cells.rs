//! A cache that has no executable memory, on a target that could have.

use icpatch::Register::{RAX, RDI};
use icpatch::{Error, Form, Kind, Options, Strategy};
use test_support::dialect_vm::*;
use test_support::eager;

#[test]
fn under_the_data_strategy_there_are_cells_and_nothing_else() {
    let rig: Rig = Rig::listening(V8, Options::new().strategy(Strategy::Data).policy(eager()));
    assert!(matches!(rig.template(Form::load(RDI, RAX)), Err(Error::NoExecutableMemory)));
    assert!(matches!(rig.anchor(), Err(Error::NoExecutableMemory)));
    let site = rig.site(Embedding::INLINE_CELL, Kind::Load, X);
    rig.walk_through_states(&site, &rig.mixed_subjects(Kind::Load));
    assert_eq!(rig.runtime_stats().code_bytes(), 0);
    assert!(rig.site_listing(site.id()).unwrap().lines().is_empty());
    assert!(rig.stub_listing(site.id()).unwrap().is_none());
}
