//! The cost of changing code: patches, misses, emission, invalidation and collection. Throughput
//! counts sites.

mod support;

use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{
    BenchmarkGroup, BenchmarkId, Criterion, Throughput, criterion_group, criterion_main,
};
use icpatch::{Exclusive, Form, Kind, Shared, Strategy};
use support::ours::MAP32;
use support::updates::{self, Change};
use support::{SITE_COUNTS, timing};

/// For work that prepares itself, and says how long the part that counts took.
fn at_each_size<W: FnMut() -> Duration>(
    group: &mut BenchmarkGroup<'_, WallTime>,
    name: &str,
    build: impl Fn(usize) -> W,
) {
    for sites in SITE_COUNTS {
        let mut work: Option<W> = None;
        group.throughput(Throughput::Elements(sites as u64));
        group.bench_function(BenchmarkId::new(name, sites), |bencher| {
            let work: &mut W = work.get_or_insert_with(|| build(sites));
            bencher.iter_custom(|rounds| (0..rounds).map(|_| work()).sum());
        });
    }
}

fn patches(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("patch_and_run");
    for strategy in [Strategy::Dual, Strategy::Protect] {
        let mut patch = updates::patch_and_run(strategy);
        group.bench_function(strategy.as_str(), |bencher| bencher.iter(&mut patch));
    }
    let mut alter = updates::alter_and_run();
    group.bench_function("dynasmrt_alter", |bencher| bencher.iter(&mut alter));
}

fn misses(criterion: &mut Criterion) {
    let group = &mut criterion.benchmark_group("miss_patch_hit");
    let form = || Form::callable(Kind::Load);
    at_each_size(group, "dual", |sites| {
        updates::miss_patch_hit::<Exclusive>(MAP32, Strategy::Dual, form(), sites)
    });
    at_each_size(group, "protect", |sites| {
        updates::miss_patch_hit::<Exclusive>(MAP32, Strategy::Protect, form(), sites)
    });
    at_each_size(group, "dual_shared", |sites| {
        updates::miss_patch_hit::<Shared>(MAP32, Strategy::Dual, form(), sites)
    });
    at_each_size(group, "data", updates::cell_miss_fill_hit::<Exclusive>);
    at_each_size(group, "data_shared", updates::cell_miss_fill_hit::<Shared>);
    at_each_size(group, "second_map", updates::stub_building);
}

fn emission(criterion: &mut Criterion) {
    let group = &mut criterion.benchmark_group("emit");
    at_each_size(group, "icpatch", updates::emit);
    at_each_size(group, "dynasm", |sites| {
        let mut emit = updates::dynasm_emit(sites, true);
        move || timing::time(&mut emit)
    });
}

fn invalidation(criterion: &mut Criterion) {
    let changes = [
        ("invalidate_map", Change::InvalidateMap),
        ("invalidate_all", Change::InvalidateAll),
        ("collect_keeping", Change::CollectKeeping),
        ("collect_moving", Change::CollectMoving),
    ];
    for (name, change) in changes {
        let group = &mut criterion.benchmark_group(name);
        for strategy in [Strategy::Dual, Strategy::Protect] {
            at_each_size(group, strategy.as_str(), |sites| {
                updates::change(change, strategy, sites)
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(100));
    targets = patches, misses, emission, invalidation
}
criterion_main!(benches);
