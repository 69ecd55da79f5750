//! Which case an inline cell holds itself, read through its documented offsets.

use std::cell::Cell;

use icpatch::Width::{Bits32, Bits64};
use icpatch::{Action, Case, CaseKind, Exclusive, InlineCell, Kind, Map, Outcome, Reason, Shared};
use icpatch::{Slot, State, Target};
use test_support::dialect_vm::*;
use test_support::{Entry, TestMode, bytes_of, set_bytes};

fn first_case<M: TestMode>(rig: &Rig<M>, site: &Site, words: (Map, u64)) -> Option<(Action, u8)> {
    rig.dialect.first_case((&site.inline_cell(), site.kind), words)
}

fn hits_in_the_cell(site: &Site, run: impl Fn()) -> bool {
    hits_in(&site.inline_cell(), site, run)
}

/// Whether `run` gets its answer from the bytes of `cell`, and not from the rest of its site. Only
/// those have the tag that this writes there.
pub fn hits_in(cell: &InlineCell, site: &Site, run: impl Fn()) -> bool {
    let flip_tag = || {
        let mut bytes = bytes_of(cell);
        bytes[InlineCell::TAG as usize] ^= 0xFF;
        // SAFETY: there is one thread, and a tag means nothing to the cache.
        unsafe { set_bytes(cell, bytes) };
    };
    run();
    let tag = site.answer().unwrap().tag();
    flip_tag();
    run();
    flip_tag();
    site.answer().unwrap().tag() == !tag
}

/// Has a cold cell of `kind` learn the case for `words` by `run`, and checks where that goes.
fn check_first<M: TestMode>(
    rig: &Rig<M>,
    (kind, words, wanted): (Kind, [u64; 2], Wanted),
    fits: bool,
    run: impl Fn(&Site),
) {
    let (map, case) = rig.heap().look_up(kind, words, wanted).unwrap();
    let tag = rig.heap().tag(kind, words, wanted);
    for entry in Entry::ALL {
        let site = rig.site(Embedding::InlineCell(entry), kind, X);
        let context = format!("{} {site:?} {case:x?}", rig.dialect.name);
        let first = || first_case(rig, &site, (map, words[1]));
        assert_eq!(first(), None, "{context}");
        assert_eq!([(); 2].map(|()| rig.misses(|| run(&site))), [1, 0], "{context}");
        let expected = (rig.dialect.as_first_case(kind, case.action()), tag);
        assert_eq!(first(), fits.then_some(expected), "{context}");
        assert_eq!(rig.last_attempt().outcome == Outcome::Patched, fits, "{context}");
        let cached = &rig.cases(&site)[0];
        assert_eq!((cached.inline, cached.tag), (fits, tag), "{context}");
        assert_eq!(hits_in_the_cell(&site, || run(&site)), fits, "{context}");
        rig.clear(site.id()).unwrap();
        assert_eq!(first(), None, "{context}");
    }
}

pub fn tagging<M: TestMode>(dialect: Dialect) -> Rig<M> {
    let rig = Rig::with_methods(dialect);
    rig.heap().gives_tags = true;
    rig
}

#[test]
fn any_case_but_a_name_at_a_keyed_site_is_a_first_case() {
    fn check<M: TestMode>(rig: Rig<M>) {
        for kind in KINDS {
            let sorts = Sort::all(kind, &rig.dialect).into_iter();
            for sort in sorts.filter(|sort| !(M::IS_SHARED && sort.adds())) {
                let fits = !kind.is_keyed() || sort == Sort::Element;
                let subject = rig.subject(sort, 1);
                let words = [rig.heap().receiver(subject.object), 0];
                let run = |site: &Site| rig.exercise(site, &subject);
                check_first(&rig, (kind, words, subject.wanted), fits, run);
            }
        }
    }
    for dialect in DIALECTS {
        check::<Exclusive>(tagging(dialect));
        check::<Exclusive>(tagging(dialect.with_capacity(0)));
        check::<Shared>(tagging(dialect));
    }
}

#[test]
fn a_target_or_the_constant_of_a_word_is_a_first_case_but_not_a_pairs_callee() {
    fn check<M: TestMode>(rig: Rig<M>, has_callees: bool) {
        rig.heap().bare_functions = if has_callees { 0 } else { FUNCTIONS };
        rig.compile_functions().unwrap();
        for kind in [CALLS, VALUES].concat() {
            let access = (kind, rig.words(kind, 1), Wanted::Name(X));
            let fits = !(kind == Kind::PairCall && has_callees);
            check_first(&rig, access, fits, |site| rig.choose(site, 1));
        }
    }
    for (dialect, has_callees) in DIALECTS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        check::<Exclusive>(tagging(dialect), has_callees);
        check::<Shared>(tagging(dialect), has_callees);
    }
}

