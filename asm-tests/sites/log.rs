//! What a cache logs, and that it does no such work when nobody listens.

use std::sync::atomic::Ordering::Relaxed;

use expect_test::{expect, expect_file};
use icpatch::trace::Text;
use icpatch::{Case, EventKind, Kind, Options, Position, Slot, State, Strategy};
use test_support::dialect_vm::*;
use test_support::{Buffer, allocations};

const PATCHED: &str = "[LoadIC : inline patch x]";

/// The text trace of `body`, under the default policy.
fn trace(body: impl FnOnce(&Rig)) -> String {
    let buffer = Buffer::default();
    body(&Rig::listening(V8, Options::new().code_limit(1 << 20).sink(Text::new(buffer.clone()))));
    buffer.text()
}

/// The line of a load site's first attempt, which `receiver` brings about.
fn attempt(embedding: Embedding, receiver: impl FnOnce(&Rig) -> (u64, u64)) -> String {
    let text = trace(|rig| {
        let (site, (receiver, value)) = (rig.site(embedding, Kind::Load, X), receiver(rig));
        (0..2).for_each(|_| assert_eq!(rig.access(&site, receiver, Wanted::Name(X), 0), value));
    });
    assert_eq!(text.lines().next(), Some("[LoadIC (0->.)#x]"));
    text.lines().nth(1).unwrap().to_owned()
}

fn field_at(position: usize) -> impl FnOnce(&Rig) -> (u64, u64) {
    move |rig| {
        let object = rig.object_with_x_at(position, 42);
        (rig.heap().receiver(object), 42)
    }
}

#[test]
fn an_own_in_object_field_is_an_inline_patch() {
    for embedding in Embedding::EACH_WAY {
        assert_eq!(attempt(embedding, field_at(1)), PATCHED);
    }
}

#[test]
fn an_offset_that_does_not_fit_is_patching_failed() {
    let line = "[LoadIC : no inline patch x (patching failed)]";
    let huge = |rig: &Rig| {
        *rig.host().forced_case.lock().unwrap() = Some(Case::field(Slot::InObject(1 << 32)));
        field_at(1)(rig)
    };
    assert_eq!(attempt(Embedding::INLINE, huge), line);
}

#[test]
fn an_out_of_line_field_is_not_inobject_unless_there_is_room_for_it() {
    for embedding in Embedding::EACH_WAY {
        let line = match embedding {
            Embedding::InlineCell(_) => PATCHED,
            _ => "[LoadIC : no inline patch x (not inobject)]",
        };
        assert_eq!(attempt(embedding, field_at(7)), line);
    }
}

#[test]
fn anything_else_is_not_inlinable() {
    let line = "[LoadIC : no inline patch x (not inlinable)]";
    for embedding in Embedding::EACH_WAY {
        for sort in [
            Sort::InheritedInObject,
            Sort::InheritedOutOfLine,
            Sort::Method,
            Sort::Accessor,
            Sort::Absent,
        ] {
            let subject = |rig: &Rig| {
                let object = rig.subject(sort, 0).object;
                let heap = rig.heap();
                (heap.receiver(object), heap.word(heap.load(object, Wanted::Name(X))))
            };
            let fits = embedding.is_cell();
            assert_eq!(attempt(embedding, subject), if fits { PATCHED } else { line }, "{sort:?}");
        }
        let dictionary = |rig: &Rig| {
            let found = field_at(0)(rig);
            rig.edit(0, |contents| contents.is_dictionary = true);
            found
        };
        assert_eq!(attempt(embedding, dictionary), line);
        assert_eq!(attempt(embedding, |_| (84, UNDEFINED)), line);
    }
}

#[test]
fn the_whole_life_of_a_site_reads_the_same_however_it_is_embedded() {
    for embedding in Embedding::EACH_WAY {
        let text = trace(|rig| {
            let (site, subjects) =
                (rig.site(embedding, Kind::Load, X), rig.mixed_subjects(Kind::Load));
            subjects[..5].iter().for_each(|subject| rig.warm(&site, &[*subject]));
            rig.clear(site.id()).unwrap();
            rig.warm(&site, &subjects[..1]);
            let map = rig.heap().map(subjects[0].object);
            rig.invalidate_map(map).unwrap();
        });
        // What keeps the out-of-line field out of an inline cell is that another case came first.
        let text = match embedding {
            Embedding::InlineCell(_) => text.replacen("not inlinable", "not inobject", 1),
            _ => text,
        };
        expect_file!["golden/trace.txt"].assert_eq(&text);
    }
}

