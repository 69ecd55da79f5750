//! The test heap as a cache's host.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use icpatch::{
    Access, Cache, Call, Case, Host, Key, Kind, Lookup, Map, Mode, Name, Reference, SiteId, Target,
};
use rustc_hash::FxHashMap;

use super::{Dialect, Heap, Stale, UNDEFINED, Value, Wanted, getter_result, is_global, word_count};

thread_local! {
    static MEDDLER: Cell<Option<*const dyn Fn()>> = const { Cell::new(None) };
}

/// Runs `body`. The first slow access or accessor in it runs `meddler`, as it would user code.
pub fn meddling<T>(meddler: &dyn Fn(), body: impl FnOnce() -> T) -> T {
    struct Restore(Option<*const dyn Fn()>);
    impl Drop for Restore {
        fn drop(&mut self) {
            MEDDLER.set(self.0);
        }
    }
    // SAFETY: only the lifetime changes, and `Restore` removes the pointer before it ends.
    let meddler = unsafe { std::mem::transmute::<&dyn Fn(), *const dyn Fn()>(meddler) };
    let _restore = Restore(MEDDLER.replace(Some(meddler)));
    body()
}

pub struct Vm {
    heap: Mutex<Heap>,
    /// Every lookup gives this, whatever the truth is.
    pub forced_case: Mutex<Option<Case>>,
    /// Every case claims to replace this map.
    pub replaced_map: Mutex<Option<Map>>,
    /// A lookup asks for its site if the map has any of these bits.
    pub asks_for_site: AtomicU64,
    /// Whether stores in code call the host's write barrier, and have none of their own.
    pub lends_barrier: AtomicBool,
    /// Whether giving a name's text runs the [meddler](meddling) too.
    pub meddles_in_name: AtomicBool,
    /// What the cache said that it holds, if anyone wants to know.
    pub held: Mutex<Option<Vec<(SiteId, Reference)>>>,
    /// How often each word has been held, less how often released. Targets are left out. It outlives the cache.
    pub counts: Arc<Mutex<FxHashMap<Reference, i64>>>,
    /// The count of write barriers, and the last one's receiver and value. Sites write it too.
    pub barrier: [AtomicU64; 3],
    /// What the last target found. Targets write it.
    pub(super) arrival: [AtomicU64; 5],
    /// Why the cache has said that it can never use a case.
    pub refusals: Mutex<Vec<&'static str>>,
    pub lookups: AtomicU64,
    pub performs: AtomicU64,
    pub accessor_calls: AtomicU64,
    pub names_asked: AtomicU64,
    /// Where a result is put for a site that wants its address.
    boxed_result: AtomicU64,
}

impl Vm {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            heap: Mutex::new(Heap::new(dialect)),
            forced_case: Mutex::default(),
            replaced_map: Mutex::default(),
            asks_for_site: AtomicU64::new(0),
            lends_barrier: AtomicBool::new(false),
            meddles_in_name: AtomicBool::new(false),
            held: Mutex::default(),
            counts: Arc::default(),
            barrier: Default::default(),
            arrival: Default::default(),
            refusals: Mutex::default(),
            lookups: AtomicU64::new(0),
            performs: AtomicU64::new(0),
            accessor_calls: AtomicU64::new(0),
            names_asked: AtomicU64::new(0),
            boxed_result: AtomicU64::new(0),
        }
    }

    pub fn heap(&self) -> MutexGuard<'_, Heap> {
        self.heap.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn barriers(&self) -> [u64; 3] {
        self.barrier.each_ref().map(|word| word.load(Relaxed))
    }

    /// Whether cases for `map` are to serve one site alone.
    pub fn is_private(&self, map: Map) -> bool {
        map.0 & self.asks_for_site.load(Relaxed) != 0
    }

    /// The numbers of lookups and of slow accesses so far.
    pub fn slow_calls(&self) -> [u64; 2] {
        [self.lookups.load(Relaxed), self.performs.load(Relaxed)]
    }

    /// Tells the cache what has become stale.
    pub fn invalidate<M: Mode>(&self, cache: &Cache<Self, M>) {
        let stale = std::mem::take(&mut self.heap().stale);
        for stale in stale {
            match stale {
                Stale::Map(map) => cache.invalidate_map(map).unwrap(),
                Stale::Prototype(cell) => cache.invalidate(cell).unwrap(),
            }
        }
    }

    pub fn access_slowly<M: Mode>(
        &self,
        cache: &Cache<Self, M>,
        kind: Kind,
        [receiver, key, value]: [u64; 3],
    ) -> u64 {
        enter(&self.performs);
        let mut heap = self.heap();
        let wanted = heap.wanted(key).expect("a site asked for a name that was moved or freed");
        let mut result = Value::Word(UNDEFINED);
        match heap.start(kind, receiver).map(|(object, _)| object) {
            Some(object) if !kind.is_store() => result = heap.load(object, wanted),
            Some(object) if heap.store(object, wanted, value) => self.note_store(receiver, value),
            _ => {}
        }
        drop(heap);
        self.invalidate(cache);
        self.leave(result, kind.is_address())
    }

    /// The slow way to run a site that takes words, and is no call.
    pub fn choose_slowly(&self, kind: Kind, words: [u64; 2], name: Name) -> u64 {
        self.leave(Value::Function(self.function(kind, words, name)), false)
    }

    pub fn resolve_slowly(&self, kind: Kind, words: [u64; 2], name: Name) -> Target {
        let function = self.function(kind, words, name);
        run_user_code();
        self.heap().target(function)
    }

    fn function(&self, kind: Kind, words: [u64; 2], name: Name) -> usize {
        enter(&self.performs);
        let heap = self.heap();
        heap.function(kind, words, heap.names.id(name.0).expect("a live name"))
    }

    pub(super) fn count(&self, reference: Reference, change: i64) {
        let mut counts = self.counts.lock().unwrap();
        let count = counts.remove(&reference).unwrap_or(0) + change;
        counts.extend(
            (count != 0 && !matches!(reference, Reference::Target(_)))
                .then_some((reference, count)),
        );
    }

    fn note_store(&self, receiver: u64, value: u64) {
        self.barrier[0].fetch_add(1, Relaxed);
        self.barrier[1].store(receiver, Relaxed);
        self.barrier[2].store(value, Relaxed);
    }

    fn leave(&self, result: Value, wants_address: bool) -> u64 {
        run_user_code();
        let word = self.heap().word(result);
        self.boxed_result.store(word, Relaxed);
        if wants_address { self.boxed_result.as_ptr() as u64 } else { word }
    }
}

