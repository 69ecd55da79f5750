//! icpatch beside the alternatives. Each line starts with a name and the median of a ratio.
//!
//! `cargo bench --bench ratios -- NAME...` runs only those lines.

mod support;

use std::alloc::{GlobalAlloc, Layout as Allocation, System};
use std::sync::atomic::{AtomicIsize, Ordering};

use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction};
use icpatch::{Exclusive, Form, InlineCell, Kind, Layout, Name, Options, Position, Shared};
use icpatch::{Sites, Strategy};
use support::hits_of::{By, Sort, hits_of};
use support::interpreter::{self, Op, PLACES};
use support::ours::{self, BenchMode, MAP32, MAP64, SIZED};
use support::report::{ROUNDS, Report, Target, over};
use support::timing::{Side, in_turn, median, nanos, quantile, repeated};
use support::uncached::{Told, like_a_call};
use support::workload::{Flow, MAPS, Object, Workload};
use support::worst::{many_maps, real_mix, two_threads, uncached, worst_speedup};
use support::{baselines, cell_life, cells, prototypes, updates};

fn main() {
    let names = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let report = Report::new(names);
    hits::<Exclusive>(&report, MAP32);
    other_hits::<Exclusive>(&report);
    patches(&report, Strategy::Dual);
    misses::<Exclusive>(&report, MAP32, Strategy::Dual);
    emission(&report, true);
    site_bytes::<Exclusive>(&report, MAP32);
    report.compare("scale_cost_per_site", Target::AtMost(1.3), 5, || {
        [1_000_000, 100_000]
            .map(|sites| Box::new(move || nanos(updates::emit_and_patch(sites), sites)) as Side<'_>)
    });
    cell_vs_hand(&report, 128);
    cells_with_prototypes(&report);
    cell_mix(&report);
    cold_cell_bytes(&report);
    warm_cell_bytes(&report);
    cell_life::report(&report);
    many_maps::<Exclusive>(&report, MAP32, Options::new);
    real_mix(&report, false);
    uncached(&report, Told { form: like_a_call, fallback: true });
    // SAFETY: each thread has its own object.
    two_threads(&report, || unsafe { Options::new().one_adder_at_a_time() });

    many_maps::<Exclusive>(&report.variant("_map64"), MAP64, Options::new);
    many_maps::<Exclusive>(&report.variant("_all_stubs"), MAP32, || {
        Options::new().own_stubs(usize::MAX)
    });
    for (maps, limit) in [(4, 1.3), (8, 1.0)] {
        worst_speedup::<Shared>(
            &report.variant("_shared").with_limit(limit),
            maps,
            MAP32,
            Options::new,
        );
    }
    real_mix(&report.variant("_inherited"), true);
    let without_fallback = |report: Report, form| uncached(&report, Told { form, fallback: false });
    without_fallback(report.variant("_no_fallback").with_limit(3.5), like_a_call);
    without_fallback(report.variant("_clobbers_vectors"), Form::clobbers_vectors);
    without_fallback(report.variant("_default_form").with_limit(12.0), |form| form);
    uncached(&report.variant("_only_fallback"), Told { form: |form| form, fallback: true });
    two_threads(&report.variant("_no_promise"), Options::new);
    let default_form = ours::form(Flow::Sum);
    misses_of::<Exclusive>(&report.variant("_default_form"), MAP32, Strategy::Dual, default_form);

    placement(&report.variant("_placement"));
    cell_vs_hand(&report.variant("_4096_sites"), 4096);
    hits::<Exclusive>(&report.variant("_disp8"), SIZED);
    site_bytes::<Exclusive>(&report.variant("_disp8"), SIZED);
    hits::<Exclusive>(&report.variant("_map64"), MAP64);
    misses::<Exclusive>(&report.variant("_map64"), MAP64, Strategy::Dual);
    site_bytes::<Exclusive>(&report.variant("_map64"), MAP64);
    hits::<Shared>(&report.variant("_shared"), MAP32);
    other_hits::<Shared>(&report.variant("_shared"));
    misses::<Shared>(&report.variant("_shared"), MAP32, Strategy::Dual);
    site_bytes::<Shared>(&report.variant("_shared"), MAP32);
    patches(&report.variant("_protect"), Strategy::Protect);
    misses::<Exclusive>(&report.variant("_protect"), MAP32, Strategy::Protect);
    emission(&report.variant("_hit_bytes_only"), false);

    thrashing::<Exclusive>(&report.variant("_dual").with_limit(3.0), Strategy::Dual);
    thrashing::<Shared>(&report.variant("_shared").with_limit(3.0), Strategy::Dual);
    thrashing::<Exclusive>(&report.variant("_protect").with_limit(3.0), Strategy::Protect);

    let workloads = [
        ("hit_speedup_vs_data", Workload::sum(1024)),
        ("mix_speedup_vs_data", Workload::mix(3200)),
    ];
    for (name, workload) in &workloads {
        report.variant("_cells").compare(name, Target::AtLeast(1.0), ROUNDS, || {
            let loads: usize = workload.loads();
            [
                repeated(loads, ours::standard(workload)),
                repeated(loads, cells::inline_cells(workload)),
            ]
        });
    }
}

fn hits<M: BenchMode>(report: &Report, layout: Layout) {
    type Baseline = for<'a> fn(&'a Workload) -> Side<'a>;
    let unchecked: Baseline = |workload| repeated(workload.loads(), baselines::unchecked(workload));
    let data: Baseline = |workload| repeated(workload.loads(), baselines::data_cache(workload));
    let hash: Baseline = |workload| repeated(workload.loads(), baselines::hash_lookup(workload));
    let rows: [(&str, Target, Workload, Baseline); 5] = [
        ("hit_chain_vs_unchecked", Target::AtMost(1.08), Workload::chain(1024), unchecked),
        ("hit_sum_vs_unchecked", Target::AtMost(1.5), Workload::sum(1024), unchecked),
        ("hit_speedup_vs_data", Target::AtLeast(1.3), Workload::sum(1024), data),
        ("mix_speedup_vs_data", Target::AtLeast(1.2), Workload::mix(3200), data),
        ("mega_speedup_vs_hashmap", Target::AtLeast(1.5), Workload::uniform(128, MAPS), hash),
    ];
    for (name, target, workload, baseline) in &rows {
        report.compare(name, *target, ROUNDS, || {
            let ours = ours::patched::<M>(workload, layout, ours::form(workload.flow));
            [repeated(workload.loads(), ours), baseline(workload)]
        });
    }
}

