//! When sites learn and back off, and what an optimising compiler can read of it.

use std::sync::atomic::Ordering::Relaxed;

use icpatch::State::{Megamorphic, Monomorphic, Polymorphic, Premonomorphic};
use icpatch::{Action, EventKind, Key, Kind, Outcome, Policy, Reason, State, Validity};
use icpatch::{Exclusive, Options, Shared, Strategy};
use test_support::dialect_vm::*;
use test_support::{TestMode, Way, eager, number_vm};

fn mark(state: State) -> char {
    let marks = [(Premonomorphic, '.'), (Monomorphic, '1'), (Polymorphic, 'P'), (Megamorphic, 'N')];
    marks.iter().find(|it| it.0 == state).map_or('?', |it| it.1)
}

/// What each access did: its state's mark if it made an attempt, `h` if it hit, and otherwise `w`
/// for warming up, or `-` for backing off.
fn story(rig: &Rig, accesses: usize, mut access: impl FnMut(usize)) -> String {
    let tell = |number: usize| {
        rig.take_events();
        access(number);
        let letter = |event: EventKind| match event {
            EventKind::Patch(attempt) => Some(mark(attempt.to)),
            EventKind::Miss { reason: Reason::WarmingUp, .. } => Some('w'),
            EventKind::Miss { reason: Reason::BackingOff, .. } => Some('-'),
            EventKind::Miss { .. } => Some('?'),
            _ => None,
        };
        rig.take_events().into_iter().find_map(letter).unwrap_or('h')
    };
    (0..accesses).map(tell).collect()
}

fn each_way(policy: Policy, check: impl Fn(&Rig, &Site)) {
    for embedding in Embedding::EACH_WAY {
        let rig = Rig::with_policy(V8, policy);
        check(&rig, &rig.site(embedding, Kind::Load, X));
    }
}

fn dictionary(rig: &Rig) -> ObjectId {
    let object = rig.object_with_x_at(0, 42);
    rig.edit(object, |contents| contents.is_dictionary = true);
    object
}

#[test]
fn warm_up_and_the_limit_are_settings_and_a_clear_starts_again() {
    let stories = [
        (Policy::new(), "w1PhPhPhNhNh"),
        (Policy::new().warm_up(0).max_cases(1), "1hNhNhNhNhNh"),
        (Policy::new().warm_up(3).max_cases(5), "www1PhPhPhPh"),
    ];
    for (policy, expected) in stories {
        each_way(policy, |rig, site| {
            let subjects = rig.subjects(Sort::InObject, 6);
            for _ in 0..2 {
                assert_eq!(story(rig, 12, |at| rig.exercise(site, &subjects[at / 2])), expected);
                rig.invalidate_all().unwrap();
                assert_eq!(rig.state(site), State::Uninitialized);
            }
        });
    }
}

#[test]
fn code_that_runs_once_is_never_patched_or_looked_up() {
    each_way(Policy::new(), |rig, site| {
        #[cfg(native)]
        let before = (!site.is_cold()).then(|| rig.site_listing(site.id()).unwrap());
        rig.exercise(site, &rig.subject(Sort::InObject, 0));
        assert_eq!((rig.state(site), rig.host().slow_calls()), (Premonomorphic, [0, 1]));
        #[cfg(native)]
        before.inspect(|before| assert_eq!(&rig.site_listing(site.id()).unwrap(), before));
    });
}

#[test]
fn a_map_that_replaces_another_does_not_use_up_the_limit() {
    each_way(eager().max_cases(1), |rig, site| {
        let subjects = rig.subjects(Sort::InObject, 10);
        rig.warm(site, &subjects[..1]);
        for pair in subjects.windows(2) {
            *rig.host().replaced_map.lock().unwrap() = Some(rig.heap().map(pair[0].object));
            rig.exercise(site, &pair[1]);
            let attempt = rig.last_attempt();
            assert!(attempt.recomputed);
            assert_eq!((attempt.outcome, attempt.to), (Outcome::Patched, Monomorphic));
            rig.assert_hits(site, &pair[1..]);
        }
    });
}

#[test]
fn a_case_that_is_recomputed_for_a_known_map_does_not_use_up_the_limit() {
    each_way(eager().max_cases(2), |rig, site| {
        let subjects = rig.subjects(Sort::Method, 2);
        let (object, map) = (subjects[0].object, rig.heap().map(subjects[0].object));
        let prototype = rig.heap().contents(object).prototype.unwrap();
        rig.warm(site, &subjects);
        for method in (0..FUNCTIONS).cycle().skip(1).take(10) {
            let redefine = |it: &mut Contents| it.define(X, Property::Method(method));
            let word = rig.heap().word(Value::Function(method));
            if method % 2 == 0 {
                rig.edit(prototype, redefine);
            } else {
                // The new case is offered in place of an invalidation.
                let mut heap = rig.heap();
                heap.edit(prototype, redefine);
                heap.stale.clear();
                let case = heap.case(Kind::Load, object, Wanted::Name(X));
                drop(heap);
                // SAFETY: the case is the true one, and no other site has the old one.
                let attempt = unsafe { rig.offer(rig.ticket(), site.id(), map, 0, &case) }.unwrap();
                assert!(attempt.recomputed && attempt.cached);
            }
            assert_eq!((rig.get(site, object), rig.state(site)), (word, Polymorphic));
            rig.assert_hits(site, &subjects[1..]);
        }
    });
}

