//! A cell's hit is Rust code that follows pointers. Here the cache is driven between every two of
//! its instructions, so whatever record it is reading has been replaced by the time it goes on.

use std::sync::Arc;

use icpatch::{Cache, Kind, Options, Shared, State, Validity};
use test_support::atomic_vm::{AFTER_LOOKUP, BOUND, FIELD, INHERITED, METHOD, ROVING, SEND};
use test_support::atomic_vm::{Site, Style, Vm};
use test_support::trap::{Registers, single_step};
use test_support::{eager, never_reuse_memory};

use crate::{Protocol, end_grace_period, goes_wrong, open};

const LOCK_PREFIX: u8 = 0xF0;

fn hit_while_replaced(style: Style, protocol: Protocol, kind: Kind, key: u64, state: State) {
    never_reuse_memory();
    let vm = Vm::with_owners(style, 2, || ());
    let cache = open(vm.clone(), Options::new().policy(eager().max_cases(2)));
    let (thread, _protocol) = (cache.register_thread(), protocol.impose(&cache));
    let site = Site::cell(kind, key);
    let shapes: usize = match state {
        State::Monomorphic => 1,
        State::Polymorphic => 2,
        _ => 3,
    };
    let learn = || (0..shapes).rev().for_each(|shape| site.check(&cache, shape, key));
    learn();
    let id = site.current_id(&cache).unwrap();
    assert_eq!(cache.feedback(id).unwrap().state, state);

    let (mut pauses, mut took_a_lock): (usize, bool) = (0, false);
    let between = |registers: &mut Registers| {
        took_a_lock |= registers.is_at(&[LOCK_PREFIX]);
        if !took_a_lock {
            pauses += 1;
            assert!(pauses < 20_000, "the hit runs away");
            protocol.change(|| {
                vm.change(0, || cache.invalidate(Validity(0)).unwrap());
                cache.invalidate_map(vm.map(0)).unwrap();
                // SAFETY: it is the true case.
                unsafe {
                    cache.offer(cache.ticket(), id, vm.map(0), key, &vm.case(0, key).for_any_site())
                }
                .unwrap();
            });
        }
        !took_a_lock
    };
    site.check_within(&cache, vm.object(1, 0), key, |run| single_step(between, run));
    assert!(!took_a_lock, "a hit takes no lock, and does no atomic write");
    protocol.change(|| assert!(pauses > 5 && cache.reclaim() >= pauses, "a record was freed"));
    thread.safepoint();
    assert_eq!(cache.reclaim(), 0);
}

#[test]
fn a_cell_is_right_wherever_its_hit_is_paused() {
    for state in [State::Monomorphic, State::Polymorphic, State::Megamorphic] {
        for (kind, key) in [(Kind::Load, ROVING), (Kind::KeyedLoad, METHOD), (Kind::Store, FIELD)] {
            hit_while_replaced(Style::Narrow, Protocol::Sound, kind, key, state);
            hit_while_replaced(Style::Wide, Protocol::Sound, kind, key, state);
            hit_while_replaced(Style::Wide, Protocol::Bystander, kind, key, state);
        }
    }
}

/// Pauses a hit on an inline cell's first case at one instruction after another, and meanwhile
/// has the cell drop that case and learn another shape's.
fn hit_while_the_first_case_changes(protocol: Protocol, kind: Kind, key: u64) {
    let vm = Vm::new(Style::Wide);
    let cache = open(vm.clone(), Options::new().policy(eager()));
    let (thread, _protocol) = (cache.register_thread(), protocol.impose(&cache));
    vm.methods.install(&cache);
    let site = Site::cell(kind, key);
    site.check(&cache, 0, key);
    let id = site.current_id(&cache).unwrap();
    let change = || {
        let (map, [_, second]) = (vm.map(2), vm.operands(kind, vm.object(0, 2), key));
        cache.clear(id).unwrap();
        // SAFETY: it is the true case.
        unsafe { cache.offer(cache.ticket(), id, map, second, &vm.case(2, key).for_any_site()) }
            .unwrap();
    };
    let hit = |pause: usize| {
        cache.clear(id).unwrap();
        end_grace_period(&cache, &thread);
        site.check(&cache, 0, key);
        assert!(cache.feedback(id).unwrap().cases[0].inline);
        let mut steps: usize = 0;
        let between = |registers: &mut Registers| {
            assert!(!registers.is_at(&[LOCK_PREFIX]), "a hit does no atomic write");
            steps += 1;
            (steps == pause).then(|| protocol.change(change)).is_none()
        };
        site.check_within(&cache, vm.object(0, 0), key, |run| single_step(between, run));
        steps
    };
    // Unoptimised, a hit is long, and its loads are far apart.
    let length: usize = hit(usize::MAX);
    (1..length).step_by(length.div_ceil(100)).for_each(|pause| assert_eq!(hit(pause), pause));
}

#[test]
fn an_inline_cell_never_gives_one_cases_operands_to_anothers_guard() {
    for (kind, key) in
        [(Kind::Load, FIELD), (Kind::Store, FIELD), (Kind::Call, BOUND), (Kind::PairLoad, METHOD)]
    {
        hit_while_the_first_case_changes(Protocol::Sound, kind, key);
    }
    hit_while_the_first_case_changes(Protocol::Bystander, Kind::Load, METHOD);
}

