//! The checks that a layout asks for: tags, the width of maps, holes, lengths and null pointers.

use icpatch::Width::{Bits32, Bits64};
use icpatch::{Kind, Reason, Slot, State};
use test_support::dialect_vm::*;

/// Calls `check` with a site that has learnt `subject`: alone, after another, and among many.
fn in_every_state(rig: &Rig, kind: Kind, subject: Subject, check: impl Fn(&Site)) {
    let others = rig.subjects(subject.sort, 5);
    for embedding in Embedding::EACH_WAY {
        for (state, count) in STATES {
            let site = rig.site(embedding, kind, X);
            rig.warm(&site, &[&others[..count - 1], &[subject]].concat());
            check(&site);
            assert_eq!(rig.state(&site), state);
        }
    }
}

/// Checks that the host does `access`. A site with one case has no row until its first check fails, and
/// so may look that case up once more.
#[track_caller]
fn goes_to_host(rig: &Rig, site: &Site, is_first: bool, access: impl FnOnce()) {
    let [lookups, performs] = rig.host().slow_calls();
    let most = lookups + u64::from(is_first && rig.state(site) == State::Monomorphic);
    access();
    let now = rig.host().slow_calls();
    assert!(now[0] <= most && now[1] == performs + 1, "{} {site:?}", rig.dialect.name);
}

#[test]
fn each_tag_with_each_map_word_hits_and_turns_away_what_is_no_object() {
    let low = |mask, tag, nonzero| Boxing::LowBits { mask, tag, nonzero };
    let nan = |count, tag| Boxing::NanBox { count, tag };
    let tags = [
        Boxing::None,
        low(0, 0, true),
        low(1, 0, false),
        low(1, 1, false),
        low(4, 4, false),
        low(3, 3, false),
        low(5, 1, false),
        low(7, 0, true),
        nan(16, 0),
        nan(1, 1),
        nan(16, 0xfffc),
        nan(17, 0x1fff9),
    ];
    for boxing in tags {
        for (map_width, map_offset) in [(Bits32, 0), (Bits32, 4), (Bits64, 0), (Bits64, 8)] {
            let rig = Rig::new(Dialect { boxing, map_width, map_offset, ..PLAIN });
            // Neighbouring maps differ in one high bit, and their objects in where `x` is.
            let subjects = rig.subjects(Sort::InObject, 6);
            let non_objects = rig.heap().non_objects();
            for embedding in Embedding::EACH_WAY {
                let site = rig.site(embedding, Kind::Load, X);
                for (_, count) in STATES {
                    rig.warm(&site, &subjects[..count]);
                    for &value in &non_objects {
                        let [lookups, performs] = rig.host().slow_calls();
                        assert_eq!(rig.access(&site, value, Wanted::Name(X), 0), UNDEFINED);
                        assert_eq!(rig.host().slow_calls(), [lookups, performs + 1], "{boxing:?}");
                    }
                    rig.assert_hits(&site, &subjects[..count]);
                }
            }
        }
    }
}

#[test]
#[cfg(native)]
fn the_field_that_a_layout_holds_inline_is_patched_inline() {
    for dialect in DIALECTS {
        let rig = Rig::new(dialect);
        for kind in KINDS {
            let inline = match (kind.is_keyed(), dialect.in_object) {
                (true, _) => Sort::Element,
                (false, 0) => Sort::OutOfLine,
                (false, _) => Sort::InObject,
            };
            for sort in Sort::all(kind, &dialect) {
                let site = rig.site(Embedding::Stub, kind, X);
                rig.exercise(&site, &rig.subject(sort, 1));
                let attempt = rig.last_attempt();
                assert!(attempt.cached);
                assert_eq!(
                    attempt.outcome == icpatch::Outcome::Patched,
                    sort == inline,
                    "{attempt:?}"
                );
                assert_eq!(rig.stub_listing(site.id()).unwrap().is_none(), sort == inline);
            }
        }
    }
}

/// The subject's map, with `x` never set.
fn unset_x(rig: &Rig, subject: Subject, spare: u64) {
    rig.heap().spare = spare;
    rig.edit(subject.object, |contents| contents.define(X, Property::Data(NIL)));
}

