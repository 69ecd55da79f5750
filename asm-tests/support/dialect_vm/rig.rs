//! A cache, its VM and its log, in either mode.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::MutexGuard;

use fastrand::Rng;
use icpatch::{Age, Attempt, Cache, Event, EventKind, Exclusive, InlineCell, Options, Policy};
use icpatch::{Map, Name, Reference, Thread, Verdict};

use super::{Collection, Contents, Dialect, Heap, NameId, ObjectId, Property, Vm};
use crate::{Buffer, Function, OwnMemory, TestMode, eager};

pub struct Rig<M: TestMode = Exclusive> {
    pub dialect: Dialect,
    thread: Option<Thread>,
    /// The inline cells that the cache may write to, even if their sites have been dropped.
    pub(super) lent: RefCell<Vec<Rc<InlineCell>>>,
    /// Boxed, because slow paths hold its address.
    cache: Box<Cache<Vm, M>>,
    events: Buffer<Event>,
    rng: RefCell<Rng>,
    pub(super) targets: RefCell<Targets>,
}

/// The code that call sites call.
#[derive(Default)]
pub(super) struct Targets {
    /// Near to the cache's memory, and far from it.
    pub own: Vec<OwnMemory>,
    pub installed: Vec<Function>,
    pub next_slot: usize,
}

impl Rig {
    /// Exclusive mode, with the [`eager`] policy.
    pub fn new(dialect: Dialect) -> Self {
        Self::with_policy(dialect, eager())
    }

    pub fn with_policy(dialect: Dialect, policy: Policy) -> Self {
        Self::listening(dialect, Options::new().policy(policy).code_limit(16 << 20))
    }
}

impl<M: TestMode> Rig<M> {
    pub fn listening(dialect: Dialect, options: Options) -> Self {
        let events = Buffer::default();
        let log = events.clone();
        let sink = move |event: &Event| log.push(event.clone());
        Self { events, ..Self::silent(dialect, options.sink(sink)) }
    }

    /// With no sink but those in `options`.
    pub fn silent(dialect: Dialect, options: Options) -> Self {
        let cache = M::open(dialect.layout(), Vm::new(dialect), options).unwrap();
        let thread = M::register(&cache);
        let (events, rng) = (Buffer::default(), RefCell::new(Rng::with_seed(1)));
        let (lent, targets) = Default::default();
        Self { dialect, thread, lent, cache: Box::new(cache), events, rng, targets }
    }

    pub fn heap(&self) -> MutexGuard<'_, Heap> {
        self.host().heap()
    }

    pub fn safepoint(&self) {
        self.thread.iter().for_each(Thread::safepoint);
    }

    /// Passes a safepoint, and has the cache notice.
    pub fn end_grace_period(&self) {
        self.safepoint();
        self.ticket();
    }

    pub fn events(&self) -> MutexGuard<'_, Vec<Event>> {
        self.events.lock()
    }

    pub fn take_events(&self) -> Vec<EventKind> {
        self.events().drain(..).map(|event| event.kind).collect()
    }

    /// The latest attempt to patch.
    pub fn last_attempt(&self) -> Attempt {
        let attempt = |event: &Event| match event.kind {
            EventKind::Patch(attempt) => Some(attempt),
            _ => None,
        };
        self.events().iter().rev().find_map(attempt).expect("an attempt")
    }

    /// How many misses `body` causes. It counts those that never reach the host, too.
    pub fn misses(&self, body: impl FnOnce()) -> usize {
        let start = self.events().len();
        body();
        let is_miss =
            |event: &&Event| matches!(event.kind, EventKind::Patch(_) | EventKind::Miss { .. });
        self.events()[start..].iter().filter(is_miss).count()
    }

    /// Changes the heap, and invalidates what that makes stale.
    pub fn change<T>(&self, change: impl FnOnce(&mut Heap) -> T) -> T {
        let result = change(&mut self.heap());
        self.host().invalidate(self);
        result
    }

    pub fn edit(&self, object: ObjectId, change: impl FnOnce(&mut Contents)) {
        self.change(|heap| heap.edit(object, change));
    }

    pub fn object(&self, properties: &[(NameId, Property)]) -> ObjectId {
        self.change(|heap| heap.create(Contents::with(properties)))
    }

    pub fn child(&self, prototype: ObjectId, properties: &[(NameId, Property)]) -> ObjectId {
        let contents = Contents { prototype: Some(prototype), ..Contents::with(properties) };
        self.change(|heap| heap.create(contents))
    }

    /// An object whose `x` is `value`, and comes after `position` other properties.
    pub fn object_with_x_at(&self, position: usize, value: u64) -> ObjectId {
        let others = (1..=position).map(|name| (name, Property::Data(900 + name as u64)));
        self.object(&others.chain([(super::X, Property::Data(value))]).collect::<Vec<_>>())
    }

    /// Collects, and checks that the cache shows each word once, and none that was already dead.
    /// Gives the verdicts that it asked for.
    pub fn collect(&self, plan: &Collection) -> Vec<(Reference, Verdict)> {
        let mut verdicts = self.heap().collect(plan, &mut self.rng.borrow_mut());
        let (mut given, mut moved_counts) = (Vec::new(), Vec::new());
        let mut visitor = |reference: Reference| {
            let verdict = verdicts.remove(&reference);
            let verdict = verdict.unwrap_or_else(|| panic!("{reference:x?} is dead, or repeated"));
            given.push((reference, verdict));
            let count = self.host().counts.lock().unwrap().remove(&reference);
            moved_counts.extend(moved(reference, verdict).zip(count));
            verdict
        };
        // SAFETY: the verdicts say what the collector did, and there is no other thread.
        let done = unsafe {
            match plan.is_minor {
                true => M::visit_young(self, |it| (visitor(it), Age::Young)),
                false => M::visit(self, visitor),
            }
        };
        done.unwrap();
        moved_counts.into_iter().for_each(|(reference, count)| self.host().count(reference, count));
        given
    }
}

/// What a word is after a verdict, unless it is dead or a target.
fn moved(reference: Reference, verdict: Verdict) -> Option<Reference> {
    let Verdict::Move(word) = verdict else {
        return (verdict == Verdict::Keep).then_some(reference);
    };
    Some(match reference {
        Reference::Map(_) => Reference::Map(Map(word)),
        Reference::Name(_) => Reference::Name(Name(word)),
        Reference::Holder(_) => Reference::Holder(word),
        Reference::Constant(_) => Reference::Constant(word),
        Reference::Word(_) => Reference::Word(word),
        _ => return None,
    })
}

impl<M: TestMode> Deref for Rig<M> {
    type Target = Cache<Vm, M>;

    fn deref(&self) -> &Cache<Vm, M> {
        &self.cache
    }
}
