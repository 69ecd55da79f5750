//! Random programs for a host whose answers depend on a site's kind, on the site, and on whether it is
//! a cell. However many maps a site has seen, it has to get its own answer.

mod race;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fastrand::Rng;
use icpatch::{Access, Action, Cache, Case, CellTable, Exclusive, Host, Key, Kind, Lookup};
use icpatch::{Map, Mode, Name, Options, Policy, Shared, SiteId, Slot, State, Target, Validity};
use test_support::dialect_vm::{KINDS, word_count};
use test_support::number_vm::NARROW;
use test_support::{Entry, TestMode, Way, eager};

const MAPS: u64 = 9;
const NAMES: u64 = 3;
const VERSION: Validity = Validity(1);
const OTHER_KINDS: [Kind; 5] =
    [Kind::Call, Kind::WordLoad, Kind::WordCall, Kind::PairLoad, Kind::PairCall];

/// The map, and then each field's own number.
type Object = [u64; 8];

extern "C" fn code<const CHOICE: u64>() -> u64 {
    CHOICE
}

#[derive(Clone, Copy)]
struct Question {
    kind: Kind,
    is_cell: bool,
    /// The map, or the words.
    guard: [u64; 2],
    name: u64,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Default)]
struct Vm {
    version: AtomicU64,
    #[cfg_attr(not(native), expect(dead_code))]
    has_barrier: bool,
}

thread_local! {
    /// How often this thread has asked the host for an answer, and has run its barrier.
    static CALLS: Cell<u64> = const { Cell::new(0) };
    static BARRIERS: Cell<u64> = const { Cell::new(0) };
}

impl Question {
    /// One name never depends on the site, one always does, and one does for a few maps.
    fn depends_on_site(self) -> bool {
        [false, true, self.guard[0] % 4 == 3][(self.name - 1) as usize]
    }

    /// The number of a field, or of a target.
    fn choice(self, version: u64, site: impl FnOnce() -> SiteId) -> u64 {
        let site = self.depends_on_site().then(site);
        1 + hash((version, self.kind, self.is_cell, self.guard, self.name, site)) % 7
    }

    /// A cell's target is no machine code.
    fn target(self, choice: u64) -> Target {
        let code = [code::<1>, code::<2>, code::<3>, code::<4>, code::<5>, code::<6>, code::<7>];
        Target::new(if self.is_cell { choice as usize } else { code[choice as usize - 1] as usize })
    }
}

impl Vm {
    fn choice(&self, question: Question, site: impl FnOnce() -> SiteId) -> u64 {
        question.choice(self.version.load(SeqCst), site)
    }

    fn case(&self, question: Question, site: impl FnOnce() -> SiteId) -> Case {
        let (kind, choice) = (question.kind, self.choice(question, site));
        let is_constant =
            word_count(kind) > 0 || !kind.is_store() && !kind.is_address() && choice < 3;
        Case::new(match kind {
            _ if kind.is_call() => Action::Call(question.target(choice)),
            _ if is_constant => Action::Constant(choice),
            _ => Action::Field(Slot::InObject(8 * choice as i64)),
        })
        .valid_while(VERSION)
    }

    fn hear(&self, kind: Kind, is_cell: bool, words: [u64; 2], name: u64) -> Question {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: every receiver is an object.
        let map = || unsafe { *(words[0] as *const u64) };
        Question {
            kind,
            is_cell,
            guard: if word_count(kind) > 0 { words } else { [map(), 0] },
            name,
        }
    }

    fn hear_slowly(&self, access: &Access) -> (Question, u64) {
        let question =
            self.hear(access.kind(), access.is_cell(), access.words(), access.key_word());
        (question, self.choice(question, || access.site()))
    }
}

// SAFETY: every object has eight words, and a new version is followed by an invalidation.
unsafe impl<M: Mode> Host<M> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        let Key::Name(Name(name)) = lookup.key() else { unreachable!("there are no elements") };
        self.case(self.hear(lookup.kind(), lookup.is_cell(), lookup.words(), name), || {
            lookup.site()
        })
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access) -> u64 {
        let choice = self.hear_slowly(access).1;
        let field = access.receiver() + 8 * choice;
        if let Some(value) = access.value() {
            // SAFETY: a store's receiver is an object.
            unsafe { *(field as *mut u64) = value };
        }
        if access.kind().is_address() { field } else { choice }
    }

    fn resolve(&self, _: &Cache<Self, M>, access: &Access) -> Target {
        let (question, choice) = self.hear_slowly(access);
        question.target(choice)
    }

    fn write_barrier(&self, _: u64, _: u64) {
        BARRIERS.set(BARRIERS.get() + 1);
    }

    /// A store is routed in one way with a barrier and in another without, and the model needs both.
    #[cfg(native)]
    fn has_write_barrier(&self) -> bool {
        self.has_barrier
    }
}

enum Body<M: Mode> {
    #[cfg(native)]
    Code(icpatch::Function),
    Cell(CellTable<Vm, M>),
}

struct Site<M: Mode> {
    kind: Kind,
    name: u64,
    way: Way,
    body: Body<M>,
}

impl<M: Mode> Site<M> {
    fn new(cache: &Cache<Vm, M>, kind: Kind, rng: &mut Rng) -> Self {
        let name = rng.u64(1..=NAMES);
        let way = *rng.choice(Way::ALL).unwrap();
        let body = match way {
            #[cfg(native)]
            Way::Code => {
                let template = cache.template(icpatch::Form::callable(kind)).unwrap();
                Body::Code(cache.callable(&template, Name(name), "f", Default::default()).unwrap())
            }
            _ => Body::Cell(cache.cell_table(1)),
        };
        Self { kind, name, way, body }
    }

