//! A VM whose maps and names are bare numbers, so that a test can have millions of them.
//!
//! Each word stands for a *seed*: itself, unless it is [defined](Vm::define). A field's place
//! follows from the seeds of the map and the name, and objects are made up for each access.

#[cfg(native)]
mod code;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use icpatch::trace::Phase;
use icpatch::{Access, Cache, Case, Host, InlineCell, Key, Kind, Layout, Lookup};
use icpatch::{MapWord, Mode, Name, Options, SiteId, Slot, Tag, Validity};
use rustc_hash::FxHashMap;

use crate::dialect_vm::has_row;
use crate::{Function, TestMode, Way};

/// Odd words are no objects.
pub const NARROW: Layout = Layout::new(Tag::low_bits(1, 0), MapWord::bits32(0, 0));
pub const WIDE: Layout = Layout::new(Tag::low_bits(1, 0), MapWord::bits64(0, 0));
/// A map that stands for a receiver which is no object.
pub const NO_OBJECT: u64 = 0;
/// Maps whose seeds are in this range cannot be cached.
pub const DICTIONARIES: std::ops::Range<u64> = 0xF000_0000..0xFFFF_0000;

const FIELDS: u64 = 7;

#[derive(Default)]
pub struct Vm {
    seeds: Mutex<FxHashMap<u64, u64>>,
    pub lookups: AtomicU64,
    /// The map that was last looked up.
    pub last_lookup: AtomicU64,
}

impl Vm {
    /// A cache that counts its [`misses`].
    pub fn open<M: TestMode>(layout: Layout, options: Options) -> Cache<Self, M> {
        M::open(layout, Self::default(), options.runtime_stats(true)).unwrap()
    }

    /// Each word that has been defined, and its seed.
    pub fn seeds(&self) -> MutexGuard<'_, FxHashMap<u64, u64>> {
        self.seeds.lock().unwrap()
    }

    /// Cases for the map `word` rest on the validity cell of its seed.
    pub fn define(&self, word: u64, seed: u64) {
        self.seeds().insert(word, seed);
    }

    pub fn seed(&self, word: u64) -> u64 {
        self.seeds().get(&word).copied().unwrap_or(word)
    }

    /// Which word of an object with `map` is the field `name`.
    fn field(&self, map: u64, name: u64) -> u64 {
        1 + (self.seed(map) % FIELDS + self.seed(name) % FIELDS) % FIELDS
    }
}

// SAFETY: every object is eight words, and tests invalidate or visit what they define anew.
unsafe impl<M: Mode> Host<M> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        self.lookups.fetch_add(1, Relaxed);
        let (map, Key::Name(name)) = (lookup.map().0, lookup.key()) else { unreachable!() };
        self.last_lookup.store(map, Relaxed);
        match self.seed(map) {
            seed if DICTIONARIES.contains(&seed) => Case::uncacheable("a dictionary"),
            seed => Case::field(Slot::InObject(8 * self.field(map, name.0) as i64))
                .valid_while(Validity(seed)),
        }
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access<'_>) -> u64 {
        if access.receiver() & 1 == 1 {
            return 0;
        }
        // SAFETY: an even receiver is an object.
        let object = unsafe { &*(access.receiver() as *const [u64; 8]) };
        object[self.field(object[0], access.key_word()) as usize]
    }
}

/// How many accesses have left a site's hit path.
pub fn misses<M: Mode>(cache: &Cache<Vm, M>) -> u64 {
    cache.runtime_stats().count(Phase::Miss)
}

/// A load. A cell that has run must be freed if the cache is used after it has gone.
pub struct Site {
    form: Form,
    kind: Kind,
}

enum Form {
    Code(Function),
    Cell(Box<InlineCell>),
}

impl Site {
    /// Without a name it is keyed.
    pub fn new<M: Mode>(cache: &Cache<Vm, M>, way: Way, name: Option<u64>) -> Self {
        let (kind, name) = name.map_or((Kind::KeyedLoad, Name(0)), |it| (Kind::Load, Name(it)));
        let form = match way {
            Way::Code => Form::Code(Self::callable(cache, kind, name)),
            Way::Cell => Form::Cell(Box::default()),
        };
        Self { form, kind }
    }

    /// `None` for a cold cell.
    pub fn id<M: Mode>(&self, cache: &Cache<Vm, M>) -> Option<SiteId> {
        match &self.form {
            Form::Code(function) => Some(function.sites()[0]),
            Form::Cell(cell) => cache.site_of(cell),
        }
    }

    /// `None` unless it is a cell.
    pub fn has_row(&self) -> Option<bool> {
        if let Form::Cell(cell) = &self.form { Some(has_row(cell)) } else { None }
    }

    pub fn clear<M: Mode>(&self, cache: &Cache<Vm, M>) {
        self.id(cache).inspect(|&id| cache.clear(id).unwrap());
    }

    /// Gives a load of `name` from an object of `map`, to be run and checked by `around`.
    #[track_caller]
    pub fn check_within<M: Mode>(
        &self,
        cache: &Cache<Vm, M>,
        [map, name]: [u64; 2],
        around: impl FnOnce(&dyn Fn() -> u64) -> u64,
    ) {
        let object = [map, 1, 2, 3, 4, 5, 6, 7];
        let (receiver, expected) = match map {
            NO_OBJECT => (1, 0),
            _ => (object.as_ptr() as u64, cache.host().field(map, name)),
        };
        // SAFETY: the site is this cache's and is live, and the receiver is a value of the VM's.
        let loaded = around(&|| unsafe {
            match &self.form {
                Form::Code(it) => it.as_fn::<extern "C" fn(u64, u64) -> u64>()(receiver, name),
                Form::Cell(it) => self.load_in_cell(cache, it, receiver, name),
            }
        });
        assert_eq!(loaded, expected, "wrong value for {name:#x} of {map:#x}");
    }

    /// # Safety
    /// As `At`.
    unsafe fn load_in_cell<M: Mode>(
        &self,
        cache: &Cache<Vm, M>,
        cell: &InlineCell,
        receiver: u64,
        name: u64,
    ) -> u64 {
        let at = cache.at(cell, || Name(name));
        // SAFETY: the caller's promise.
        let answer = unsafe {
            if self.kind.is_keyed() { at.keyed_load(receiver, name) } else { at.load(receiver) }
        };
        answer.value()
    }

    #[track_caller]
    pub fn check<M: Mode>(&self, cache: &Cache<Vm, M>, map: u64, name: u64) {
        self.check_within(cache, [map, name], |load| load());
    }

    pub fn free<M: Mode>(self, cache: &Cache<Vm, M>) {
        // SAFETY: running the site borrows it.
        let freed = unsafe {
            match &self.form {
                Form::Code(function) => crate::free(cache, function),
                Form::Cell(cell) => cache.free_cells(std::slice::from_ref(cell)),
            }
        };
        freed.unwrap();
    }
}