/// Tells apart two causes of a hit's varying time: where its code lies, and what else shares the core.
/// The control is bound by how many instructions the core gives this thread, as independent hits are.
fn placement(report: &Report) {
    const COPIES: usize = 6;
    if !report.wants("hit_sum_vs_unchecked") {
        return;
    }
    let workload = Workload::sum(1024);
    let control = || {
        // SAFETY: it does nothing.
        (0..100).for_each(|_| unsafe { std::arch::asm!(".rept 60", "nop", ".endr") });
    };
    let copies = (0..COPIES).map(|_| repeated(workload.loads(), ours::standard(&workload)));
    let mut samples =
        in_turn(10 * ROUNDS, &mut copies.chain([repeated(1, control)]).collect::<Vec<_>>());
    let control: Vec<f64> = samples.split_off(COPIES).concat();
    let medians: Vec<f64> = samples.iter().map(|copy| median(copy)).collect();
    let across: f64 = quantile(&medians, 1.0) / quantile(&medians, 0.0);
    // The last copy runs just before the control.
    let mut rounds: Vec<(f64, f64)> =
        control.into_iter().zip(samples[COPIES - 1].clone()).collect();
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let hits: Vec<f64> = rounds.into_iter().map(|(_, hit)| hit).collect();
    let (quiet, busy) = (median(&hits[..ROUNDS]), median(&hits[9 * ROUNDS..]));
    let detail = format!(
        "the slowest of {COPIES} copies over the fastest; one copy takes {quiet:.2} ns in the tenth of \
         rounds when the control is fastest, and {busy:.2} ns when it is slowest"
    );
    report.line("hit_sum_vs_unchecked", across, Target::SLOWDOWN, &detail);
}

