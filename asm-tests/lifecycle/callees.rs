//! Callees that are recompiled or freed, and the words of sites that choose a function.

use std::collections::HashSet;

use icpatch::{Age, Error, Exclusive, Kind, Map, Options, Policy, Reason, Reference, Room};
use icpatch::{Shared, Sites, State, Target, Validity, Verdict};
use test_support::dialect_vm::*;
use test_support::{Distance, TestMode, eager};

use crate::cost::instructions;

const REFUSAL: Reason = Reason::Refused { call: "Writer::open", errno: libc::EACCES };
const FAR: Option<Distance> = Some(Distance::Far);

/// Calls `check` with a site of each of `kinds` in each state, and how many choices it has learnt.
fn in_every_state<M: TestMode>(rig: &Rig<M>, kinds: &[Kind], check: impl Fn(&Site, usize)) {
    for &kind in kinds {
        let call = Style { has_callee: kind.is_call(), ..Style::default() };
        for (embedding, style) in [
            (Embedding::INLINE, call),
            (Embedding::Stub, Style { rooms: &[Room::Any], ..call }),
            (Embedding::attached(Distance::Far), Style { rooms: &[Room::Any], ..call }),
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

fn is_inline<M: TestMode>(rig: &Rig<M>, site: &Site) -> bool {
    rig.feedback(site.id()).unwrap().cases.first().is_some_and(|case| case.inline)
}

#[test]
fn retargeting_from_near_to_far_and_back_causes_no_miss_and_no_strike() {
    fn check<M: TestMode>() {
        // One strike would make a site wait, and two would make it give up.
        let policy = Policy::new().back_off_after(1).give_up_after(Some(2)).table_bits(10);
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
            assert!(count > 1 || is_inline(&rig, site), "{site:?}");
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
fn retargeting_with_no_space_for_a_stub_still_leaves_no_call_of_the_old_code() {
    fn check<M: TestMode>() {
        let options = Options::new().policy(eager()).code_limit(32 << 10);
        let rig = Rig::<M>::listening(V8, options).give_methods();
        let sites: Vec<_> = (0..64).map(|_| rig.site(Embedding::Stub, Kind::Call, X)).collect();
        let misses = || sites.iter().map(|site| rig.choose_each(site, 4)).sum::<usize>();
        while rig.install(vec![0xC3], Sites::new("ballast")).is_ok() {}
        misses();
        assert_eq!(rig.last_attempt().outcome.reason(), Some(Reason::CodeSpaceFull));
        let before = misses();
        (0..FUNCTIONS).for_each(|function| rig.recompile(function, FAR));
        rig.verify();
        assert!(misses() > before);
    }
    check::<Exclusive>();
    check::<Shared>();
}

#[test]
fn a_case_that_was_looked_up_before_a_retargeting_or_a_freeing_is_stale() {
    let rig: Rig = Rig::with_methods(V8);
    let site = rig.site(Embedding::INLINE, Kind::GlobalCall, X);
    rig.recompile(0, None);
    let changes: [&dyn Fn([usize; 2]); 2] = [
        &|[old, _]| assert!(rig.free_code(old)),
        // SAFETY: all targets are alike.
        &|[old, new]| unsafe { rig.retarget(old, new) }.unwrap(),
    ];
    for change in changes {
        let (ticket, found) =
            (rig.ticket(), rig.heap().look_up(site.kind, [0; 2], Wanted::Name(X)));
        change(rig.replace_code(0, None).unwrap());
        // SAFETY: the case was looked up after the ticket was taken.
        let attempt =
            unsafe { rig.offer(ticket, site.id(), Map(0), 0, &found.unwrap().1) }.unwrap();
        assert_eq!(attempt.outcome.reason(), Some(Reason::Stale));
    }
    // SAFETY: it is refused.
    assert!(matches!(unsafe { rig.retarget(1, 0) }, Err(Error::Refused(Reason::InvalidCase(_)))));
}

/// The instructions that it takes to retarget a function, and to free it.
fn costs(callers: usize, bystanders: usize, table_bits: u8) -> [u64; 2] {
    let options = Options::new().policy(eager().table_bits(table_bits));
    let rig: Rig = Rig::silent(V8, options).give_methods();
    let site = || rig.site(Embedding::Stub, Kind::Call, X);
    (0..bystanders).for_each(|_| rig.choose(&site(), 1));
    rig.choose_each(&site(), CHOICES);
    (0..callers).for_each(|_| rig.choose(&site(), 0));
    let [old, new] = rig.replace_code(0, None).unwrap();
    // SAFETY: all targets are alike.
    let retargeting = instructions(|| unsafe { rig.retarget(old, new) }.unwrap());
    rig.replace_code(0, None).unwrap();
    [retargeting, instructions(|| assert!(rig.free_code(new)))]
}

#[test]
fn retargeting_and_freeing_cost_what_the_callers_do_however_many_other_sites_there_are() {
    let (few, crowded, more) = (costs(1, 1, 6), costs(1, 2_000, 16), costs(3, 1, 6));
    for at in 0..2 {
        assert!(crowded[at] < few[at] * 3 / 2, "{few:?} became {crowded:?} among more sites");
        assert!((few[at] + 1..few[at] * 4).contains(&more[at]), "{few:?} {more:?}");
    }
}

#[test]
fn freeing_a_callee_drops_its_cases_and_no_others() {
    fn check<M: TestMode>(rig: Rig<M>) {
        in_every_state(&rig, &CALLS, |site, count| {
            let function = rig.chosen_function(site, 0);
            rig.recompile(function, None);
            assert!(rig.free_code(rig.replace_code(function, None).unwrap()[0]));
            let [lookups, _] = rig.host().slow_calls();
            rig.choose_each(site, count);
            let callers = (0..count).filter(|&it| rig.chosen_function(site, it) == function);
            assert_eq!(rig.host().slow_calls()[0] - lookups, callers.count() as u64, "{site:?}");
        });
    }
    check::<Exclusive>(Rig::with_methods(PLAIN));
    check::<Shared>(Rig::with_methods(PLAIN));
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
fn invalidating_a_word_that_equals_the_map_of_nothing_leaves_globals_and_points_alone() {
    let rig: Rig = Rig::with_methods(PLAIN);
    let [global, point] =
        [Kind::Global, Kind::InvalidationPoint].map(|kind| rig.site(Embedding::INLINE, kind, X));
    rig.choose(&global, 0);
    rig.arm(rig.ticket(), &[point.id()], &[]).unwrap();
    rig.invalidate_map(Map(PLAIN.no_map)).unwrap();
    assert_eq!((rig.choose_each(&global, 1), rig.fires(&point)), (0, false));
}

#[test]
fn inline_words_callees_and_targets_follow_a_collector_with_no_miss() {
    fn check<M: TestMode>(rig: Rig<M>) {
        in_every_state(&rig, &[CALLS, VALUES].concat(), |site, count| {
            for is_minor in [false, true] {
                let [was_inline, has_stub] = [is_inline(&rig, site), count > 1];
                let shown =
                    rig.collect(&Collection { is_minor, ..Collection::moving_everything() });
                assert!(shown.iter().any(|it| matches!(it.1, Verdict::Move(_))));
                assert_eq!(was_inline, count < CHOICES, "{site:?}");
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
fn a_global_that_has_moved_inline_gives_up_its_stub_when_a_collector_makes_that_stale() {
    let rig = Rig::<Shared>::with_methods(V8);
    let site = rig.site(Embedding::INLINE, Kind::Global, X);
    rig.choose(&site, 0);
    rig.clear(site.id()).unwrap();
    rig.choose(&site, 0);
    rig.end_grace_period();
    assert!(is_inline(&rig, &site) && rig.stub_listing(site.id()).unwrap().is_some());
    rig.collect(&Collection { names_moved: 100, ..Collection::default() });
    assert_eq!((rig.stub_listing(site.id()).unwrap(), rig.choose_each(&site, 1)), (None, 0));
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
    for kind in [CALLS, VALUES].concat().into_iter().filter(|&it| it != Kind::GlobalAddress) {
        *rig.host().held.lock().unwrap() = Some(Vec::new());
        let site = rig.site(Embedding::INLINE, kind, X);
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

#[test]
fn a_refused_write_leaves_a_gated_site_still_cached_until_a_later_one_succeeds() {
    fn check<M: TestMode>(rig: Rig<M>, kind: Kind, distance: Distance) {
        let site =
            rig.styled(Embedding::attached(distance), kind, X, Style::room(&[Room::Constant]));
        let (memory, function) = (site.memory.clone().unwrap(), rig.chosen_function(&site, 0));
        memory.refuse_writes(true);
        assert_eq!([rig.choose_each(&site, 1), rig.choose_each(&site, 1)], [1, 1]);
        assert_eq!(rig.last_attempt().outcome.reason(), Some(REFUSAL));

        let retarget = || {
            let [old, new] = rig.replace_code(function, Some(distance)).unwrap();
            // SAFETY: all targets are alike.
            unsafe { rig.retarget(old, new) }
        };
        let changes: [&dyn Fn() -> _; 2] = [&|| rig.invalidate_all(), &retarget];
        for change in &changes[..1 + usize::from(kind.is_call())] {
            for &(_, count) in states_of(kind).iter().take(2) {
                memory.refuse_writes(false);
                rig.choose_each(&site, count);
                memory.refuse_writes(true);
                let done = change();
                assert!(matches!(done, Err(Error::StillCached(REFUSAL))), "{site:?} {done:?}");
                assert!(matches!(rig.invalidate(Validity(99)), Err(Error::StillCached(REFUSAL))));
                memory.refuse_writes(false);
                rig.invalidate(Validity(99)).unwrap();
                rig.verify();
                assert!(rig.choose_each(&site, count) > 0, "{site:?}");
                rig.end_grace_period();
                assert_eq!(rig.choose_each(&site, count), 0, "{site:?}");
            }
        }
    }
    for kind in [Kind::Call, Kind::PairCall, Kind::GlobalCall, Kind::Load, Kind::Global] {
        for distance in [Distance::Near, Distance::Far] {
            check::<Exclusive>(Rig::with_methods(V8), kind, distance);
            check::<Shared>(Rig::with_methods(V8), kind, distance);
        }
    }
}

#[test]
fn a_point_whose_write_is_refused_says_so_and_recovers() {
    let rig = Rig::new(V8);
    let point = rig.site(Embedding::attached(Distance::Near), Kind::InvalidationPoint, X);
    let memory = point.memory.clone().unwrap();
    let arm = || rig.arm(rig.ticket(), &[point.id()], &[Validity(99)]);
    memory.refuse_writes(true);
    assert_eq!((arm(), rig.fires(&point)), (Err(REFUSAL), true));
    memory.refuse_writes(false);
    assert_eq!((arm(), rig.fires(&point)), (Ok(()), false));
    memory.refuse_writes(true);
    assert!(matches!(rig.invalidate(Validity(99)), Err(Error::StillCached(REFUSAL))));
    memory.refuse_writes(false);
    rig.invalidate(Validity(98)).unwrap();
    assert!(rig.fires(&point));
}
