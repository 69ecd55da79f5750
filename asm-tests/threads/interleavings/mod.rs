//! Every schedule of a hit's instructions among the cache's writes, on the real code.

mod explorer;
mod script;

use icpatch::Kind::*;
use icpatch::{Room, State};
use test_support::atomic_vm::Style::*;
use test_support::atomic_vm::{BOUND, ELEMENT, FIELD, METHOD, OF_CLASS, ROVING, SCATTERED};
use test_support::atomic_vm::{SEND, SPILT, VARIED, is_guardless};

use self::explorer::Fault::{self, *};
use self::script::{Subject, explore};
use crate::Protocol;

/// [`explore`] says what each step is.
const SCRIPT: &str = "0!1.0A0.1a0b1.!0!0.1B1.2a0C2.!1*2.01.A.2.*.0#1#a0.#!0~.";
/// Targets go near and far, from a site, a stub and the table, and each is freed in all three.
const CALL_SCRIPT: &str = "0x!1.0yy.yxx.y#A0.b1f01.2xz.f012#!0!0a2.z.zz#*0.xxx!.0~.";
/// The site is routed with a list and with a table, changes while it waits, and comes back each time.
const ROUTED_SCRIPT: &str = "01.B0,1B,.01,2,a0#C2.!0.1B1,A0.*1,.01.~.!0.";
const GLOBAL_SCRIPT: &str = "0a0.a0a0.!0#a.0#*0.a0.~.";
const GLOBAL_CALL_SCRIPT: &str = "0x.x.xx.xa0x.f0.!0#a.0#*0.xx!.0~.";
const POINT_SCRIPT: &str = "0a0.a0a0.s.0s0#!0.*0.~.";

fn script_for(subject: &Subject) -> &'static str {
    match subject.kind {
        InvalidationPoint => POINT_SCRIPT,
        GlobalCall => GLOBAL_CALL_SCRIPT,
        Global => GLOBAL_SCRIPT,
        kind if kind.is_call() => CALL_SCRIPT,
        _ => SCRIPT,
    }
}

#[track_caller]
fn is_right_under(protocol: Protocol, subject: &Subject) {
    let outcome = explore(subject, protocol, script_for(subject));
    assert_eq!(outcome.fault, None, "after {}: {subject:?}", outcome.steps);
    assert!(outcome.has_hit, "{subject:?} never hits");
    assert!(is_guardless(subject.kind) || outcome.states.contains(&State::Megamorphic));
}

/// Checks that `subject` is right in every schedule, and that the unsound protocol is not.
#[track_caller]
fn check(subject: Subject, unsound: &[(&str, Fault)]) {
    is_right_under(Protocol::Sound, &subject);
    for &(script, fault) in unsound {
        assert_eq!(explore(&subject, Protocol::Unsound, script).fault, Some(fault), "{script}");
        assert_eq!(explore(&subject, Protocol::Sound, script).fault, None, "{script}");
    }
}

#[test]
fn a_load_is_right_in_every_schedule() {
    check(Subject::new(Narrow, Load, ROVING), &[("0!1", WrongValue), ("01B", FreedCode)]);
    check(Subject::new(Wide, Load, ROVING).far(), &[("0!1", WrongValue)]);
}

#[test]
fn a_case_that_is_never_inline_is_right_in_every_schedule() {
    check(Subject::new(Narrow, Load, METHOD), &[("0a", FreedCode)]);
    check(Subject::new(Narrow, Store, SPILT), &[("0A", FreedCode)]);
}

#[test]
fn a_store_is_right_in_every_schedule() {
    check(Subject::new(Boxed, Store, FIELD), &[("0!1", WrongSlot)]);
}

#[test]
fn a_keyed_access_is_right_in_every_schedule() {
    check(Subject::new(Narrow, KeyedLoad, ROVING), &[("0a", FreedCode)]);
    check(Subject::new(Narrow, KeyedStore, ELEMENT), &[("01B", FreedCode)]);
}

#[test]
fn a_site_that_changes_between_sorts_of_body_is_right_in_every_schedule() {
    let unsound = [("0!1", OtherBody), ("2!0", OtherBody)];
    check(Subject::new(Narrow, Load, VARIED).room_for(Room::Any), &unsound);
    check(Subject::new(Boxed, Load, VARIED).room_for(Room::Any).far(), &unsound);
    check(Subject::new(Wide, Load, METHOD).room_for(Room::Constant), &[("0!1", WrongValue)]);
    let store = Subject::new(Wide, Store, SCATTERED).room_for(Room::OutOfLine);
    check(store, &[("0!1", OtherBody), ("0!2", WrongSlot)]);
}

#[test]
fn a_name_in_a_keyed_body_is_right_in_every_schedule() {
    let keyed = Subject::new(Narrow, KeyedLoad, VARIED).room_for(Room::Any);
    let keyed = keyed.accesses([(0, VARIED), (0, ELEMENT), (0, METHOD)]);
    check(keyed, &[("0!1", OtherBody), ("a2!aa0", OtherBody)]);
}

