//! What a cell costs when it does not hit: missing, learning, being collected and being freed.
//!
//! The VM keeps where its fields are in a hash map. Each access is a call, as in an interpreter's handler.

use std::cell::Cell;
use std::hint::black_box;
use std::time::Duration;

use icpatch::{Access, Cache, Case, CellTable, Host, InlineCell, Key, Layout, Lookup, Map, Name};
use icpatch::{Options, Slot, State, Verdict};
use rustc_hash::FxHashMap;

use super::ours::MAP32;
use super::report::{ROUNDS, Report, Target, over};
use super::timing::{Side, in_turn, median, median_ratio, nanos, repeated, time};
use super::workload::{Object, offset};

const MAPS: u64 = 100;
const NAMES: u64 = 16;
/// Objects with this map can differ, so nothing is cached for them.
const DICTIONARY: u64 = MAPS;

struct Vm {
    offsets: FxHashMap<(u64, u64), u32>,
}

impl Vm {
    fn new() -> Self {
        let pairs = (1..=MAPS).flat_map(|map| (0..NAMES).map(move |name| (map, name)));
        Self { offsets: pairs.map(|(map, name)| ((map, name), offset(map, name) as u32)).collect() }
    }

    #[inline(never)]
    fn find(&self, map: u64, name: u64) -> u32 {
        self.offsets[&(map, name)]
    }

    /// The VM's own access.
    #[inline(never)]
    fn get(&self, object: &Object, name: u64) -> u64 {
        object[self.offsets[&(object[0], name)] as usize / 8]
    }
}

// SAFETY: every receiver is an `Object`, and a field's offset depends on the map and the name alone.
unsafe impl Host for Vm {
    const FIXED_LAYOUT: Option<Layout> = Some(MAP32);

    fn lookup(&self, lookup: &Lookup) -> Case {
        match (lookup.map().0, lookup.key()) {
            (map @ ..DICTIONARY, Key::Name(name)) => {
                Case::field(Slot::InObject(self.find(map, name.0).into()))
            }
            _ => Case::uncacheable("a dictionary"),
        }
    }

    fn perform(&self, _: &Cache<Self>, access: &Access) -> u64 {
        // SAFETY: as above.
        self.get(unsafe { &*(access.receiver() as *const Object) }, access.key_word())
    }
}

/// Each field holds its own offset.
fn object(map: u64) -> Object {
    std::array::from_fn(|at| if at == 0 { map } else { 8 * at as u64 })
}

#[inline(always)]
fn load(cache: &Cache<Vm>, cell: &InlineCell, object: &Object, name: u64) -> u64 {
    // SAFETY: each cell is in a table of this cache's, and has one name.
    unsafe { cache.at(cell, || Name(name)).load(object.as_ptr() as u64) }.value()
}

/// A cache with the default options, and some cells.
pub struct Many {
    cells: CellTable<Vm>,
    cache: Cache<Vm>,
    objects: Vec<Object>,
}

impl Many {
    pub fn new(cells: usize) -> Self {
        let cache = Cache::new(MAP32, Vm::new(), Options::new()).unwrap();
        Self { cells: cache.cell_table(cells), cache, objects: (1..=MAPS).map(object).collect() }
    }

    /// Runs each cell `runs` times, on objects of so many `maps` in turn.
    pub fn run(&self, runs: usize, maps: usize) {
        for (at, cell) in self.cells.iter().enumerate() {
            let name = at as u64 % NAMES;
            for step in (0..maps).cycle().take(runs) {
                let object = &self.objects[at % 64 + step];
                black_box(load(&self.cache, cell, object, name));
            }
        }
    }

    fn are_all(&self, state: State) -> bool {
        let state_of = |cell| self.cache.feedback(self.cache.site_of(cell).unwrap()).unwrap().state;
        self.cells.iter().all(|cell| state_of(cell) == state)
    }

    fn free(&self) {
        // SAFETY: none is running.
        unsafe { self.cache.free_cells(&self.cells) }.unwrap();
    }
}

pub fn report(report: &Report) {
    uncached(report);
    report.compare("cell_relearn_vs_hand", Target::AtMost(4.0), ROUNDS, || {
        [repeated(RELEARNT.count(), relearning()), repeated(RELEARNT.count(), relearning_by_hand())]
    });
    life(report);
}

