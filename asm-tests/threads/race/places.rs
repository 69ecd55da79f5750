//! The sites that threads race in.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64};

use fastrand::Rng;
use icpatch::Kind::{self, *};
use icpatch::{Cache, Room, Shared};
use test_support::Way;
use test_support::atomic_vm::{ACCESSOR, BOUND, ELEMENT, FIELD, INHERITED, METHOD, OF_CLASS};
use test_support::atomic_vm::{FIELD_CALL, GETTER, GUARDED, LENGTH, Site, Vm};
use test_support::atomic_vm::{ROVING, SCATTERED, SEND, SHAPES, SPILT, UNCACHEABLE, VARIED};

use super::code;

/// A site, and the keys that it sees.
pub type Plan = (Kind, &'static [u64], &'static [Room]);

const ANY: &[Room] = &[Room::Any];

pub const ACCESSES: &[Plan] = &[
    (Load, &[FIELD], &[]),
    (Load, &[ROVING], &[]),
    (Load, &[ROVING], &[]),
    (Load, &[SPILT], &[]),
    (Load, &[INHERITED], &[]),
    (Load, &[METHOD], &[]),
    (Load, &[ACCESSOR], &[]),
    (Load, &[UNCACHEABLE], &[]),
    (Store, &[FIELD], &[]),
    (Store, &[SPILT], &[]),
    (Store, &[ACCESSOR], &[]),
    (KeyedLoad, &[ELEMENT], &[]),
    (KeyedLoad, &[ELEMENT, ROVING, METHOD, ACCESSOR], &[]),
    (KeyedStore, &[ELEMENT], &[]),
    (KeyedStore, &[ELEMENT, FIELD, SPILT], &[]),
    (Address, &[ROVING], &[]),
    (KeyedAddress, &[ELEMENT, SCATTERED], &[]),
];

pub const BODIES: &[Plan] = &[
    (Load, &[VARIED], ANY),
    (Load, &[VARIED], &[Room::Field, Room::OutOfLine]),
    (Load, &[OF_CLASS], &[Room::Constant, Room::Inherited, Room::Immediate]),
    (Store, &[SCATTERED], ANY),
    (KeyedLoad, &[ELEMENT, VARIED, METHOD], ANY),
    (KeyedStore, &[ELEMENT, SCATTERED], ANY),
];

pub const CALLS: &[Plan] =
    &[(Call, &[SEND], &[]), (Call, &[BOUND], &[]), (Call, &[SEND], ANY), (Call, &[BOUND], ANY)];

pub const HEAPS: &[Plan] = &[
    (Load, &[GUARDED], &[]),
    (Load, &[GUARDED], &[Room::Constant, Room::Version]),
    (Global, &[GUARDED], &[Room::Constant, Room::SecondGuard]),
    (Load, &[LENGTH], &[Room::Narrow]),
    (Load, &[GETTER], &[]),
    (Load, &[GETTER], &[Room::Accessor]),
    (Call, &[FIELD_CALL], &[]),
    (WriteAddress, &[ROVING], &[Room::Field]),
];

#[cfg(native)]
pub const ROUTABLE: &[Plan] = &[
    (Load, &[ROVING], &[]),
    (Load, &[VARIED], ANY),
    (Store, &[SCATTERED], ANY),
    (Call, &[SEND], &[]),
    (Call, &[BOUND], ANY),
    (Load, &[GUARDED], &[Room::Constant, Room::Version]),
    (Load, &[GETTER], &[Room::Accessor]),
    (Call, &[FIELD_CALL], &[]),
];

pub const WORDS: &[Plan] = &[
    (WordLoad, &[OF_CLASS], ANY),
    (PairLoad, &[METHOD], &[]),
    (WordCall, &[BOUND], ANY),
    (PairCall, &[SEND], &[]),
];

pub const GUARDLESS: &[Plan] = &[
    (Global, &[OF_CLASS], ANY),
    (Global, &[OF_CLASS], &[]),
    (GlobalAddress, &[INHERITED], &[]),
    (GlobalCall, &[SEND], &[]),
    (GlobalCall, &[BOUND], ANY),
    (InvalidationPoint, &[METHOD], &[]),
];

pub struct Place {
    pub site: Mutex<Site>,
    plan: Plan,
    way: Way,
    pub is_freed: bool,
    /// The site sees `count` shapes from `first` on, as `first + SHAPES * count`.
    pub shapes: AtomicU64,
    /// Whether its site has been routed since it last hit inline.
    pub was_routed: AtomicBool,
}

impl Place {
    /// If `plan` can be a site in this way, one place whose site stays and one whose is replaced. An
    /// inline cell is freed only while the world is stopped, and stays in its place.
    pub fn all(cache: &Cache<Vm, Shared>, (plan, way): (Plan, Way), rng: &mut Rng) -> Vec<Self> {
        let freed: &[bool] = match way {
            Way::Code => &[true, false],
            Way::Cell if plan.0 != InvalidationPoint => &[false],
            _ => &[],
        };
        let place = |&is_freed: &bool| {
            let site = Mutex::new(new_site(cache, plan, way, rng));
            Self {
                site,
                plan,
                way,
                is_freed,
                shapes: (SHAPES as u64).into(),
                was_routed: false.into(),
            }
        };
        freed.iter().map(place).collect()
    }

    pub fn keys(&self) -> &'static [u64] {
        self.plan.1
    }

    /// Whether its code has an inline case that a pause could be caught in.
    pub fn can_be_inline(&self) -> bool {
        is_gated(self.plan) || matches!(self.keys(), [FIELD | ROVING])
    }

    /// Puts a new site in its place, and gives the old one.
    pub fn renew(&self, cache: &Cache<Vm, Shared>, rng: &mut Rng) -> Site {
        let mut site = self.site.lock().unwrap();
        let new = new_site(cache, self.plan, self.way, rng);
        std::mem::replace(&mut *site, new)
    }
}

fn is_gated((kind, _, rooms): Plan) -> bool {
    !rooms.is_empty()
        || !matches!(kind, Load | Store | KeyedLoad | KeyedStore | Address | KeyedAddress)
}

fn new_site(
    cache: &Cache<Vm, Shared>,
    plan @ (kind, keys, _): Plan,
    way: Way,
    rng: &mut Rng,
) -> Site {
    match way {
        Way::Code => code::new_site(cache, plan, rng),
        Way::Cell => Site::cell(kind, keys[0]),
    }
}
