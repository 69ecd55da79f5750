//! Random programs over heaps with wide values, growable arrays, narrow slots and second guards, where fields
//! are called and accessors are machine code. Each access has to leave all of memory as the slow way does.

#[cfg_attr(not(native), path = "no_code.rs")]
mod code;
mod heap;
mod host;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use heap::{OBJECTS, SLOTS, Shape};
use host::{EPOCH, FIXED, Question, Rule, Vm, is_global};
use icpatch::Kind::*;
use icpatch::trace::Ring;
use icpatch::{Action, Cache, CaseKind, CellTable, Exclusive, Kind, Map, Name, Options, Policy};
use icpatch::{Shared, SiteId, Slot, State, Thread, Verdict};
use test_support::{Entry, TestMode, eager, setting};

const KINDS: [Kind; 13] = [
    Load,
    Store,
    KeyedLoad,
    KeyedStore,
    Address,
    KeyedAddress,
    WriteAddress,
    KeyedWriteAddress,
    Call,
    Global,
    GlobalAddress,
    GlobalWriteAddress,
    GlobalCall,
];

enum Way<M: TestMode, const LAYOUT: usize> {
    Code(code::Site),
    Cell(CellTable<Vm<LAYOUT>, M>, Entry),
    Tried(CellTable<Vm<LAYOUT>, M>, Entry),
}

struct Site<M: TestMode, const LAYOUT: usize> {
    kind: Kind,
    name: Name,
    /// It sees so many of the objects.
    spread: u64,
    way: Way<M, LAYOUT>,
}

