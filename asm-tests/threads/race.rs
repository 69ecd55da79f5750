//! More threads than cores run the same sites, and each of them also invalidates, clears, frees and
//! collects. Every value is checked.
//!
//! `ICPATCH_RACE_LOADS` and `ICPATCH_RACE_PATCHES` set how long it goes on.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use fastrand::Rng;
use icpatch::{Cache, Event, EventKind, Form, Kind, Options, Outcome, Policy, Shared, State};
use icpatch::{Thread, Validity};
use test_support::atomic_vm::{
    ACCESSOR, ELEMENT, FIELD, INHERITED, METHOD, ROVING, SPILT, UNCACHEABLE,
};
use test_support::atomic_vm::{SHAPES, STYLES, Site, Style, Vm};
use test_support::{setting, trap};

use crate::{Protocol, goes_wrong, open};

/// Each of these is a site, as code and as a cell.
const SITES: [(Kind, &[u64]); 15] = [
    (Kind::Load, &[FIELD]),
    (Kind::Load, &[ROVING]),
    (Kind::Load, &[ROVING]),
    (Kind::Load, &[SPILT]),
    (Kind::Load, &[INHERITED]),
    (Kind::Load, &[METHOD]),
    (Kind::Load, &[ACCESSOR]),
    (Kind::Load, &[UNCACHEABLE]),
    (Kind::Store, &[FIELD]),
    (Kind::Store, &[SPILT]),
    (Kind::Store, &[ACCESSOR]),
    (Kind::KeyedLoad, &[ELEMENT]),
    (Kind::KeyedLoad, &[ELEMENT, ROVING, METHOD, ACCESSOR]),
    (Kind::KeyedStore, &[ELEMENT]),
    (Kind::KeyedStore, &[ELEMENT, FIELD, SPILT]),
];

/// A thread leaves a site after this many misses, which would otherwise take most of the time.
const MOST_MISSES: u64 = 8;

const NOWHERE: usize = usize::MAX;

#[derive(Debug, Default)]
struct Counts {
    loads: AtomicU64,
    stores: AtomicU64,
    misses: AtomicU64,
    /// Misses that rewrote a site's code: its inline case, or its jump to a new stub.
    patches: AtomicU64,
    inline_patches: AtomicU64,
    invalidations: AtomicU64,
    frees: AtomicU64,
    collections: AtomicU64,
    runs_alone: AtomicU64,
    pauses: AtomicU64,
    /// Each state that a site reached, and whether the site was code.
    states: Mutex<HashSet<(State, bool)>>,
}

fn bump(counter: &AtomicU64) {
    counter.fetch_add(1, Relaxed);
}

impl Counts {
    fn record(&self, event: &Event) {
        let is_code: bool = event.site.as_ref().is_some_and(|site| &*site.function == "code");
        if matches!(event.kind, EventKind::Patch(_) | EventKind::Miss { .. }) {
            bump(&self.misses);
            MISSES.set(MISSES.get() + 1);
        }
        match event.kind {
            EventKind::StateChange { to, .. } => {
                self.states.lock().unwrap().insert((to, is_code));
            }
            EventKind::Patch(attempt)
                if is_code && attempt.cached && attempt.from != State::Megamorphic =>
            {
                bump(&self.patches);
                self.inline_patches
                    .fetch_add((attempt.outcome == Outcome::Patched).into(), Relaxed);
            }
            _ => {}
        }
    }

    fn saw_everything(&self) -> bool {
        let counters = [&self.stores, &self.inline_patches, &self.frees, &self.collections];
        counters.into_iter().chain([&self.runs_alone]).all(|counter| counter.load(Relaxed) > 0)
            && self.states.lock().unwrap().len() == 12
    }
}

/// The VM's own way to stop the world: each running thread holds this for reading.
#[derive(Default)]
struct World {
    running: RwLock<()>,
    is_stopping: AtomicBool,
}

