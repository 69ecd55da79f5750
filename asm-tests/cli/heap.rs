//! The reference heap, as a host for the kinds of site that the program itself does not use.

use icpatch::heap::{Heap, Value};
use icpatch::{Cache, Options};

fn numbered(heap: &Heap, keys: usize) -> Value<'_> {
    let properties = (0..keys).map(|key| (format!("k{key}"), Value::int(key as i32)));
    heap.object(&properties.collect::<Vec<_>>())
}

#[test]
fn maps_follow_key_order() {
    let heap = Heap::new();
    let map = |keys: [&str; 2]| heap.object(&keys.map(|key| (key, Value::NULL))).map().unwrap();
    assert_eq!(map(["x", "y"]), map(["x", "y"]));
    assert_ne!(map(["x", "y"]), map(["y", "x"]));
    assert_eq!(Some(map(["x", "x"])), heap.object(&[("x", Value::int(1))]).map());
    assert_eq!(heap.array(&[]).map(), None);

    let wide = |more: usize| numbered(&heap, Heap::WIDEST_MAP + more).map();
    assert_ne!(wide(0), wide(1));
    assert_eq!(wide(1), wide(2));
}

#[test]
#[cfg(native)]
fn stores_keys_and_addresses_agree_with_the_plain_lookup() {
    use icpatch::{Form, Function, Kind, Position};

    let heap = Heap::new();
    let cache = Cache::new(Heap::LAYOUT, &heap, Options::new()).unwrap();
    for (key, width) in [("k7", 8), ("k8", 9), ("k150", 200), ("k9", 9), ("k200", 200)] {
        let (name, object) = (heap.intern(key), numbered(&heap, width));
        let exists: bool = object.get(name) != Value::NULL;
        let [store, keyed, address] = [Kind::Store, Kind::KeyedLoad, Kind::Address].map(|kind| {
            let template = cache.template(Form::callable(kind)).unwrap();
            cache.callable(&template, name, "test", Position::default()).unwrap()
        });
        // SAFETY: the sites are callable, and are given this heap's values and names.
        let call = |site: &Function, second: u64| unsafe {
            site.as_fn::<extern "C" fn(Value, u64) -> u64>()(object, second)
        };
        for stored in (1000..1004).map(Value::int) {
            call(&store, stored.to_bits());
            let expected: Value = if exists { stored } else { Value::NULL };
            assert_eq!((object.get(name), object.values().count()), (expected, width));
            assert_eq!(call(&keyed, name.0), expected.to_bits());
            // SAFETY: an address site gives the address of a word.
            assert_eq!(unsafe { *(call(&address, 0) as *const u64) }, expected.to_bits());
        }
    }
}

#[test]
fn cells_for_stores_keys_and_addresses_agree_with_the_plain_lookup() {
    let heap = Heap::new();
    let cache = Cache::new(Heap::LAYOUT, &heap, Options::new()).unwrap();
    for (key, width) in [("k7", 8), ("k8", 9), ("k150", 200), ("k9", 9), ("k200", 200)] {
        let (name, object) = (heap.intern(key), numbered(&heap, width));
        let (exists, receiver) = (object.get(name) != Value::NULL, object.to_bits());
        let cells = cache.cell_table(3);
        let at = |number: usize| cache.at(&cells[number], || name);
        for stored in (1000..1004).map(Value::int) {
            // SAFETY: the cells are given this heap's values and names, and an address is a word's.
            let loaded = unsafe {
                at(0).store(receiver, stored.to_bits());
                let slot = at(1).address(receiver).value() as *const u64;
                [at(2).keyed_load(receiver, name.0).value(), *slot]
            };
            let expected: Value = if exists { stored } else { Value::NULL };
            assert_eq!((object.get(name), loaded), (expected, [expected.to_bits(); 2]));
        }
    }
}
