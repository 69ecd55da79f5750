//! In each state, and for each sort of case, a warm site stops calling the handler.

use icpatch::{Exclusive, Kind, Options, Shared, State, Strategy};
use test_support::dialect_vm::*;
use test_support::{BEST_STRATEGY, TestMode, eager};

fn every_case_hits<M: TestMode>(dialect: Dialect, strategy: Strategy, embedding: Embedding) {
    // The table has its default size: these maps come in pairs with the same low half, which need
    // both of their slots, so in a small table they would evict each other.
    for kind in KINDS {
        let options = Options::new().strategy(strategy).code_limit(1 << 20);
        let rig = Rig::<M>::listening(dialect, options);
        // Shared mode leaves a store that changes the map to the host.
        let is_cached = |sort: &Sort| !(M::IS_SHARED && sort.adds());
        for sort in Sort::all(kind, &dialect).into_iter().filter(is_cached) {
            let (site, subjects) = (rig.site(embedding, kind, X), rig.subjects(sort, 6));
            for (state, count) in STATES {
                rig.warm(&site, &subjects[..count]);
                assert_eq!(rig.state(&site), state);
                rig.assert_hits(&site, &subjects[..count]);
            }
        }
    }
}

#[test]
#[cfg(native)]
fn inline_sites_stop_missing() {
    for dialect in DIALECTS {
        every_case_hits::<Exclusive>(dialect, Strategy::Dual, Embedding::INLINE);
    }
}

#[test]
#[cfg(native)]
fn callable_stubs_stop_missing() {
    for dialect in DIALECTS {
        every_case_hits::<Exclusive>(dialect, Strategy::Protect, Embedding::Stub);
    }
}

#[test]
fn cells_stop_missing() {
    for dialect in DIALECTS {
        for embedding in Embedding::INLINE_CELLS {
            every_case_hits::<Exclusive>(dialect, Strategy::Data, embedding);
        }
    }
}

#[test]
fn the_padded_sites_and_the_cells_of_shared_mode_stop_missing() {
    for dialect in [V8, CHECKED, MASKED] {
        #[cfg(native)]
        every_case_hits::<Shared>(dialect, Strategy::Dual, Embedding::INLINE);
        every_case_hits::<Shared>(dialect, BEST_STRATEGY, Embedding::INLINE_CELL);
    }
}

#[test]
fn one_stub_or_cell_serves_every_sort_of_case_at_once() {
    for dialect in DIALECTS {
        for (kind, embedding) in
            KINDS.into_iter().flat_map(|kind| Embedding::EACH_WAY.map(|it| (kind, it)))
        {
            let rig = Rig::with_policy(dialect, eager().max_cases(16));
            let (site, subjects) = (rig.site(embedding, kind, X), rig.mixed_subjects(kind));
            rig.warm(&site, &subjects);
            assert_eq!(rig.state(&site), State::Polymorphic);
            rig.assert_hits(&site, &subjects);
        }
    }
}

#[test]
#[cfg(native)]
fn a_site_holds_one_case_inline_and_the_rest_in_a_stub() {
    use icpatch::{Outcome, Reason};

    for dialect in DIALECTS {
        let rig = Rig::with_policy(dialect, eager().max_cases(5));
        let subjects = rig.subjects(Sort::all(Kind::Load, &dialect)[0], 6);
        for kind in [Kind::Load, Kind::Store, Kind::Address] {
            let site = rig.site(Embedding::INLINE, kind, X);
            for seen in 1..=5 {
                rig.exercise(&site, &subjects[seen - 1]);
                let outcome = match seen {
                    1 => Outcome::Patched,
                    _ => Outcome::NotInlinable(Reason::InlineTaken),
                };
                assert_eq!(rig.last_attempt().outcome, outcome);
                assert_eq!(rig.stub_listing(site.id()).unwrap().is_some(), seen > 1);
                rig.assert_hits(&site, &subjects[..seen]);
            }
            rig.warm(&site, &subjects);
            assert_eq!(rig.state(&site), State::Megamorphic);
            rig.assert_hits(&site, &subjects);
        }
    }
}

#[test]
#[cfg(native)]
fn maps_with_the_same_case_share_its_code() {
    let stub_length = |numbers: [usize; 3]| {
        let rig = Rig::new(CHECKED);
        let site = rig.site(Embedding::INLINE, Kind::Load, X);
        // This one takes the inline place, so that the others are all in the stub.
        rig.warm(&site, &[rig.subject(Sort::OutOfLine, 9)]);
        let subjects = numbers.map(|number| rig.subject(Sort::OutOfLine, number));
        rig.warm(&site, &subjects);
        rig.assert_hits(&site, &subjects);
        let stub = rig.stub_listing(site.id()).unwrap().unwrap();
        stub.lines().iter().filter(|line| line.text() != "int3").count()
    };
    let (same_slot, three_slots) = (stub_length([0, 3, 6]), stub_length([0, 1, 2]));
    assert!(same_slot * 3 < three_slots * 2, "{same_slot} and {three_slots} instructions");
}

#[test]
fn megamorphic_sites_share_what_any_of_them_learnt_under_the_same_name_only() {
    for embedding in Embedding::EACH_WAY {
        let rig = Rig::with_policy(V8, eager().max_cases(1));
        let subjects = rig.subjects(Sort::InObject, 9);
        let [teacher, pupil, other_name] =
            [X, X, Y].map(|name| rig.site(embedding, Kind::Load, name));
        rig.warm(&teacher, &subjects);
        rig.warm(&pupil, &subjects[..2]);
        rig.assert_hits(&pupil, &subjects);
        for (number, subject) in subjects.iter().enumerate().cycle().take(18) {
            let y = if number % 3 == 0 { UNDEFINED } else { 777 };
            assert_eq!(rig.get(&other_name, subject.object), y);
        }
    }
}

#[test]
fn a_keyed_site_tells_names_apart_on_one_map() {
    for dialect in DIALECTS {
        for embedding in Embedding::EACH_WAY {
            let rig = Rig::new(dialect);
            let fields: Vec<_> = (0..9).map(|n| (n, Property::Data(100 + n as u64))).collect();
            let (object, site) = (rig.object(&fields), rig.site(embedding, Kind::KeyedLoad, X));
            let receiver = rig.heap().receiver(object);
            for (state, count) in [(State::Polymorphic, 4), (State::Megamorphic, 9)] {
                let load_all = || {
                    for name in 0..count {
                        let value = rig.access(&site, receiver, Wanted::Name(name), 0);
                        assert_eq!(value, 100 + name as u64);
                    }
                };
                load_all();
                assert_eq!((rig.misses(load_all), rig.state(&site)), (0, state));
            }
        }
    }
}