#[test]
fn the_method_of_an_immediate_is_a_first_case() {
    for dialect in DIALECTS.map(|it| it.with_immediates(IMMEDIATES[2])) {
        let rig: Rig = tagging(dialect);
        rig.compile_functions().unwrap();
        let values = dialect.edge_values().into_iter().map(|set| set[0]);
        for value in values.filter(|&value| dialect.set_of(value).is_some()) {
            let (words, wanted) = ([value, 0], Wanted::Name(X));
            let function = rig.heap().function(Kind::Call, words, X);
            let method = rig.heap().word(Value::Function(function));
            check_first(&rig, (Kind::Call, words, wanted), true, |site| {
                rig.call(site, words, function);
            });
            check_first(&rig, (Kind::Load, words, wanted), true, |site| {
                assert_eq!(rig.access(site, value, wanted, 0), method);
            });
        }
    }
}

#[test]
fn a_global_variable_is_a_first_case_wherever_its_slot_is() {
    for dialect in DIALECTS {
        let rig: Rig = tagging(dialect);
        let scope = rig.heap().stand_ins[0];
        for sort in Sort::all(Kind::Load, &dialect) {
            if matches!(sort, Sort::InObject | Sort::OutOfLine) {
                continue;
            }
            let object = rig.subject(sort, 1).object;
            let prototype = rig.heap().contents(object).prototype;
            rig.edit(scope, |contents| contents.prototype = prototype);
            let value = rig.heap().load(scope, Wanted::Name(X));
            let value = rig.heap().word(value);
            for kind in [Kind::Global, Kind::GlobalAddress] {
                check_first(&rig, (kind, [0; 2], Wanted::Name(X)), true, |site| {
                    assert_eq!(rig.access(site, 0, Wanted::Name(X), 0), value);
                });
            }
        }
    }
}

#[test]
fn a_case_is_first_only_while_no_other_fits_and_a_megamorphic_cell_matches_no_map() {
    for (dialect, sort) in [PLAIN, V8, CRUBY, WREN].into_iter().flat_map(|dialect| {
        [Sort::InObject, Sort::Method, Sort::AddInObject].map(|sort| (dialect, sort))
    }) {
        let (rig, kind) = (Rig::new(dialect), if sort.adds() { Kind::Store } else { Kind::Load });
        let site = rig.site(Embedding::INLINE_CELL, kind, X);
        let subjects = rig.subjects(sort, 6);
        let firsts = || -> Vec<usize> {
            let map = |at: usize| rig.heap().map(subjects[at].object);
            (0..6).filter(|&at| first_case(&rig, &site, (map(at), 0)).is_some()).collect()
        };
        rig.warm(&site, &subjects[1..2]);
        assert_eq!((rig.state(&site), firsts()), (State::Monomorphic, vec![1]));
        rig.warm(&site, &subjects[1..3]);
        assert_eq!(firsts(), []);
        let map = rig.heap().map(subjects[1].object);
        rig.invalidate_map(map).unwrap();
        assert_eq!(firsts(), [2]);
        rig.warm(&site, &subjects);
        assert_eq!((rig.state(&site), firsts()), (State::Megamorphic, vec![]));
    }
}

#[test]
fn in_shared_mode_a_new_first_case_waits_for_a_grace_period() {
    let rig = Rig::<Shared>::with_methods(V8);
    let site = rig.site(Embedding::INLINE_CELL, Kind::Call, X);
    rig.choose(&site, 0);
    let operands = |offset| read_cell(&site.inline_cell(), offset, 8);
    let before = [InlineCell::WORD, InlineCell::CALLEE].map(operands);
    rig.clear(site.id()).unwrap();
    assert_eq!([(); 2].map(|()| rig.misses(|| rig.choose(&site, 1))), [1, 0]);
    assert_eq!(rig.last_attempt().outcome.reason(), Some(Reason::InlineInUse));
    assert_eq!([InlineCell::WORD, InlineCell::CALLEE].map(operands), before);
    assert!(!hits_in_the_cell(&site, || rig.choose(&site, 1)));
    rig.end_grace_period();
    assert!(hits_in_the_cell(&site, || rig.choose(&site, 1)));
}

/// An object of `PLAIN` with `map`. Each word is its own index, and the object is its own storage.
pub fn raw_object(map: u64, width: icpatch::Width, words: u64) -> Vec<Cell<u64>> {
    let object: Vec<_> = (0..words).map(Cell::new).collect();
    let is_high = width == Bits32 && cfg!(target_endian = "big");
    object[0].set(if is_high { map << 32 } else { map });
    object[2].set(object.as_ptr() as u64);
    object
}

