//! Layouts, options, cases and ids that cannot work are errors that say why.

use icpatch::{Action, Case, Slot};
use icpatch::{Block, Cache, Error, Immediate, IndexKey, Kind, Layout, Map, MapWord};
use icpatch::{Options, Policy, Storage, Tag, Width};
use test_support::dialect_vm::*;
use test_support::eager;

#[test]
fn an_impossible_layout_is_refused() {
    let (map, index) = (MapWord::bits64(0, 0), IndexKey::low_bits(1, 1, 1));
    let (plain, storage) = (Layout::new(Tag::none(), map), Storage::at(8));
    let counted = storage.length(Block::Object, 16, Width::Bits32);
    let (nil, narrow) = (Immediate::word(4), Layout::new(Tag::none(), MapWord::bits32(0, 0)));
    let layouts = [
        ((1..=9).fold(plain, |layout, map| layout.immediate(nil, Map(map))), "at most 8"),
        (plain.immediate(Immediate::range(2, 1), Map(1)), "no value"),
        (plain.immediate(Immediate::low_bits(1, 2), Map(1)), "no value"),
        (plain.immediate(nil, Map(0)), "the one that nothing has"),
        (narrow.immediate(nil, Map(1 << 32)), "too wide"),
        (plain.immediate(nil, Map(1)).immediate(Immediate::word(6), Map(1)), "one map"),
        (plain.elements(counted.capacity(Block::SecondHop, 0, Width::Bits32), index), "capacity"),
        (plain.elements(counted.capacity(Block::Object, 1 << 30, Width::Bits32), index), "1 GiB"),
        (Layout::new(Tag::low_bits(1, 2), map), "outside its mask"),
        (Layout::new(Tag::nan_box(0, 0), map), "NaN box"),
        (Layout::new(Tag::nan_box(200, 1), map), "NaN box"),
        (Layout::new(Tag::nan_box(4, 16), map), "NaN box"),
        (Layout::new(Tag::none(), MapWord::bits64(4, 0)), "aligned"),
        (Layout::new(Tag::none(), MapWord::bits32(i32::MIN, 0)), "1 GiB"),
        (plain.out_of_line(storage.stride(4)), "stride"),
        (plain.out_of_line(storage.stride(24)), "stride"),
        (plain.out_of_line(storage.start(i32::MAX)), "1 GiB"),
        (plain.out_of_line(storage.length(Block::SecondHop, 0, Width::Bits64)), "second hop"),
        (plain.elements(storage, index), "need a length"),
        (plain.elements(counted, IndexKey::low_bits(1, 1, 64)), "shift"),
    ];
    for (layout, cause) in layouts {
        let error = Cache::new(layout, Vm::new(PLAIN), Options::new()).unwrap_err();
        assert!(matches!(error, Error::InvalidLayout(why) if why.contains(cause)), "{error}");
    }
}

#[test]
fn an_impossible_policy_is_refused() {
    for policy in [Policy::new().max_cases(0), eager().table_bits(0), eager().table_bits(25)] {
        let cache = Cache::new(PLAIN.layout(), Vm::new(PLAIN), Options::new().policy(policy));
        assert!(matches!(cache, Err(Error::InvalidOptions(_))), "{policy:?}");
    }
}

#[test]
fn the_host_hears_once_of_a_case_that_a_site_can_never_use() {
    for embedding in Embedding::EACH_WAY {
        let rig = Rig::new(V8);
        let object = rig.object_with_x_at(0, 42);
        let transition =
            Action::Transition { slot: Slot::InObject(16), map: rig.heap().map(object) };
        *rig.host().forced_case.lock().unwrap() = Some(Case::new(transition));
        for site in [Kind::Address, Kind::Address, Kind::Load].map(|it| rig.site(embedding, it, X))
        {
            (0..3).for_each(|_| assert_eq!(rig.get(&site, object), 42));
        }
        *rig.host().forced_case.lock().unwrap() = Some(Case::uncacheable("the host knows that"));
        rig.get(&rig.site(embedding, Kind::Address, X), object);
        assert_eq!(
            *rig.host().refusals.lock().unwrap(),
            [
                "only an address that is to be written can add to an object",
                "a store's case at a load"
            ]
        );
    }
}

#[test]
fn a_site_of_another_cache_is_gone() {
    let [own, other] = [(); 2].map(|()| Rig::new(V8));
    let [subjects, others] = [&own, &other].map(|rig| rig.subjects(Sort::InObject, 1));
    // Both caches go through the same numbers.
    for _ in 0..3 {
        let [site, foreign] =
            [&own, &other].map(|rig| rig.site(Embedding::INLINE_CELL, Kind::Load, X));
        own.warm(&site, &subjects);
        other.warm(&foreign, &others);
        for result in [
            own.clear(foreign.id()),
            own.disable(foreign.id()),
            own.feedback(foreign.id()).map(drop),
        ] {
            assert!(matches!(result, Err(Error::Gone)), "{result:?}");
        }
        own.assert_hits(&site, &subjects);
        own.free_site(site);
        other.free_site(foreign);
    }
}
