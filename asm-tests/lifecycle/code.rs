//! What only sites in machine code go through.

use icpatch::{EventKind, Form, Kind, Map, Name, Position, Sites};
use test_support::dialect_vm::*;
use test_support::{allocations, eager, mappings};

#[test]
fn an_inline_case_whose_map_moves_is_rewritten_and_logged_and_never_misses() {
    let rig = Rig::new(BRIMSTONE);
    let (site, subject) =
        (rig.site(Embedding::INLINE, Kind::Load, X), rig.subject(Sort::InObject, 1));
    rig.warm(&site, &[subject]);
    let old: Map = rig.heap().map(subject.object);
    rig.take_events();
    rig.collect(&Collection::moving_everything());
    assert_ne!(rig.heap().map(subject.object), old);
    assert!(matches!(rig.take_events()[..], [EventKind::Rewrite { failure: None, .. }]));
    rig.assert_hits(&site, &[subject]);
}

#[test]
fn a_freed_function_and_its_stub_become_traps() {
    let rig = Rig::new(V8);
    let site = rig.site(Embedding::Stub, Kind::Load, X);
    rig.warm(&site, &rig.subjects(Sort::Method, 2));
    let (function, stub) =
        (site.function.clone().unwrap(), rig.stub_listing(site.id()).unwrap().unwrap());
    rig.free_site(site);
    let stub_size: usize = stub.lines().iter().map(|line| line.bytes().len()).sum();
    for (address, size) in [(function.address(), function.size()), (stub.address(), stub_size)] {
        // SAFETY: freed code stays mapped.
        let bytes = unsafe { std::slice::from_raw_parts(address as *const u8, size) };
        assert!(bytes.iter().all(|&byte| byte == 0xCC));
    }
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