    fn id(&self, cache: &Cache<Vm, M>) -> Option<SiteId> {
        match &self.body {
            #[cfg(native)]
            Body::Code(function) => Some(function.sites()[0]),
            Body::Cell(table) => cache.site_of(&table[0]),
        }
    }

    /// A cell's table frees its site as it is dropped.
    #[cfg_attr(not(native), expect(unused_variables))]
    fn free(self, cache: &Cache<Vm, M>) {
        #[cfg(native)]
        if let Body::Code(function) = &self.body {
            // SAFETY: the site never runs again.
            unsafe { cache.free(function) }.unwrap();
        }
    }

    /// Also gives the access's second operand.
    fn random_question(&self, rng: &mut Rng) -> (Question, u64) {
        let kind = self.kind;
        let name = if kind.is_keyed() { rng.u64(1..=NAMES) } else { self.name };
        let guard = [rng.u64(1..=MAPS), if word_count(kind) == 2 { rng.u64(..2) } else { 0 }];
        let key = if kind.is_keyed() { name } else { guard[1] };
        (Question { kind, is_cell: self.way != Way::Code, guard, name }, key)
    }

    fn describe(&self, question: Question) -> String {
        format!("{:?} {:?} {}", self.kind, self.way, question.depends_on_site())
    }

    /// Gives the choice that the access acted on.
    fn run(&self, cache: &Cache<Vm, M>, [first, key]: [u64; 2]) -> u64 {
        const STORED: u64 = 99;
        let (kind, mut object): (Kind, Object) = (self.kind, [first, 1, 2, 3, 4, 5, 6, 7]);
        let receiver = if word_count(kind) > 0 { first } else { &raw mut object as u64 };
        // SAFETY: the site is live, and the operands suit its kind.
        let result = unsafe {
            match &self.body {
                #[cfg(native)]
                Body::Code(function) => {
                    let second = if kind == Kind::Store { STORED } else { key };
                    function.as_fn::<extern "C" fn(u64, u64, u64) -> u64>()(
                        receiver, second, STORED,
                    )
                }
                Body::Cell(table) => {
                    let site = || Name(self.name).into();
                    Entry::FieldFirst
                        .run(cache, (&table[0], kind), &site, [receiver, key, STORED])
                        .value()
                }
            }
        };
        match object.iter().position(|&word| word == STORED) {
            Some(field) => field as u64,
            None if kind.is_address() => (result - receiver) / 8,
            None => result,
        }
    }
}

/// What has hit at a megamorphic site: its kind and way, and whether the case depended on the site.
type Hits = BTreeSet<String>;

fn run<M: TestMode>(seed: u64, hits: &mut Hits) {
    let mut rng = Rng::with_seed(seed);
    let policies =
        [Policy::new(), eager(), eager().max_cases(1), eager().max_cases(2).table_bits(2)];
    let options =
        Options::new().policy(rng.choice(policies).unwrap()).own_stubs(rng.usize(..2) * 100);
    let cache: Cache<Vm, M> = M::open(NARROW, Vm::default(), options).unwrap();
    let (vm, thread) = (cache.host(), M::register(&cache));
    // Few kinds at a time, so that each has many sites.
    let kinds = rng.choose_multiple(KINDS.into_iter().chain(OTHER_KINDS), 4);
    let new_site = |rng: &mut Rng| Site::new(&cache, *rng.choice(&kinds).unwrap(), rng);
    let mut sites: Vec<Site<M>> = (0..20).map(|_| new_site(&mut rng)).collect();
    for _ in 0..3000 {
        let number = rng.usize(..sites.len());
        let site = &sites[number];
        let (question @ Question { guard, .. }, key) = site.random_question(&mut rng);
        match (rng.u32(..1000), site.id(&cache)) {
            (0, _) => {
                vm.version.fetch_add(1, SeqCst);
                cache.invalidate(VERSION).unwrap();
            }
            (1, _) => cache.invalidate_map(Map(guard[0])).unwrap(),
            (2..5, Some(id)) => cache.clear(id).unwrap(),
            (5..10, _) => {
                sites.swap_remove(number).free(&cache);
                thread.iter().for_each(icpatch::Thread::safepoint);
                cache.verify();
                sites.push(new_site(&mut rng));
            }
            (10..30, Some(id)) => {
                let case = vm.case(question, || id);
                let case = if question.depends_on_site() { case } else { case.for_any_site() };
                // SAFETY: it is what the lookup gives.
                _ = unsafe { cache.offer(cache.ticket(), id, Map(guard[0]), key, &case) };
            }
            (30..50, _) => thread.iter().for_each(icpatch::Thread::safepoint),
            _ => {
                let calls = CALLS.get();
                let (got, id) = (site.run(&cache, [guard[0], key]), site.id(&cache).unwrap());
                let what = site.describe(question);
                assert_eq!(got, vm.choice(question, || id), "seed {seed}: {what} for {guard:?}");
                if CALLS.get() == calls && cache.feedback(id).unwrap().state == State::Megamorphic {
                    hits.insert(what);
                }
            }
        }
    }
    cache.verify();
}

#[test]
fn no_site_gets_an_answer_that_was_meant_for_another() {
    let mut hits = Hits::new();
    for seed in 0..60 {
        (if seed % 3 == 0 { run::<Shared> } else { run::<Exclusive> })(seed, &mut hits);
    }
    let sorts = (KINDS.len() + OTHER_KINDS.len()) * Way::ALL.len();
    assert_eq!(hits.len(), 2 * sorts, "{hits:#?}");
}
