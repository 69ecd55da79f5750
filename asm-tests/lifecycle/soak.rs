//! A VM that goes on defining, running, invalidating, collecting and freeing code, among receivers
//! that cannot be cached. Its memory and its share of slow accesses must stay flat.
//!
//! `ICPATCH_SOAK_ROUNDS` sets how long it goes on, in each mode.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use icpatch::{Age, Cache, Exclusive, Frame, Function, Map, Options, Reference, Shared, Sites};
use icpatch::{Validity, Verdict};
use test_support::child::{alone, renew_patience};
use test_support::number_vm::{DICTIONARIES, NARROW, NO_OBJECT, Site, Vm, misses};
use test_support::{TestMode, Way, allocations, resident_bytes, setting};

const CLASSES: usize = 200;
/// The first half is never freed.
const METHODS: usize = 100;
const ACCESSES: u64 = 400;
const WINDOWS: u64 = 10;

/// New things get words from 1 up, which are used again after each collection. Survivors go to the
/// next space, and from there to old words, which are never used again.
const SURVIVORS: u64 = 1 << 12;
const OLD: u64 = 1 << 13;

struct Method {
    site: Site,
    name: u64,
    /// It sees this many classes, from `first` on.
    classes: usize,
    first: usize,
    /// One receiver in this many cannot be cached.
    hostility: u32,
    /// The rest of its code.
    body: Function,
}

struct Soak<M: TestMode> {
    cache: Cache<Vm, M>,
    rng: Rng,
    classes: Vec<u64>,
    methods: Vec<Method>,
    next_new: u64,
    next_old: u64,
}

impl<M: TestMode> Soak<M> {
    fn allocate(&mut self) -> u64 {
        self.next_new += 1;
        self.cache.host().define(self.next_new, self.rng.u64(1..DICTIONARIES.start));
        self.next_new
    }

    fn compile(&mut self, number: usize) -> Method {
        let (name, rng) = (self.allocate(), &mut self.rng);
        let frame = rng.choice([Frame::Unknown, Frame::Leaf, Frame::Pointer]).unwrap();
        let body =
            self.cache.install(vec![0xC3; rng.usize(1..4096)], Sites::new("body").frame(frame));
        Method {
            site: Site::new(&self.cache, Way::ALL[number % Way::ALL.len()], Some(name)),
            name,
            classes: [1, 1, 1, 3, 12][number % 5],
            first: rng.usize(..CLASSES),
            hostility: if number.is_multiple_of(7) { 10 } else { u32::MAX },
            body: body.unwrap(),
        }
    }

    fn round(&mut self, round: u64) {
        for turn in 0..4 {
            let Method { site, name, classes, first, hostility, .. } =
                &self.methods[(4 * round as usize + turn) % METHODS];
            for _ in 0..ACCESSES / 4 {
                let map = match self.rng.u32(..hostility) {
                    0 if self.rng.bool() => NO_OBJECT,
                    0 => self.rng.u64(DICTIONARIES),
                    _ => self.classes[(first + self.rng.usize(..classes)) % CLASSES],
                };
                site.check(&self.cache, map, *name);
            }
        }
        let (class, number) = (self.rng.usize(..CLASSES), self.rng.usize(METHODS / 2..METHODS));
        match round % 8 {
            0 => self.redefine(self.classes[class]),
            1 => self.classes[class] = self.allocate(),
            2 => self.cache.invalidate_map(Map(self.classes[class])).unwrap(),
            3 => self.collect(round % 256 == 3),
            4 | 5 => {
                let new = self.compile(number);
                let Method { site, body, .. } = std::mem::replace(&mut self.methods[number], new);
                site.free(&self.cache);
                // SAFETY: it never runs.
                unsafe { self.cache.free(&body) }.unwrap();
            }
            _ => {}
        }
    }

    fn redefine(&mut self, class: u64) {
        let old = self.cache.host().seed(class);
        self.cache.host().define(class, self.rng.u64(1..DICTIONARIES.start));
        self.cache.invalidate(Validity(old)).unwrap();
    }

