use icpatch::{Cache, Map, Options, State};

use crate::jit::Area;
use crate::objects::{LAYOUT, Object, Value, Vm};

const FIELDS: [i64; 4] = [2, -3, 5, 7];
/// Each map, and the area of an object that has it.
const MAPS: [([char; 4], i64); 7] = [
    (['x', 'y', 'a', 'b'], -6),
    (['x', 'a', 'y', 'b'], 10),
    (['a', 'b', 'x', 'c'], 0),
    (['y', 'a', 'b', 'x'], 14),
    (['a', 'x', 'y', 'b'], -15),
    (['a', 'y', 'b', 'x'], -21),
    (['a', 'b', 'y', 'x'], 35),
];

fn cache() -> Cache<Vm> {
    Cache::new(LAYOUT, Vm::new(MAPS.map(|(names, _)| names).into()), Options::new()).unwrap()
}

/// Calls `area` on objects of the first `maps` maps in turn, and checks each result.
fn run(area: &Area, maps: u16, rounds: usize) {
    for map in (0..rounds).flat_map(|_| 0..maps) {
        assert_eq!(area.call(Value::Object(&Object::new(map, FIELDS))), MAPS[usize::from(map)].1);
    }
}

#[test]
fn misses_stop_in_every_state() {
    for (maps, state) in [(1, State::Monomorphic), (3, State::Polymorphic), (7, State::Megamorphic)]
    {
        let cache = cache();
        let area = Area::compile(&cache).unwrap();
        assert_eq!(area.sites(), None);
        run(&area, maps, 3);
        assert!(cache.host().misses.take() > 0);
        run(&area, maps, 100);
        assert_eq!(cache.host().misses.get(), 0, "{state:?}");
        assert_eq!(
            area.sites().unwrap().map(|site| cache.feedback(site).unwrap().state),
            [state; 2]
        );
    }
}

#[test]
fn a_monomorphic_cell_hits_inline_until_its_map_is_invalidated() {
    let cache = cache();
    let area = Area::compile(&cache).unwrap();
    let counts = || (cache.host().slow_cell_loads.take(), cache.host().misses.take());
    run(&area, 1, 100);
    assert_eq!(counts(), (2, 4));
    cache.invalidate_map(Map(0)).unwrap();
    run(&area, 1, 100);
    assert_eq!(counts(), (1, 2));
}

#[test]
fn an_integer_is_not_taken_for_an_object() {
    let cache = cache();
    let area = Area::compile(&cache).unwrap();
    run(&area, 1, 3);
    assert_eq!(area.call(Value::Int(9)), 0);
    run(&area, 1, 1);
}