fn other_hits<M: BenchMode>(report: &Report) {
    const SITES: usize = 4096;
    let sides = |ours: Sort, (theirs, by): (Sort, By), count: usize| {
        [(ours, By::Icpatch), (theirs, by)]
            .map(|(sort, by)| repeated(count, hits_of::<M>(sort, by, count)))
    };
    let field = (Sort::Field, By::Icpatch);
    for (name, limit, sort, baseline) in [
        ("constant_vs_field", 1.3, Sort::Constant, field),
        ("out_of_line_vs_field", 1.4, Sort::OutOfLine, field),
        ("transition_vs_field", 1.6, Sort::Transition, field),
        ("inherited_vs_field", 1.7, Sort::Inherited, field),
        ("global_vs_immediate", 1.25, Sort::Global, (Sort::Global, By::Hand)),
    ] {
        // By default, shared mode caches no transition.
        if sort != Sort::Transition || report.variant.is_empty() {
            report.compare(name, Target::AtMost(limit), ROUNDS, || sides(sort, baseline, SITES));
        }
    }

    let over = |sort: Sort, by: By, count: usize| over(ROUNDS, sides(sort, (sort, by), count)).0;
    let counts = [128, 1024, SITES];
    if report.wants("send_vs_hand") {
        let [objects, integers] = [Sort::ObjectSend, Sort::IntegerSend]
            .map(|sort| counts.map(|count| over(sort, By::Hand, count)));
        let detail =
            format!("objects {objects:.2?} and integers {integers:.2?} at {counts:?} sites");
        let worst = quantile(&[objects, integers].concat(), 1.0);
        report.line("send_vs_hand", worst, Target::AtMost(1.1), &detail);
    }
    for (name, limit, sort) in [
        ("getter_vs_hand", 1.15, Sort::Getter),
        ("field_call_vs_hand", 1.15, Sort::FieldCall),
        ("length_vs_hand", 1.1, Sort::Length),
        ("second_guard_vs_hand", 1.1, Sort::SecondGuard),
    ] {
        if report.wants(name) {
            let ratios = counts.map(|count| over(sort, By::Hand, count));
            let detail = format!("{ratios:.2?} at {counts:?} sites");
            report.line(name, quantile(&ratios, 1.0), Target::AtMost(limit), &detail);
        }
    }
    if report.wants("send_speedup_vs_vtable") {
        let counts = [128, 1024, SITES, 2 * SITES];
        let [vtable, cache] = [By::Vtable, By::HandCache]
            .map(|by| counts.map(|count| 1.0 / over(Sort::UntaggedSend, by, count)));
        let detail = format!(
            "{vtable:.2?}, and over a hand-written data cache {cache:.2?}, at {counts:?} sites"
        );
        report.line("send_speedup_vs_vtable", vtable[2], Target::SPEEDUP, &detail);
    }
}

fn cell_vs_hand(report: &Report, sites: usize) {
    const OPS: [Op; 3] = [Op::Field, Op::Method, Op::Add];
    if !report.wants("cell_vs_hand") {
        return;
    }
    let ratio =
        |op, is_wide| in_all_places(sites, |place| interpreter::sides(op, is_wide, sites, place));
    let [narrow, wide] = [false, true].map(|is_wide| OPS.map(|op| ratio(op, is_wide)));
    let detail = format!("{OPS:?}: {narrow:.2?} with 32-bit maps, and {wide:.2?} with 64-bit");
    report.line(
        "cell_vs_hand",
        quantile(&[narrow, wide].concat(), 1.0),
        Target::AtMost(1.1),
        &detail,
    );
}

/// Our time over the hand-written side's, each summed over the places of its loop.
fn in_all_places(sites: usize, sides: impl Fn(usize) -> [Box<dyn FnMut()>; 2]) -> f64 {
    let mut sides: Vec<Side<'_>> =
        (0..PLACES).flat_map(sides).map(|run| repeated(sites, run)).collect();
    let samples = in_turn(ROUNDS / 2, &mut sides);
    let sum = |side: usize, round: usize| -> f64 {
        samples[side..].iter().step_by(2).map(|place| place[round]).sum()
    };
    median(&(0..ROUNDS / 2).map(|round| sum(0, round) / sum(1, round)).collect::<Vec<_>>())
}

