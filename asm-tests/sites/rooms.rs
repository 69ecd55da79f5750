//! Sites that have room for more than a field, and the cases for immediates and for appending.

use icpatch::{Exclusive, Kind, Outcome, Reason, Room, Shared};
use test_support::dialect_vm::*;
use test_support::{Registers, TestMode};

/// The least room that holds a case of `sort`.
fn room_for(sort: Sort) -> Option<&'static [Room]> {
    Some(match sort {
        Sort::InObject => &[Room::Field],
        Sort::OutOfLine => &[Room::OutOfLine],
        Sort::InheritedInObject => &[Room::Inherited],
        Sort::InheritedOutOfLine => &[Room::Inherited, Room::OutOfLine],
        Sort::Method | Sort::Absent => &[Room::Constant],
        Sort::AddInObject => &[Room::Transition],
        Sort::AddOutOfLine => &[Room::Transition, Room::OutOfLine],
        Sort::Element => &[Room::Element],
        Sort::Accessor => return None,
    })
}

fn has_no_stub<M: TestMode>(rig: &Rig<M>, site: &Site) -> bool {
    rig.stub_listing(site.id()).unwrap().is_none()
}

#[test]
fn each_case_hits_inline_at_a_site_with_room_for_it_and_follows_a_collector_there() {
    fn check<M: TestMode>(rig: Rig<M>) {
        for kind in KINDS {
            for sort in Sort::all(kind, &rig.dialect) {
                let rooms = room_for(sort).filter(|_| !(M::IS_SHARED && sort.adds()));
                let (Some(rooms), subject) = (rooms, rig.subject(sort, 1)) else { continue };
                // The collector keeps the map that the store gives only while an object has it.
                if sort.adds() {
                    let mut contents = rig.heap().contents(subject.object);
                    contents.define(X, Property::Data(1));
                    rig.change(|heap| heap.create(contents));
                }
                for rooms in [rooms, &[Room::Any]] {
                    let site = rig.styled(Embedding::INLINE, kind, X, Style::room(rooms));
                    rig.exercise(&site, &subject);
                    assert_eq!(rig.last_attempt().outcome, Outcome::Patched, "{site:?} {sort:?}");
                    rig.assert_hits(&site, &[subject]);
                    rig.collect(&Collection::moving_everything());
                    rig.assert_hits(&site, &[subject]);
                    assert!(has_no_stub(&rig, &site), "{site:?} {sort:?}");
                    rig.free_site(site);
                }
            }
        }
    }
    for dialect in DIALECTS {
        check::<Exclusive>(Rig::with_methods(dialect));
        check::<Shared>(Rig::with_methods(dialect));
    }
}

#[test]
fn one_site_holds_each_sort_in_turn_and_in_shared_mode_only_after_a_safepoint() {
    fn check<M: TestMode>(rig: Rig<M>) {
        let site = rig.styled(Embedding::INLINE, Kind::KeyedLoad, X, Style::room(&[Room::Any]));
        let mut subjects = rig.mixed_subjects(Kind::KeyedLoad);
        subjects.retain(|subject| subject.sort != Sort::Accessor);
        rig.exercise(&site, &subjects[1]);
        for subject in subjects {
            rig.clear(site.id()).unwrap();
            rig.exercise(&site, &subject);
            let waits = M::IS_SHARED.then_some(Reason::InlineInUse);
            assert_eq!(rig.last_attempt().outcome, waits.map_or(Outcome::Patched, Outcome::Failed));
            rig.assert_hits(&site, &[subject]);
            rig.end_grace_period();
            assert!(rig.feedback(site.id()).unwrap().cases[0].inline);
            rig.assert_hits(&site, &[subject]);
        }
    }
    check::<Exclusive>(Rig::with_methods(V8));
    check::<Shared>(Rig::with_methods(V8));
}

#[test]
fn a_case_that_a_site_has_no_room_for_goes_to_a_stub_and_says_why() {
    let rig = Rig::new(CRUBY);
    for (kind, room, sort, reason) in [
        (Kind::Load, &[Room::Constant], Sort::OutOfLine, Reason::NotInObject),
        (Kind::Load, &[Room::Constant], Sort::InheritedInObject, Reason::Inherited),
        (Kind::Load, &[Room::Any], Sort::Accessor, Reason::Accessor),
        (Kind::Store, &[Room::Field], Sort::AddInObject, Reason::Transition),
    ] {
        let site = rig.styled(Embedding::INLINE, kind, X, Style::room(room));
        let subject = rig.subject(sort, 0);
        rig.exercise(&site, &subject);
        assert_eq!(rig.last_attempt().outcome.reason(), Some(reason));
        rig.assert_hits(&site, &[subject]);
    }
}

/// Runs a load or a call on any value. Gives the number of misses.
fn send<M: TestMode>(rig: &Rig<M>, site: &Site, value: u64) -> usize {
    let function = rig.heap().function(site.kind, [value, 0], X);
    let word = if function == MISSING { UNDEFINED } else { rig.heap().target(function).callee() };
    rig.misses(|| match site.kind {
        Kind::Call => _ = rig.call(site, [value, 0], function),
        _ => assert_eq!(rig.access(site, value, Wanted::Name(X), 0), word, "{value:x} {site:?}"),
    })
}

