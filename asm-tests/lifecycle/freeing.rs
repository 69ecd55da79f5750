//! Freed code, cells and records are used again, and their old names reach nothing.

use icpatch::{Error, Form, Kind, Name, Position, Sites};
use test_support::dialect_vm::*;
use test_support::{Distance, allocations, eager, mappings};

#[test]
fn a_freed_sites_id_and_cases_do_not_pass_to_the_site_that_takes_its_place() {
    for embedding in Embedding::THREE_WAYS {
        let rig = Rig::new(V8);
        let subjects = rig.subjects(Sort::InObject, 3);
        let old = rig.site(embedding, Kind::Load, X);
        let (id, function) = (old.id, old.function.clone());
        rig.warm(&old, &subjects);
        rig.free_site(old);

        let new = rig.site(embedding, Kind::Load, Y);
        let addresses = [&function, &new.function].map(|it| it.as_ref().map(|it| it.address()));
        assert!(new.id != id && addresses[0] == addresses[1]);
        assert_eq!(rig.get(&new, subjects[1].object), 777);
        assert!(matches!(rig.feedback(id), Err(Error::Gone)));
        assert!(matches!(rig.clear(id), Err(Error::Gone)));
        // SAFETY: the handle is dead, so this frees nothing.
        let again = unsafe { function.map_or_else(|| rig.free_cell(id), |it| rig.free(&it)) };
        assert!(matches!(again, Err(Error::Gone)));
        let map = rig.heap().map(subjects[0].object);
        rig.invalidate_map(map).unwrap();
        assert_eq!(rig.misses(|| assert_eq!(rig.get(&new, subjects[1].object), 777)), 0);
    }
}

#[test]
fn a_freed_function_and_its_stub_become_traps() {
    let rig = Rig::new(V8);
    let site = rig.site(Embedding::Stub, Kind::Load, X);
    rig.warm(&site, &rig.subjects(Sort::Method, 2));
    let (function, stub) =
        (site.function.clone().unwrap(), rig.stub_listing(site.id).unwrap().unwrap());
    rig.free_site(site);
    let stub_size: usize = stub.lines().iter().map(|line| line.bytes().len()).sum();
    for (address, size) in [(function.address(), function.size()), (stub.address(), stub_size)] {
        // SAFETY: freed code stays mapped.
        let bytes = unsafe { std::slice::from_raw_parts(address as *const u8, size) };
        assert!(bytes.iter().all(|&byte| byte == 0xCC));
    }
}

#[test]
fn sites_that_go_through_every_state_over_and_over_use_no_more_memory() {
    let rig = Rig::new(V8);
    let subjects = rig.mixed_subjects(Kind::Load);
    let round = || {
        for embedding in [Embedding::INLINE, Embedding::Cell, Embedding::attached(Distance::Far)] {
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

#[test]
fn a_million_sites_made_and_dropped_over_and_over_leave_memory_flat_and_mappings_few() {
    const SITES_PER_FUNCTION: usize = 1000;
    let options = icpatch::Options::new().policy(eager());
    let rig: Rig = Rig::silent(PLAIN, options);
    let template = rig.template(Form::callable(Kind::Load)).unwrap();
    let (object, name): (_, Name) = (rig.object_with_x_at(1, 42), rig.heap().name(X));
    let receiver = rig.heap().receiver(object);
    let mut sites = Sites::new("f");
    for number in 0..SITES_PER_FUNCTION {
        sites.add(number * template.bytes().len(), &template, name, Position::default());
    }
    let code = [template.bytes().repeat(SITES_PER_FUNCTION), vec![0xC3]].concat();

    let round = || {
        let functions: Vec<_> =
            (0..1000).map(|_| rig.install(&code[..], sites.clone()).unwrap()).collect();
        let start = functions.iter().map(|it| it.address()).min().unwrap();
        let end = functions.iter().map(|it| it.address() + it.size()).max().unwrap();
        let overlaps = |range: &std::ops::Range<usize>| range.start < end && start < range.end;
        assert!(mappings().iter().filter(|it| overlaps(&it.range)).count() <= 2);
        for function in functions.iter().step_by(200) {
            // SAFETY: the code is loads in the callable form, and then `ret`.
            assert_eq!(unsafe { function.as_fn::<extern "C" fn(u64) -> u64>() }(receiver), 42);
        }
        // SAFETY: nothing is running.
        functions.into_iter().for_each(|function| unsafe { rig.free(&function) }.unwrap());
        (rig.runtime_stats().code_bytes(), end - start, allocations().live_bytes)
    };
    let (code_bytes, extent, heap) = round();
    assert!(code_bytes < 1024);
    for _ in 0..2 {
        let now = round();
        assert!(now.0 == code_bytes && now.1 <= extent + extent / 8, "{extent} became {now:?}");
        assert!(now.2 <= heap + heap / 100, "{heap} became {now:?}");
    }
}
