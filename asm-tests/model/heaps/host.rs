//! A host whose cases are arbitrary: each follows from a hash of all that chooses it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use icpatch::Width::{Bits32, Bits64};
use icpatch::{
    Access, Action, Block, Cache, Call, Case, Host, Key, Kind, Layout, Lookup, Map, Mode,
};
use icpatch::{Reference, SecondGuard, SiteId, Slot, Target, Validity};

use super::heap::{DECLINED, Heap, Place, SLOTS, Shape};

pub const EPOCH: Validity = Validity(1);
const NEW_MAP: u64 = 99;

/// Those of the hosts that have a `FIXED_LAYOUT`.
pub const FIXED: [Shape; 2] = {
    let first = Shape {
        tag: 1,
        has_wide_map: false,
        narrow: (1, 1),
        compressed: None,
        has_compressed_pointers: false,
        has_second_hop: false,
        counts_in: Block::FirstHop,
        has_capacity: true,
        is_proven: true,
        is_nullable: true,
        holes: None,
        has_wide_slots: true,
        is_only_out_of_line: false,
    };
    let compressed = Some((3, 1 << 40));
    [first, Shape { compressed, holes: Some(true), is_only_out_of_line: true, ..first }]
};

/// A site, and what it is run on. `key` is its name, unless it is keyed.
#[derive(Clone, Copy, Debug)]
pub struct Question {
    pub kind: Kind,
    pub is_cell: bool,
    pub receiver: u64,
    pub key: u64,
}

/// A case, with all that is in it.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub action: Action,
    pub target: Option<usize>,
    pub guard: Option<SecondGuard>,
}

pub struct Vm<const LAYOUT: usize> {
    pub heap: Heap,
    pub epoch: AtomicU64,
    /// A getter, a setter and a call's target, each near and then far.
    pub code: [[AtomicUsize; 2]; 3],
    /// What the last of those, or `Host::call`, was given: its word, the receiver, and any value. Then comes the
    /// address that it returned to, if it was machine code.
    pub called: [AtomicU64; 4],
    pub slow_calls: AtomicU64,
    pub barriers: AtomicU64,
    /// How often each word is held. It outlives the cache.
    pub held: Arc<Mutex<HashMap<Reference, u64>>>,
}

pub fn is_global(kind: Kind) -> bool {
    matches!(kind, Kind::Global | Kind::GlobalAddress | Kind::GlobalWriteAddress | Kind::GlobalCall)
}

impl<const LAYOUT: usize> Vm<LAYOUT> {
    pub fn new(shape: Shape) -> Self {
        let code = [1, 3, 5].map(|it| [it, it + 1].map(AtomicUsize::new));
        let (epoch, called, slow_calls, barriers, held) = Default::default();
        Self { heap: Heap::new(shape), epoch, code, called, slow_calls, barriers, held }
    }

    fn rng(&self, seed: impl Hash) -> Rng {
        let mut hasher = DefaultHasher::new();
        (self.epoch.load(Relaxed), seed).hash(&mut hasher);
        Rng::with_seed(hasher.finish())
    }

    /// A second guard, if the case is to have one, and the value of its word now.
    fn guard(&self, object: Option<u64>, rng: &mut Rng) -> Option<(SecondGuard, u64)> {
        let (width, bytes, offset) = rng.choice([(Bits32, 4, 8), (Bits64, 8, 16)]).unwrap();
        let mask = rng.choice([u64::MAX, 1 << (8 * bytes - 1) | 1]).unwrap();
        let object = object.filter(|_| rng.bool());
        let at = object.unwrap_or(self.heap.base()) + offset;
        let value = self.heap.read(at, bytes) & mask;
        let guard = match object {
            Some(_) => SecondGuard::in_receiver(offset as i32, width, value),
            None => SecondGuard::at(at as usize, width, value),
        };
        (rng.u8(..3) == 0).then_some((guard.masked(mask), value))
    }

    pub fn rule(&self, Question { kind, is_cell, receiver, key }: Question) -> Rule {
        let (heap, shape) = (&self.heap, self.heap.shape);
        let object = (!is_global(kind)).then(|| receiver - shape.tag);
        let is_index = kind.is_keyed() && key & 1 == 1;
        let seed =
            (kind, object.map(|it| heap.read(it, shape.map_bytes())), (!is_index).then_some(key));
        let (guard, value) = self.guard(object, &mut self.rng(seed)).unzip();
        // So a case is wrong unless its guard holds.
        let mut rng = self.rng((seed, value));
        let index = rng.choice([0, 1, 1, 1, SLOTS - 1]).unwrap();
        let slot = match rng.u8(..if kind.is_call() { 2 } else { 3 }) {
            0 => Slot::InObject((64 + index * shape.slot_bytes()) as i64),
            1 => Slot::OutOfLine(index as u32),
            _ => Slot::Narrow(rng.choice([12, 24]).unwrap()),
        };
        let inherited = Action::Inherited { holder: heap.object(0) + shape.tag, slot };
        let role = if kind.is_call() { 2 } else { kind.is_store().into() };
        let code = self.code[role][rng.usize(..2)].load(Relaxed) + usize::from(is_cell);
        let (word, writes) = (rng.u64(1..), kind.writes() && object.is_some());
        let action = match rng.u8(..6) {
            _ if is_index && kind.writes() && shape.has_capacity => Action::Append,
            _ if is_index => Action::Element,
            0 if kind.is_call() => Action::Call(Target::new(code).with_callee(word)),
            0 | 1 if !kind.is_call() => Action::Accessor(word),
            2 | 3 if writes => Action::Transition { slot, map: Map(NEW_MAP) },
            2 if !kind.is_call() => Action::Constant(word),
            3 => inherited,
            _ => object.map_or(inherited, |_| Action::Field(slot)),
        };
        let calls = match action {
            Action::Accessor(_) => rng.u8(..4) > 0,
            _ => kind.is_call() && action.slot().is_some(),
        };
        Rule { action, target: calls.then_some(code), guard }
    }

