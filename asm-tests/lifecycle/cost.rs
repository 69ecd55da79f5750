//! How costs grow, counted in instructions and system calls.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use icpatch::{Age, Form, Function, Kind, Options, Position, Reference, Sites, Strategy};
use icpatch::{Validity, Verdict};
use test_support::dialect_vm::*;
use test_support::eager;
use test_support::trap::single_step;

thread_local! {
    static PROTECTION_CHANGES: Cell<u64> = const { Cell::new(0) };
}

/// Stands in for the C library's, so that this binary can count the calls.
#[unsafe(no_mangle)]
unsafe extern "C" fn mprotect(address: *mut c_void, length: usize, protection: c_int) -> c_int {
    PROTECTION_CHANGES.set(PROTECTION_CHANGES.get() + 1);
    // SAFETY: this is the call that the caller asked for.
    unsafe { libc::syscall(libc::SYS_mprotect, address, length, protection) as c_int }
}

/// Single-steps `body`, and gives the number of instructions that it ran, up to a million.
pub fn instructions(body: impl FnOnce()) -> u64 {
    fn steps(body: impl FnOnce()) -> u64 {
        let mut count = 0;
        single_step(
            |_| {
                count += 1;
                count < 1_000_000
            },
            body,
        );
        count
    }
    // The stepping's own instructions would flatter a ratio of two costs.
    steps(body) - steps(|| ())
}

/// A function that loads `x` at each of `count` sites.
fn loads(rig: &Rig, count: usize) -> Function {
    let template = rig.template(Form::callable(Kind::Load)).unwrap();
    let (mut sites, name) = (Sites::new("f"), rig.heap().name(X));
    for number in 0..count {
        sites.add(number * template.bytes().len(), &template, name, Position::default());
    }
    rig.install([template.bytes().repeat(count), vec![0xC3]].concat(), sites).unwrap()
}

fn run(rig: &Rig, function: &Function, object: ObjectId) -> u64 {
    let receiver = rig.heap().receiver(object);
    // SAFETY: the function comes from `loads`.
    unsafe { function.as_fn::<extern "C" fn(u64) -> u64>()(receiver) }
}

/// The cost of each kind of invalidation, when `bystanders` other sites and a table are warm.
fn invalidation_costs(affected: usize, bystanders: usize, table_bits: u8) -> [u64; 3] {
    let options = Options::new().strategy(Strategy::Dual).policy(eager().table_bits(table_bits));
    let rig: Rig = Rig::silent(V8, options);
    let others = rig.subjects(Sort::InheritedInObject, 8);
    run(&rig, &loads(&rig, bystanders), others[0].object);
    let megamorphic = rig.site(Embedding::Stub, Kind::Load, X);
    rig.warm(&megamorphic, &others);

    let (function, subject) = (loads(&rig, affected), rig.subject(Sort::Method, 0));
    let map = rig.heap().map(subject.object);
    let prototype = Validity(rig.heap().contents(subject.object).prototype.unwrap() as u64);
    let invalidations: [&dyn Fn(); 3] =
        [&|| rig.invalidate_map(map).unwrap(), &|| rig.invalidate(prototype).unwrap(), &|| {
            function.sites().iter().for_each(|&site| rig.clear(site).unwrap())
        }];
    invalidations.map(|invalidate| {
        run(&rig, &function, subject.object);
        rig.exercise(&megamorphic, &subject);
        let cost = instructions(invalidate);
        assert!(function.sites().iter().all(|&site| rig.feedback(site).unwrap().cases.is_empty()));
        cost
    })
}

#[test]
fn invalidation_costs_follow_the_sites_affected_and_not_the_sites_that_exist() {
    let few = invalidation_costs(1, 1, 6);
    let crowded = invalidation_costs(1, 5_000, 16);
    let more_affected = invalidation_costs(4, 1, 6);
    for at in 0..3 {
        assert!(crowded[at] < few[at] * 3 / 2, "{few:?} became {crowded:?} among more sites");
        assert!(
            (few[at] + 1..few[at] * 6).contains(&more_affected[at]),
            "{few:?} {more_affected:?}"
        );
    }
}

#[test]
fn moving_or_invalidating_the_map_of_100_000_sites_takes_a_few_system_calls() {
    let rig: Rig =
        Rig::silent(BRIMSTONE, Options::new().strategy(Strategy::Protect).policy(eager()));
    let functions: Vec<Function> = (0..100).map(|_| loads(&rig, 1000)).collect();
    let object = rig.object_with_x_at(2, 42);
    let run_all = || functions.iter().for_each(|it| assert_eq!(run(&rig, it, object), 42));
    run_all();
    assert_eq!(rig.host().slow_calls(), [100_000, 0]);

    let old = rig.heap().map(object);
    PROTECTION_CHANGES.set(0);
    rig.collect(&Collection::moving_everything());
    let changes = PROTECTION_CHANGES.take();
    assert!((2..=4).contains(&changes), "{changes} calls of mprotect");
    run_all();
    assert_eq!((PROTECTION_CHANGES.get(), rig.host().slow_calls()), (0, [100_000, 0]));

    let new = rig.heap().map(object);
    assert_ne!(new, old);
    rig.invalidate_map(new).unwrap();
    assert_eq!(PROTECTION_CHANGES.get(), changes);
    assert_eq!(run(&rig, &functions[50], object), 42);
    assert_eq!(rig.host().slow_calls(), [101_000, 0]);
}

/// The cost of a collection that moves a map of one site and the table, in full and as a minor one.
/// Other sites are `old`, or have been `freed`.
fn visit_costs(old: usize, freed: usize, table_bits: u8) -> [u64; 2] {
    let options = Options::new().strategy(Strategy::Dual).policy(eager().table_bits(table_bits));
    let rig: Rig = Rig::silent(V8, options);
    let (subjects, gone) = (rig.subjects(Sort::InObject, 7), loads(&rig, freed));
    let site = rig.site(Embedding::Stub, Kind::Load, X);
    run(&rig, &loads(&rig, old), subjects[0].object);
    rig.warm(&site, &subjects[..6]);
    // SAFETY: it never ran.
    unsafe { rig.free(&gone) }.unwrap();
    // SAFETY: nothing moves.
    unsafe { rig.visit_young(|_| (Verdict::Keep, Age::Old)) }.unwrap();
    let young = Reference::Map(rig.heap().map(subjects[6].object));
    let verdict = |it| if it == young { Verdict::Clear } else { Verdict::Keep };
    // SAFETY: a cleared map only misses again.
    let visits: [&dyn Fn() -> _; 2] =
        unsafe { [&|| rig.visit(verdict), &|| rig.visit_young(|it| (verdict(it), Age::Old))] };
    let learner = loads(&rig, 1);
    let cost = |at: usize, is_counted: bool| {
        run(&rig, &learner, subjects[6].object);
        rig.exercise(&site, &subjects[6]);
        if is_counted { instructions(|| visits[at]().unwrap()) } else { 0 }
    };
    [cost(0, old == 1), cost(1, true)]
}

#[test]
fn a_visit_costs_nothing_for_freed_sites_or_an_empty_table_and_a_minor_one_nothing_for_old_sites() {
    let (few, sparse, crowded) =
        (visit_costs(1, 1, 6), visit_costs(1, 50_000, 18), visit_costs(5_000, 1, 6));
    assert!(sparse[0] < few[0] * 5 / 4 && sparse[1] < few[1] * 5 / 4, "{few:?} became {sparse:?}");
    assert!(crowded[1] < few[1] * 5 / 4, "{few:?} became {crowded:?}");
}