/// What has hit: a feature, a way to embed it, and a state or a mode.
type Hits = BTreeSet<[&'static str; 3]>;

struct Program<M: TestMode, const LAYOUT: usize> {
    cache: Cache<Vm<LAYOUT>, M>,
    thread: Option<Thread>,
    conventions: code::Conventions,
    /// Whether a case that has been looked up is sure to hit from then on.
    is_eager: bool,
    rng: Rng,
}

impl<M: TestMode, const LAYOUT: usize> Program<M, LAYOUT> {
    fn new_site(&mut self) -> Site<M, LAYOUT> {
        let Self { cache, rng, .. } = self;
        let kind = rng
            .choice(KINDS.into_iter().chain([Load, Store, Call, WriteAddress]).collect::<Vec<_>>())
            .unwrap();
        let (name, entry) = (Name(2 * rng.u64(1..4)), rng.choice(Entry::ALL).unwrap());
        let way = match rng.u8(..if cfg!(native) { 5 } else { 2 }) {
            0 => Way::Cell(cache.cell_table(1), entry),
            1 => Way::Tried(cache.cell_table(1), entry),
            _ => Way::Code(self.conventions.site(cache, (kind, name), rng)),
        };
        Site { kind, name, spread: rng.choice([1, 1, 3, OBJECTS]).unwrap(), way }
    }

    fn id(&self, site: &Site<M, LAYOUT>) -> Option<SiteId> {
        match &site.way {
            Way::Code(code) => Some(code.id()),
            Way::Cell(cells, _) | Way::Tried(cells, _) => self.cache.site_of(&cells[0]),
        }
    }

    /// Gives the result or the callee, and any target.
    fn run(&self, site: &Site<M, LAYOUT>, question: Question, value: u64) -> (u64, usize) {
        let (vm, kind, operands) =
            (self.cache.host(), site.kind, [question.receiver, question.key, value]);
        let name = || site.name.into();
        // SAFETY: each cell has one kind and one name, and what is offered is what `lookup` gives.
        let answer = unsafe {
            match &site.way {
                Way::Code(code) => return code.run(&self.cache, kind, operands),
                Way::Cell(cells, entry) => {
                    entry.run(&self.cache, (&cells[0], kind), &name, operands)
                }
                Way::Tried(cells, entry) => {
                    match entry.attempt(&self.cache, (&cells[0], kind), &name, operands) {
                        Ok(answer) if answer.case() == Some(CaseKind::Accessor) => {
                            return (
                                vm.note_call(
                                    answer.value(),
                                    question.receiver,
                                    kind.is_store().then_some(value),
                                ),
                                0,
                            );
                        }
                        Ok(answer) => answer,
                        Err(missed) => {
                            // The access may change the map before the case is offered.
                            let (case, result) =
                                (vm.case(question).for_any_site(), vm.slowly(question, value));
                            assert_eq!(
                                missed.offer(&self.cache, &case).is_ok(),
                                missed.wants_case()
                            );
                            return result;
                        }
                    }
                }
            }
        };
        if kind.is_call() {
            (answer.target().callee(), answer.target().address())
        } else {
            (answer.value(), 0)
        }
    }

    /// Runs an access a few times from the same state of the heap. The last of those has to hit.
    fn access(&mut self, site: &Site<M, LAYOUT>, hits: &mut Hits) {
        let (vm, kind, rng) = (self.cache.host(), site.kind, &mut self.rng);
        let receiver = if is_global(kind) {
            0
        } else {
            vm.heap.object(rng.u64(..site.spread)) + vm.heap.shape.tag
        };
        let is_index = kind.is_keyed() && (site.name.0 == 2 || site.spread > 1 && rng.bool());
        let key = if is_index { rng.u64(0..=SLOTS) << 1 | 1 } else { site.name.0 };
        let code = if let Way::Code(code) = &site.way { Some(code) } else { None };
        let question = Question { kind, is_cell: code.is_none(), receiver, key };
        let (rule, value, before) =
            (vm.rule(question), vm.heap.value_for(vm.place(question), rng), vm.heap.contents());

        // All that an access does, and whether it called an accessor directly.
        let effects = |access: &dyn Fn() -> (u64, usize)| {
            vm.note_call(0, 0, None);
            let (result, target) = access();
            let [word, given, value, returned] = vm.called.each_ref().map(|it| it.load(Relaxed));
            let called =
                (!kind.is_call()).then_some((word, (!is_global(kind)).then_some(given), value));
            let barriers =
                Some(vm.barriers.swap(0, Relaxed)).filter(|_| code.is_none_or(|it| it.has_barrier));
            let after = vm.heap.contents();
            vm.heap.restore(&before);
            let changes: Vec<_> = (0..).zip(after).filter(|&(at, now)| before[at] != now).collect();
            (
                ((!kind.is_store()).then_some(result), target, called, barriers, changes),
                returned != 0,
            )
        };
        let done = vm.try_slowly(question, value);
        vm.heap.restore(&before);
        vm.barriers.store(0, Relaxed);
        let (expected, _) = effects(&|| vm.slowly(question, value));
        let context = || format!("{:x?} {question:x?} {rule:x?}", vm.heap.shape);
        let (mut has_hit, mut was_direct) = (false, false);
        for _ in 0..4 {
            let slow_calls = vm.slow_calls.load(Relaxed);
            let actual;
            (actual, was_direct) = effects(&|| self.run(site, question, value));
            assert_eq!(actual, expected, "{}", context());
            has_hit = vm.slow_calls.load(Relaxed) == slow_calls;
            self.thread.iter().for_each(Thread::safepoint);
        }
        // A routine that returns to a write barrier leaves to the host any accessor that it cannot call directly.
        let is_accessor = matches!(rule.action, Action::Accessor(_));
        let is_excused =
            || is_accessor && code.is_some_and(|it| it.has_barrier && it.is_routed(&self.cache));
        assert!(
            has_hit || done.is_none() || !self.is_eager || is_excused(),
            "no hit: {}",
            context()
        );
        let Some((_, has_grown)) = done.filter(|_| has_hit) else { return };

        let feedback = self.cache.feedback(self.id(site).unwrap()).unwrap();
        let may_be_direct = rule.target.is_some() && code.is_some_and(|it| it.calls_accessors);
        // A table's case may have been learnt at a form that calls no accessors.
        let must_be_direct = may_be_direct && self.is_eager && feedback.state != State::Megamorphic;
        assert!(
            kind.is_call() || was_direct == may_be_direct || !was_direct && !must_be_direct,
            "{}",
            context()
        );
        let is_inline = feedback
            .cases
            .iter()
            .any(|it| it.inline && (it.action, it.second_guard) == (rule.action, rule.guard));
        let way = match &site.way {
            Way::Code(_) if is_inline => "inline",
            Way::Code(code) if code.is_routed(&self.cache) => "routed",
            Way::Code(_) => "stub",
            Way::Cell(..) => "cell",
            Way::Tried(..) => "tried",
        };
        let mode = if M::IS_SHARED { "shared" } else { "exclusive" };
        for feature in
            features(kind, rule, vm.heap.shape, [has_grown, was_direct || code.is_none()])
        {
            hits.extend([feedback.state.as_str(), mode].map(|it| [feature, way, it]));
        }
    }

    fn change(&mut self, sites: &mut Vec<Site<M, LAYOUT>>) {
        let (vm, rng) = (self.cache.host(), &mut self.rng);
        let object = vm.heap.object(rng.u64(..OBJECTS));
        match rng.u8(..12) {
            0..4 => vm.heap.scramble(object, rng),
            4..8 => {
                // The lowest and the highest bits are under every mask.
                let (offset, bytes) = rng.choice([(8, 4), (16, 8)]).unwrap();
                let at = rng.choice([object, vm.heap.base()]).unwrap() + offset;
                vm.heap.write(
                    at,
                    bytes,
                    vm.heap.read(at, bytes) ^ 1 << rng.choice([0, 5, 8 * bytes - 1]).unwrap(),
                );
            }
            8 => {
                vm.epoch.fetch_add(1, Relaxed);
                self.cache.invalidate(EPOCH).unwrap();
            }
            9 => self.cache.invalidate_map(Map(vm.heap.read(object, 4))).unwrap(),
            _ => {
                if let Way::Code(code) = sites.swap_remove(rng.usize(..sites.len())).way {
                    code.free(&self.cache);
                }
                sites.push(self.new_site());
            }
        }
    }
}

const FEATURES: &str = "write-address new-slot-address grown-field proven-load compressed compressed-pointer \
                        narrow-load narrow-store inherited field-call getter setter second-guard";

fn features(
    kind: Kind,
    rule: Rule,
    shape: Shape,
    [has_grown, was_called]: [bool; 2],
) -> impl Iterator<Item = &'static str> {
    let (slot, adds) = (rule.action.slot(), matches!(rule.action, Action::Transition { .. }));
    let [is_narrow, is_spilt] =
        [matches!(slot, Some(Slot::Narrow(_))), matches!(slot, Some(Slot::OutOfLine(_)))];
    let is_accessor = matches!(rule.action, Action::Accessor(_)) && was_called;
    let has = [
        kind.writes() && kind.is_address(),
        adds && kind.is_address(),
        adds && has_grown,
        is_spilt && shape.is_proven && !adds,
        slot.is_some() && !is_narrow && shape.compressed.is_some(),
        is_spilt && shape.has_compressed_pointers,
        is_narrow && kind == Load,
        is_narrow && kind == Store,
        matches!(rule.action, Action::Inherited { .. }),
        kind.is_call() && slot.is_some(),
        is_accessor && !kind.is_store(),
        is_accessor && kind.is_store(),
        rule.guard.is_some(),
    ];
    FEATURES.split(' ').zip(has).filter(|it| it.1).map(|it| it.0)
}

