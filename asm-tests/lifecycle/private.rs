//! Megamorphic sites whose cases depend on the site. `model/dependent.rs` checks their answers.

use std::sync::atomic::Ordering::Relaxed;

use icpatch::{Kind, State};
use test_support::dialect_vm::*;

fn rig() -> Rig {
    let rig = Rig::new(V8);
    rig.host().asks_for_site.store(u64::MAX, Relaxed);
    rig
}

#[test]
fn each_site_looks_each_map_up_once_and_again_after_it_is_cleared() {
    for embedding in Embedding::EACH_WAY {
        let rig = rig();
        let (subjects, sites) =
            (rig.subjects(Sort::InObject, 8), [(); 2].map(|()| rig.site(embedding, Kind::Load, X)));
        let lookups = |site| {
            let [before, _] = rig.host().slow_calls();
            rig.warm(site, &subjects);
            rig.assert_hits(site, &subjects);
            assert_eq!(rig.state(site), State::Megamorphic);
            rig.host().slow_calls()[0] - before
        };
        assert_eq!(sites.each_ref().map(lookups), [8, 8]);
        rig.clear(sites[0].id()).unwrap();
        assert_eq!(sites.each_ref().map(lookups), [8, 0]);
    }
}

#[test]
fn a_freed_sites_cases_are_no_longer_held() {
    for embedding in Embedding::EACH_WAY {
        let rig = rig();
        let site = rig.site(embedding, Kind::Load, X);
        rig.warm(&site, &rig.subjects(Sort::InObject, 8));
        assert!(rig.collect(&Collection::default()).len() >= 8);
        rig.free_site(site);
        assert_eq!(rig.collect(&Collection::default()), []);
    }
}
