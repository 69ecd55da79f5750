//! An access that learns nothing, run an instruction at a time.

use std::cell::Cell;

use icpatch::Width;
use icpatch::{Access, Action, Block, Cache, Call, Case, Form, Host, IndexKey, InlineCell, Kind};
use icpatch::{Layout, Lookup, Map, MapWord, Name, Options, Position, Shared, Slot, Storage, Tag};
use test_support::trap::{Registers, single_step};

const LOCK_PREFIX: u8 = 0xF0;

const DICTIONARY: u64 = 100;
const UNFINISHED: u64 = 101;
const ACCESSORS: u64 = 102;
const EMPTY_ARRAY: u64 = 103;

const ANSWER: u64 = 42;

struct Vm;

// SAFETY: an object is a map, a field that is also an empty array's pointer, and a length.
unsafe impl Host<Shared> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        Case::new(match lookup.map().0 {
            DICTIONARY => Action::Uncacheable("a dictionary"),
            UNFINISHED => Action::Transition { slot: Slot::InObject(8), map: Map(1) },
            ACCESSORS => Action::Accessor(ANSWER),
            _ if lookup.kind().is_keyed() => Action::Element,
            _ => Action::Field(Slot::InObject(8)),
        })
    }

    fn perform(&self, _: &Cache<Self, Shared>, _: &Access) -> u64 {
        ANSWER
    }

    fn call(&self, _: &Cache<Self, Shared>, call: &Call) -> u64 {
        call.accessor()
    }
}

/// How many of 50 accesses to `map` run a locked instruction, at a site that knows `others` and has
/// settled. They include a retry.
fn locking(options: Options, kind: Kind, is_cell: bool, others: u64, map: u64) -> usize {
    let elements = Storage::at(8).length(Block::Object, 16, Width::Bits64);
    let layout = Layout::new(Tag::none(), MapWord::bits32(0, 0))
        .elements(elements, IndexKey::low_bits(1, 1, 1));
    let (cell, cache) = (InlineCell::new(), Cache::shared(layout, Vm, options).unwrap());
    let (_thread, template) =
        (cache.register_thread(), cache.template(Form::callable(kind)).unwrap());
    let function = cache.callable(&template, Name(2), "f", Position::default()).unwrap();
    let run = |map: u64| {
        let object = [map, ANSWER, 0].map(Cell::new);
        let (receiver, at) = (object.as_ptr() as u64, cache.at(&cell, || Name(2)));
        // SAFETY: the receiver is an object, and the cell outlives the cache.
        let result = unsafe {
            match kind {
                _ if !is_cell => function.as_fn::<extern "C" fn(u64, u64) -> u64>()(receiver, 1),
                Kind::Store => at.store(receiver, 1).value(),
                Kind::Load => at.load(receiver).value(),
                _ => at.keyed_load(receiver, 1).value(),
            }
        };
        assert!(kind.is_store() || result == ANSWER);
    };
    (1..=others).chain(1..=others).for_each(run);
    // By then its waits have stopped growing.
    (0..1000).for_each(|_| run(map));
    let takes_a_lock = |_: &usize| {
        let mut is_locked = false;
        let between = |registers: &mut Registers| {
            is_locked |= registers.is_at(&[LOCK_PREFIX]);
            !is_locked
        };
        single_step(between, || run(map));
        is_locked
    };
    (0..50).filter(takes_a_lock).count()
}

#[test]
fn an_access_that_learns_nothing_takes_no_lock() {
    for (kind, map) in [
        (Kind::Load, DICTIONARY),
        (Kind::Load, ACCESSORS),
        (Kind::Store, UNFINISHED),
        (Kind::KeyedLoad, EMPTY_ARRAY),
    ] {
        for (is_cell, others) in [(false, 1), (false, 8), (true, 1), (true, 8)] {
            let count = locking(Options::new(), kind, is_cell, others, map);
            assert_eq!(count, 0, "{kind:?} of {map}, among {others}; in a cell: {is_cell}");
        }
    }
}

#[test]
fn it_takes_one_to_be_logged() {
    let options = Options::new().sink(|_: &icpatch::Event| ());
    assert_eq!(locking(options, Kind::Load, false, 1, DICTIONARY), 50);
}
