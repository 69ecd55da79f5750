//! The report counts the accesses that the log does not list, and ranks sites by them.

use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction};
use icpatch::trace::JsonLines;
use icpatch::{
    Action, Cache, Case, Form, Kind, Mode, Name, Options, Position, Room, Sites, Thread,
};
use test_support::Buffer;

use crate::program::{report, sites_of};
use crate::vm::{self, LAYOUT, Object, SLOW, Vm};

/// The first two lines about each site that the report lists.
fn listed(options: Options, act: impl FnOnce(Options)) -> Vec<(String, String)> {
    let log = Buffer::default();
    act(options.sink(JsonLines::new(log.clone())));
    let page = report(log.get(), &[]).output();
    let describe = |(function, site): (&str, &str)| {
        (function.to_owned(), site.lines().next().unwrap().replace("  slow: ", ""))
    };
    sites_of(&page).map(describe).collect()
}

fn pairs<const N: usize>(lines: [(&str, &str); N]) -> [(String, String); N] {
    lines.map(|(function, slow)| (function.to_owned(), slow.to_owned()))
}

/// A getter, two megamorphic sites and a healthy one, each in code and in a cell.
fn run_all<M: Mode>(cache: &Cache<Vm, M>, thread: Option<&Thread>) {
    let getter = [Object::new(50, Case::new(Action::Accessor(5))), Object::plain(51)];
    let objects =
        |first: u64, count: u64| Vec::from_iter((first..first + count).map(Object::plain));
    let (hot, cold, healthy) = (objects(10, 5), objects(20, 6), objects(30, 2));
    let cells = cache.cell_table(4);
    let sites = [
        ("getter", &getter[..], 8000),
        ("hot", &hot, 3000),
        ("cold", &cold, 600),
        ("healthy", &healthy, 9000),
    ];
    for ((name, objects, runs), cell) in sites.into_iter().zip(cells.iter()) {
        let function = vm::load_stub(cache, name);
        for object in objects.iter().cycle().take(runs) {
            thread.inspect(|it| it.safepoint());
            let right = if object.word() == getter[0].word() { 5 } else { object.contents()[1] };
            let loaded = [
                vm::load(cache, &function, object),
                vm::load_in_cell(cache, cell, &*format!("{name}_cell"), object),
            ];
            assert!(loaded.iter().all(|it| [right, SLOW].contains(it)), "{name}: {loaded:?}");
        }
    }
}

#[test]
fn each_access_of_a_slow_site_is_a_miss_or_a_counted_hit() {
    let expected = pairs([
        ("getter", "3 logged misses, and 3998 counted slow hits"),
        ("getter_cell", "3 logged misses, and 3998 counted slow hits"),
        ("hot", "6 logged misses, and 2994 counted slow hits"),
        ("hot_cell", "6 logged misses, and 2994 counted slow hits"),
        ("cold", "7 logged misses, and 593 counted slow hits"),
        ("cold_cell", "7 logged misses, and 593 counted slow hits"),
    ]);
    // With no stubs of their own, these sites would call a shared routine.
    for stubs in [256, 0] {
        let options = || Options::new().count_slow_hits(true).own_stubs(stubs);
        assert_eq!(listed(options(), |options| run_all(&vm::cache(options), None)), expected);
        let shared = listed(options(), |options| {
            let cache = Cache::shared(LAYOUT, Vm::default(), options).unwrap();
            run_all(&cache, Some(&cache.register_thread()));
        });
        assert_eq!(shared, expected);
    }
}

#[test]
fn without_counts_the_same_sites_are_listed_and_said_to_lack_them() {
    let sites = listed(Options::new(), |options| run_all(&vm::cache(options), None));
    assert_eq!(sites.len(), 6);
    for (function, slow) in sites {
        assert!(!function.contains("healthy") && slow.ends_with("slow hits that were not counted"));
    }
}