#[test]
fn a_hole_that_reads_as_nil_is_loaded_and_overwritten_without_a_miss() {
    for dialect in [MONORUBY, CRUBY, MASKED] {
        for sort in [Sort::InObject, Sort::OutOfLine] {
            if sort == Sort::OutOfLine && dialect.name == MASKED.name {
                continue;
            }
            let rig = Rig::new(dialect);
            let subject = rig.subject(sort, 0);
            let restore = |contents: Contents| rig.edit(subject.object, |it| *it = contents);
            for kind in [Kind::Load, Kind::KeyedLoad, Kind::Store, Kind::Address] {
                in_every_state(&rig, kind, subject, |site| {
                    let contents = rig.heap().contents(subject.object);
                    unset_x(&rig, subject, 2);
                    let misses = rig.misses(|| {
                        let result = rig.set(site, subject.object, 8);
                        assert_eq!(result, if kind.is_store() { 0 } else { NIL });
                    });
                    // A hole has no address that reads as nil, so only the host can answer.
                    assert_eq!(misses, usize::from(kind.is_address()));
                    let now = rig.heap().load(subject.object, Wanted::Name(X));
                    assert_eq!(now, Value::Word(if kind.is_store() { 8 } else { NIL }));
                    restore(contents);
                });
            }
        }
    }
}

#[test]
fn null_storage_a_short_length_and_a_hole_go_to_the_host() {
    // With no spare slots the first has null or empty storage, and the second is one slot short.
    let (null, short, hole) = ((0, 0), (1, 0), (1, 2));
    let checks: [(Dialect, &[(usize, u64)]); 5] = [
        (PLAIN, &[null]),
        (MONORUBY, &[null, short]),
        (CRUBY, &[null, short]),
        (CHECKED, &[null, short, hole]),
        (MASKED, &[null, short, hole]),
    ];
    for (dialect, failures) in checks {
        for &(number, spare) in failures {
            let rig = Rig::new(dialect);
            let subject = rig.subject(Sort::OutOfLine, number);
            for kind in [Kind::Load, Kind::KeyedStore, Kind::Address] {
                in_every_state(&rig, kind, subject, |site| {
                    let contents = rig.heap().contents(subject.object);
                    unset_x(&rig, subject, spare);
                    goes_to_host(&rig, site, true, || {
                        let result = rig.set(site, subject.object, 8);
                        assert_eq!(result, if kind.is_store() { 0 } else { NIL });
                    });
                    rig.edit(subject.object, |it| *it = contents);
                    rig.assert_hits(site, &[subject]);
                });
            }
        }
    }
}

#[test]
fn a_store_that_adds_a_field_leaves_the_growth_of_storage_to_the_host() {
    for dialect in [PLAIN, MONORUBY, CRUBY, CHECKED, MASKED] {
        let rig = Rig::new(dialect);
        let subject = rig.subject(Sort::AddOutOfLine, 0);
        in_every_state(&rig, Kind::Store, subject, |site| {
            rig.heap().spare = 0;
            rig.edit(subject.object, |_| ());
            rig.heap().spare = 2;
            goes_to_host(&rig, site, true, || rig.exercise(site, &subject));
            rig.assert_hits(site, &[subject]);
        });
    }
}

#[test]
fn an_index_is_checked_against_the_length_whatever_its_size_or_sign() {
    for dialect in DIALECTS.into_iter().filter(|dialect| dialect.elements.is_some()) {
        let rig = Rig::new(dialect);
        let subject = rig.subject(Sort::Element, 2);
        let receiver = rig.heap().receiver(subject.object);
        let mut outside =
            vec![3 + MOST_ELEMENTS, -1, -2, 1 << 28, i32::MAX.into(), i32::MIN.into()];
        if let Some((_, Indexing::LowBit(_))) = dialect.elements {
            outside.extend([1 << 31, 1 << 32, (1 << 32) + 1, 1 << 61, -(1 << 32), -(1 << 62)]);
        }
        for kind in [Kind::KeyedLoad, Kind::KeyedStore, Kind::KeyedAddress] {
            let just_past = (!kind.is_store()).then_some(3);
            in_every_state(&rig, kind, subject, |site| {
                for index in outside.iter().copied().chain(just_past) {
                    goes_to_host(&rig, site, index == outside[0], || {
                        let result = rig.access(site, receiver, Wanted::Index(index), 8);
                        assert_eq!(result, if kind.is_store() { 0 } else { UNDEFINED }, "{index}");
                    });
                }
                rig.assert_hits(site, &[subject]);
            });
        }
    }
}

