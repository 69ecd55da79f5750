//! Cells that look after themselves, and cells that are run as another site than at first.

use icpatch::{Cache, Error, Exclusive, InlineCell, Mode, Name, Options, Shared, Validity};
use test_support::number_vm::{NARROW, Vm};
use test_support::{COLD, TestMode, bytes_of, eager};

fn open<M: TestMode>() -> Cache<Vm, M> {
    Vm::open(NARROW, Options::new().policy(eager()))
}

/// Gives the number of the field that is loaded.
fn load<M: Mode>(cache: &Cache<Vm, M>, cell: &InlineCell, map: u64, name: u64) -> u64 {
    let object = [map, 1, 2, 3, 4, 5, 6, 7];
    // SAFETY: the cell stays in place, and a test that misuses it does so where that is checked.
    unsafe { cache.at(cell, || Name(name)).load(object.as_ptr() as u64) }.value()
}

#[test]
fn tables_can_be_moved_and_dropped_while_their_cache_goes_on() {
    fn check<M: TestMode>() {
        let cache = open::<M>();
        let (thread, mut tables) = (M::register(&cache), Vec::new());
        for round in 0..40 {
            tables.push(cache.cell_table(3));
            for (maps, cell) in [1, 3, 6].into_iter().zip(tables.last().unwrap().iter()) {
                (0..maps).for_each(|map| assert_eq!(load(&cache, cell, 7 + map, 7), 1 + map));
            }
            if round % 2 == 1 {
                let site = cache.site_of(&tables[0][0]).unwrap();
                drop(tables.swap_remove(0));
                thread.iter().for_each(icpatch::Thread::safepoint);
                // It is as large as the table was, so that it is likely to get the same memory.
                let successor = vec![0x5A_u8; 16 + 3 * 32];
                cache.invalidate(Validity(7)).unwrap();
                assert!(matches!(cache.feedback(site), Err(Error::Gone)));
                assert_eq!(successor, [0x5A; 16 + 3 * 32]);
            }
            cache.verify();
        }
    }
    check::<Exclusive>();
    check::<Shared>();
}

#[test]
fn a_table_that_has_run_in_another_cache_stays_for_as_long_as_that_may_write_to_it() {
    let [own, other] = [(); 2].map(|()| open::<Exclusive>());
    let table = own.cell_table(1);
    load(&other, &table[0], 7, 7);
    drop(table);
    drop(own);
    // The tests' allocator has filled whatever was freed with junk.
    other.verify();
}

#[test]
fn a_table_that_outlives_its_cache_is_cold() {
    let cache = open::<Exclusive>();
    let table = cache.cell_table(2);
    (1..7).for_each(|map| _ = load(&cache, &table[usize::from(map > 1)], map, 7));
    drop(cache);
    assert_eq!([&table[0], &table[1]].map(bytes_of), [COLD; 2]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_static_cell_serves_one_cache_after_another() {
    static CELL: InlineCell = InlineCell::new();
    for (round, maps) in [1, 1, 3, 3, 6, 6].into_iter().enumerate() {
        let cache = open::<Exclusive>();
        cache.host().define(7, round as u64);
        for map in (0..maps).cycle().take(20) {
            assert_eq!(load(&cache, &CELL, 14 + map, 7), 1 + (map + round as u64) % 7);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_static_cell_keeps_no_word_that_another_kind_would_take_for_a_map() {
    use test_support::dialect_vm::{PLAIN, Rig, X};
    static CELL: InlineCell = InlineCell::new();
    for invalidates in [false, true] {
        let rig = Rig::new(PLAIN);
        let name = rig.heap().name(X);
        let [first, second] = [1, 2].map(|it| rig.heap().token(it));
        // SAFETY: the cell is cold, and the words are the VM's.
        unsafe { rig.at(&CELL, || name).pair_load(first, second) };
        assert_eq!(bytes_of(&CELL)[..8], second.to_ne_bytes());
        if invalidates {
            rig.invalidate_all().unwrap();
        }
        drop(rig);
        assert_eq!(bytes_of(&CELL)[..16], [0; 16]);
    }
}

#[test]
fn a_cache_leaves_alone_what_has_become_anothers_cell() {
    static CELL: InlineCell = InlineCell::new();
    let [old, new] = [(); 2].map(|()| open::<Exclusive>());
    load(&old, &CELL, 7, 7);
    // SAFETY: as when a VM resets its arena, the old cache is never called again.
    unsafe { test_support::set_bytes(&CELL, COLD) };
    load(&new, &CELL, 7, 7);
    drop(old);
    assert!(new.site_of(&CELL).is_some());
    new.verify();
}

#[test]
#[cfg(debug_assertions)]
fn a_debug_build_notices_a_second_cache_name_or_kind_even_at_a_hit() {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    let [cache, other] = [(); 2].map(|()| open::<Exclusive>());
    let (table, others) = (cache.cell_table(1), other.cell_table(1));
    assert_eq!([load(&cache, &table[0], 7, 7), load(&other, &others[0], 7, 7)], [1; 2]);
    // SAFETY: it is refused.
    let as_address = || unsafe { cache.at(&table[0], || Name(7)).address(1) }.value();
    let misuses: [(&dyn Fn() -> u64, &str); 3] = [
        (&|| load(&other, &table[0], 7, 7), "another cache"),
        (&|| load(&cache, &table[0], 7, 8), "a cell of its own"),
        (&as_address, "first ran as Load"),
    ];
    for (misuse, cause) in misuses {
        let message = catch_unwind(AssertUnwindSafe(misuse)).unwrap_err();
        assert!(message.downcast_ref::<String>().unwrap().contains(cause));
    }
}