struct Mutator {
    thread: Thread,
    world: &'static World,
    running: Option<RwLockReadGuard<'static, ()>>,
    /// Inside a site that may be freed, a thread must not pass a safepoint.
    is_pinned: bool,
}

thread_local! {
    static MISSES: Cell<u64> = const { Cell::new(0) };
    static MUTATOR: RefCell<Option<Mutator>> = const { RefCell::new(None) };
}

fn mutator<T>(act: impl FnOnce(&mut Mutator) -> T) -> T {
    MUTATOR.with_borrow_mut(|mutator| act(mutator.as_mut().unwrap()))
}

impl Mutator {
    fn poll(&mut self) {
        self.thread.safepoint();
        if self.world.is_stopping.load(Relaxed) {
            self.step_out(|| ());
        }
    }

    fn step_out(&mut self, wait: impl FnOnce()) {
        self.thread.blocking(|| {
            drop(self.running.take());
            wait();
            self.running = Some(self.world.running.read().unwrap());
        });
    }
}

/// Getters, setters and slow accesses pass safepoints, and wait out collections.
fn user_code() {
    mutator(|mutator| (!mutator.is_pinned).then(|| mutator.poll()));
}

struct Place {
    site: Mutex<Site>,
    keys: &'static [u64],
    is_freed: bool,
    /// The site sees `count` shapes from `first` on, as `first + SHAPES * count`.
    shapes: AtomicU64,
}

struct Race<'a> {
    cache: &'a Cache<Vm, Shared>,
    style: Style,
    places: Vec<Place>,
    counts: Arc<Counts>,
    world: &'static World,
    loads: u64,
    patches: u64,
    /// The place that a thread is paused in, for the others to crowd into; or `NOWHERE`.
    paused_at: AtomicUsize,
    is_over: AtomicBool,
}

