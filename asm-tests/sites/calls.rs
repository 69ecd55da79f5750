//! Call sites, and the other sites that choose a function. `Rig::call` checks each call: its target,
//! its callee, its return address, its stack, and every register that the site is to keep.

use fastrand::Rng;
use icpatch::Register::{RDI, RSI};
use icpatch::{Exclusive, Kind, Outcome, Reason, Room, Shared, State};
use test_support::dialect_vm::*;
use test_support::{Distance, Registers, TestMode};

const MEMORIES: [Option<Distance>; 3] = [None, Some(Distance::Near), Some(Distance::Far)];

fn walk_through_states<M: TestMode>(rig: &Rig<M>, site: Site) {
    let mut known = 0;
    for &(state, count) in states_of(site.kind) {
        assert_eq!(rig.choose_each(&site, count), count - known, "{site:?}");
        assert_eq!((rig.state(&site), rig.choose_each(&site, count)), (state, 0), "{site:?}");
        known = count;
    }
    rig.free_site(site);
    rig.invalidate_all().unwrap();
    rig.events().clear();
}

/// Functions are in the cache's memory, and in the VM's near and far.
fn scattered<M: TestMode>(dialect: Dialect) -> Rig<M> {
    let rig = Rig::with_methods(dialect);
    (0..).zip(MEMORIES).for_each(|(function, memory)| rig.recompile(function, memory));
    rig
}

#[test]
fn arguments_in_any_register_and_on_the_stack_arrive_in_every_state_and_after_a_miss() {
    fn check<M: TestMode>(rng: &mut Rng) {
        for dialect in DIALECTS {
            let rig = scattered::<M>(dialect.with_immediates(IMMEDIATES[rng.usize(..3)]));
            for kind in [CALLS, VALUES].concat() {
                for own_memory in MEMORIES {
                    let registers =
                        Registers { keeps_vectors: true, ..Registers::random(kind, rng) };
                    let [is_tail, has_callee] = [(); 2].map(|()| kind.is_call() && rng.bool());
                    let rooms: &[Room] = if rng.bool() { &[] } else { &[Room::Any] };
                    let style = Style { rooms, is_tail, has_callee };
                    let embedding = Embedding::Inline { registers, own_memory };
                    walk_through_states(&rig, rig.styled(embedding, kind, X, style));
                }
            }
        }
    }
    check::<Exclusive>(&mut Rng::with_seed(1));
    check::<Shared>(&mut Rng::with_seed(2));
}

#[test]
fn callable_stubs_and_own_slow_paths_hit_in_every_state() {
    fn check<M: TestMode>() {
        let rig = scattered::<M>(V8);
        let slow = |offers| MEMORIES.map(|own_memory| Embedding::SlowPath { offers, own_memory });
        for embedding in [&slow(false)[..], &slow(true), &[Embedding::Stub]].concat() {
            for kind in VALUES {
                walk_through_states(&rig, rig.site(embedding, kind, X));
            }
            for (kind, is_tail) in CALLS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
                let style = Style { is_tail, ..Style::CALLEE };
                walk_through_states(&rig, rig.styled(embedding, kind, X, style));
            }
        }
    }
    check::<Exclusive>();
    check::<Shared>();
}

#[test]
fn a_target_finds_the_stack_aligned_as_the_site_had_it() {
    let rig: Rig = scattered(V8);
    for (odd_stack, is_tail) in [(false, false), (true, false), (false, true), (true, true)] {
        let embedding = Embedding::inline(Registers { odd_stack, ..Registers::USUAL });
        let site = rig.styled(embedding, Kind::Call, X, Style { is_tail, ..Style::CALLEE });
        for choice in (0..CHOICES).flat_map(|it| [it, it]) {
            rig.run(&site, [rig.words(Kind::Call, choice)[0], 0, 0]);
            assert_eq!(rig.take_arrival().unwrap().rsp % 16, if odd_stack { 0 } else { 8 });
        }
    }
}

#[test]
fn an_inline_call_returns_to_the_end_of_its_site_and_any_other_to_one_more_address() {
    let rig: Rig = Rig::with_methods(V8);
    let site = rig.site(Embedding::INLINE, Kind::Call, X);
    let addresses = rig.return_addresses(site.id()).unwrap().unwrap();
    let listing = rig.site_listing(site.id()).unwrap();
    let length: usize = listing.lines().iter().map(|line| line.bytes().len()).sum();
    let function = site.function.as_ref().unwrap();
    assert_eq!(addresses[0], listing.address() + length);
    assert!((addresses[0] + 1..function.address() + function.size()).contains(&addresses[1]));

    let is_direct = |it| rig.call(&site, rig.words(Kind::Call, it), rig.chosen_function(&site, it));
    assert_eq!([0, 0, 1, 1, 0].map(is_direct), [false, true, false, false, true]);
    rig.choose_each(&site, CHOICES);
    assert_eq!(rig.return_addresses(site.id()).unwrap(), Some(addresses));
    for embedding in Embedding::EACH_WAY {
        let kind = if embedding.is_cell() { Kind::Call } else { Kind::Load };
        let site = rig.site(embedding, kind, X);
        rig.choose(&site, 0);
        assert_eq!(rig.return_addresses(site.id()).unwrap(), None);
    }
}

