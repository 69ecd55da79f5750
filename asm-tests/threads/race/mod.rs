//! More threads than cores run the same sites, and each of them also invalidates, clears,
//! disables, retargets, frees and collects. Every value and every call is checked.
//!
//! `ICPATCH_RACE_LOADS` and `ICPATCH_RACE_PATCHES` set how long it goes on. Calls count as loads.
//! Where there is no machine code the sites are cells, and only the scheduler pauses a thread.

#[cfg_attr(not(native), path = "no_code.rs")]
mod code;
mod counts;
mod places;
mod world;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

use fastrand::Rng;
use icpatch::{Cache, Event, Options, Policy, Shared, Validity};
use test_support::atomic_vm::{MIXED_STYLES, SHAPES, STYLES, Site, Style, Vm, is_guardless};
use test_support::{Entry, Way, setting};

pub use self::code::is_routed;
use self::counts::{Counts, MISSES, bump};
use self::places::{ACCESSES, BODIES, CALLS, GUARDLESS, HEAPS, Place, Plan, WORDS};
use self::world::{Mutator, World, mutator, user_code};
use crate::{Protocol, open};

/// A thread leaves a site after this many misses, which would otherwise take most of the time.
const MOST_MISSES: u64 = 8;

const NOWHERE: usize = usize::MAX;

struct Race<'a> {
    cache: &'a Cache<Vm, Shared>,
    places: Vec<Place>,
    counts: Arc<Counts>,
    world: &'static World,
    loads: u64,
    patches: u64,
    /// Whether this is a race of sites that are routed and come back.
    routes: bool,
    /// The place that a thread is paused in, for the others to crowd into; or `NOWHERE`.
    paused_at: AtomicUsize,
    is_over: AtomicBool,
}

