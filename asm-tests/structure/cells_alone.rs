//! A VM that needs no machine code. `.ci/targets` runs it as WebAssembly, which has 32-bit
//! pointers, and no clock or processes; and on PowerPC, which has no 64-bit atomics.

use icpatch::heap::{Heap, Value, View};
use icpatch::trace::{JsonLines, Phase, Ring};
use icpatch::{Access, Cache, Case, Host, Layout, Lookup, Map, MapWord, Name, Options};
use icpatch::{EventKind, Slot, State, Tag};

/// An object's map is the index of its field `x`.
struct Vm;

// SAFETY: all objects with one map keep `x` in the same place, for ever.
unsafe impl Host for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        Case::field(Slot::InObject(8 * lookup.map().0 as i64))
    }

    fn perform(&self, _: &Cache<Self>, access: &Access) -> u64 {
        // SAFETY: every receiver is such an object.
        let object = unsafe { &*(access.receiver() as *const [u64; 8]) };
        object[object[0] as usize]
    }
}

pub fn main() {
    a_cell_goes_through_every_state();
    if cfg!(target_has_atomic = "64") {
        the_reference_heap_is_read_in_shared_mode_with_logs();
    } else {
        let error = Cache::shared(Heap::LAYOUT, &Heap::new(), Options::new()).unwrap_err();
        assert!(error.to_string().contains("64-bit atomics"), "{error}");
    }
}

fn a_cell_goes_through_every_state() {
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    let layout = Layout::new(Tag::none(), MapWord::bits32(low_half, 0));
    let cache = Cache::new(layout, Vm, Options::new()).unwrap();
    let cells = cache.cell_table(1);
    let run = |maps: u64| {
        for map in (1..=maps).cycle().take(100) {
            let object = [map, 10, 20, 30, 40, 50, 60, 70];
            // SAFETY: the cell is this cache's, and the receiver is an object.
            let answer = unsafe { cache.at(&cells[0], || Name(0)).load(object.as_ptr() as u64) };
            assert_eq!(answer.value(), 10 * map);
        }
        cache.feedback(cache.site_of(&cells[0]).unwrap()).unwrap().state
    };
    assert_eq!([run(1), run(2)], [State::Monomorphic, State::Polymorphic]);
    cache.invalidate_map(Map(2)).unwrap();
    assert_eq!([run(1), run(7)], [State::Monomorphic, State::Megamorphic]);
}

fn the_reference_heap_is_read_in_shared_mode_with_logs() {
    let (heap, log) = (Heap::new(), Ring::new(64));
    let options = Options::new().sink(log.clone()).sink(JsonLines::new(std::io::sink()));
    let cache = Cache::shared(Heap::LAYOUT, &heap, options.runtime_stats(true)).unwrap();
    let _thread = cache.register_thread();
    // The last two fields are out of line.
    let keys = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let object = heap.object(&keys.map(|key| (key, heap.string(key))));
    let cells = cache.cell_table(keys.len());
    for (key, cell) in keys.into_iter().zip(cells.iter()) {
        let name = heap.intern(key);
        for _ in 0..5 {
            // SAFETY: the cell is this cache's, and the receiver and its fields are this heap's.
            let value =
                unsafe { Value::from_bits(cache.at(cell, || name).load(object.to_bits()).value()) };
            assert_eq!(value.view(), View::String(key.as_bytes()));
        }
    }
    assert_eq!(cache.runtime_stats().count(Phase::Miss), 20);
    let patches = log.events().into_iter().filter(|it| matches!(it.kind, EventKind::Patch(_)));
    assert_eq!(patches.count(), 10);
    cache.flush().unwrap();
}