#[test]
fn immediates_and_objects_share_a_site_in_every_schedule() {
    let both = [(0, VARIED), (1, VARIED), (5, VARIED)];
    check(Subject::new(Mixed, Load, VARIED).accesses(both), &[("01B", FreedCode)]);
    let roomy = Subject::new(MixedBoxed, Load, VARIED).accesses(both).room_for(Room::Any);
    check(roomy, &[("0!1", OtherBody), ("1!2", OtherBody)]);
    check(Subject::new(Mixed, Call, SEND).room_for(Room::Immediate), &[("0!1", OtherBody)]);
}

#[test]
fn a_call_is_right_in_every_schedule() {
    let unsound = [("0!1", WrongCall), ("01B", FreedCode), ("0f", FreedCode)];
    check(Subject::new(Narrow, Call, SEND), &unsound);
    check(Subject::new(Wide, Call, BOUND).room_for(Room::FarTarget), &unsound);
    check(Subject::new(Boxed, Call, BOUND).far(), &unsound[1..]);
}

#[test]
fn a_tail_call_is_right_in_every_schedule() {
    let unsound = [("0!1", WrongCall), ("01B", FreedCode), ("0f", FreedCode)];
    check(Subject::new(Wide, Call, BOUND).tail(), &unsound);
    check(Subject::new(Narrow, Call, SEND).tail().room_for(Room::FarTarget).far(), &unsound);
}

#[test]
fn a_site_that_is_routed_and_comes_back_is_right_in_every_schedule() {
    for subject in [
        Subject::new(Narrow, Load, ROVING),
        Subject::new(Mixed, Load, VARIED).room_for(Room::Any),
        Subject::new(Boxed, Store, FIELD),
        Subject::new(Wide, Call, BOUND).room_for(Room::FarTarget),
        Subject::new(Wide, Call, SEND).tail().room_for(Room::FarTarget),
    ] {
        let subject = subject.routed();
        let outcome = explore(&subject, Protocol::Sound, ROUTED_SCRIPT);
        assert_eq!(outcome.fault, None, "after {}: {subject:?}", outcome.steps);
        assert!(outcome.comebacks >= 3, "{outcome:?} {subject:?}");
        is_right_under(Protocol::Sound, &subject);
    }
    // The routine would return into the body of a case.
    check(Subject::new(Wide, Load, ROVING).routed(), &[("01.!", OtherBody)]);
}

#[test]
fn a_site_that_takes_words_is_right_in_every_schedule() {
    let unsound = [("0!1", OtherBody), ("0!2", WrongValue)];
    check(Subject::new(Wide, WordLoad, OF_CLASS).room_for(Room::Any), &unsound);
    check(Subject::new(Narrow, PairLoad, METHOD), &[("0!1", WrongValue)]);
    check(Subject::new(Narrow, WordCall, SEND).tail(), &[("0!1", WrongCall)]);
    check(Subject::new(Wide, PairCall, BOUND), &[("0!1", WrongCall)]);
}

#[test]
fn a_site_with_no_guard_is_right_in_every_schedule() {
    check(Subject::new(Narrow, Global, OF_CLASS).room_for(Room::Any), &[("0a0", OtherBody)]);
    check(Subject::new(Narrow, Global, OF_CLASS).far(), &[("a0a", FreedCode)]);
    check(Subject::new(Narrow, GlobalCall, BOUND), &[("0a0", WrongCall)]);
    check(Subject::new(Narrow, GlobalCall, SEND), &[("0f", FreedCode)]);
    check(Subject::new(Narrow, GlobalCall, SEND).tail(), &[("0f", FreedCode)]);
}

#[test]
fn an_invalidation_point_is_right_in_every_schedule() {
    let point = Subject::new(Narrow, InvalidationPoint, METHOD);
    check(point.clone(), &[]);
    check(point.clone().far(), &[]);
    // No thread is ever paused inside one `nop`, so what breaks a point is a broken `arm`.
    assert_eq!(explore(&point, Protocol::Sound, "sr").fault, Some(PassedPoint));
}

#[test]
fn a_thread_that_has_stopped_the_world_is_right_in_every_schedule_of_a_bystanders_changes() {
    for subject in [
        Subject::new(Narrow, Load, ROVING),
        Subject::new(Narrow, Load, METHOD),
        Subject::new(Narrow, Load, VARIED).room_for(Room::Any),
        Subject::new(Narrow, PairCall, BOUND),
        Subject::new(Narrow, Global, OF_CLASS).room_for(Room::Any),
        Subject::new(Narrow, InvalidationPoint, METHOD),
    ] {
        is_right_under(Protocol::Bystander, &subject);
    }
}
