//! Sites in the VM's own executable memory, written through the VM's own writer.

use icpatch::{Error, EventKind, Form, Kind, Options, Outcome, Position, Reason, Shared, Sites};
use icpatch::{Function, Validity};
use test_support::dialect_vm::*;
use test_support::{Distance, OwnMemory, TestMode, eager};

const REFUSAL: Reason = Reason::Refused { call: "Writer::open", errno: libc::EACCES };

fn every_state_hits<M: TestMode>(rig: Rig<M>, distance: Distance) {
    for kind in KINDS {
        let site = rig.site(Embedding::attached(distance), kind, X);
        let gap = site.function.as_ref().unwrap().address().abs_diff(rig.anchor().unwrap());
        assert_eq!(gap > 1 << 31, distance == Distance::Far);
        let mut subjects = rig.mixed_subjects(kind);
        // Two orders put each sort of case into a polymorphic stub.
        for _ in 0..2 {
            rig.walk_through_states(&site, &subjects);
            rig.clear(site.id()).unwrap();
            subjects.reverse();
        }
        assert!(site.memory.as_ref().unwrap().opens() > 0);
        rig.free_site(site);
    }
}

#[test]
fn attached_sites_hit_in_every_state_near_and_more_than_2_gib_away() {
    for distance in [Distance::Near, Distance::Far] {
        for dialect in [PLAIN, V8, BOA, CHECKED] {
            every_state_hits(Rig::new(dialect), distance);
        }
        let options = Options::new().policy(eager()).code_limit(1 << 20);
        every_state_hits(Rig::<Shared>::listening(MONORUBY, options), distance);
    }
}

/// Attaches `site; ret`, so that the miss code ends where `memory`'s first page does.
fn attach_at_end(rig: &Rig, memory: &OwnMemory) -> Result<Function, Error> {
    let template = rig.template(Form::callable(Kind::Load)).unwrap();
    let mut sites = Sites::new("f");
    sites.add(0, &template, rig.heap().name(X), Position::default());
    let (code, end) = ([template.bytes(), &[0xC3]].concat(), memory.address() + 4096);
    let start = end - sites.tail_size() - code.len();
    memory.write(start, &code);
    // SAFETY: the writer keeps the memory mapped.
    unsafe { rig.attach(start..end, sites, memory.clone()) }
}

#[test]
fn a_site_works_at_every_distance_around_the_limit_of_a_rel32() {
    const LIMIT: usize = 32 << 10;
    let rig: Rig = Rig::listening(V8, Options::new().policy(eager()).code_limit(LIMIT));
    let (anchor, subjects) = (rig.anchor().unwrap(), rig.mixed_subjects(Kind::Load));
    let gaps = ((1 << 31) - 2 * LIMIT..(1 << 31) + 2 * LIMIT).step_by(4096);
    let mut tried = 0;
    for place in gaps.flat_map(|gap| [anchor - gap, anchor + gap]) {
        // Something else may be mapped there.
        let Some(memory) = OwnMemory::at_one_of(4096, [place]) else { continue };
        let site = Site::callable(attach_at_end(&rig, &memory).unwrap(), Kind::Load);
        rig.walk_through_states(&site, &subjects);
        rig.free_site(site);
        tried += 1;
    }
    assert!(tried >= 32, "only {tried} places were free");
}

#[test]
fn a_refused_patch_is_logged_and_loads_stay_right() {
    for sort in [Sort::InObject, Sort::Method] {
        let rig = Rig::new(V8);
        let (site, subject) =
            (rig.site(Embedding::attached(Distance::Far), Kind::Load, X), rig.subject(sort, 1));
        let (memory, code_bytes) = (site.memory.clone().unwrap(), rig.runtime_stats().code_bytes());
        memory.refuse_writes(true);
        rig.warm(&site, &[subject]);
        let attempt = rig.last_attempt();
        assert_eq!((attempt.outcome.reason(), attempt.cached), (Some(REFUSAL), false));
        assert_eq!(attempt.outcome == Outcome::Failed(REFUSAL), sort == Sort::InObject);
        assert_eq!(rig.runtime_stats().code_bytes(), code_bytes, "an unused stub was kept");

        memory.refuse_writes(false);
        rig.exercise(&site, &subject);
        rig.assert_hits(&site, &[subject]);
    }
}

#[test]
fn a_refused_invalidation_is_an_error_until_a_later_one_succeeds() {
    let rig = Rig::new(V8);
    let site = rig.site(Embedding::attached(Distance::Near), Kind::Load, X);
    let (memory, subject) = (site.memory.clone().unwrap(), rig.subject(Sort::InObject, 1));
    rig.warm(&site, &[subject]);
    memory.refuse_writes(true);
    let map = rig.heap().map(subject.object);
    assert!(matches!(rig.invalidate_map(map), Err(Error::StillCached(REFUSAL))));
    let is_logged =
        |event: &_| matches!(event, EventKind::Invalidation { failure: Some(REFUSAL), .. });
    assert!(rig.take_events().iter().any(is_logged));
    assert!(matches!(rig.invalidate(Validity(99)), Err(Error::StillCached(REFUSAL))));

    memory.refuse_writes(false);
    rig.invalidate(Validity(99)).unwrap();
    assert_eq!(rig.misses(|| rig.exercise(&site, &subject)), 1);
}

#[test]
fn a_function_whose_invalidation_was_refused_leaves_nothing_behind_once_freed() {
    let rig = Rig::new(PLAIN);
    let subject = rig.subject(Sort::InObject, 1);
    let template = rig.template(Form::callable(Kind::Load)).unwrap();
    let (mut asm, mut sites) = (icpatch::asm::Assembler::new(), Sites::new("f"));
    (0..2)
        .for_each(|_| _ = sites.emit(&mut asm, &template, rig.heap().name(X), Position::default()));
    asm.bytes(&[0xC3]);
    let (function, memory) = rig.place(asm, sites, Some(Distance::Near)).unwrap();
    let (site, memory) = (Site::callable(function.unwrap(), Kind::Load), memory.unwrap());
    rig.warm(&site, &[subject]);
    memory.refuse_writes(true);
    assert!(rig.invalidate_all().is_err());
    memory.refuse_writes(false);
    rig.free_site(site);

    let heir = rig.site(Embedding::INLINE_CELL, Kind::Load, X);
    rig.warm(&heir, &[subject]);
    rig.invalidate(Validity(99)).unwrap();
    rig.assert_hits(&heir, &[subject]);
}

#[test]
fn a_refused_attachment_is_an_error_and_can_be_tried_again() {
    let rig = Rig::new(V8);
    let memory = OwnMemory::new(4096, rig.anchor().unwrap(), Distance::Near);
    memory.refuse_writes(true);
    assert!(matches!(attach_at_end(&rig, &memory), Err(Error::NotPlaced(REFUSAL))));
    memory.refuse_writes(false);
    let site = Site::callable(attach_at_end(&rig, &memory).unwrap(), Kind::Load);
    rig.walk_through_states(&site, &rig.mixed_subjects(Kind::Load));
}