impl Race<'_> {
    fn new_site(&self, kind: Kind, key: u64, is_code: bool, rng: &mut Rng) -> Site {
        if !is_code {
            return Site::cell(self.cache, kind, key);
        }
        let most: usize = if kind.is_keyed() || self.style == Style::Boxed { 1 } else { 3 };
        let form: Form = Form::callable(kind).inline_cases([1, 1, most, 0][rng.usize(..4)]);
        Site::with_form(self.cache, form, kind, key).unwrap()
    }

    fn run(&self, owner: usize, protocol: Protocol) {
        /// Lets the other threads finish, after a wrong value too.
        struct Leave<'a>(&'a AtomicBool);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
                MUTATOR.take();
            }
        }
        let _leave = Leave(&self.is_over);
        let running = Some(self.world.running.read().unwrap());
        let (thread, world) = (self.cache.register_thread(), self.world);
        MUTATOR.set(Some(Mutator { thread, world, running, is_pinned: false }));

        let (_protocol, mut rng) = (protocol.impose(self.cache), Rng::with_seed(owner as u64));
        while !self.is_over.load(SeqCst) {
            let at: usize = match self.paused_at.load(Relaxed) {
                at if at != NOWHERE && rng.u8(..4) != 0 => at,
                _ => rng.usize(..self.places.len()),
            };
            let place: &Place = &self.places[at];
            self.burst(owner, at, &mut rng);
            mutator(Mutator::poll);
            let loads = self.counts.loads.load(Relaxed) as f64 / self.loads as f64;
            let patches = self.counts.patches.load(Relaxed) as f64 / self.patches as f64;
            if loads.min(patches) >= 1.0 && self.counts.saw_everything() {
                return;
            }
            assert!(loads < 1000.0, "the race does not get everywhere: {:?}", self.counts);
            if patches <= loads || loads >= 1.0 {
                match rng.u32(..100) {
                    0 => self.collect(),
                    1 => self.run_alone(owner, at, &mut rng),
                    2..24 => mutator(|mutator| mutator.step_out(std::thread::yield_now)),
                    _ => self.disturb(place, &mut rng),
                }
            }
        }
    }

    /// Does many accesses at one site.
    fn burst(&self, owner: usize, at: usize, rng: &mut Rng) {
        let place: &Place = &self.places[at];
        let site: Site = place.site.lock().unwrap().clone();
        let shapes = place.shapes.load(Relaxed) as usize;
        mutator(|mutator| mutator.is_pinned = place.is_freed);
        let length: u64 = (self.loads / self.patches).clamp(64, 1024);
        let can_be_inline: bool = site.function.is_some() && matches!(place.keys, [FIELD | ROVING]);
        let odds: u64 = if can_be_inline { 1 } else { 16 };
        let (paused, mut done): (u64, u64) = (rng.u64(..length * odds), 0);
        MISSES.set(0);
        while done < length && MISSES.get() < MOST_MISSES {
            let shape: usize = (shapes + rng.usize(..shapes / SHAPES)) % SHAPES;
            let key: u64 = place.keys[rng.usize(..place.keys.len())];
            let object = self.cache.host().object(owner, shape);
            site.check_within(self.cache, object, key, |run| {
                if done == paused { self.pause_within(at, &site, run, rng) } else { run() }
            });
            done += 1;
        }
        let counter = if site.kind.is_store() { &self.counts.stores } else { &self.counts.loads };
        counter.fetch_add(done, Relaxed);
    }

    /// Sleeps after one of the access's first instructions, which the scheduler alone seldom does.
    fn pause_within(&self, at: usize, site: &Site, run: &dyn Fn() -> u64, rng: &mut Rng) -> u64 {
        let mut is_inside: bool = site.function.is_none();
        let most: u32 = if is_inside { 60 } else { [8, 8, 24][rng.usize(..3)] };
        let mut steps: u32 = rng.u32(1..most);
        let between = |registers: &mut trap::Registers| {
            is_inside |= registers.get(libc::REG_RIP) == site.address as u64;
            steps -= u32::from(is_inside);
            if steps == 0 {
                self.paused_at.store(at, Relaxed);
                std::thread::sleep(Duration::from_micros(500));
                _ = self.paused_at.compare_exchange(at, NOWHERE, Relaxed, Relaxed);
                bump(&self.counts.pauses);
            }
            steps > 0
        };
        trap::single_step(between, run)
    }

    fn disturb(&self, place: &Place, rng: &mut Rng) {
        let (cache, vm, shape) = (self.cache, self.cache.host(), rng.usize(..SHAPES));
        let invalidate = |how: &dyn Fn() -> Result<(), icpatch::Error>| {
            vm.change(shape, || how().unwrap());
            bump(&self.counts.invalidations);
        };
        match rng.u32(..77) {
            0..10 => invalidate(&|| cache.invalidate(Validity(shape as u64))),
            10..16 => invalidate(&|| cache.invalidate_map(vm.map(shape))),
            16 => invalidate(&|| cache.invalidate_all()),
            17..37 if place.is_freed => {
                let mut site = place.site.lock().unwrap();
                let new = self.new_site(site.kind, place.keys[0], site.function.is_some(), rng);
                // SAFETY: a thread takes the site from its place anew after each safepoint.
                unsafe { std::mem::replace(&mut *site, new).free(cache) }.unwrap();
                bump(&self.counts.frees);
            }
            _ => {
                let count: usize = [1, 1, 1, 2, 3, SHAPES][rng.usize(..6)];
                place.shapes.store((shape + SHAPES * count) as u64, Relaxed);
                cache.clear(place.site.lock().unwrap().id).unwrap();
            }
        }
    }

    /// Stops the world and runs sites, while a thread that is not registered disturbs them.
    fn run_alone(&self, owner: usize, at: usize, rng: &mut Rng) {
        if self.world.is_stopping.swap(true, SeqCst) {
            return;
        }
        let alone = mutator(|Mutator { thread, running, .. }| {
            drop(running.take());
            thread.blocking(|| self.world.running.write().unwrap())
        });
        self.world.is_stopping.store(false, SeqCst);
        // SAFETY: every other registered thread has stepped out.
        let stopped = unsafe { self.cache.world_is_stopped() };
        let mut theirs = rng.fork();
        let disturb = move || {
            for _ in 0..4 {
                std::thread::sleep(Duration::from_micros(200));
                self.disturb(&self.places[at], &mut theirs);
            }
        };
        std::thread::scope(|scope| {
            let bystander = scope.spawn(disturb);
            while !bystander.is_finished() {
                self.burst(owner, at, rng);
            }
        });
        drop(stopped);
        let resume = || {
            drop(alone);
            self.world.running.read().unwrap()
        };
        mutator(|mutator| mutator.running = Some(mutator.thread.blocking(resume)));
        bump(&self.counts.runs_alone);
    }

    fn collect(&self) {
        if self.world.is_stopping.swap(true, SeqCst) {
            return;
        }
        let collect = || {
            let _alone = self.world.running.write().unwrap();
            // SAFETY: every thread has stepped out, and the heap says where each thing has moved.
            unsafe { self.cache.world_is_stopped().visit(self.cache.host().collect()) }.unwrap();
            self.world.is_stopping.store(false, SeqCst);
        };
        mutator(|mutator| mutator.step_out(collect));
        bump(&self.counts.collections);
    }
}

