//! A VM that needs no machine code. `.ci/no-native` builds it without the native part.

use icpatch::{Access, Cache, Case, Host, Kind, Layout, Lookup, Map, MapWord, Name, Options};
use icpatch::{Position, Slot, State, Tag};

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
    let layout = Layout::new(Tag::none(), MapWord::bits32(0, 0));
    let cache = Cache::new(layout, Vm, Options::new()).unwrap();
    let cell = cache.cell(Kind::Load, Name(0), "get_x", Position::default()).unwrap();
    let run = |maps: u64| {
        for map in (1..=maps).cycle().take(100) {
            let object = [map, 10, 20, 30, 40, 50, 60, 70];
            // SAFETY: the cell is this cache's, and the receiver is an object.
            assert_eq!(unsafe { cache.load(cell, object.as_ptr() as u64) }, 10 * map);
        }
        cache.feedback(cell.site()).unwrap().state
    };
    assert_eq!([run(1), run(2)], [State::Monomorphic, State::Polymorphic]);
    cache.invalidate_map(Map(2)).unwrap();
    assert_eq!([run(1), run(7)], [State::Monomorphic, State::Megamorphic]);
}
