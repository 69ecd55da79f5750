//! Sites that miss into the VM's own code, which calls `miss` or `offer`.

use icpatch::{Case, Error, Kind, Outcome, Policy, Reason, Slot, State, Validity};
use test_support::Distance;
use test_support::dialect_vm::*;

const MISS: Embedding = Embedding::SlowPath { offers: false, own_memory: None };
const OFFER: Embedding = Embedding::SlowPath { offers: true, own_memory: None };

#[test]
fn a_site_with_its_own_slow_path_learns_in_every_state_wherever_it_is() {
    for own_memory in [None, Some(Distance::Near), Some(Distance::Far)] {
        for offers in [false, true] {
            for (dialect, kind) in
                [V8, MASKED].into_iter().flat_map(|it| KINDS.map(|kind| (it, kind)))
            {
                let rig = Rig::new(dialect);
                let site = rig.site(Embedding::SlowPath { offers, own_memory }, kind, X);
                let mut subjects = rig.mixed_subjects(kind);
                subjects.retain(|subject| subject.sort != Sort::Accessor);
                rig.walk_through_states(&site, &subjects);
            }
        }
    }
}

#[test]
fn an_accessor_comes_through_the_slow_path_but_is_looked_up_once() {
    let rig = Rig::new(V8);
    let (site, subject) = (rig.site(MISS, Kind::Load, X), rig.subject(Sort::Accessor, 0));
    assert_eq!(rig.misses(|| (0..50).for_each(|_| rig.exercise(&site, &subject))), 50);
    assert_eq!((rig.host().slow_calls(), rig.state(&site)), ([1, 0], State::Monomorphic));
}

#[test]
fn a_case_is_refused_if_anything_was_invalidated_or_collected_since_its_ticket() {
    let rig = Rig::new(V8);
    let (site, other) = (rig.site(OFFER, Kind::Load, X), rig.site(Embedding::Stub, Kind::Load, X));
    let subject = rig.subject(Sort::InObject, 0);
    let disturbances: [&dyn Fn(); 5] = [
        &|| rig.invalidate(Validity(99)).unwrap(),
        &|| rig.invalidate_map(icpatch::Map(8)).unwrap(),
        &|| rig.invalidate_all().unwrap(),
        &|| rig.clear(other.id()).unwrap(),
        &|| _ = rig.collect(&Collection::moving_everything()),
    ];
    for disturb in disturbances {
        meddling(disturb, || rig.exercise(&site, &subject));
        let attempt = rig.last_attempt();
        assert_eq!((attempt.outcome, attempt.cached), (Outcome::Failed(Reason::Stale), false));
        assert!(rig.feedback(site.id()).unwrap().cases.is_empty());
    }
    rig.exercise(&site, &subject);
    rig.assert_hits(&site, &[subject]);
}

#[test]
fn an_offer_says_why_it_was_not_taken() {
    let rig = Rig::with_policy(V8, Policy::new());
    let (site, subject) = (rig.site(OFFER, Kind::Load, X), rig.subject(Sort::InObject, 0));
    let (id, map) = (site.id(), rig.heap().map(subject.object));
    let case = Case::field(Slot::InObject(FIRST_FIELD as i64));
    // SAFETY: the case is the true one.
    let offer = |ticket| unsafe { rig.offer(ticket, id, map, 0, &case) }.map(|it| it.outcome);
    assert_eq!(offer(rig.ticket()), Err(Reason::WarmingUp));
    assert_eq!(offer(Rig::new(V8).ticket()), Ok(Outcome::Failed(Reason::Stale)));
    assert_eq!(offer(rig.ticket()), Ok(Outcome::Patched));
    rig.assert_hits(&site, &[subject]);

    rig.free_site(site);
    assert_eq!(offer(rig.ticket()), Err(Reason::Gone));
    let receiver = rig.heap().receiver(subject.object);
    // SAFETY: the receiver is an object.
    assert!(matches!(unsafe { rig.miss(id, receiver, 0, 0) }, Err(Error::Gone)));
}