fn cells_with_prototypes(report: &Report) {
    use prototypes::Op;
    const SITES: usize = 128;
    let ratio = |op: Op| in_all_places(SITES, |place| prototypes::sides(op, SITES, place));
    if report.wants("cell_inherited_vs_hand") {
        let detail =
            format!("by `load_inherited`; by `load` it is {:.2}", ratio(Op::UnexpectedInherited));
        report.line("cell_inherited_vs_hand", ratio(Op::Inherited), Target::AtMost(1.1), &detail);
    }
    if report.wants("cell_wide_vs_hand") {
        const OPS: [Op; 3] = [Op::WideField, Op::WideMethod, Op::WideAdd];
        let ratios = OPS.map(ratio);
        report.line(
            "cell_wide_vs_hand",
            quantile(&ratios, 1.0),
            Target::AtMost(1.1),
            &format!("{OPS:?}: {ratios:.2?}"),
        );
    }
}

fn cell_mix(report: &Report) {
    let mix = Workload::mix(3200);
    report.compare("cell_mix_vs_data", Target::AtMost(1.15), ROUNDS, || {
        [
            repeated(mix.loads(), cells::inline_cells(&mix)),
            repeated(mix.loads(), baselines::data_cache(&mix)),
        ]
    });
}

/// Counts all that a million cells take from the allocator, beside a cache that has been made.
fn cold_cell_bytes(report: &Report) {
    const CELLS: usize = 1_000_000;
    if !report.wants("cold_cell_bytes") {
        return;
    }
    let (cache, ()) = Exclusive::open(MAP32, Options::new());
    let before: isize = HEAP.0.load(Ordering::Relaxed);
    let cells: Vec<InlineCell> =
        std::hint::black_box((0..CELLS).map(|_| InlineCell::new()).collect());
    let bytes = (HEAP.0.load(Ordering::Relaxed) - before) as f64 / CELLS as f64;
    assert!(cells.iter().all(|cell| cache.site_of(cell).is_none()));
    report.line("cold_cell_bytes", bytes, Target::AtMost(32.0), "all of it the VM's own table");
}

/// Counts all that a cache takes from the allocator for each of many cells, beside the cells themselves.
fn warm_cell_bytes(report: &Report) {
    const CELLS: usize = 100_000;
    for (name, runs, maps, limit) in [
        ("once_run_cell_bytes", 1, 1, 8.0),
        ("one_map_cell_bytes", 8, 1, 160.0),
        ("two_map_cell_bytes", 8, 2, 400.0),
    ] {
        if report.wants(name) {
            let many = cell_life::Many::new(CELLS);
            let before: isize = HEAP.0.load(Ordering::Relaxed);
            many.run(runs, maps);
            let bytes = (HEAP.0.load(Ordering::Relaxed) - before) as f64 / CELLS as f64;
            report.line(name, bytes, Target::AtMost(limit), "beside the cell's own 32");
        }
    }
}

fn patches(report: &Report, strategy: Strategy) {
    report.compare("patch_speedup_vs_dynasmrt", Target::SPEEDUP, ROUNDS, || {
        [repeated(1, updates::patch_and_run(strategy)), repeated(1, updates::alter_and_run())]
    });
}

fn misses<M: BenchMode>(report: &Report, layout: Layout, strategy: Strategy) {
    misses_of::<M>(report, layout, strategy, Form::callable(Kind::Load));
}

fn misses_of<M: BenchMode>(report: &Report, layout: Layout, strategy: Strategy, form: Form) {
    const SITES: usize = 1024;
    report.compare("miss_speedup_vs_dynasmrt", Target::SPEEDUP, ROUNDS, || {
        let mut ours = updates::miss_patch_hit::<M>(layout, strategy, form, SITES);
        [Box::new(move || nanos(ours(), SITES)), repeated(1, updates::alter_and_run())]
    });
}