#[test]
fn a_site_that_keeps_failing_backs_off_but_keeps_its_cases() {
    each_way(eager().back_off_after(2), |rig, site| {
        let (subjects, dictionary) = (rig.subjects(Sort::InObject, 2), dictionary(rig));
        rig.warm(site, &subjects[..1]);
        assert_eq!(story(rig, 14, |_| assert_eq!(rig.get(site, dictionary), 42)), "1111--1--1----");
        rig.assert_hits(site, &subjects[..1]);
        rig.clear(site.id()).unwrap();
        assert_eq!(story(rig, 4, |at| rig.exercise(site, &subjects[at % 2])), "1Phh");
    });
}

#[test]
fn a_site_warms_up_takes_its_free_setbacks_and_then_waits() {
    for (policy, expected) in [(Policy::new(), "w......--.--"), (eager(), &*".".repeat(999))] {
        each_way(policy, |rig, site| {
            let dictionary = dictionary(rig);
            assert_eq!(story(rig, expected.len(), |_| _ = rig.get(site, dictionary)), expected);
        });
    }
}

#[test]
fn waits_after_failures_average_the_price_and_never_reach_twice_that() {
    fn check<M: TestMode>(way: Way, strategy: Strategy) {
        let price = 64;
        let cache = number_vm::Vm::open::<M>(number_vm::NARROW, Options::new().strategy(strategy));
        let (_thread, site) = (M::register(&cache), number_vm::Site::new(&cache, way, Some(1)));
        let tries = |_| {
            site.check(&cache, number_vm::DICTIONARIES.start, 1);
            cache.host().lookups.swap(0, Relaxed) > 0
        };
        // After the waits have stopped growing, this is every turn that there is.
        let tried: Vec<bool> = (0..5000 + (1 << 16)).map(tries).collect();
        let waits: Vec<usize> = tried[5000..].split(|&it| it).map(<[_]>::len).collect();
        assert!(((1 << 16) / waits.len()).abs_diff(price) <= price / 32, "{}", waits.len());
        assert!(waits.iter().all(|&wait| wait < 2 * price), "{waits:?}");
    }
    check::<Exclusive>(Way::Cell, Strategy::Data);
    check::<Shared>(Way::Cell, Strategy::Data);
    if cfg!(native) {
        check::<Exclusive>(Way::Code, Strategy::Dual);
        check::<Shared>(Way::Code, Strategy::Dual);
        check::<Exclusive>(Way::Code, Strategy::Protect);
    }
}

#[test]
fn a_site_that_keeps_being_invalidated_backs_off_if_it_has_code_to_write() {
    each_way(eager().back_off_after(2), |rig, site| {
        let subject = rig.subject(Sort::InObject, 0);
        let map = rig.heap().map(subject.object);
        let use_and_invalidate = |_| {
            rig.exercise(site, &subject);
            rig.invalidate_map(map).unwrap();
        };
        let expected = if site.embedding.is_cell() { "11111111111111" } else { "1111--1--1----" };
        assert_eq!(story(rig, 14, use_and_invalidate), expected);
    });
}

#[test]
fn failed_bounds_checks_are_no_setbacks() {
    for embedding in Embedding::EACH_WAY {
        let rig = Rig::with_policy(V8, eager().back_off_after(0));
        let (site, subjects) =
            (rig.site(embedding, Kind::KeyedLoad, X), rig.subjects(Sort::Element, 5));
        let receiver = rig.heap().receiver(subjects[0].object);
        let load = |at: usize| _ = rig.access(&site, receiver, Wanted::Index(at as i64), 0);
        assert_eq!(story(&rig, 9, load), "1????????");
        assert_eq!(rig.state(&site), Monomorphic);
        // After a setback, the site would wait before it learnt these.
        assert_eq!(story(&rig, 4, |at| rig.exercise(&site, &subjects[1 + at])), "PPPN");
    }
}

#[test]
fn when_the_inline_case_is_invalidated_another_takes_its_place() {
    each_way(eager(), |rig, site| {
        let subjects = rig.subjects(Sort::InObject, 2);
        rig.warm(site, &subjects);
        let map = rig.heap().map(subjects[0].object);
        rig.invalidate_map(map).unwrap();
        rig.warm(site, &subjects[1..]);
        let feedback = rig.feedback(site.id()).unwrap();
        assert!(feedback.state == Monomorphic && feedback.cases[0].inline);
        #[cfg(native)]
        assert!(rig.stub_listing(site.id()).unwrap().is_none());
    });
}

#[test]
fn feedback_gives_a_sites_cases_oldest_first() {
    each_way(eager(), |rig, site| {
        assert_eq!(rig.cases(site), []);
        let subjects = [Sort::Method, Sort::InObject].map(|sort| rig.subject(sort, 1));
        rig.warm(site, &subjects);
        let feedback = rig.feedback(site.id()).unwrap();
        let heap = rig.heap();
        let prototype = heap.contents(subjects[0].object).prototype.unwrap();
        let (maps, key) = (subjects.map(|it| heap.map(it.object)), Key::Name(heap.name(X)));
        let method = Action::Constant(heap.word(Value::Function(1)));
        // Both fit an inline cell, which then has them in a row.
        let is_inline = !site.embedding.is_cell();
        let expected = [
            (maps[0], key, method, vec![Validity(prototype as u64)], false),
            (maps[1], key, Action::Field(heap.slot(1)), vec![], is_inline),
        ];
        drop(heap);
        let cases = feedback
            .cases
            .into_iter()
            .map(|it| (it.map, it.key, it.action, it.validity, it.inline));
        assert_eq!((feedback.state, cases.collect::<Vec<_>>()), (Polymorphic, expected.to_vec()));

        rig.warm(site, &rig.subjects(Sort::Absent, 3));
        let feedback = rig.feedback(site.id()).unwrap();
        assert_eq!((feedback.state, feedback.cases), (Megamorphic, vec![]));
    });
}