    /// A minor collection takes the young words, and a major one all of them.
    fn collect(&mut self, is_major: bool) {
        let is_taken = |word: u64| is_major || word < OLD;
        let mut seeds = self.cache.host().seeds();
        let taken: HashMap<u64, u64> = seeds.extract_if(|&word, _| is_taken(word)).collect();
        let mut moved = HashMap::new();
        let names = self.methods.iter_mut().map(|method| &mut method.name);
        for root in self.classes.iter_mut().chain(names).filter(|root| is_taken(**root)) {
            self.next_old += u64::from(*root >= SURVIVORS);
            let new = if *root < SURVIVORS { *root + SURVIVORS } else { self.next_old };
            seeds.insert(new, taken[root]);
            moved.insert(std::mem::replace(root, new), new);
        }
        let old: HashSet<u64> = seeds.keys().copied().filter(|&word| word >= OLD).collect();
        drop(seeds);
        self.next_new = 0;
        let visitor = |reference: Reference| match (reference.word(), moved.get(&reference.word()))
        {
            (_, Some(&new)) => (Verdict::Move(new), if new < OLD { Age::Young } else { Age::Old }),
            (word, None) if taken.contains_key(&word) => (Verdict::Clear, Age::Old),
            (word, None) if old.contains(&word) => (Verdict::Keep, Age::Old),
            _ => panic!("{reference:x?} died in an earlier collection"),
        };
        // SAFETY: the verdicts say what the collector did, and there is no other thread.
        let done = unsafe {
            if is_major {
                M::visit(&self.cache, |it| visitor(it).0)
            } else {
                M::visit_young(&self.cache, visitor)
            }
        };
        done.unwrap();
    }
}

/// It runs alone, so that no other test adds to its resident memory.
fn soak<M: TestMode>() {
    let (cache, rng) = (Vm::open::<M>(NARROW, Options::new()), Rng::with_seed(1));
    let thread = M::register(&cache);
    let mut vm = Soak { cache, rng, classes: vec![], methods: vec![], next_new: 0, next_old: OLD };
    vm.classes = (0..CLASSES).map(|_| vm.allocate()).collect();
    vm.methods = (0..METHODS).map(|number| vm.compile(number)).collect();

    let rounds = setting("ICPATCH_SOAK_ROUNDS", 20_000) / WINDOWS;
    let mut windows = Vec::with_capacity(WINDOWS as usize);
    for window in 0..WINDOWS {
        renew_patience();
        let before = misses(&vm.cache);
        for round in window * rounds..(window + 1) * rounds {
            vm.round(round);
            thread.iter().for_each(icpatch::Thread::safepoint);
        }
        vm.cache.verify();
        let slow = (misses(&vm.cache) - before) as f64 / (rounds * ACCESSES) as f64;
        let (heap, code) = (allocations().live_bytes, vm.cache.runtime_stats().code_bytes());
        windows.push([slow, heap as f64, code as f64, resident_bytes() as f64]);
    }
    eprintln!("slow share, and bytes of heap, code and resident memory, in each tenth of the run:");
    windows.iter().for_each(|[slow, bytes @ ..]| eprintln!("{slow:.4} {bytes:?}"));
    // In the first windows, sites warm up and their waits grow.
    let mean = |range: std::ops::Range<usize>, at: usize| {
        windows[range].iter().map(|it| it[at]).sum::<f64>() / 3.0
    };
    for (at, what) in
        ["the share of slow accesses", "the heap", "code", "resident memory"].iter().enumerate()
    {
        assert!(mean(7..10, at) < 1.1 * mean(3..6, at), "{what} grows");
    }
    assert!(mean(7..10, 0) < 0.2, "most accesses should hit");
}

#[test]
fn an_exclusive_vm_stays_flat() {
    alone(soak::<Exclusive>);
}

#[test]
fn a_shared_vm_stays_flat() {
    alone(soak::<Shared>);
}
