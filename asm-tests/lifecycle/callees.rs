//! Callees that are recompiled, and the words of sites that choose a function.

use std::collections::HashSet;

use icpatch::{Age, Exclusive, Kind, Options, Policy, Reference, Shared, State, Target, Verdict};
use test_support::dialect_vm::*;
use test_support::{Distance, TestMode};

pub const FAR: Option<Distance> = Some(Distance::Far);

/// Calls `check` with a site of each of `kinds` in each state, and how many choices it has learnt.
pub fn in_every_state<M: TestMode>(rig: &Rig<M>, kinds: &[Kind], check: impl Fn(&Site, usize)) {
    for &kind in kinds {
        let call = Style { has_callee: kind.is_call(), ..Style::default() };
        for (embedding, style) in [
            #[cfg(native)]
            (Embedding::INLINE, call),
            #[cfg(native)]
            (Embedding::Stub, Style { rooms: &[icpatch::Room::Any], ..call }),
            #[cfg(native)]
            (Embedding::attached(Distance::Far), Style { rooms: &[icpatch::Room::Any], ..call }),
            (Embedding::INLINE_CELL, call),
        ] {
            for &(state, count) in states_of(kind) {
                let site = rig.styled(embedding, kind, X, style);
                (0..3).for_each(|_| _ = rig.choose_each(&site, count));
                assert_eq!((rig.state(&site), rig.choose_each(&site, count)), (state, 0));
                check(&site, count);
                rig.verify();
                rig.free_site(site);
                rig.invalidate_all().unwrap();
            }
        }
    }
}

pub fn is_inline<M: TestMode>(rig: &Rig<M>, site: &Site) -> bool {
    rig.feedback(site.id()).unwrap().cases.first().is_some_and(|case| case.inline)
}

/// Whether the site can hold the first choice inline.
fn has_room<M: TestMode>(rig: &Rig<M>, site: &Site) -> bool {
    let is_none = word_count(site.kind) > 0 && rig.words(site.kind, 0)[0] == rig.dialect.no_map;
    !site.embedding.is_cell() || !is_none && site.kind != Kind::PairCall
}

#[test]
fn retargeting_from_near_to_far_and_back_causes_no_miss_and_no_setback() {
    fn check<M: TestMode>() {
        // A second setback would make a site wait.
        let policy = Policy::new().back_off_after(1).table_bits(10);
        let rig = Rig::<M>::listening(V8, Options::new().policy(policy)).give_methods();
        in_every_state(&rig, &CALLS, |site, count| {
            let state = rig.state(site);
            for memory in [None, None, FAR, FAR, Some(Distance::Near)] {
                (0..FUNCTIONS).for_each(|function| rig.recompile(function, memory));
                let lookups = rig.host().slow_calls();
                assert_eq!(rig.choose_each(site, count), 0, "{site:?} {state:?} {memory:?}");
                rig.end_grace_period();
                assert_eq!((rig.choose_each(site, count), rig.state(site)), (0, state));
                assert_eq!(rig.host().slow_calls(), lookups);
            }
            assert!(count > 1 || is_inline(&rig, site) == has_room(&rig, site), "{site:?}");
            if count == 4 {
                rig.choose(site, count);
                assert_eq!(rig.state(site), State::Megamorphic, "it waits to learn");
            }
        });
    }
    check::<Exclusive>();
    check::<Shared>();
}

#[test]
fn invalidating_either_word_drops_a_case() {
    let rig: Rig = Rig::with_methods(PLAIN);
    let kinds = [Kind::WordLoad, Kind::WordCall, Kind::PairLoad, Kind::PairCall];
    in_every_state(&rig, &kinds, |site, count| {
        // A pair's first token is that of all its cases, and the last token is that of none.
        let first = if word_count(site.kind) == 2 { count } else { 0 };
        let own = usize::from(count > 1 || word_count(site.kind) == 1);
        for (token, dropped) in [(0, own), (CHOICES, first), (TOKENS - 1, 0)] {
            let [lookups, _] = rig.host().slow_calls();
            rig.change(|heap| heap.redefine_token(token));
            rig.choose_each(site, count);
            assert_eq!(rig.host().slow_calls()[0] - lookups, dropped as u64, "{site:?} {token}");
        }
    });
}