/// The worst periods are those that end just after a site's wait.
fn thrashing<M: BenchMode>(report: &Report, strategy: Strategy) {
    const PERIODS: [usize; 7] = [1, 10, 34, 60, 82, 200, 1000];
    if !report.wants("thrash_vs_disabled") {
        return;
    }
    let ratios = PERIODS.map(|period| {
        let accesses = 4000 / period * period;
        let side = |off| repeated(accesses, updates::thrash::<M>(strategy, off, period, accesses));
        let samples = in_turn(11, &mut [side(false), side(true)]);
        median(&samples[0]) / median(&samples[1])
    });
    let detail = format!("{ratios:.2?} with an invalidation every {PERIODS:?} accesses");
    report.line("thrash_vs_disabled", quantile(&ratios, 1.0), Target::SLOWDOWN, &detail);
}

fn emission(report: &Report, entries: bool) {
    const SITES: usize = 1024;
    report.compare("emit_vs_dynasm", Target::AtMost(5.0), ROUNDS, || {
        let mut emit = updates::emit(SITES);
        let ours = move || nanos((0..32).map(|_| emit()).sum(), 32 * SITES);
        [Box::new(ours), repeated(SITES, updates::dynasm_emit(SITES, entries))]
    });
}

/// Counts all that the cache and the VM's handles take from the allocator, and the code.
fn site_bytes<M: BenchMode>(report: &Report, layout: Layout) {
    const FUNCTIONS: usize = 10_000;
    const EACH: usize = 100;
    let objects: Vec<Object> = (1..=MAPS as u64).map(|map| [map; 16]).collect();
    for (name, maps, limit) in [
        ("cold_site_bytes", 0, 112.0),
        ("one_map_site_bytes", 1, f64::NAN),
        ("two_map_site_bytes", 2, f64::NAN),
    ] {
        if !report.wants(name) {
            continue;
        }
        let before: isize = HEAP.0.load(Ordering::Relaxed);
        let (cache, leave) = M::open(layout, Options::new());
        let template = cache.template(ours::form(Flow::Sum)).unwrap();
        let function = |number: usize| {
            let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
            for name in 0..EACH as u64 {
                sites.emit(&mut asm, &template, Name(name), Position::new(1, 1));
            }
            asm.emit(Instruction::with(Code::Retnq));
            let function = cache.install(asm.finish().unwrap(), sites).unwrap();
            for run in 0..4 * maps {
                let object: &Object = &objects[(number + run % maps) % MAPS];
                assert_eq!(ours::entry(&function)(object.as_ptr()), object[0]);
                M::safepoint(&leave);
            }
            assert_eq!(cache.feedback(function.sites()[0]).unwrap().cases.len(), maps);
            function
        };
        let functions: Vec<_> = (0..FUNCTIONS).map(function).collect();
        let each = |bytes: f64| bytes / (functions.len() * EACH) as f64;
        let heap: f64 = each((HEAP.0.load(Ordering::Relaxed) - before) as f64);
        let code: f64 = each(cache.runtime_stats().code_bytes() as f64);
        let detail = format!("{code:.1} of code and {heap:.1} of bookkeeping");
        report.line(name, code + heap, Target::AtMost(limit), &detail);
    }
}

/// The system's allocator, with a count of live bytes. One thread runs, so it needs no locked add.
struct Counting(AtomicIsize);

#[global_allocator]
static HEAP: Counting = Counting(AtomicIsize::new(0));

impl Counting {
    fn add(&self, bytes: isize) {
        self.0.store(self.0.load(Ordering::Relaxed) + bytes, Ordering::Relaxed);
    }
}

// SAFETY: every request goes to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Allocation) -> *mut u8 {
        self.add(layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, at: *mut u8, layout: Allocation) {
        self.add(-(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(at, layout) }
    }

    unsafe fn realloc(&self, at: *mut u8, layout: Allocation, size: usize) -> *mut u8 {
        self.add(size as isize - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.realloc(at, layout, size) }
    }
}
