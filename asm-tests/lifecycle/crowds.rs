//! What a site does, and what a change costs, among thousands of other sites.

use icpatch::Register::{RAX, RDI};
use icpatch::asm::Assembler;
use icpatch::trace::Phase;
use icpatch::{Age, Exclusive, Form, Name, Options, Position, Shared, Sites, Validity, Verdict};
use test_support::dialect_vm::{PLAIN, Rig, X};
use test_support::number_vm::{DICTIONARIES, NARROW, Site, Vm, misses};
use test_support::{Distance, TestMode, Way, allocations, eager};

use crate::cost::instructions;

const RET: u8 = 0xC3;

#[test]
fn monomorphic_calls_are_all_inline_once_their_far_target_is_retargeted_nearby() {
    fn check<M: TestMode>(rig: Rig<M>) {
        let (template, name) = (rig.template(Form::call(RDI)).unwrap(), rig.heap().name(X));
        let (mut asm, mut sites) = (Assembler::new(), Sites::new("caller"));
        (0..2048).for_each(|_| _ = sites.emit(&mut asm, &template, name, Position::default()));
        asm.bytes(&[RET]);
        let caller = rig.install(asm.finish().unwrap(), sites).unwrap();
        let receiver = rig.heap().receiver(rig.chosen_object(0));
        // SAFETY: a target changes no register, so each site has the receiver.
        let run = || rig.misses(|| unsafe { caller.as_fn::<extern "C" fn(u64)>()(receiver) });
        let inline_and_not = || {
            (0..2).for_each(|_| rig.end_grace_period());
            let sites = || caller.sites().iter();
            let inline = sites().filter(|&&it| rig.feedback(it).unwrap().cases[0].inline);
            [inline.count(), sites().filter_map(|&it| rig.stub_listing(it).unwrap()).count()]
        };
        rig.recompile(0, Some(Distance::Far));
        assert_eq!((run(), inline_and_not()), (2048, [0, 2048]));
        rig.recompile(0, None);
        assert_eq!((inline_and_not(), run()), ([2048, 0], 0));
        assert_eq!(rig.take_arrival().unwrap().address, rig.heap().target(0).address());
    }
    check::<Exclusive>(Rig::with_methods(PLAIN));
    check::<Shared>(Rig::with_methods(PLAIN));
}

#[test]
fn a_fallback_goes_on_working_once_other_sites_have_used_up_the_stubs() {
    let cache = Vm::open::<Exclusive>(NARROW, Options::new());
    for site in (0..300).map(|_| Site::new(&cache, Way::Code, Some(7))) {
        [1, 1, 2].into_iter().for_each(|map| site.check(&cache, map, 7));
    }
    let (template, mut sites) = (cache.template(Form::load(RDI, RAX)).unwrap(), Sites::new("f"));
    sites.add(0, &template, Name(7), Position::default());
    sites.set_fallback(0, template.bytes().len() + 1);
    // The fallback is `xor eax, eax; ret`.
    let function = cache.install([template.bytes(), &[RET, 0x31, 0xC0, RET]].concat(), sites);
    // SAFETY: it takes an object, and gives a word.
    let load: extern "C" fn(&[u64; 8]) -> u64 = unsafe { function.unwrap().as_fn() };
    let fallbacks = |map| (0..10_000).filter(|_| load(&[map; 8]) == 0).count();
    assert_eq!([1, 2].map(fallbacks), [0, 0]);
    assert_eq!(cache.runtime_stats().count(Phase::StubBuilding), 256 + 2, "and two routines");
    let (uncacheable, before) = (fallbacks(DICTIONARIES.start), misses(&cache));
    assert!(uncacheable > 9900, "{uncacheable} of 10,000 fall back");
    assert_eq!(([1, 2].map(fallbacks), misses(&cache)), ([0, 0], before));
}

/// The instructions of a minor collection that moves one name, and the allocations and misses of
/// another together with a run of every old site.
fn costs_of_moving_a_name(way: Way, old_sites: usize) -> [u64; 3] {
    let cache = Vm::open::<Exclusive>(NARROW, Options::new().policy(eager().max_cases(2)));
    let old: Vec<_> = (0..old_sites).map(|_| Site::new(&cache, way, Some(7))).collect();
    let run =
        |(maps, site): (u64, &Site)| (0..=maps % 3).for_each(|it| site.check(&cache, it + 1, 7));
    (0..).zip(&old).for_each(run);
    // SAFETY: nothing moves.
    unsafe { cache.visit_young(|_| (Verdict::Keep, Age::Old)) }.unwrap();
    let young = Site::new(&cache, way, Some(700));
    young.check(&cache, test_support::number_vm::NO_OBJECT, 700);
    // SAFETY: adding seven to a name keeps its fields where they are.
    let collect = || unsafe { cache.visit_young(|it| (Verdict::Move(it.word() + 7), Age::Young)) };
    let steps = instructions(|| collect().unwrap());
    let before = [allocations().count, misses(&cache)];
    collect().unwrap();
    (0..).zip(&old).for_each(run);
    [steps, allocations().count - before[0], misses(&cache) - before[1]]
}

#[test]
fn moving_a_young_name_costs_nothing_for_old_sites() {
    for &way in Way::ALL {
        let [few, many] = [3, 3000].map(|old_sites| costs_of_moving_a_name(way, old_sites));
        assert!(many[0] < few[0] * 5 / 4 && many[1..] == few[1..], "{few:?} became {many:?}");
    }
}

#[test]
fn arming_2000_points_takes_as_many_writes_and_synchronisations_as_arming_one() {
    fn costs<M: TestMode>(count: usize) -> (usize, u64) {
        let rig = Rig::<M>::silent(PLAIN, Options::new().runtime_stats(true));
        let template = rig.template(Form::invalidation_point()).unwrap();
        let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
        (0..count).for_each(|_| _ = sites.emit(&mut asm, &template, Name(1), Position::default()));
        // `mov al, 1; ret`, and then the exit: `mov al, 0; ret`.
        asm.bytes(&[0xB0, 1, RET]);
        (0..count).for_each(|point| sites.set_slow_path(point, asm.offset()));
        asm.bytes(&[0xB0, 0, RET]);
        let (function, memory) = rig.place(asm, sites, Some(Distance::Near)).unwrap();
        let (function, memory) = (function.unwrap(), memory.unwrap());
        let so_far = || (memory.opens(), rig.runtime_stats().count(Phase::Synchronisation));
        let before = so_far();
        rig.arm(rig.ticket(), function.sites(), &[Validity(1)]).unwrap();
        // SAFETY: it takes nothing, and gives 0 or 1.
        assert!(unsafe { function.as_fn::<extern "C" fn() -> bool>()() });
        (so_far().0 - before.0, so_far().1 - before.1)
    }
    assert_eq!(costs::<Exclusive>(2000), costs::<Exclusive>(1));
    assert_eq!(costs::<Shared>(2000), costs::<Shared>(1));
}