#[test]
fn inline_words_callees_and_targets_follow_a_collector_with_no_miss() {
    fn check<M: TestMode>(rig: Rig<M>) {
        in_every_state(&rig, &[CALLS, VALUES].concat(), |site, count| {
            for is_minor in [false, true] {
                let [was_inline, had_room] = [is_inline(&rig, site), has_room(&rig, site)];
                let needs_row = count > 1 && site.embedding.is_cell();
                let has_stub = count > 1 && !site.embedding.is_cell();
                let shown =
                    rig.collect(&Collection { is_minor, ..Collection::moving_everything() });
                assert!(shown.iter().any(|it| matches!(it.1, Verdict::Move(_))));
                assert_eq!(was_inline, count < CHOICES && had_room && !needs_row, "{site:?}");
                assert!(!was_inline || rig.choose_each(site, 1) == 0, "{site:?} {count}");
                // A stub is built again at one miss, which does not reach the host.
                let lookups = rig.host().slow_calls();
                assert!(rig.choose_each(site, count) <= usize::from(has_stub), "{site:?}");
                assert_eq!((rig.choose_each(site, count), rig.host().slow_calls()), (0, lookups));
            }
        });
    }
    for dialect in [PLAIN, BOA] {
        check::<Exclusive>(Rig::with_methods(dialect));
        check::<Shared>(Rig::with_methods(dialect));
    }
}

#[test]
fn a_minor_collection_sees_the_new_target_of_an_old_case() {
    let rig: Rig = Rig::with_methods(V8);
    let minor = || {
        let mut shown = Vec::new();
        let visitor = |reference| {
            shown.push(reference);
            (Verdict::Keep, Age::Old)
        };
        // SAFETY: nothing moves.
        unsafe { rig.visit_young(visitor) }.unwrap();
        shown
    };
    in_every_state(&rig, &CALLS, |site, _| {
        assert!(!minor().is_empty() && minor().is_empty());
        let function = rig.chosen_function(site, 0);
        rig.recompile(function, None);
        let target = Reference::Target(rig.heap().target(function).address());
        assert!(minor().contains(&target) && minor().is_empty(), "{site:?}");
    });
}

#[test]
fn the_host_hears_of_each_word_callee_and_target_that_a_case_holds() {
    let rig: Rig = Rig::with_methods(V8);
    rig.compile_functions().unwrap();
    let kinds = [CALLS, VALUES].concat().into_iter().filter(|&it| it != Kind::GlobalAddress);
    let ways = Embedding::EACH_WAY.into_iter();
    for (kind, embedding) in kinds.flat_map(|kind| ways.clone().map(move |it| (kind, it))) {
        *rig.host().held.lock().unwrap() = Some(Vec::new());
        let site = rig.site(embedding, kind, X);
        rig.choose(&site, 1);
        let (words, function) = (rig.words(kind, 1), rig.chosen_function(&site, 1));
        let heap = rig.heap();
        let target: Target = heap.target(function);
        let mut expected =
            HashSet::from([Reference::Name(heap.name(X)), Reference::Constant(target.callee())]);
        expected.extend(words[..word_count(kind)].iter().map(|&word| Reference::Word(word)));
        expected.extend(kind.is_call().then_some(Reference::Target(target.address())));
        expected
            .extend((kind == Kind::Call).then(|| Reference::Map(heap.map(rig.chosen_object(1)))));
        drop(heap);

        let held = rig.host().held.lock().unwrap().take().unwrap();
        assert!(held.iter().all(|it| it.0 == site.id()));
        assert_eq!(held.into_iter().map(|it| it.1).collect::<HashSet<_>>(), expected);
        let shown = rig.collect(&Collection::default());
        assert_eq!(shown.into_iter().map(|it| it.0).collect::<HashSet<_>>(), expected);
        rig.free_site(site);
    }
}
