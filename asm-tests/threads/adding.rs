//! Stores that add a property, in a shared cache whose VM has promised that they do not race.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use icpatch::{Access, Action, Cache, Case, Form, Host, Kind, Layout, Lookup, Map, MapWord, Name};
use icpatch::{Options, Position, Room, Shared, Slot, Tag};
use test_support::eager;
use test_support::trap::{Registers, single_step};

/// An object gains its field when this is added to its map.
const COMPLETE: u64 = 100;

type Object = [AtomicU64; 2];

#[derive(Default)]
struct Vm {
    performed: AtomicU64,
}

// SAFETY: every receiver is an `Object` that lacks its field.
unsafe impl Host<Shared> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        let map = Map(lookup.map().0 + COMPLETE);
        Case::new(Action::Transition { slot: Slot::InObject(8), map })
    }

    fn perform(&self, _: &Cache<Self, Shared>, access: &Access) -> u64 {
        // SAFETY: as above.
        let [map, field] = unsafe { &*(access.receiver() as *const Object) };
        field.store(access.value().unwrap(), Relaxed);
        map.fetch_add(COMPLETE, Relaxed);
        self.performed.fetch_add(1, Relaxed)
    }
}

/// Adds to objects of so many `maps`, and checks after each instruction what a reader would find.
/// Gives how many of the stores the host did.
fn add(options: Options, word: MapWord, form: &Form, maps: u64) -> u64 {
    let cache = Cache::shared(Layout::new(Tag::none(), word), Vm::default(), options).unwrap();
    let (thread, template) = (cache.register_thread(), cache.template(form.clone()).unwrap());
    let function = cache.callable(&template, Name(2), "f", Position::default()).unwrap();
    // SAFETY: a callable store takes the receiver and the value.
    let store: extern "C" fn(&Object, u64) = unsafe { function.as_fn() };
    for map in (1..=maps).cycle().take(200) {
        store(&[map, 0].map(AtomicU64::new), 7);
        thread.safepoint();
    }
    let before = cache.host().performed.load(Relaxed);
    for map in 1..=maps {
        let (object, mut states) = ([map, 0].map(AtomicU64::new), vec![]);
        let words = || object.each_ref().map(|word| word.load(Relaxed));
        states.reserve(3);
        let between = |registers: &mut Registers| {
            if states.last() != Some(&words()) {
                states.push(words());
            }
            !registers.is_at(&[0xF0])
        };
        single_step(between, || store(&object, 7));
        assert_eq!(words(), [map + COMPLETE, 7]);
        assert!(!states.contains(&[map + COMPLETE, 0]), "the map came first");
    }
    cache.host().performed.load(Relaxed) - before
}

#[test]
fn they_hit_only_with_the_promise_and_write_the_field_before_the_map() {
    let plain = Form::callable(Kind::Store);
    for form in [plain.clone().room_for(Room::Transition), plain] {
        for (word, maps) in [MapWord::bits32(0, 0), MapWord::bits64(0, 0)]
            .iter()
            .flat_map(|&it| [1, 3, 8].map(|n| (it, n)))
        {
            let options = || Options::new().policy(eager());
            // SAFETY: there is one thread.
            assert_eq!(add(unsafe { options().one_adder_at_a_time() }, word, &form, maps), 0);
            assert_eq!(add(options(), word, &form, maps), maps);
        }
    }
}
