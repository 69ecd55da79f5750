//! The lines of `ratios` for the workloads that suit a cache least.

use std::time::Duration;

use icpatch::{Layout, Options};

use super::ours::{self, BenchMode};
use super::real_mix::Variant;
use super::report::{ROUNDS, Report, Target, over};
use super::timing::{Side, in_turn, median, median_ratio, nanos, quantile, repeated};
use super::uncached::{self, Cause, Told};
use super::workload::{Flow, Workload};
use super::{baselines, real_mix};

pub fn many_maps<M: BenchMode>(report: &Report, layout: Layout, options: fn() -> Options) {
    [4, 8].into_iter().for_each(|maps| worst_speedup::<M>(report, maps, layout, options));
}

pub fn worst_speedup<M: BenchMode>(
    report: &Report,
    maps: usize,
    layout: Layout,
    options: fn() -> Options,
) {
    let name =
        if maps > 4 { "mega_worst_speedup_vs_hashmap" } else { "poly_worst_speedup_vs_hashmap" };
    if !report.wants(name) {
        return;
    }
    type Order = fn(usize, usize) -> Workload;
    const COUNTS: [usize; 3] = [128, 1024, 8192];
    let measure = |workload: Workload| {
        let ours = ours::patched_with::<M>(&workload, layout, ours::form(Flow::Rows), options());
        let theirs = repeated(workload.loads(), baselines::hash_lookup(&workload));
        let (ratio, time) = over(ROUNDS / 2, [repeated(workload.loads(), ours), theirs]);
        (1.0 / ratio, time)
    };
    let orders: [(&str, Order); 3] = [
        ("at random", Workload::uniform),
        ("in runs", |sites, maps| Workload::uniform(sites, maps).in_runs()),
        ("skewed", Workload::skewed),
    ];
    let (mut worst, mut detail) = (f64::MAX, format!("at {COUNTS:?} sites"));
    // A megamorphic site has no first case for a common map to hit.
    for &(order, workload) in &orders[..if maps > 4 { 2 } else { 3 }] {
        let results = COUNTS.map(|sites| measure(workload(sites, maps)));
        let (speedups, times) = (results.map(|it| it.0), results.map(|it| it.1));
        worst = speedups.into_iter().fold(worst, f64::min);
        detail += &format!("; {order} {speedups:.2?}, {times:.1?} ns");
    }
    report.line(name, worst, Target::AtLeast(1.3), &detail);
}

pub fn real_mix(report: &Report, inherits: bool) {
    let mix = Workload::mix(3200);
    for (name, is_wide) in
        [("real_mix_speedup_vs_data", false), ("real_mix_speedup_vs_data_map64", true)]
    {
        report.compare(name, Target::SPEEDUP, ROUNDS, || {
            [
                repeated(mix.loads(), real_mix::patched(&mix, Variant { is_wide, inherits })),
                repeated(mix.loads(), real_mix::data_cache(&mix, Variant { is_wide, inherits })),
            ]
        });
    }
}

/// The last two causes have no target.
pub fn uncached(report: &Report, told: Told) {
    if !report.wants("uncached_vs_direct") {
        return;
    }
    let causes = [Cause::Dictionary(1), Cause::Dictionary(8), Cause::Getter, Cause::OutOfBounds];
    let results = causes.map(|cause| {
        let side = |told| repeated(uncached::SITES, uncached::accesses(cause, told));
        over(ROUNDS, [side(Some(told)), side(None)])
    });
    let (ratios, times) = (results.map(|it| it.0), results.map(|it| it.1));
    let detail =
        format!("monomorphic, megamorphic, a getter, out of bounds: {ratios:.2?}, {times:.1?} ns");
    report.line("uncached_vs_direct", ratios[0].max(ratios[1]), Target::AtMost(2.0), &detail);
}

pub fn two_threads(report: &Report, options: fn() -> Options) {
    if !report.wants("shared_two_thread_speedup") {
        return;
    }
    // Threads with no site show how much of a second core the machine gives in those same rounds.
    let control = uncached::on_threads(Cause::Dictionary(1), None, options());
    let results = [Cause::Dictionary(1), Cause::Dictionary(8), Cause::Addition].map(|cause| {
        let ours = uncached::on_threads(cause, Some(uncached::like_a_call), options());
        let mut sides = Vec::from_iter([&ours, &control].into_iter().flat_map(one_and_two_threads));
        let samples = in_turn(ROUNDS / 2, &mut sides);
        let speedup = |one: usize| median_ratio(&samples[one], &samples[one + 1]);
        (speedup(0), median(&samples[0]), speedup(2))
    });
    let (ratios, times) = (results.map(|it| it.0), results.map(|it| it.1));
    let detail = format!(
        "uncached loads at monomorphic and megamorphic sites, adding stores: {ratios:.2?}, {times:.1?} ns alone; with no site {:.2?}",
        results.map(|it| it.2)
    );
    report.line("shared_two_thread_speedup", quantile(&ratios, 0.0), Target::SPEEDUP, &detail);
}

fn one_and_two_threads(run: &impl Fn(usize, usize) -> Duration) -> [Side<'_>; 2] {
    // For 20 ms, so that it hardly matters which thread starts first.
    let laps = (20e6 / nanos(run(1, 1000), 1000)) as usize;
    [1, 2].map(|threads| {
        Box::new(move || nanos(run(threads, laps), threads * laps * uncached::SITES)) as Side<'_>
    })
}