pub fn force<M: TestMode>(rig: &Rig<M>, action: Action) {
    *rig.host().forced_case.lock().unwrap() = Some(Case::new(action).with_tag(9));
}

#[test]
fn a_slot_over_65535_is_cached_but_is_no_first_case() {
    let outside = Dialect { in_object: 0, ..PLAIN };
    for (dialect, slot, index, fits) in [
        (PLAIN, Slot::InObject(65_528), 8191, true),
        (PLAIN, Slot::InObject(65_536), 8192, false),
        (PLAIN, Slot::InObject(65_536 + 48), 8198, false),
        (PLAIN, Slot::OutOfLine(65_535), 65_535, true),
        (PLAIN, Slot::OutOfLine(65_536), 65_536, false),
        (outside, Slot::OutOfLine(65_535), 65_535, true),
        (outside, Slot::OutOfLine(65_536 + 6), 65_542, false),
    ] {
        let (rig, object) = (Rig::new(dialect), raw_object(0x10, Bits32, 70_000));
        let receiver = object.as_ptr() as u64;
        force(&rig, Action::Field(slot));
        for kind in [Kind::Load, Kind::Store] {
            let site = rig.site(Embedding::INLINE_CELL, kind, X);
            let run = || {
                object[index].set(7);
                let loaded = rig.run(&site, [receiver, 0, 8]);
                let got = if kind.is_store() { object[index].get() - 1 } else { loaded };
                assert_eq!(got, 7, "{kind:?} {slot:?}");
            };
            assert_eq!([rig.misses(run), rig.misses(run)], [1, 0]);
            let reason = (!fits).then_some(Reason::OutOfRange);
            assert_eq!(rig.last_attempt().outcome.reason(), reason);
            let expected =
                fits.then_some((rig.dialect.as_first_case(kind, Action::Field(slot)), 9));
            assert_eq!(first_case(&rig, &site, (Map(0x10), 0)), expected);
            assert_eq!(hits_in_the_cell(&site, run), fits);
        }
    }
}

#[test]
fn the_map_0_matches_no_empty_guard_and_is_a_first_case_if_none_is_another() {
    for (map_width, no_map) in [(Bits32, u32::MAX.into()), (Bits64, u64::MAX), (Bits64, 1 << 40)] {
        let rig = Rig::new(Dialect { map_width, no_map, ..PLAIN });
        let object = raw_object(0, map_width, 8);
        for (action, guard, value) in [
            (Action::Field(Slot::InObject(48)), InlineCell::FIELD_GUARD, 6),
            (Action::Constant(77), InlineCell::OTHER_GUARD, 77),
        ] {
            force(&rig, action);
            for embedding in Embedding::INLINE_CELLS {
                let site = rig.site(embedding, Kind::Load, X);
                let run = || assert_eq!(rig.run(&site, [object.as_ptr() as u64, 0, 0]), value);
                for _ in 0..2 {
                    assert_eq!([rig.misses(run), rig.misses(run)], [1, 0]);
                    assert_eq!(read_cell(&site.inline_cell(), guard, 8), no_map);
                    rig.clear(site.id()).unwrap();
                    assert_eq!(read_cell(&site.inline_cell(), guard, 8), 0);
                }
            }
        }
    }
}

#[test]
fn a_word_that_equals_none_matches_no_empty_guard_and_is_cached_further_on() {
    let kinds = [Kind::WordLoad, Kind::WordCall, Kind::PairLoad, Kind::PairCall];
    for (dialect, kind) in [PLAIN, CRUBY, WREN].into_iter().flat_map(|it| kinds.map(|k| (it, k))) {
        let (rig, none) = (Rig::new(dialect), dialect.no_map);
        let site = rig.site(Embedding::INLINE_CELL, kind, X);
        // The second word is what a cold cell has there.
        let run = |word: u64, value: u64| {
            let (action, case) = match kind.is_call() {
                true => (Action::Call(Target::new(value as usize)), CaseKind::Call),
                false => (Action::Constant(value), CaseKind::Constant),
            };
            force(&rig, action);
            let misses = rig.misses(|| assert_eq!(rig.run(&site, [word, 0, 0]), value));
            assert_eq!(site.answer().unwrap().case(), Some(case));
            misses
        };
        assert_eq!([run(none, 5), run(none, 5)], [1, 0]);
        assert_eq!(rig.last_attempt().outcome.reason(), Some(Reason::NoInlineForm));
        assert_eq!([run(none ^ 1, 6), run(none, 5)], [1, 0]);
        assert!(hits_in_the_cell(&site, || _ = run(none ^ 1, 6)));
        // The guard is empty again, and the old operands are still behind it.
        rig.invalidate_map(Map(none ^ 1)).unwrap();
        assert_eq!(run(none, 5), 0);
    }
}