    pub fn case(&self, question: Question) -> Case {
        let Rule { action, target, guard } = self.rule(question);
        let case = target.into_iter().fold(Case::new(action).valid_while(EPOCH), Case::calling);
        guard.into_iter().fold(case, Case::guarded_by)
    }

    pub fn place(&self, question: Question) -> Option<Place> {
        match self.rule(question).action {
            Action::Element | Action::Append => Some(Place::Element(question.key >> 1)),
            action => action.slot().map(Place::Field),
        }
    }

    pub fn note_call(&self, word: u64, receiver: u64, value: Option<u64>) -> u64 {
        let words = [word, receiver, value.unwrap_or(0), 0];
        self.called.iter().zip(words).for_each(|(to, it)| to.store(it, Relaxed));
        word
    }

    /// Does the access with no cache, unless a check fails. It gives the result or the callee, and says whether
    /// storage has grown.
    pub fn try_slowly(&self, question: Question, value: u64) -> Option<(u64, bool)> {
        let Question { kind, receiver, .. } = question;
        let (holder, new_map) = match self.rule(question).action {
            Action::Constant(word) => return Some((word, false)),
            Action::Call(target) => return Some((target.callee(), false)),
            Action::Accessor(word) => {
                return Some((
                    self.note_call(word, receiver, kind.is_store().then_some(value)),
                    false,
                ));
            }
            Action::Inherited { holder, .. } => (holder, None),
            Action::Transition { map, .. } => (receiver, Some(map.0)),
            _ => (receiver, None),
        };
        let place = (holder - self.heap.shape.tag, self.place(question).unwrap());
        let done = self.heap.access(kind, place, value, new_map)?;
        self.barriers.fetch_add(kind.is_store().into(), Relaxed);
        Some(done)
    }

    /// Gives the result or the callee, and any target.
    pub fn slowly(&self, question: Question, value: u64) -> (u64, usize) {
        self.slow_calls.fetch_add(1, Relaxed);
        let target = match self.rule(question) {
            _ if !question.kind.is_call() => 0,
            Rule { action: Action::Call(target), .. } => target.address(),
            Rule { target, .. } => target.unwrap(),
        };
        (self.try_slowly(question, value).map_or(DECLINED, |it| it.0), target)
    }
}

fn question(access: &Access) -> Question {
    let (kind, is_cell) = (access.kind(), access.is_cell());
    Question { kind, is_cell, receiver: access.receiver(), key: access.key_word() }
}

// SAFETY: the layout describes the heap, and a rule changes only with its guard's word, or with the epoch.
unsafe impl<M: Mode, const LAYOUT: usize> Host<M> for Vm<LAYOUT> {
    const FIXED_LAYOUT: Option<Layout> =
        if LAYOUT < FIXED.len() { Some(FIXED[LAYOUT].layout(0)) } else { None };

    fn lookup(&self, lookup: &Lookup) -> Case {
        self.slow_calls.fetch_add(1, Relaxed);
        let key = if let Key::Name(name) = lookup.key() { name.0 } else { 1 };
        self.case(Question {
            kind: lookup.kind(),
            is_cell: lookup.is_cell(),
            receiver: lookup.receiver(),
            key,
        })
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access) -> u64 {
        self.slowly(question(access), access.value().unwrap_or(0)).0
    }

    fn resolve(&self, _: &Cache<Self, M>, access: &Access) -> Target {
        let (callee, address) = self.slowly(question(access), 0);
        Target::new(address).with_callee(callee)
    }

    fn call(&self, _: &Cache<Self, M>, call: &Call) -> u64 {
        self.note_call(call.accessor(), call.receiver(), call.value())
    }

    fn refused(&self, lookup: &Lookup, case: &Case, why: &'static str) {
        panic!("{lookup:?} {case:x?}: {why}");
    }

    fn write_barrier(&self, _: u64, _: u64) {
        self.barriers.fetch_add(1, Relaxed);
    }

    fn holds(&self, _: SiteId, reference: Reference) {
        *self.held.lock().unwrap().entry(reference).or_default() += 1;
    }

    fn releases(&self, reference: Reference) {
        let mut held = self.held.lock().unwrap();
        let count = held.remove(&reference).expect("what is released is held") - 1;
        held.extend((count > 0).then_some((reference, count)));
    }
}