/// Sums a load from a dictionary at each of 128 sites.
fn dictionary_loads(load: impl Fn(usize, &Object, u64) -> u64) -> impl FnMut() {
    let dictionary = object(DICTIONARY);
    let expected: u64 = (0..128).map(|site| offset(DICTIONARY, site % NAMES) as u64).sum();
    let run = move || {
        let loads = (0..128).map(|site| load(site, black_box(&dictionary), site as u64 % NAMES));
        assert_eq!(loads.sum::<u64>(), expected);
    };
    (0..30_000).for_each(|_| run());
    run
}

fn uncached(report: &Report) {
    if !report.wants("cell_uncached_vs_direct") {
        return;
    }
    let results = [(1, State::Monomorphic), (8, State::Megamorphic)].map(|(maps, state)| {
        let many = Many::new(128);
        many.run(100, maps);
        assert!(many.are_all(state));
        let ours = dictionary_loads(|site, object, name| {
            load(&many.cache, &many.cells[site], object, name)
        });
        let direct = dictionary_loads(|_, object, name| many.cache.host().get(object, name));
        over(ROUNDS, [repeated(128, ours), repeated(128, direct)])
    });
    let (ratios, times) = (results.map(|it| it.0), results.map(|it| it.1));
    let detail = format!("monomorphic, megamorphic: {ratios:.2?}, {times:.1?} ns");
    report.line("cell_uncached_vs_direct", ratios[0].max(ratios[1]), Target::AtMost(3.0), &detail);
}

const RELEARNT: std::ops::Range<u64> = 1..DICTIONARY;

/// Each map serves ten loads at one site, and is then invalidated.
fn short_lives(load: impl Fn(&Object) -> u64, invalidate: impl Fn(u64)) -> impl FnMut() {
    let objects: Vec<(Object, u64)> =
        RELEARNT.map(|map| (object(map), offset(map, 0) as u64)).collect();
    move || {
        for (object, value) in &objects {
            (0..10).for_each(|_| assert_eq!(load(black_box(object)), *value));
            invalidate(object[0]);
        }
    }
}

fn relearning() -> impl FnMut() {
    #[inline(never)]
    fn handler(cache: &Cache<Vm>, cell: &InlineCell, object: &Object, name: u64) -> u64 {
        load(cache, cell, object, name)
    }
    let many: &Many = Box::leak(Box::new(Many::new(1)));
    let (cache, cell) = (&many.cache, &many.cells[0]);
    short_lives(
        move |object| handler(cache, cell, object, black_box(0)),
        |map| cache.invalidate_map(Map(map)).unwrap(),
    )
}

fn relearning_by_hand() -> impl FnMut() {
    #[inline(never)]
    fn handler(vm: &Vm, cell: &Cell<(u32, u32)>, object: &Object, name: u64) -> u64 {
        if cell.get().0 != object[0] as u32 {
            cell.set((object[0] as u32, vm.find(object[0], name)));
        }
        // SAFETY: the offset is that of one of the object's fields.
        unsafe { *object.as_ptr().byte_add(cell.get().1 as usize) }
    }
    let (vm, cell): &(Vm, Cell<(u32, u32)>) = Box::leak(Box::new((Vm::new(), Cell::default())));
    short_lives(move |object| handler(vm, cell, object, black_box(0)), |_| cell.set((0, 0)))
}

/// Each stage of a cell's life, in the VM's own accesses.
fn life(report: &Report) {
    const CELLS: usize = 10_000;
    type Stage = fn(&Many) -> Duration;
    let stages: [(&str, Stage); 4] = [
        ("cell_first_run_vs_direct", |many| time(|| many.run(1, 1))),
        ("cell_warming_vs_direct", |many| time(|| many.run(3, 1))),
        ("cell_freeing_vs_direct", |many| (many.run(3, 1), time(|| many.free())).1),
        ("cell_visit_vs_direct", |many| {
            many.run(3, 1);
            // SAFETY: nothing moves.
            time(|| unsafe { many.cache.visit(|_| Verdict::Keep) }.unwrap())
        }),
    ];
    for (name, stage) in stages.into_iter().filter(|(name, _)| report.wants(name)) {
        let many = Many::new(CELLS);
        let ours: Side<'_> = Box::new(|| nanos((stage(&many), many.free()).0, CELLS));
        let direct = dictionary_loads(|_, object, name| many.cache.host().get(object, name));
        let samples = in_turn(ROUNDS, &mut [ours, repeated(128, direct)]);
        let detail = format!(
            "{:.2} ns for each cell, against {:.2} ns",
            median(&samples[0]),
            median(&samples[1])
        );
        report.line(name, median_ratio(&samples[0], &samples[1]), Target::SLOWDOWN, &detail);
    }
}
