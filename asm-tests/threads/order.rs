//! The order of the cache's stores to code and of its barriers, seen by single-stepping the cache
//! and comparing all of its code after each instruction.

use std::ops::Range;

use icpatch::{Cache, Kind, Options, Shared, Thread};
use test_support::atomic_vm::{FIELD, Site, Style, Vm};
use test_support::eager;
use test_support::trap::{Registers, single_step};

use crate::{Protocol, open};

const CODE_LIMIT: usize = 4096;
const SYSCALL: [u8; 2] = [0x0F, 0x05];

/// Names what `operation` does: each store to a field of `site`, each run of stores elsewhere, and
/// each barrier.
fn observe(cache: &Cache<Vm, Shared>, site: &Site, operation: impl FnOnce()) -> String {
    let listing = cache.site_listing(site.id).unwrap();
    let fields = listing.lines().iter().filter_map(|line| {
        let (field, start) = (line.patchable()?, listing.address() + line.offset());
        Some(start + field.start..start + field.end)
    });
    let fields: Vec<(Range<usize>, &str)> = fields.zip(["map", "jump", "offset"]).collect();
    assert_eq!(fields.len(), 3);
    for (field, name) in &fields {
        assert_eq!(field.start / 8, (field.end - 1) / 8, "rule 6: the {name} spans two words");
    }

    let start: usize = site.address / CODE_LIMIT * CODE_LIMIT;
    // SAFETY: the cache's code is this one page, and only this thread writes to it.
    let read = || unsafe { &*std::hint::black_box(start as *const [u8; CODE_LIMIT]) };
    let mut before: [u8; CODE_LIMIT] = *read();
    // The operation may be inside the allocator, so this must not grow.
    let mut seen: Vec<&str> = Vec::with_capacity(100);
    let between = |registers: &mut Registers| {
        let now: &[u8; CODE_LIMIT] = read();
        if *now != before {
            let at: usize = (0..CODE_LIMIT).find(|&at| now[at] != before[at]).unwrap_or(0);
            match fields.iter().find(|(field, _)| field.contains(&(start + at))) {
                Some((_, name)) => seen.push(name),
                None => {
                    let name: &str = if now[at] == 0xCC { "traps" } else { "stub" };
                    seen.extend((seen.last() != Some(&name)).then_some(name));
                }
            }
            before = *now;
        }
        let command = libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE;
        if registers.get(libc::REG_RAX) == libc::SYS_membarrier as u64
            && registers.get(libc::REG_RDI) as i32 == command
            && registers.is_at(&SYSCALL)
        {
            seen.push("barrier");
        }
        true
    };
    single_step(between, operation);
    seen.join(" ")
}

fn open_site(style: Style) -> (Cache<Vm, Shared>, Site) {
    let cache = open(Vm::new(style), Options::new().policy(eager()).code_limit(CODE_LIMIT));
    let site = Site::code(&cache, Kind::Load, FIELD).unwrap();
    (cache, site)
}

fn end_grace_period(cache: &Cache<Vm, Shared>, thread: &Thread) {
    thread.safepoint();
    assert_eq!(cache.reclaim(), 0);
}

#[test]
fn an_inline_case_comes_and_goes_by_rules_1_2_3_and_6() {
    for style in [Style::Narrow, Style::Wide] {
        let (cache, site) = open_site(style);
        let (thread, vm) = (cache.register_thread(), cache.host());
        let observe = |operation: &dyn Fn()| observe(&cache, &site, operation);
        assert_eq!(observe(&|| site.check(&cache, 0, FIELD)), "offset barrier map barrier");
        assert_eq!(observe(&|| cache.invalidate_map(vm.map(0)).unwrap()), "map barrier");
        site.check(&cache, 1, FIELD);
        assert!(!cache.feedback(site.id).unwrap().cases[0].inline);
        assert_eq!(observe(&|| _ = cache.reclaim()), "");
        assert_eq!(observe(&|| end_grace_period(&cache, &thread)), "offset barrier map barrier");
    }
}

#[test]
fn a_stub_comes_and_goes_by_rules_2_4_and_5() {
    let (cache, site) = open_site(Style::Narrow);
    let (thread, vm) = (cache.register_thread(), cache.host());
    let observe = |operation: &dyn Fn()| observe(&cache, &site, operation);
    site.check(&cache, 0, FIELD);
    assert_eq!(observe(&|| site.check(&cache, 1, FIELD)), "stub barrier jump barrier");
    assert_eq!(observe(&|| cache.invalidate_map(vm.map(1)).unwrap()), "jump barrier");
    assert_eq!(observe(&|| _ = cache.reclaim()), "");
    assert_eq!(observe(&|| end_grace_period(&cache, &thread)), "traps");
}

#[test]
fn a_freed_function_becomes_traps_only_after_a_safepoint() {
    let (cache, site) = open_site(Style::Narrow);
    let (thread, size) = (cache.register_thread(), site.function.as_ref().unwrap().size());
    // SAFETY: the cache's memory stays mapped, and nothing is writing to it.
    let code = || unsafe { std::slice::from_raw_parts(site.address as *const u8, size) }.to_vec();
    site.check(&cache, 0, FIELD);
    // SAFETY: this thread leaves the function before its next safepoint.
    unsafe { site.free(&cache) }.unwrap();
    // No invalidation reaches it now, so it must not hit.
    let vm: &Vm = cache.host();
    (0..3).for_each(|shape| site.check(&cache, shape, FIELD));
    assert!(!code().windows(4).any(|bytes| bytes == (vm.map(0).0 as u32).to_le_bytes()));
    end_grace_period(&cache, &thread);
    assert_eq!(code(), vec![0xCC; size]);
}

#[test]
fn the_unsound_protocol_shows_in_the_order() {
    let (cache, site) = open_site(Style::Narrow);
    let (_thread, _protocol) = (cache.register_thread(), Protocol::Unsound.impose(&cache));
    assert_eq!(observe(&cache, &site, || site.check(&cache, 0, FIELD)), "offset map barrier");
    site.check(&cache, 1, FIELD);
    assert_eq!(observe(&cache, &site, || cache.clear(site.id).unwrap()), "map jump barrier traps");
}
