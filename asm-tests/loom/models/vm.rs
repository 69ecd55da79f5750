//! A VM whose every answer says what it is the answer to, and in which version of the program.
//!
//! A constant, or a callee, is the number of a *canary*: a cell that loom watches, and that the
//! lookup writes before the cache writes its record. So a thread that may read the canary may read
//! the record, and loom fails any schedule in which it may not.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use icpatch_on_loom::{Access, Action, Atomic, Cache, Case, Host, Key, Layout, Lookup, MapWord};
use icpatch_on_loom::{Name, Reference, Shared, SiteId, Slot, Tag, Target, Validity};
use loom::cell::UnsafeCell;

pub const LAYOUT: Layout = Layout::new(Tag::none(), MapWord::bits32(0, 0));

/// Every case rests on it.
pub const VERSION: Validity = Validity(1);

/// Maps are from 1 to under this.
pub const MAPS: u64 = 6;

/// What a site asks for. Its number is the site's name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    Field,
    Constant,
    Call,
    /// A constant that is chosen by two words.
    Pair,
    /// A field of another name. It has the offset that `Field` has in version 1.
    OtherField,
    /// `Field` at the cache's first site, and `OtherField` at any other. Its table is a private one.
    FieldOfSite,
}

impl Sort {
    pub fn name(self) -> Name {
        Name(self as u64 + 1)
    }

    fn named(name: Name) -> Self {
        use Sort::*;
        [Field, Constant, Call, Pair, OtherField, FieldOfSite][name.0 as usize - 1]
    }

    pub fn is_field(self) -> bool {
        matches!(self, Self::Field | Self::OtherField | Self::FieldOfSite)
    }
}

/// One answer: a map and a version, as a number that is neither 0 nor a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fact(pub u64);

impl Fact {
    pub fn new(map: u64, version: u64) -> Self {
        Self((version + 1) * MAPS + map)
    }

    pub fn map(self) -> u64 {
        self.0 % MAPS
    }

    pub fn version(self) -> u64 {
        (self.0 / MAPS).checked_sub(1).expect("wrong value: it is no answer")
    }

    pub fn target(self) -> usize {
        self.0 as usize
    }

    /// Each has a word of its own in an object.
    fn index(self) -> usize {
        (self.0 - MAPS) as usize
    }
}

/// The map, and then a field for each fact. Those of its own map hold their facts, and others 0.
type Object = [Atomic<u64>; 2 * MAPS as usize];

/// `None` once it has been freed.
struct Canary(UnsafeCell<Option<Fact>>);

// SAFETY: loom runs one thread at a time, and checks each access.
unsafe impl Sync for Canary {}

/// loom does not see `std`'s locks and atomics, so they order nothing in a model.
pub struct Vm {
    version: loom::sync::atomic::AtomicU64,
    objects: [Object; MAPS as usize],
    canaries: Mutex<Vec<Arc<Canary>>>,
    sites: Mutex<Vec<SiteId>>,
}

impl Vm {
    pub fn new() -> Self {
        let object = |map: usize| {
            let mut words = [0; _];
            words[0] = map as u64;
            for fact in [0, 1].map(|version| Fact::new(map as u64, version)) {
                words[fact.index()] = fact.0;
            }
            words.map(Atomic::new)
        };
        let (version, canaries, sites) = Default::default();
        Self { version, objects: std::array::from_fn(object), canaries, sites }
    }

    pub fn object(&self, map: u64) -> u64 {
        std::ptr::from_ref(&self.objects[map as usize]) as u64
    }

    /// Gives the object of `map` a field and then the map `new`, as a VM adds a property.
    pub fn reshape(&self, map: u64, new: u64) {
        let (object, fact) = (&self.objects[map as usize], self.fact(Sort::Field, new));
        object[fact.index()].store(fact.0, Ordering::Relaxed);
        object[0].store(new, Ordering::Release);
    }