fn run<M: TestMode, const LAYOUT: usize>(seed: u64, hits: &mut Hits) {
    let mut rng = Rng::with_seed(seed);
    let shape = FIXED.get(LAYOUT).copied().unwrap_or_else(|| Shape::random(&mut rng));
    let vm = Vm::<LAYOUT>::new(shape);
    for number in 0..OBJECTS {
        vm.heap.write(vm.heap.object(number), shape.map_bytes(), 1 + number % 7);
        vm.heap.scramble(vm.heap.object(number), &mut rng);
    }
    let (is_eager, held) = (rng.u8(..5) > 0, Arc::clone(&vm.held));
    let options = Options::new().policy(if is_eager { eager() } else { Policy::new() });
    let options = options.own_stubs(rng.choice([0, 256]).unwrap()).code_limit(4 << 20);
    let options =
        if seed % 7 == 6 { options.count_slow_hits(true).sink(Ring::new(0)) } else { options };
    // SAFETY: there is one thread.
    let cache = M::open(shape.layout(vm.heap.base()), vm, unsafe { options.one_adder_at_a_time() })
        .unwrap();
    let (thread, conventions) = (M::register(&cache), code::Conventions::new(&cache, &mut rng));
    let mut program = Program { cache, thread, conventions, is_eager, rng };
    let mut sites: Vec<_> = (0..16).map(|_| program.new_site()).collect();
    for _ in 0..250 {
        match program.rng.usize(..20) {
            at @ 0..16 => program.access(&sites[at], hits),
            _ => program.change(&mut sites),
        }
        program.cache.verify();
    }

    // The host counts just what a collector is shown, and in the end nothing.
    let mut shown = Vec::new();
    // SAFETY: nothing moves.
    unsafe { M::visit(&program.cache, |it| (shown.push(it), Verdict::Keep).1) }.unwrap();
    let counted = held.lock().unwrap().clone();
    assert!(
        shown.len() == counted.len() && shown.iter().all(|it| counted.contains_key(it)),
        "{shown:x?} {counted:x?}"
    );
    drop((program, sites));
    assert_eq!(held.lock().unwrap().len(), 0);
}

#[test]
fn every_access_leaves_memory_as_the_slow_way_does() {
    let (mut hits, first) = (Hits::new(), setting("ICPATCH_MODEL_SEED", 0));
    for seed in first..first + 300 {
        println!("seed {seed}");
        let run = match (seed % 2, seed / 2 % 6) {
            (0, 0) => run::<Exclusive, 0>,
            (0, 1) => run::<Exclusive, 1>,
            (0, _) => run::<Exclusive, 2>,
            (_, 0) => run::<Shared, 0>,
            _ => run::<Shared, 2>,
        };
        run(seed, &mut hits);
    }
    let mut wanted = vec![("cell tried", "monomorphic polymorphic megamorphic exclusive shared")];
    if cfg!(native) {
        wanted.push(("inline", "monomorphic polymorphic exclusive shared"));
        wanted.push(("stub", "monomorphic polymorphic megamorphic exclusive shared"));
        wanted.push(("routed", "polymorphic megamorphic exclusive shared"));
    }
    let mut missing = Vec::new();
    for (feature, (ways, states)) in
        FEATURES.split(' ').flat_map(|it| wanted.iter().map(move |row| (it, row)))
    {
        let all = ways
            .split(' ')
            .flat_map(|way| states.split(' ').map(move |state| [feature, way, state]));
        missing.extend(all.filter(|it| !hits.contains(it)));
    }
    assert!(missing.is_empty(), "the programs never reached {missing:?}");
}
