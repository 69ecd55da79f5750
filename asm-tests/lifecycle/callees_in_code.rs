//! What callees, and sites that choose a function, go through only in machine code.

use icpatch::{Error, Exclusive, Kind, Map, Options, Reason, Room, Shared, Sites, Validity};
use test_support::dialect_vm::*;
use test_support::{Distance, TestMode, eager};

use crate::callees::{FAR, in_every_state, is_inline};
use crate::cost::instructions;

const REFUSAL: Reason = Reason::Refused { call: "Writer::open", errno: libc::EACCES };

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
fn a_global_that_moves_inline_gives_up_its_stub() {
    let rig = Rig::<Shared>::with_methods(V8);
    let site = rig.site(Embedding::INLINE, Kind::Global, X);
    rig.choose(&site, 0);
    rig.clear(site.id()).unwrap();
    rig.choose(&site, 0);
    assert!(rig.stub_listing(site.id()).unwrap().is_some());
    rig.end_grace_period();
    assert!(is_inline(&rig, &site));
    assert_eq!((rig.stub_listing(site.id()).unwrap(), rig.choose_each(&site, 1)), (None, 0));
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