#[test]
fn a_paused_inline_cell_catches_the_unsound_protocol() {
    goes_wrong(|| hit_while_the_first_case_changes(Protocol::Unsound, Kind::Load, FIELD));
}

#[test]
fn a_case_that_another_thread_invalidates_during_its_lookup_is_not_published() {
    for shapes in [0, 1, 5] {
        let cache = Arc::new(open(Vm::new(Style::Narrow), Options::new().policy(eager())));
        let _thread = cache.register_thread();
        let code = Site::code(&cache, Kind::Load, ROVING).unwrap();
        for site in [code, Site::cell(Kind::Load, ROVING)] {
            cache.invalidate_all().unwrap();
            (1..=shapes).for_each(|shape| site.check(&cache, shape, ROVING));
            let other = Arc::clone(&cache);
            let change = move || other.host().change(0, || other.invalidate(Validity(0)).unwrap());
            AFTER_LOOKUP.set(Some(Box::new(|| std::thread::spawn(change).join().unwrap())));
            (0..3).for_each(|_| site.check(&cache, 0, ROVING));
            assert!(AFTER_LOOKUP.take().is_none());
        }
    }
}

#[test]
fn a_target_that_another_thread_replaces_or_frees_during_its_lookup_is_not_published() {
    let changes: [fn(&Cache<Vm, Shared>); 2] = [
        |cache| cache.host().methods.recompile(cache, 0).unwrap(),
        |cache| cache.host().methods.install(cache),
    ];
    for change in changes {
        let cache = Arc::new(open(Vm::new(Style::Narrow), Options::new().policy(eager())));
        let (_thread, other) = (cache.register_thread(), Arc::clone(&cache));
        cache.host().methods.install(&cache);
        let site = Site::code(&cache, Kind::Call, SEND).unwrap();
        let change = move || std::thread::spawn(move || change(&other)).join().unwrap();
        AFTER_LOOKUP.set(Some(Box::new(change)));
        site.check(&cache, 0, SEND);
        assert_eq!(cache.feedback(site.id()).unwrap().cases, []);
    }
}

#[test]
fn a_thread_that_has_stepped_out_holds_nothing_up() {
    let cache = open(Vm::new(Style::Narrow), Options::new().policy(eager()));
    let (thread, site) = (cache.register_thread(), Site::cell(Kind::Load, FIELD));
    let replace_row = || (0..3).for_each(|shape| site.check(&cache, shape, FIELD));
    replace_row();
    assert_ne!(cache.reclaim(), 0);
    thread.blocking(|| {
        // Neither of these brings it back in.
        thread.blocking(|| ());
        thread.safepoint();
        cache.clear(site.current_id(&cache).unwrap()).unwrap();
        assert_eq!(cache.reclaim(), 0);
    });
    replace_row();
    assert_ne!(cache.reclaim(), 0);
    drop(thread);
    assert_eq!(cache.reclaim(), 0);
}

#[test]
fn what_a_bystander_frees_waits_for_the_thread_that_has_stopped_the_world() {
    let cache = open(Vm::new(Style::Narrow), Options::new().policy(eager()));
    let (thread, _stopped) = (cache.register_thread(), Protocol::Bystander.impose(&cache));
    let code = || Site::code(&cache, Kind::Load, FIELD).unwrap();
    let site = code();
    // SAFETY: this thread leaves the site for good before its safepoint.
    Protocol::Bystander.change(|| unsafe { site.free(&cache) }.unwrap());
    (0..3).for_each(|shape| site.check(&cache, shape, FIELD));
    assert_ne!(cache.reclaim(), 0);
    thread.safepoint();
    assert_eq!(cache.reclaim(), 0);

    for site in [code(), Site::cell(Kind::Load, FIELD)] {
        site.check(&cache, 0, FIELD);
        // SAFETY: nothing runs it.
        unsafe { site.free(&cache) }.unwrap();
        assert_eq!(cache.reclaim(), 0, "what it frees itself goes at once");
    }
}

#[test]
fn a_case_that_a_bystander_offers_during_a_collection_is_stale() {
    let cache = open(Vm::new(Style::Narrow), Options::new().policy(eager()));
    let (vm, site) = (cache.host(), Site::cell(Kind::Load, INHERITED));
    // Its first run gives the cell a site.
    let thread = cache.register_thread();
    site.check(&cache, 0, INHERITED);
    drop(thread);
    let id = site.current_id(&cache).unwrap();
    cache.clear(id).unwrap();
    let (ticket, map, case) = (cache.ticket(), vm.map(0), vm.case(0, INHERITED));
    let (stopped, verdict) = (Protocol::Bystander.impose(&cache).unwrap(), vm.collect());
    let visitor = |reference| {
        // SAFETY: the case was true when the ticket was taken.
        Protocol::Bystander.change(|| _ = unsafe { cache.offer(ticket, id, map, 0, &case) });
        verdict(reference)
    };
    // SAFETY: the heap says where each thing has moved.
    unsafe { stopped.visit(visitor) }.unwrap();
    assert_eq!(cache.feedback(id).unwrap().cases, []);
}

#[test]
fn a_paused_hit_catches_the_unsound_protocol() {
    goes_wrong(|| {
        hit_while_replaced(
            Style::Wide,
            Protocol::Unsound,
            Kind::KeyedLoad,
            METHOD,
            State::Monomorphic,
        )
    });
}
