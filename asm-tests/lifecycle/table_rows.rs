//! The rows of the megamorphic table's front, seen by single-stepping a hit.

use icpatch::{Cache, Exclusive, Mode, Name, Options, Policy, Reference, Shared, Verdict};
use test_support::number_vm::{NARROW, Site, Vm};
use test_support::trap::single_step;
use test_support::{TestMode, Way, eager};

use crate::cost::instructions;

fn megamorphic<M: Mode>(cache: &Cache<Vm, M>, way: Way, name: u64) -> Site {
    let site = Site::new(cache, way, Some(name));
    [1, 2, 1].into_iter().for_each(|map| site.check(cache, map, name));
    site
}

fn small() -> Policy {
    eager().max_cases(1).table_bits(6)
}

#[test]
fn new_names_get_the_rows_of_names_that_are_dead_or_no_longer_used() {
    fn check<M: TestMode>(way: Way, is_collected: bool) {
        let cache = Vm::open::<M>(NARROW, Options::new().policy(small()));
        let (thread, kept) = (M::register(&cache), megamorphic(&cache, way, 5));
        let hit = |site: &Site, name| {
            let mut count = 0;
            site.check_within(&cache, [1, name], |load| {
                count = instructions(|| _ = load());
                load()
            });
            count
        };
        let end_grace_period = || {
            thread.iter().for_each(icpatch::Thread::safepoint);
            cache.ticket();
        };
        // In shared mode an inline cell waits for its row.
        end_grace_period();
        let (through_the_front, mut slower) = (hit(&kept, 5), 0);
        let goes_without = |site: &Site, name| match site.has_row() {
            Some(_) => {
                end_grace_period();
                site.has_row() == Some(false)
            }
            None => hit(site, name) > through_the_front + 4,
        };
        for name in 100..600 {
            let site = megamorphic(&cache, way, name);
            slower += u32::from(name >= 580 && goes_without(&site, name));
            site.free(&cache);
            let dies =
                |it| if it == Reference::Name(Name(name)) { Verdict::Clear } else { Verdict::Keep };
            // SAFETY: nothing moves, and no site has the name.
            is_collected.then(|| unsafe { M::visit(&cache, dies) }.unwrap());
            thread.iter().for_each(icpatch::Thread::safepoint);
            cache.verify();
        }
        // A bucket may happen to be full.
        assert!(slower <= 5, "{slower} of the last 20 names go without");
        // So small a table may have lost its entry meanwhile.
        kept.check(&cache, 1, 5);
        if way == Way::Cell {
            // A place in its row holds one case, which may now be that of a name that has gone.
            let dies = |it| match it {
                Reference::Name(Name(100..)) => Verdict::Clear,
                _ => Verdict::Keep,
            };
            // SAFETY: as above.
            unsafe { M::visit(&cache, dies) }.unwrap();
            end_grace_period();
        }
        assert_eq!(hit(&kept, 5), through_the_front);
    }
    for (way, is_collected) in [(Way::Code, false), (Way::Code, true), (Way::Cell, false)] {
        check::<Exclusive>(way, is_collected);
        check::<Shared>(way, is_collected);
    }
}

#[test]
fn a_paused_hit_never_finds_another_name_in_its_row() {
    for pause in 0..40 {
        let cache = Vm::open::<Shared>(NARROW, Options::new().policy(small().table_bits(2)));
        let (_thread, site) = (cache.register_thread(), megamorphic(&cache, Way::Code, 7));
        let (mut steps, mut is_inside) = (0, false);
        let start = cache.stub_listing(site.id(&cache).unwrap()).unwrap().unwrap().address();
        let between = |registers: &mut test_support::trap::Registers| {
            is_inside |= registers.get(libc::REG_RIP) == start as u64;
            steps += u32::from(is_inside);
            if steps > pause % 12 {
                site.clear(&cache);
                // No field of theirs is where the paused name has it.
                let others = (1..=pause as u64).map(|at| 7 * at + 1 + at % 6);
                others.for_each(|name| megamorphic(&cache, Way::Code, name).free(&cache));
            }
            steps <= pause % 12
        };
        site.check_within(&cache, [1, 7], |load| single_step(between, load));
        assert!(is_inside);
    }
}