impl Race<'_> {
    fn run(&self, owner: usize, protocol: Protocol) {
        /// Lets the other threads finish, after a wrong value too.
        struct Leave<'a>(&'a AtomicBool);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
                Mutator::leave();
            }
        }
        let _leave = Leave(&self.is_over);
        Mutator::enter(self.world, || self.cache.register_thread());

        let (_protocol, mut rng) = (protocol.impose(self.cache), Rng::with_seed(owner as u64));
        while !self.is_over.load(SeqCst) {
            let at: usize = match self.paused_at.load(Relaxed) {
                at if at != NOWHERE && rng.u8(..4) != 0 => at,
                _ => rng.usize(..self.places.len()),
            };
            let place: &Place = &self.places[at];
            self.burst(owner, at, &mut rng);
            mutator(Mutator::poll);
            let checked = self.counts.loads.load(Relaxed) + self.counts.calls.load(Relaxed);
            let loads = checked as f64 / self.loads as f64;
            let patches = self.counts.patches.load(Relaxed) as f64 / self.patches as f64;
            if loads.min(patches) >= 1.0 && self.counts.saw_everything(self.routes) {
                return;
            }
            assert!(loads < 1000.0, "the race does not get everywhere: {:?}", self.counts);
            if patches <= loads || loads >= 1.0 {
                match rng.u32(..100) {
                    0 => self.collect(&mut rng),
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
        let mut site: Site = place.site.lock().unwrap().clone();
        if let Some((_, entry)) = &mut site.inline {
            *entry = rng.choice(Entry::ALL).unwrap();
        }
        let shapes = place.shapes.load(Relaxed) as usize;
        mutator(|mutator| mutator.is_pinned = place.is_freed);
        let length: u64 = (self.loads / self.patches).clamp(64, 1024);
        let odds = match site.inline {
            Some(_) => 4,
            None if place.can_be_inline() || is_routed(&site) => 1,
            None => 16,
        };
        let (paused, mut done): (u64, u64) = (rng.u64(..length * odds), 0);
        MISSES.set(0);
        while done < length && MISSES.get() < MOST_MISSES {
            let shape: usize = (shapes + rng.usize(..shapes / SHAPES)) % SHAPES;
            let shape = if is_guardless(site.kind) { 0 } else { shape };
            let key = place.keys()[rng.usize(..place.keys().len())];
            let object = self.cache.host().object(owner, shape);
            site.check_within(self.cache, object, key, |run| {
                if done == paused { self.pause_within(at, &site, run, rng) } else { run() }
            });
            done += 1;
        }
        self.counts.checked(site.kind).fetch_add(done, Relaxed);
        if !place.is_freed {
            self.note_comeback(place, &site);
        }
    }

    fn note_comeback(&self, place: &Place, site: &Site) {
        let is_inline = || self.cache.feedback(site.id()).unwrap().cases.iter().any(|it| it.inline);
        if is_routed(site) {
            place.was_routed.store(true, Relaxed);
        } else if place.was_routed.load(Relaxed) && is_inline() {
            place.was_routed.store(false, Relaxed);
            bump(&self.counts.comebacks);
        }
    }

    fn disturb(&self, place: &Place, rng: &mut Rng) {
        let (cache, vm, shape) = (self.cache, self.cache.host(), rng.usize(..SHAPES));
        let kind = place.site.lock().unwrap().kind;
        // Half of the changes are to a shape that this place sees.
        let seen =
            if is_guardless(kind) { 0 } else { place.shapes.load(Relaxed) as usize % SHAPES };
        let shape = if rng.bool() { seen } else { shape };
        let invalidate = |how: &dyn Fn() -> Result<(), icpatch::Error>| {
            vm.change(shape, || how().unwrap());
            bump(&self.counts.invalidations);
        };
        match rng.u32(..77) {
            0..10 => invalidate(&|| cache.invalidate(Validity(shape as u64))),
            // Shape 0 stands for the sites with no guard too, which rest on no map.
            10..16 if shape != 0 => invalidate(&|| cache.invalidate_map(vm.map(shape))),
            16 => invalidate(&|| cache.invalidate_all()),
            17..37 if place.is_freed => {
                // SAFETY: a thread takes the site from its place anew after each safepoint.
                unsafe { place.renew(cache, rng).free(cache) }.unwrap();
                bump(&self.counts.frees);
            }
            37..57 if kind.is_call() => {
                vm.methods.recompile(cache, shape).unwrap();
                bump(&self.counts.retargets);
            }
            57..61 if kind.is_call() => self.free_methods(),
            // Disabling is for good, so it is only for a site that will be replaced or made cold.
            61 if place.is_freed || place.site.lock().unwrap().inline.is_some() => {
                let site = place.site.lock().unwrap();
                if let Some(id) = site.current_id(cache) {
                    cache.disable(id).unwrap();
                }
            }
            // A second shape comes to a site that keeps its first case, and so has no stub yet.
            62..70 if self.routes => place.shapes.store((seen + SHAPES * 2) as u64, Relaxed),
            _ => {
                let count: usize = [1, 1, 1, 2, 3, SHAPES][rng.usize(..6)];
                place.shapes.store((shape + SHAPES * count) as u64, Relaxed);
                place
                    .site
                    .lock()
                    .unwrap()
                    .current_id(cache)
                    .inspect(|&id| cache.clear(id).unwrap());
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

    /// Collects, and moves some inline cells and frees others, which threads may be in the host for.
    fn collect(&self, rng: &mut Rng) {
        if self.world.is_stopping.swap(true, SeqCst) {
            return;
        }
        let collect = || {
            let _alone = self.world.running.write().unwrap();
            let inline = |place: &Place| Some(place.site.lock().unwrap().inline?.0);
            let mut cells: Vec<_> = self.places.iter().filter_map(inline).collect();
            cells.retain(|it| rng.bool() && self.cache.site_of(it.cell()).is_some());
            rng.shuffle(&mut cells);
            let (moved, freed) = cells.split_at(cells.len() / 2);
            // SAFETY: every thread has stepped out, and the heap says where each thing has moved.
            unsafe {
                let moves: Vec<_> = moved.iter().map(|it| it.start_move(self.cache)).collect();
                let stopped = self.cache.world_is_stopped();
                stopped.visit(self.cache.host().collect()).unwrap();
                // While the cache knows of the stop, it frees at once.
                let _stopped = rng.bool().then_some(stopped);
                moves.into_iter().for_each(|finish| finish());
                freed.iter().for_each(|it| it.make_cold(self.cache));
            }
            self.counts.moved_cells.fetch_add(moved.len() as u64, Relaxed);
            self.counts.freed_cells.fetch_add(freed.len() as u64, Relaxed);
            self.world.is_stopping.store(false, SeqCst);
        };
        mutator(|mutator| mutator.step_out(collect));
        bump(&self.counts.collections);
    }
}

fn race(
    (style, routes): (Style, bool),
    (plans, ways): (&[Plan], &[Way]),
    protocol: Protocol,
    loads: u64,
    patches: u64,
) {
    let threads: usize = std::thread::available_parallelism().unwrap().get() + 4;
    let counts: Arc<Counts> = Arc::default();
    let listener: Arc<Counts> = Arc::clone(&counts);
    // The table is too small for every case, so entries are moved and evicted too.
    let policy = Policy::new().max_cases(3).table_bits(5);
    let options = Options::new().policy(policy).sink(move |event: &Event| listener.record(event));
    let options = if routes { options.own_stubs(0) } else { options };
    let cache: &Cache<Vm, Shared> = &open(Vm::with_owners(style, threads, user_code), options);
    code::prepare(cache);

    let mut rng = Rng::with_seed(style as u64);
    let sites = plans.iter().flat_map(|&plan| ways.iter().map(move |&way| (plan, way)));
    let places = sites.flat_map(|site| Place::all(cache, site, &mut rng)).collect();
    let (world, is_over) = (Box::leak(Box::default()), AtomicBool::new(false));
    let paused_at = AtomicUsize::new(NOWHERE);
    let race = Race { cache, places, counts, world, loads, patches, routes, paused_at, is_over };
    let (race, start) = (&race, Instant::now());
    std::thread::scope(|scope| {
        (0..threads).for_each(|owner| drop(scope.spawn(move || race.run(owner, protocol))));
    });
    println!("{style:?}, {threads} threads, {:.1?}: {:?}", start.elapsed(), race.counts);
    assert_eq!(cache.reclaim(), 0, "garbage outlives every thread");
}

#[test]
fn no_access_goes_wrong_while_sites_are_patched_invalidated_and_freed() {
    let styles = [&STYLES[..], &MIXED_STYLES].concat();
    let plans = [ACCESSES, BODIES, CALLS, WORDS, GUARDLESS, HEAPS].concat();
    let share = |variable: &str, default: u64| {
        setting(variable, default).div_ceil(styles.len() as u64).max(1)
    };
    let loads: u64 = share("ICPATCH_RACE_LOADS", 300_000);
    let patches: u64 = share("ICPATCH_RACE_PATCHES", 3_000);
    styles.into_iter().for_each(|style| {
        race((style, false), (&plans, Way::ALL), Protocol::Sound, loads, patches)
    });
}