#[test]
fn a_direct_getter_and_a_tried_cell_are_counted_until_they_are_freed() {
    let sites = listed(Options::new().count_slow_hits(true), |options| {
        let cache = vm::cache(options);
        // `mov eax, 5` and `ret`.
        let code = cache.install(vec![0xb8, 5, 0, 0, 0, 0xc3], Sites::new("get")).unwrap();
        let object = Object::new(1, Case::new(Action::Accessor(5)).calling(code.address()));
        let form = Form::callable(Kind::Load).calls_accessors().room_for(Room::Accessor);
        let (function, cells) = (vm::stub(&cache, form, "direct"), cache.cell_table(1));
        (0..500).for_each(|_| _ = vm::load(&cache, &function, &object));
        assert_eq!(cache.host().calls.load(std::sync::atomic::Ordering::Relaxed), 3);
        for _ in 0..300 {
            let site = || icpatch::CellSite::new(Name(2), "tried", Position::default());
            // SAFETY: the cell is this cache's, and the case is the object's.
            unsafe {
                if let Err(missed) = cache.try_at(&cells[0], site).load(object.word()) {
                    _ = missed.offer(&cache, &Case::new(Action::Accessor(5)));
                }
            }
        }
        // SAFETY: it has returned.
        unsafe { cache.free(&function) }.unwrap();
    });
    let expected = [
        ("direct", "2 logged misses, and 498 counted slow hits"),
        ("tried", "2 logged misses, and 298 counted slow hits"),
    ];
    assert_eq!(sites, pairs(expected));
}

#[test]
fn the_accesses_that_a_fallback_does_are_estimated() {
    const RUNS: u64 = 200_000;
    let sites = listed(Options::new(), |options| {
        let cache = vm::cache(options);
        let (mut asm, mut sites) = (Assembler::new(), Sites::new("uncached"));
        let template = cache.template(Form::callable(Kind::Load)).unwrap();
        let number = sites.emit(&mut asm, &template, Name(2), Position::default());
        sites.set_fallback(number, asm.offset());
        asm.emit(Instruction::with(Code::Retnq));
        let function = cache.install(asm.finish().unwrap(), sites).unwrap();
        let object = Object::new(1, Case::uncacheable("dictionary"));
        (0..RUNS).for_each(|_| _ = vm::load(&cache, &function, &object));
    });
    let counts: Vec<u64> = sites[0].1.split(' ').filter_map(|word| word.parse().ok()).collect();
    assert!(sites[0].1.contains("an estimated") && counts[0] < RUNS / 100, "{sites:?}");
    assert!((RUNS - 640..=RUNS).contains(&(counts[0] + counts[1])), "{sites:?}");
}

#[test]
fn only_the_ten_worst_of_many_sites_are_listed() {
    let sites = listed(Options::new(), |options| {
        let (cache, object) = (vm::cache(options), Object::new(1, Case::uncacheable("proxy")));
        for runs in 20..50 {
            let function = vm::load_stub(&cache, &format!("f{runs}"));
            (0..runs).for_each(|_| _ = vm::load(&cache, &function, &object));
        }
    });
    assert!(sites.iter().map(|it| it.0.clone()).eq((40..50).rev().map(|it| format!("f{it}"))));
}

#[test]
fn counting_a_hit_does_not_release_what_it_returns() {
    use icpatch::{Call, CellSite, Host, Lookup, Reference, Shared, Validity};
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    thread_local!(static THREAD: std::cell::RefCell<Option<Thread>> = const { std::cell::RefCell::new(None) });

    /// Its getter can redefine itself, and then returns its own word.
    #[derive(Default)]
    struct Getter {
        redefines: AtomicBool,
        has_released: AtomicBool,
    }

    // SAFETY: no case reads an object.
    unsafe impl Host<Shared> for Getter {
        fn lookup(&self, _: &Lookup) -> Case {
            Case::new(Action::Accessor(77)).valid_while(Validity(1))
        }
        fn perform(&self, _: &Cache<Self, Shared>, _: &icpatch::Access) -> u64 {
            77
        }
        fn call(&self, cache: &Cache<Self, Shared>, _: &Call) -> u64 {
            if self.redefines.load(SeqCst) {
                cache.invalidate(Validity(1)).unwrap();
                THREAD.with_borrow(|thread| thread.as_ref().unwrap().safepoint());
            }
            77
        }
        fn releases(&self, reference: Reference) {
            self.has_released.fetch_or(reference == Reference::Constant(77), SeqCst);
        }
    }

    let options = Options::new().sink(JsonLines::new(std::io::sink())).count_slow_hits(true);
    let cache = Cache::shared(LAYOUT, Getter::default(), options).unwrap();
    THREAD.set(Some(cache.register_thread()));
    let (cells, object) = (cache.cell_table(1), Object::plain(1));
    let site = || CellSite::new(Name(2), "f", Position::default());
    for is_last in [false, false, false, true] {
        cache.host().redefines.store(is_last, SeqCst);
        // SAFETY: the cell is this cache's.
        assert_eq!(unsafe { cache.at(&cells[0], site).load(object.word()) }.value(), 77);
    }
    assert!(!cache.host().has_released.load(SeqCst));
    THREAD.set(None);
    cache.reclaim();
    assert!(cache.host().has_released.load(SeqCst));
}