fn run_user_code() {
    if let Some(meddler) = MEDDLER.take() {
        // SAFETY: `meddling` is still running.
        unsafe { (*meddler)() };
    }
}

/// Checks that each word which a site does not take reaches the host as 0.
fn check_words(kind: Kind, words: [u64; 2]) {
    let taken = if is_global(kind) { 0 } else { word_count(kind).max(1) };
    assert!(words[taken..].iter().all(|&word| word == 0), "{kind:?} gave {words:x?}");
}

/// Counts a call of the host, and does the worst that its caller has to allow for.
fn enter(counter: &AtomicU64) {
    counter.fetch_add(1, Relaxed);
    crate::act_as_callee();
}

// SAFETY: the heap is laid out as its dialect says, and every change to it is followed by
// `invalidate` or a visit. A test that forces a case gives a true one, or one that is refused.
unsafe impl<M: Mode> Host<M> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        enter(&self.lookups);
        if let Some(case) = &*self.forced_case.lock().unwrap() {
            return case.clone();
        }
        let mut heap = self.heap();
        check_words(lookup.kind(), lookup.words());
        let wanted = match lookup.key() {
            Key::Name(name) => Wanted::Name(heap.names.id(name.0).expect("a live name")),
            _ => Wanted::Index(0),
        };
        let (map, case) = heap.look_up(lookup.kind(), lookup.words(), wanted).expect("a map");
        assert_eq!(map, lookup.map());
        if self.is_private(map) {
            lookup.site();
        }
        self.replaced_map.lock().unwrap().into_iter().fold(case, Case::replacing)
    }

    fn perform(&self, cache: &Cache<Self, M>, access: &Access<'_>) -> u64 {
        check_words(access.kind(), access.words());
        if word_count(access.kind()) > 0 {
            return self.choose_slowly(access.kind(), access.words(), Name(access.key_word()));
        }
        let operands = [access.receiver(), access.key_word(), access.value().unwrap_or(0)];
        self.access_slowly(cache, access.kind(), operands)
    }

    fn resolve(&self, _: &Cache<Self, M>, access: &Access<'_>) -> Target {
        check_words(access.kind(), access.words());
        self.resolve_slowly(access.kind(), access.words(), Name(access.key_word()))
    }

    fn call(&self, _: &Cache<Self, M>, call: &Call<'_>) -> u64 {
        enter(&self.accessor_calls);
        let mut heap = self.heap();
        let accessor = heap.functions.id(call.accessor()).expect("a live accessor");
        check_words(call.kind(), [call.receiver(), 0]);
        let (object, _) = heap.start(call.kind(), call.receiver()).expect("a map");
        if let Some(value) = call.value() {
            heap.last_setter_call = Some((accessor, object, value));
        }
        drop(heap);
        self.leave(Value::Word(getter_result(accessor, object)), call.kind().is_address())
    }

    fn name(&self, name: Name) -> String {
        self.names_asked.fetch_add(1, Relaxed);
        if self.meddles_in_name.load(Relaxed) {
            run_user_code();
        }
        match self.heap().names.id(name.0) {
            Some(id @ 0..3) => ["x", "y", "z"][id].to_owned(),
            Some(id) => format!("n{id}"),
            None => "dead".to_owned(),
        }
    }

    fn write_barrier(&self, receiver: u64, value: u64) {
        crate::act_as_callee();
        self.note_store(receiver, value);
    }

    fn refused(&self, _: &Lookup, _: &Case, why: &'static str) {
        self.refusals.lock().unwrap().push(why);
    }

    fn releases(&self, reference: Reference) {
        self.count(reference, -1);
    }

    fn holds(&self, site: SiteId, reference: Reference) {
        self.count(reference, 1);
        if let Some(held) = &mut *self.held.lock().unwrap() {
            held.push((site, reference));
        }
    }
}