fn race(style: Style, protocol: Protocol, loads: u64, patches: u64) {
    trap::install_handler();
    let threads: usize = std::thread::available_parallelism().unwrap().get() + 4;
    let counts: Arc<Counts> = Arc::default();
    let listener: Arc<Counts> = Arc::clone(&counts);
    // The table is too small for every case, so entries are moved and evicted too.
    let policy = Policy::new().max_cases(3).give_up_after(Some(8)).table_bits(5);
    let options = Options::new().policy(policy).sink(move |event: &Event| listener.record(event));
    let cache: &Cache<Vm, Shared> = &open(Vm::with_owners(style, threads, user_code), options);

    let (world, (places, is_over)) = (Box::leak(Box::default()), Default::default());
    let paused_at = AtomicUsize::new(NOWHERE);
    let mut race = Race { cache, style, places, counts, world, loads, patches, paused_at, is_over };
    let mut rng = Rng::with_seed(0);
    for (is_code, is_freed) in [(true, true), (true, false), (false, true), (false, false)] {
        for (kind, keys) in SITES {
            let site = Mutex::new(race.new_site(kind, keys[0], is_code, &mut rng));
            race.places.push(Place { site, keys, is_freed, shapes: (SHAPES as u64).into() });
        }
    }
    let (race, start) = (&race, Instant::now());
    std::thread::scope(|scope| {
        (0..threads).for_each(|owner| drop(scope.spawn(move || race.run(owner, protocol))));
    });
    println!("{style:?}, {threads} threads, {:.1?}: {:?}", start.elapsed(), race.counts);
    assert_eq!(cache.reclaim(), 0, "garbage outlives every thread");
}

#[test]
fn no_access_goes_wrong_while_sites_are_patched_invalidated_and_freed() {
    let share = |variable: &str, default: u64| {
        setting(variable, default).div_ceil(STYLES.len() as u64).max(1)
    };
    let loads: u64 = share("ICPATCH_RACE_LOADS", 300_000);
    let patches: u64 = share("ICPATCH_RACE_PATCHES", 3_000);
    STYLES.into_iter().for_each(|style| race(style, Protocol::Sound, loads, patches));
}

#[test]
fn the_race_catches_the_unsound_protocol() {
    // It ends at the first wrong value, long before these counts.
    goes_wrong(|| race(Style::Narrow, Protocol::Unsound, 100_000_000, 10_000_000));
}