    /// Goes from version 0 to version 1. The cache has yet to be told.
    pub fn change(&self) {
        self.version.store(1, Ordering::Release);
    }

    /// Each site that the cache has said that it holds something for.
    pub fn sites(&self) -> Vec<SiteId> {
        self.sites.lock().unwrap().clone()
    }

    pub fn case(&self, sort: Sort, map: u64) -> Case {
        let fact = self.fact(sort, map);
        let case = match sort {
            // With a tag it would not be packed.
            _ if sort.is_field() => {
                Case::field(Slot::InObject((fact.index() * size_of::<Atomic<u64>>()) as i64))
            }
            Sort::Call => Case::new(Action::Call(self.target(fact))).with_tag(map as u8),
            _ => Case::new(Action::Constant(self.new_canary(fact))).with_tag(map as u8),
        };
        case.valid_while(VERSION)
    }

    pub fn read(&self, word: u64) -> Fact {
        // SAFETY: loom checks it.
        self.canary(word).0.with(|fact| unsafe { *fact }).expect("wrong value: it has been freed")
    }

    pub fn free(&self, word: u64) {
        // SAFETY: loom checks it.
        self.canary(word).0.with_mut(|fact| unsafe { *fact = None });
    }

    fn sort_at(&self, name: Name, site: impl FnOnce() -> SiteId) -> Sort {
        match Sort::named(name) {
            Sort::FieldOfSite if site() == self.sites()[0] => Sort::Field,
            Sort::FieldOfSite => Sort::OtherField,
            sort => sort,
        }
    }

    fn fact(&self, sort: Sort, map: u64) -> Fact {
        let version =
            if sort == Sort::OtherField { 1 } else { self.version.load(Ordering::Acquire) };
        Fact::new(map, version)
    }

    fn target(&self, fact: Fact) -> Target {
        Target::new(fact.target()).with_callee(self.new_canary(fact))
    }

    pub fn new_canary(&self, fact: Fact) -> u64 {
        let canary = Canary(UnsafeCell::new(None));
        // SAFETY: no other thread has it yet.
        canary.0.with_mut(|it| unsafe { *it = Some(fact) });
        let mut canaries = self.canaries.lock().unwrap();
        canaries.push(Arc::new(canary));
        canaries.len() as u64
    }

    fn canary(&self, word: u64) -> Arc<Canary> {
        let index = (word as usize).checked_sub(1).expect("wrong value: it was never written");
        Arc::clone(&self.canaries.lock().unwrap()[index])
    }

    /// A pair's second word stands for its map, and its first is an object like any receiver.
    fn map_of(&self, [receiver, second]: [u64; 2]) -> u64 {
        // A pair has numbers for words, since an address would hash differently in each schedule.
        (0..MAPS).find(|&map| self.object(map) == receiver).unwrap_or(receiver) + second
    }
}

// SAFETY: a case is right until `VERSION` is invalidated.
unsafe impl Host<Shared> for Vm {
    fn lookup(&self, lookup: &Lookup<'_>) -> Case {
        let Key::Name(name) = lookup.key() else { unreachable!("no site is keyed") };
        self.case(self.sort_at(name, || lookup.site()), self.map_of(lookup.words()))
    }

    fn perform(&self, _: &Cache<Self, Shared>, access: &Access<'_>) -> u64 {
        let sort = self.sort_at(Name(access.key_word()), || access.site());
        let fact = self.fact(sort, self.map_of(access.words()));
        if sort.is_field() { fact.0 } else { self.new_canary(fact) }
    }

    fn resolve(&self, _: &Cache<Self, Shared>, access: &Access<'_>) -> Target {
        self.target(self.fact(Sort::Call, self.map_of(access.words())))
    }

    fn holds(&self, site: SiteId, _: Reference) {
        let mut sites = self.sites.lock().unwrap();
        if !sites.contains(&site) {
            sites.push(site);
        }
    }
}