#[test]
fn a_hole_among_elements_is_never_handed_out() {
    for (dialect, misses) in [(V8, 1), (BRIMSTONE, 1), (CHECKED, 0)] {
        let rig = Rig::new(dialect);
        let subject = rig.subject(Sort::Element, 2);
        let mut elements = rig.heap().elements(subject.object);
        elements[1] = UNDEFINED;
        let receiver = rig.heap().receiver(subject.object);
        for kind in [Kind::KeyedLoad, Kind::KeyedStore] {
            in_every_state(&rig, kind, subject, |site| {
                rig.heap().set_elements(subject.object, &elements);
                let counted = rig.misses(|| {
                    let result = rig.access(site, receiver, Wanted::Index(1), 8);
                    assert_eq!(result, if kind.is_store() { 0 } else { UNDEFINED });
                });
                let now = rig.heap().elements(subject.object)[1];
                assert_eq!((counted, now), (misses, if kind.is_store() { 8 } else { UNDEFINED }));
            });
        }
    }
}

#[test]
fn an_address_site_gives_the_slot_itself_when_slots_are_16_bytes_apart() {
    let rig = Rig::new(QUICKJS);
    let [field, element] = [Sort::OutOfLine, Sort::Element].map(|sort| rig.subject(sort, 2));
    let operands = |subject: Subject| {
        let heap = rig.heap();
        [heap.receiver(subject.object), heap.key(subject.wanted), 0]
    };
    // The dialect keeps its two pointers at these offsets.
    for (kind, subject, pointer) in [(Kind::Address, field, 16), (Kind::KeyedAddress, element, 32)]
    {
        in_every_state(&rig, kind, subject, |site| {
            // SAFETY: the receiver is an untagged object.
            let slots = unsafe { *((operands(subject)[0] + pointer) as *const u64) };
            assert_eq!(rig.run(site, operands(subject)), slots + 2 * 16);
        });
    }
}

#[test]
fn a_case_that_code_cannot_express_is_refused_and_the_host_does_the_access() {
    use icpatch::{Action, Case, Map};
    let field = Slot::InObject(FIRST_FIELD as i64);
    let cases = [
        (Kind::Load, Action::Field(Slot::InObject(52))),
        (Kind::Load, Action::Field(Slot::InObject(-8))),
        (Kind::Load, Action::Field(Slot::InObject(1 << 31))),
        (Kind::Load, Action::Field(Slot::OutOfLine(0))),
        (Kind::Load, Action::Element),
        (Kind::Load, Action::Inherited { holder: 8, slot: field }),
        (Kind::Load, Action::Transition { slot: field, map: Map(8) }),
        (Kind::Store, Action::Constant(8)),
        (Kind::Store, Action::Transition { slot: field, map: Map(WREN.no_map) }),
    ];
    let rig = Rig::new(WREN);
    let subject = rig.subject(Sort::InObject, 1);
    for (kind, action) in cases {
        for embedding in Embedding::EACH_WAY {
            *rig.host().forced_case.lock().unwrap() = Some(Case::new(action));
            let site = rig.site(embedding, kind, X);
            rig.warm(&site, &[subject]);
            let attempt = rig.last_attempt();
            let reason = attempt.outcome.reason();
            assert!(matches!(reason, Some(Reason::InvalidCase(_) | Reason::OutOfRange)));
            assert!(!attempt.cached && attempt.to == State::Premonomorphic, "{attempt:?}");
        }
    }
}

#[test]
fn a_store_to_the_map_word_is_refused_wherever_that_is() {
    use icpatch::{Action, Case, Map};
    for dialect in DIALECTS {
        let rig = Rig::new(dialect);
        let subject = rig.subject(Sort::all(Kind::Store, &dialect)[0], 0);
        let slot = Slot::InObject(dialect.map_offset as i64 / 8 * 8);
        for action in [Action::Field(slot), Action::Transition { slot, map: Map(8) }] {
            for embedding in Embedding::EACH_WAY {
                *rig.host().forced_case.lock().unwrap() = Some(Case::new(action));
                rig.warm(&rig.site(embedding, Kind::Store, X), &[subject]);
                let reason = rig.last_attempt().outcome.reason();
                assert_eq!(reason, Some(Reason::InvalidCase("a store to the map word")));
            }
        }
    }
}