#[test]
fn each_kind_of_site_logs_under_its_own_name() {
    let text = trace(|rig| {
        let subjects = [Sort::InObject, Sort::Element].map(|sort| rig.subject(sort, 0));
        for kind in [Kind::Store, Kind::KeyedLoad, Kind::KeyedStore] {
            let site = rig.site(Embedding::Stub, kind, X);
            rig.warm(&site, &subjects[..1 + usize::from(kind.is_keyed())]);
        }
    });
    expect![[r#"
        [StoreIC (0->.)#x]
        [StoreIC : inline patch x]
        [StoreIC (.->1)#x]
        [KeyedLoadIC (0->.)#x]
        [KeyedLoadIC : inline patch [index]]
        [KeyedLoadIC (.->1)#[index]]
        [KeyedLoadIC : no inline patch x (not inlinable)]
        [KeyedLoadIC (1->P)#x]
        [KeyedStoreIC (0->.)#x]
        [KeyedStoreIC : inline patch [index]]
        [KeyedStoreIC (.->1)#[index]]
        [KeyedStoreIC : no inline patch x (not inlinable)]
        [KeyedStoreIC (1->P)#x]
    "#]]
    .assert_eq(&text);
}

#[test]
fn calls_words_globals_and_points_log_under_their_own_names() {
    let buffer = Buffer::default();
    let rig: Rig =
        Rig::listening(V8, Options::new().sink(Text::new(buffer.clone()))).give_methods();
    let site = rig.site(Embedding::INLINE, Kind::Call, X);
    [0, 0, 1].into_iter().for_each(|choice| rig.choose(&site, choice));
    rig.recompile(0, None);
    let [freed, _] = rig.replace_code(0, None).unwrap();
    rig.free_code(freed);
    rig.call(&site, [84, 0], MISSING);
    for kind in [Kind::WordLoad, Kind::PairCall, Kind::Global, Kind::GlobalCall] {
        let site = rig.site(Embedding::INLINE, kind, X);
        (0..2).for_each(|_| rig.choose(&site, 0));
    }
    let point = rig.site(Embedding::INLINE, Kind::InvalidationPoint, X);
    rig.arm(rig.ticket(), &[point.id()], &[icpatch::Validity(99)]).unwrap();
    rig.invalidate(icpatch::Validity(99)).unwrap();
    drop(rig);
    let text = buffer.text().replace(&format!("{freed:#x}"), "<freed>");
    expect_file!["golden/call_trace.txt"].assert_eq(&text);
}

#[test]
fn an_event_says_where_its_site_is_and_follows_that_of_its_code() {
    let rig = Rig::new(V8);
    let site = rig.site(Embedding::INLINE, Kind::Store, Y);
    rig.set(&site, rig.object_with_x_at(1, 5), 6);
    let events = rig.events().clone();
    let function = site.function.as_ref().unwrap();
    assert!(matches!(events[0].kind, EventKind::Code { address, size, .. }
        if (address, size) == (function.address(), function.size())));
    assert_eq!(events.len(), 3);
    for event in &events[1..] {
        let info = event.site.as_ref().unwrap();
        assert_eq!(
            (info.id, info.kind, &*info.name, &*info.function),
            (site.id(), Kind::Store, "y", "f")
        );
        let address = rig.site_listing(site.id()).unwrap().address();
        assert_eq!((info.position, info.address), (Position::new(3, 7), address));
    }
}

#[test]
fn with_no_listener_no_name_is_asked_for_and_a_miss_that_learns_nothing_allocates_nothing() {
    let options = || Options::new().strategy(Strategy::Dual).code_limit(1 << 20);
    let cost = |rig: Rig| {
        let (site, object) =
            (rig.site(Embedding::INLINE, Kind::Load, X), rig.object_with_x_at(1, 42));
        (0..3).for_each(|_| assert_eq!(rig.get(&site, object), 42));
        // Some of these make an attempt, and the others wait.
        let before = allocations().count;
        (0..100).for_each(|_| assert_eq!(rig.access(&site, 84, Wanted::Name(X), 0), UNDEFINED));
        let count = allocations().count - before;
        let feedback = rig.feedback(site.id()).unwrap();
        assert!(feedback.state == State::Monomorphic && feedback.cases[0].inline);
        (count, rig.host().names_asked.load(Relaxed))
    };
    assert_eq!(cost(Rig::silent(V8, options())), (0, 0));
    assert!(matches!(cost(Rig::listening(V8, options())), (1.., 102)));
}

#[test]
fn listening_and_counting_change_no_decision_and_no_byte() {
    let history = |rig: Rig| {
        let site = rig.site(Embedding::INLINE, Kind::Load, X);
        let subjects = rig.mixed_subjects(Kind::Load);
        let step = |subject: &Subject| {
            rig.exercise(&site, subject);
            (
                rig.state(&site),
                rig.host().slow_calls(),
                rig.site_listing(site.id()).unwrap().to_string(),
            )
        };
        subjects.iter().flat_map(|subject| [subject; 3]).map(step).collect::<Vec<_>>()
    };
    let options = || Options::new().code_limit(1 << 20);
    assert_eq!(
        history(Rig::silent(V8, options())),
        history(Rig::listening(V8, options().runtime_stats(true)))
    );
}
