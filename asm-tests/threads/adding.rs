//! Stores that add a property, in a shared cache whose VM has promised that they do not race.

use icpatch::{Kind, Options, Room, Shared, Slot, Width};
use test_support::dialect_vm::{Dialect, Embedding, PLAIN, Rig, Sort, Style, X};
use test_support::eager;
use test_support::trap::{Registers, single_step};

const LOCK_PREFIX: u8 = 0xF0;
/// No field holds this beforehand.
const STORED: u64 = 0x5eed_0000;

/// Adds to objects of so many `maps`, and checks after each instruction what a reader would find.
/// Gives how many of the stores the host did.
fn add(options: Options, map_width: Width, style: Style, maps: usize) -> usize {
    let rig = Rig::<Shared>::silent(Dialect { map_width, ..PLAIN }, options);
    let site = rig.styled(Embedding::Stub, Kind::Store, X, style);
    let subjects = rig.subjects(Sort::AddInObject, maps);
    for subject in subjects.iter().cycle().take(200) {
        rig.exercise(&site, subject);
        rig.safepoint();
    }
    let [_, before] = rig.host().slow_calls();
    for subject in &subjects {
        let receiver = rig.heap().receiver(subject.object);
        let position = rig.heap().contents(subject.object).properties.len();
        let Slot::InObject(offset) = rig.heap().slot(position) else { unreachable!() };
        // SAFETY: an object of `PLAIN` is untagged, starts with its map, and has this slot.
        let read =
            |offset: i64| unsafe { ((receiver + offset as u64) as *const u64).read_volatile() };
        let old_map = read(0);
        assert_ne!(read(offset), STORED);
        let mut map_came_first = false;
        let between = |registers: &mut Registers| {
            map_came_first |= read(0) != old_map && read(offset) != STORED;
            !registers.is_at(&[LOCK_PREFIX])
        };
        single_step(between, || rig.run(&site, [receiver, 0, STORED]));
        assert!(read(0) != old_map && read(offset) == STORED);
        assert!(!map_came_first);
    }
    (rig.host().slow_calls()[1] - before) as usize
}

#[test]
fn they_hit_only_with_the_promise_and_write_the_field_before_the_map() {
    for style in [Style::room(&[Room::Transition]), Style::default()] {
        for (width, maps) in
            [Width::Bits32, Width::Bits64].into_iter().flat_map(|it| [1, 3, 8].map(|n| (it, n)))
        {
            let options = || Options::new().policy(eager());
            // SAFETY: there is one thread.
            assert_eq!(add(unsafe { options().one_adder_at_a_time() }, width, style, maps), 0);
            assert_eq!(add(options(), width, style, maps), maps);
        }
    }
}