#[test]
fn the_case_of_a_set_of_immediates_serves_all_of_its_values_and_no_other() {
    fn check<M: TestMode>(dialect: Dialect) {
        let rig = Rig::<M>::with_methods(dialect);
        let (lists, object) = (dialect.edge_values(), rig.words(Kind::Call, 0)[0]);
        let has_map = |list: &&Vec<u64>| dialect.set_of(list[0]).is_some();
        let bare = Registers { keeps_vectors: false, ..Registers::USUAL };
        let ways = [
            (Embedding::inline(bare), Kind::Call, &[Room::Immediate][..]),
            (Embedding::Stub, Kind::Load, &[Room::Constant, Room::Immediate]),
            (Embedding::Stub, Kind::KeyedLoad, &[]),
            (Embedding::INLINE_CELL, Kind::Load, &[]),
        ];
        for (embedding, kind, rooms) in ways {
            for own in lists.iter().filter(has_map) {
                let site = rig.styled(embedding, kind, X, Style::room(rooms));
                assert_eq!(send(&rig, &site, own[0]), 1);
                assert!(rooms.is_empty() || has_no_stub(&rig, &site), "{site:?}");
                assert!(own.iter().all(|&value| send(&rig, &site, value) == 0), "{site:?}");
                // While no case can be cached, each value that is not the set's has to miss.
                *rig.host().forced_case.lock().unwrap() = Some(icpatch::Case::uncacheable("no"));
                for &value in lists.iter().filter(|&it| it != own).flatten().chain([&object]) {
                    assert_eq!(send(&rig, &site, value), 1, "{value:x} for {:x} {site:?}", own[0]);
                }
                *rig.host().forced_case.lock().unwrap() = None;
                rig.free_site(site);
                rig.events().clear();
            }
            let site = rig.styled(embedding, kind, X, Style::room(rooms));
            rig.choose_each(&site, CHOICES);
            for list in &lists {
                send(&rig, &site, list[0]);
                let misses: usize = list.iter().map(|&value| send(&rig, &site, value)).sum();
                assert_eq!(misses, if has_map(&list) { 0 } else { list.len() }, "{site:?}");
            }
        }
    }
    for immediates in IMMEDIATES {
        for dialect in [PLAIN, V8, CRUBY, BRIMSTONE, WREN] {
            check::<Exclusive>(dialect.with_immediates(immediates));
        }
        for dialect in [MONORUBY, BOA, CHECKED, MASKED] {
            check::<Shared>(dialect.with_immediates(immediates));
        }
    }
}

#[test]
fn an_append_hits_up_to_the_capacity_and_in_shared_mode_goes_to_the_host() {
    fn check<M: TestMode>(dialect: Dialect) {
        let rig = Rig::<M>::with_methods(dialect);
        let subjects = rig.subjects(Sort::Element, 6);
        let (object, roomy) = (subjects[0].object, Style::room(&[Room::Append]));
        let receiver = rig.heap().receiver(object);
        let ways = [(Embedding::INLINE, roomy), (Embedding::Stub, Style::default())];
        for (embedding, style) in
            ways.into_iter().chain([(Embedding::INLINE_CELL, Style::default())])
        {
            let site = rig.styled(embedding, Kind::KeyedStore, X, style);
            for (_, count) in STATES {
                rig.warm(&site, &subjects[..count]);
                assert!(style != roomy || count > 1 || has_no_stub(&rig, &site));
                // The elements, the spare slots, the index to store at, and whether that hits.
                let appends = !M::IS_SHARED;
                for (length, spare, index, hits) in [
                    (0, 0, 0, false),
                    (0, 1, 0, appends),
                    (2, 0, 2, false),
                    (2, 2, -1, false),
                    (2, 2, 3, false),
                    (2, 2, 2, appends),
                    (2, 2, 1, true),
                ] {
                    let mut elements = [UNDEFINED; MOST_ELEMENTS as usize];
                    elements[..length].fill(7);
                    rig.heap().spare = spare;
                    rig.heap().set_elements(object, &elements);
                    let (barriers, key) = (rig.host().barriers()[0], Wanted::Index(index));
                    let misses = rig.misses(|| _ = rig.access(&site, receiver, key, 8));
                    usize::try_from(index).into_iter().for_each(|at| elements[at] = 8);
                    assert_eq!(
                        (misses == 0, rig.heap().elements(object), rig.host().barriers()[0]),
                        (hits, elements, barriers + u64::from(index >= 0)),
                        "{} {site:?} {count} {length} {spare} {index}",
                        dialect.name
                    );
                }
            }
        }
    }
    for way in 0..CAPACITIES {
        for dialect in [PLAIN, V8, BOA, QUICKJS, CHECKED, MASKED] {
            check::<Exclusive>(dialect.with_capacity(way));
        }
        check::<Shared>(V8.with_capacity(way));
    }
}