#[test]
fn a_far_target_is_inline_only_at_a_site_with_room_for_it() {
    let rig: Rig = Rig::with_methods(PLAIN);
    for kind in CALLS {
        for (rooms, outcome) in [
            (&[][..], Outcome::NotInlinable(Reason::FarTarget)),
            (&[Room::FarTarget], Outcome::Patched),
        ] {
            let site = rig.styled(Embedding::INLINE, kind, X, Style::room(rooms));
            rig.recompile(rig.chosen_function(&site, 0), Some(Distance::Far));
            assert_eq!([rig.choose_each(&site, 1), rig.choose_each(&site, 1)], [1, 0]);
            assert_eq!(rig.last_attempt().outcome, outcome, "{kind:?}");
        }
    }
}

#[test]
fn a_missing_method_and_a_receiver_with_no_map_go_to_the_host_each_time() {
    let rig: Rig = Rig::with_methods(V8);
    let bare = rig.object(&[]);
    let bare = rig.heap().receiver(bare);
    let own = Embedding::SlowPath { offers: false, own_memory: None };
    for embedding in [Embedding::INLINE, Embedding::Stub, own] {
        let site = rig.styled(embedding, Kind::Call, X, Style::CALLEE);
        for (_, count) in STATES {
            rig.choose_each(&site, count);
            for (receiver, lookups) in [(bare, 1), (bare, 1), (84, 0)] {
                let before = rig.host().slow_calls();
                rig.call(&site, [receiver, 0], MISSING);
                assert_eq!(rig.host().slow_calls(), [before[0] + lookups, before[1] + 1]);
            }
            assert_eq!(rig.choose_each(&site, count), 0);
        }
    }
}

#[test]
fn a_method_that_is_compiled_while_it_is_resolved_is_called_at_its_new_address() {
    let rig = Rig::with_policy(V8, icpatch::Policy::new()).give_methods();
    let site = rig.styled(Embedding::INLINE, Kind::Call, X, Style::CALLEE);
    let old = rig.heap().target(0);
    meddling(&|| rig.recompile(0, None), || rig.choose(&site, 0));
    assert_ne!(rig.heap().target(0), old);
    assert_eq!(rig.state(&site), State::Premonomorphic);
}

#[test]
fn the_callee_can_take_the_place_of_the_receiver_or_of_either_word() {
    let rig: Rig = scattered(MASKED);
    for (kind, data) in [(Kind::Call, RDI), (Kind::WordCall, RDI), (Kind::PairCall, RSI)] {
        let embedding = Embedding::inline(Registers { data, ..Registers::USUAL });
        walk_through_states(&rig, rig.styled(embedding, kind, X, Style::CALLEE));
    }
}

#[test]
fn cases_that_differ_only_in_their_name_or_the_order_of_their_words_are_kept_apart() {
    let rig: Rig = Rig::with_methods(PLAIN);
    for kind in [Kind::WordLoad, Kind::WordCall, Kind::PairLoad, Kind::PairCall] {
        let sites = [X, Y].map(|name| rig.site(Embedding::INLINE, kind, name));
        for count in [1, 2, TOKENS] {
            let pairs = (0..count * count).map(|at| [at / count, at % count]);
            let run = |site: &Site, pair: [TokenId; 2]| {
                let words = pair.map(|token| rig.heap().token(token));
                let function = rig.heap().function(kind, words, site.name);
                if kind.is_call() {
                    rig.call(site, words, function);
                } else {
                    let word = rig.heap().word(Value::Function(function));
                    assert_eq!(rig.run(site, [words[0], words[1], 0]), word);
                }
            };
            let run_all =
                || pairs.clone().for_each(|it| sites.iter().for_each(|site| run(site, it)));
            assert_eq!([rig.misses(run_all) > 0, rig.misses(run_all) > 0], [true, false]);
        }
        assert_eq!(rig.state(&sites[1]), State::Megamorphic);
    }
}

#[test]
fn a_global_has_no_receiver_for_its_getter_and_sees_each_store_to_its_variable() {
    let rig: Rig = Rig::with_methods(V8);
    let scope = rig.heap().stand_ins[0];
    let holder = rig.heap().contents(scope).prototype.unwrap();
    for embedding in [Embedding::INLINE, Embedding::Stub] {
        let [load, address] =
            [Kind::Global, Kind::GlobalAddress].map(|kind| rig.site(embedding, kind, X));
        rig.edit(holder, |contents| contents.define(X, Property::Accessor(1)));
        // The host checks that its receiver is 0.
        (0..2).for_each(|_| assert_eq!(rig.run(&load, [5; 3]), getter_result(1, scope)));

        rig.edit(holder, |contents| contents.define(X, Property::Data(7)));
        let store_and_load = |value| {
            // SAFETY: that is the address of a field.
            unsafe { (rig.run(&address, [5; 3]) as *mut u64).write(value) };
            assert_eq!(rig.run(&load, [5; 3]), value);
        };
        assert_eq!([8, 9].map(|value| rig.misses(|| store_and_load(value))), [2, 0]);
    }
}
