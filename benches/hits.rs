//! The cost of a hit, in each state and for each kind of case. Throughput counts accesses.

mod support;

use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{
    BenchmarkGroup, BenchmarkId, Criterion, Throughput, criterion_group, criterion_main,
};
use icpatch::{Exclusive, Shared};
use support::ours::{self, MAP32, MAP64, SIZED};
use support::workload::Workload;
use support::{SITE_COUNTS, baselines, cases};

/// Builds the code only if the benchmark is going to run.
fn bench<W: FnMut()>(
    group: &mut BenchmarkGroup<'_, WallTime>,
    name: &str,
    sites: usize,
    build: impl Fn() -> W,
) {
    let mut work: Option<W> = None;
    group.bench_function(BenchmarkId::new(name, sites), |bencher| {
        bencher.iter(work.get_or_insert_with(&build))
    });
}

fn monomorphic(criterion: &mut Criterion) {
    for (name, workload) in
        [("chain", Workload::chain as fn(usize) -> Workload), ("sum", Workload::sum)]
    {
        let mut group = criterion.benchmark_group(name);
        for sites in SITE_COUNTS {
            let workload: &Workload = &workload(sites);
            let form = || ours::form(workload.flow);
            group.throughput(Throughput::Elements(workload.loads() as u64));
            bench(&mut group, "icpatch", sites, || ours::standard(workload));
            bench(&mut group, "icpatch_disp8", sites, || {
                ours::patched::<Exclusive>(workload, SIZED, form())
            });
            bench(&mut group, "icpatch_map64", sites, || {
                ours::patched::<Exclusive>(workload, MAP64, form())
            });
            bench(&mut group, "icpatch_shared", sites, || {
                ours::patched::<Shared>(workload, MAP32, form())
            });
            bench(&mut group, "unchecked", sites, || baselines::unchecked(workload));
            bench(&mut group, "data_cache", sites, || baselines::data_cache(workload));
            bench(&mut group, "cells", sites, || support::cells::inline_cells(workload));
            bench(&mut group, "hash_lookup", sites, || baselines::hash_lookup(workload));
        }
    }
}

fn varying_receivers(criterion: &mut Criterion) {
    type Build = fn(usize) -> Workload;
    let workloads: [(&str, Build); 3] = [
        ("polymorphic", |sites| Workload::uniform(sites, 4)),
        ("megamorphic", |sites| Workload::uniform(sites, 8)),
        ("mix", Workload::mix),
    ];
    for (name, workload) in workloads {
        let mut group = criterion.benchmark_group(name);
        for sites in SITE_COUNTS {
            let workload: &Workload = &workload(sites);
            group.throughput(Throughput::Elements(workload.loads() as u64));
            bench(&mut group, "icpatch", sites, || ours::standard(workload));
            bench(&mut group, "cells", sites, || support::cells::inline_cells(workload));
            bench(&mut group, "hash_lookup", sites, || baselines::hash_lookup(workload));
        }
    }
}

fn each_case(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("case");
    for scenario in &cases::scenarios() {
        for sites in SITE_COUNTS {
            group.throughput(Throughput::Elements(sites as u64));
            bench(&mut group, scenario.name, sites, || cases::warm(scenario, sites));
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(400));
    targets = monomorphic, varying_receivers, each_case
}
criterion_main!(benches);
