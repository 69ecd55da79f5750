//! The same host, on threads that share its sites.

use super::*;

/// `settled` is the latest version whose invalidation has returned. Only the first thread invalidates.
fn run_sites(
    cache: &Cache<Vm, Shared>,
    sites: &[Site<Shared>],
    settled: &AtomicU64,
    number: u64,
) -> Hits {
    let (vm, thread, mut hits) = (cache.host(), cache.register_thread(), Hits::new());
    let mut rng = Rng::with_seed(number);
    for _ in 0..3000 {
        let site = rng.choice(sites).unwrap();
        match (rng.u32(..500), site.id(cache)) {
            (0, _) if number == 0 => {
                let version = vm.version.fetch_add(1, SeqCst) + 1;
                cache.invalidate(VERSION).unwrap();
                settled.store(version, SeqCst);
            }
            (1, Some(id)) => cache.clear(id).unwrap(),
            (2..20, _) => thread.safepoint(),
            (20..25, _) => std::thread::yield_now(),
            _ => {}
        }
        let (question, key) = site.random_question(&mut rng);
        let (oldest, calls, barriers) = (settled.load(SeqCst), CALLS.get(), BARRIERS.get());
        let (got, id) = (site.run(cache, [question.guard[0], key]), site.id(cache).unwrap());
        let what = site.describe(question);
        let mut versions = oldest..=vm.version.load(SeqCst);
        assert!(versions.any(|version| question.choice(version, || id) == got), "{what}");
        if CALLS.get() == calls {
            assert_eq!(BARRIERS.get() - barriers, u64::from(site.kind.is_store()), "{what}");
            if cache.feedback(id).unwrap().state == State::Megamorphic {
                hits.insert(what);
            }
        }
    }
    hits
}

#[test]
fn racing_threads_get_their_own_sites_answers_and_run_the_barrier_at_each_hit() {
    let (kinds, mut hits) = ([Kind::Load, Kind::Store, Kind::KeyedStore], Hits::new());
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let policy = [eager(), eager().max_cases(2).table_bits(5)][seed as usize % 2];
        let vm = Vm { has_barrier: true, ..Vm::default() };
        let cache = Shared::open(NARROW, vm, Options::new().policy(policy)).unwrap();
        let sites: Vec<_> =
            (0..24).map(|at| Site::new(&cache, kinds[at % kinds.len()], &mut rng)).collect();
        let (cache, sites, settled) = (&cache, &sites, &AtomicU64::new(0));
        std::thread::scope(|scope| {
            let threads = [0, 1, 2, 3]
                .map(|number| scope.spawn(move || run_sites(cache, sites, settled, number)));
            hits.extend(threads.into_iter().flat_map(|thread| thread.join().unwrap()));
        });
        cache.verify();
    }
    assert_eq!(hits.len(), 2 * kinds.len() * Way::ALL.len(), "{hits:#?}");
}
