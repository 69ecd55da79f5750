//! Freed code, cells and records are used again, and their old names reach nothing.

use icpatch::{Error, Kind};
use test_support::allocations;
use test_support::dialect_vm::*;

#[test]
fn a_freed_sites_id_and_cases_do_not_pass_to_the_site_that_takes_its_place() {
    for embedding in Embedding::EACH_WAY {
        let rig = Rig::new(V8);
        let subjects = rig.subjects(Sort::InObject, 3);
        let old = rig.site(embedding, Kind::Load, X);
        rig.warm(&old, &subjects);
        let (id, function) = (old.id(), old.function.clone());
        rig.free_site(old);

        let new = rig.site(embedding, Kind::Load, Y);
        let addresses = [&function, &new.function].map(|it| it.as_ref().map(|it| it.address()));
        assert_eq!(rig.get(&new, subjects[1].object), 777);
        assert!(new.id() != id && addresses[0] == addresses[1]);
        assert!(matches!(rig.feedback(id), Err(Error::Gone)));
        assert!(matches!(rig.clear(id), Err(Error::Gone)));
        if let Some(function) = &function {
            // SAFETY: the handle is dead, so this frees nothing.
            assert!(matches!(unsafe { test_support::free(&rig, function) }, Err(Error::Gone)));
        }
        let map = rig.heap().map(subjects[0].object);
        rig.invalidate_map(map).unwrap();
        assert_eq!(rig.misses(|| assert_eq!(rig.get(&new, subjects[1].object), 777)), 0);
    }
}

#[test]
fn sites_that_go_through_every_state_over_and_over_use_no_more_memory() {
    let rig = Rig::new(V8);
    let subjects = rig.mixed_subjects(Kind::Load);
    let embeddings = [
        #[cfg(native)]
        Embedding::INLINE,
        Embedding::INLINE_CELL,
        #[cfg(native)]
        Embedding::attached(test_support::Distance::Far),
    ];
    let round = || {
        for embedding in embeddings {
            let site = rig.site(embedding, Kind::Load, X);
            rig.walk_through_states(&site, &subjects);
            rig.invalidate_all().unwrap();
            rig.walk_through_states(&site, &subjects);
            rig.free_site(site);
            rig.invalidate_all().unwrap();
        }
        *rig.events() = Vec::new();
        (rig.runtime_stats().code_bytes(), allocations().live_bytes)
    };
    let (_, (code, heap)) = (round(), round());
    (0..30).for_each(|_| _ = round());
    let after = round();
    assert!(after.0 == code && after.1 < heap + 1024, "{code} and {heap} became {after:?}");
}
