//! What a cache with little in it asks of the system.

use icpatch::Strategy::{Auto, Dual, Protect};
use icpatch::symbols::Symbols;
use icpatch::{Cache, Error, Exclusive, Form, Kind, Options, Shared, Sites, Validity};
use test_support::atomic_vm::{FIELD, Site, Style, Vm};
use test_support::child::{alone, fork};
use test_support::{TestMode, allocations, logged, refusals};

use crate::cause;
use crate::interpose::{Cost, fail, recover, take_cost};

const KIB: usize = 1 << 10;

fn open<M: TestMode>(options: Options) -> Cache<Vm, M> {
    Vm::new(Style::Narrow).open(options).unwrap()
}

fn live_with_cells<M: TestMode>() {
    let (options, log) = logged();
    let cache: Cache<Vm, M> = open(options);
    let _thread = M::register(&cache);
    let cell = Site::cell(Kind::Load, FIELD);
    cell.settles(&cache, &log, &[0, 1, 2, 3, 4, 5], FIELD);
    cache.invalidate(Validity(0)).unwrap();
    cache.check_symbols().and(cache.flush()).unwrap();
    assert_eq!(cache.runtime_stats().code_bytes(), 0);
    assert!(format!("{cache:?}").contains("Auto"));
}

#[test]
fn cells_alone_map_and_probe_nothing() {
    take_cost();
    live_with_cells::<Exclusive>();
    live_with_cells::<Shared>();
    assert_eq!(take_cost(), Cost::default());
}

#[test]
fn auto_chooses_once_at_its_first_need_and_logs_why() {
    let needs: [fn(&Cache<Vm>); 4] = [
        |cache| _ = cache.strategy(),
        |cache| _ = cache.fallbacks(),
        |cache| _ = cache.template(Form::callable(Kind::Load)).unwrap(),
        |cache| _ = cache.install(vec![0xC3], Sites::new("no template")).unwrap(),
    ];
    for need in needs {
        let (options, log) = logged();
        let cache = open(options);
        fail("memfd_create");
        need(&cache);
        recover();
        assert_eq!(refusals(&log.events()), [cause("memfd_create")]);
        take_cost();
        assert_eq!((cache.strategy(), cache.fallbacks().count()), (Protect, 1));
        assert_eq!((take_cost(), refusals(&log.events()).len()), (Cost::default(), 1));
    }
}

#[test]
fn a_tool_that_cannot_be_opened_is_an_error_of_making_the_cache() {
    let folder = tempfile::tempdir().unwrap();
    let symbols = Symbols::new().jitdump(folder.path().join("missing"));
    let cache = Vm::new(Style::Narrow).open::<Exclusive>(Options::new().symbols(symbols));
    assert!(matches!(cache, Err(Error::Symbols(_))));
}

#[test]
fn each_side_of_a_fork_chooses_for_itself() {
    alone(|| {
        let (options, log) = logged();
        let cache: Cache<Vm, Shared> = open(options);
        let _thread = cache.register_thread();
        let goes_on = || {
            assert_eq!(take_cost(), Cost::default());
            Site::code(&cache, Kind::Load, FIELD).unwrap().settles(&cache, &log, &[0, 1], FIELD);
            assert_eq!((cache.strategy(), refusals(&log.events())), (Dual, vec![]));
        };
        take_cost();
        fork(goes_on).succeeds();
        goes_on();
    });
}

#[test]
fn threads_that_first_need_code_together_map_it_once() {
    let calls_of = |threads: usize| {
        let cache: Cache<Vm, Shared> = open(Options::new());
        let start = std::sync::Barrier::new(threads);
        let ask = || {
            // Starting a thread takes calls too.
            take_cost();
            start.wait();
            assert_eq!(cache.strategy(), Dual);
            take_cost().calls
        };
        std::thread::scope(|scope| {
            let all: Vec<_> = (0..threads).map(|_| scope.spawn(ask)).collect();
            all.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>()
        })
    };
    // The first use of `membarrier` takes more calls.
    calls_of(1);
    assert_eq!(calls_of(4), calls_of(1));
}

/// How many pages are in memory, of the mapping that holds `address`.
fn resident_pages(address: usize) -> usize {
    let is_resident = |page: usize| {
        let mut state = 0;
        // SAFETY: `state` is the one byte that the call writes for one page.
        unsafe { libc::mincore(page as _, 4096, &mut state) == 0 && state & 1 == 1 }
    };
    let mappings = test_support::mappings();
    let code = mappings.iter().find(|it| it.range.contains(&address)).unwrap();
    code.range.clone().step_by(4096).filter(|&page| is_resident(page)).count()
}

/// One site takes a page each for its thunk, its function and its stub.
#[test]
fn one_site_takes_three_pages_and_a_fork_copies_no_more() {
    alone(|| {
        for (strategy, copied) in [(Auto, 12 * KIB), (Protect, 0)] {
            let (options, log) = logged();
            let cache: Cache<Vm> = open(options.strategy(strategy));
            let site = Site::code(&cache, Kind::Load, FIELD).unwrap();
            site.settles(&cache, &log, &[0, 1], FIELD);
            assert_eq!(resident_pages(site.address), 3, "{strategy}");
            take_cost();
            fork(|| assert_eq!(resident_pages(site.address), 3)).succeeds();
            assert_eq!(take_cost().bytes, copied, "{strategy}");
        }
    });
}

#[test]
fn executable_memory_has_little_bookkeeping() {
    let cache: Cache<Vm> = open(Options::new());
    let before = allocations().live_bytes;
    cache.strategy();
    let bytes = allocations().live_bytes - before;
    assert!(bytes < 6 * KIB as isize, "{bytes}");
}
