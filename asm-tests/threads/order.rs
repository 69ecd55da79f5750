//! The order of the cache's stores to code and of its barriers, seen by single-stepping the cache
//! and comparing all of its code after each instruction.

use std::ops::Range;

use icpatch::{Cache, Form, Kind, Options, Room, Shared, Validity};
use test_support::atomic_vm::{FIELD, METHOD, SEND, Site, Style, VARIED, Vm, form};
use test_support::eager;
use test_support::trap::{Registers, single_step};

use crate::fields::{GATE, fields, is_in_one_word};
use crate::{Protocol, end_grace_period, open};

const CODE_LIMIT: usize = 4096;
const SYSCALL: [u8; 2] = [0x0F, 0x05];

/// Names what `operation` does: each store to a field, the gate or the entry of `site`, each run of
/// stores elsewhere, and each barrier.
fn observe(cache: &Cache<Vm, Shared>, site: &Site, operation: impl FnOnce()) -> String {
    let (fields, listing) = (fields(cache, site), cache.site_listing(site.id()).unwrap());
    let size: usize = listing.lines().iter().map(|line| line.bytes().len()).sum();
    let (first, end) = (listing.address(), site.address + site.function.as_ref().unwrap().size());
    let is_closed = listing.lines()[0].text().starts_with("jmp");
    let name = |stored: Range<usize>, is_trap: bool| {
        let holds = |it: &Range<usize>| it.start <= stored.start && stored.end <= it.end;
        match fields.iter().find(|(field, _)| holds(field)) {
            Some(&(_, name)) => name,
            None if holds(&(first..first + GATE)) => "gate",
            None if is_closed && holds(&(first + GATE..first + size)) => "body",
            None if holds(&(first..first + size)) => "whole",
            None if holds(&(first + size..end)) => "entry",
            None => ["stub", "traps"][usize::from(is_trap)],
        }
    };

    let start: usize = site.address / CODE_LIMIT * CODE_LIMIT;
    // SAFETY: the cache's code is this one page, and only this thread writes to it.
    let read = || unsafe { &*std::hint::black_box(start as *const [u8; CODE_LIMIT]) };
    let mut before: [u8; CODE_LIMIT] = *read();
    // The operation may be inside the allocator, so this must not grow.
    let mut seen: Vec<&str> = Vec::with_capacity(100);
    let between = |registers: &mut Registers| {
        let now: &[u8; CODE_LIMIT] = read();
        if *now != before {
            let mut changed = (0..CODE_LIMIT).filter(|&at| now[at] != before[at]);
            let low = changed.next().unwrap_or(0);
            let high = changed.next_back().unwrap_or(low);
            let name = name(start + low..start + high + 1, now[low] == 0xCC);
            let is_run = matches!(name, "body" | "whole" | "stub" | "traps");
            seen.extend((!is_run || seen.last() != Some(&name)).then_some(name));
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
    open_with(style, Form::callable(Kind::Load), Kind::Load, FIELD)
}

fn open_with(style: Style, form: Form, kind: Kind, key: u64) -> (Cache<Vm, Shared>, Site) {
    let cache = open(Vm::new(style), Options::new().policy(eager()).code_limit(CODE_LIMIT));
    let site = Site::with_form(&cache, form, kind, key).unwrap();
    kind.is_call().then(|| cache.host().methods.install(&cache));
    (cache, site)
}

#[test]
fn an_inline_case_comes_and_goes_by_rules_1_2_3_and_6() {
    for style in [Style::Narrow, Style::Wide] {
        let (cache, site) = open_site(style);
        let (thread, vm) = (cache.register_thread(), cache.host());
        assert!(fields(&cache, &site).iter().all(|(field, _)| is_in_one_word(field)), "rule 6");
        let observe = |operation: &dyn Fn()| observe(&cache, &site, operation);
        assert_eq!(observe(&|| site.check(&cache, 0, FIELD)), "offset barrier word barrier");
        assert_eq!(observe(&|| cache.invalidate_map(vm.map(0)).unwrap()), "word barrier");
        site.check(&cache, 1, FIELD);
        assert!(!cache.feedback(site.id()).unwrap().cases[0].inline);
        assert_eq!(observe(&|| _ = cache.reclaim()), "");
        assert_eq!(
            observe(&|| end_grace_period(&cache, &thread)),
            "offset barrier word jump barrier traps"
        );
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
fn a_body_comes_and_goes_behind_its_gate() {
    let roomy = form(Kind::Load, VARIED).room_for(Room::Any);
    let (cache, site) = open_with(Style::Wide, roomy, Kind::Load, VARIED);
    let (thread, vm) = (cache.register_thread(), cache.host());
    let observe = |operation: &dyn Fn()| observe(&cache, &site, operation);
    assert_eq!(observe(&|| site.check(&cache, 0, VARIED)), "body barrier gate barrier");
    assert_eq!(observe(&|| cache.invalidate_map(vm.map(0)).unwrap()), "gate barrier");
    site.check(&cache, 2, VARIED);
    assert!(!cache.feedback(site.id()).unwrap().cases[0].inline);
    assert_eq!(observe(&|| end_grace_period(&cache, &thread)), "body barrier gate barrier traps");
}

#[test]
fn a_call_is_retargeted_by_one_store_or_else_moves_to_a_stub() {
    let (cache, site) = open_with(Style::Narrow, form(Kind::Call, SEND), Kind::Call, SEND);
    let (_thread, methods) = (cache.register_thread(), &cache.host().methods);
    let observe = |operation: &dyn Fn()| observe(&cache, &site, operation);
    site.check(&cache, 0, SEND);
    assert_eq!(observe(&|| methods.recompile(&cache, 0).unwrap()), "target barrier");
    // The next target is far.
    assert_eq!(
        observe(&|| methods.recompile(&cache, 0).unwrap()),
        "stub barrier gate entry barrier"
    );
}

#[test]
fn an_invalidation_point_is_armed_and_fired_by_one_store_each() {
    let kind = Kind::InvalidationPoint;
    let (cache, site) = open_with(Style::Narrow, form(kind, METHOD), kind, METHOD);
    let _thread = cache.register_thread();
    let observe = |operation: &dyn Fn()| observe(&cache, &site, operation);
    assert_eq!(observe(&|| site.arm(&cache, || ()).unwrap()), "body barrier gate barrier");
    assert_eq!(observe(&|| cache.invalidate(Validity(0)).unwrap()), "gate barrier");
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
    assert_eq!(observe(&cache, &site, || site.check(&cache, 0, FIELD)), "offset word barrier");
    site.check(&cache, 1, FIELD);
    assert_eq!(
        observe(&cache, &site, || cache.clear(site.id()).unwrap()),
        "word jump barrier traps"
    );
}

#[test]
fn the_unsound_protocol_opens_a_gate_with_no_barrier_before() {
    let kind = Kind::InvalidationPoint;
    let (cache, site) = open_with(Style::Narrow, form(kind, METHOD), kind, METHOD);
    let (_thread, _protocol) = (cache.register_thread(), Protocol::Unsound.impose(&cache));
    assert_eq!(observe(&cache, &site, || site.arm(&cache, || ()).unwrap()), "body gate barrier");
}
