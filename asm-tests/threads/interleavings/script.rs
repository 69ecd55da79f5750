//! Drives a cache through a script while its one site is explored.

use std::collections::{BTreeSet, HashSet};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use icpatch::{
    Cache, CachedCase, Error, Form, Key, Kind, Map, Name, Options, Position, Reason, Room,
};
use icpatch::{Shared, Sites, State, Thread, Validity};
use test_support::atomic_vm::{ELEMENT, Heap, Site, Style, Vm, form, is_guardless, shape_of};
use test_support::{Distance, OwnMemory, eager};

use super::explorer::{Access, Explored, Explorer, Fault};
use crate::race::is_routed;
use crate::{Protocol, open};

const PAGE: usize = 4096;

#[derive(Clone, Debug)]
pub struct Subject {
    style: Style,
    pub kind: Kind,
    form: Form,
    is_tail: bool,
    distance: Distance,
    is_routed: bool,
    /// Two cases fit a site, so these are enough to make it megamorphic.
    accesses: [Access; 3],
}

impl Subject {
    pub fn new(style: Style, kind: Kind, key: u64) -> Self {
        let accesses = [0, 1, 2].map(|shape| (if is_guardless(kind) { 0 } else { shape }, key));
        Self {
            style,
            kind,
            form: form(kind, key),
            is_tail: false,
            distance: Distance::Near,
            is_routed: false,
            accesses,
        }
    }

    pub fn accesses(self, accesses: [Access; 3]) -> Self {
        Self { accesses, ..self }
    }

    pub fn room_for(self, room: Room) -> Self {
        Self { form: self.form.room_for(room), ..self }
    }

    pub fn tail(self) -> Self {
        Self { form: self.form.tail(), is_tail: true, ..self }
    }

    /// Leaves the site no stub of its own to keep.
    pub fn routed(self) -> Self {
        Self { is_routed: true, ..self }
    }

    /// Puts the site out of a rel32's reach of the cache's stubs.
    pub fn far(self) -> Self {
        Self { distance: Distance::Far, ..self }
    }
}

/// What a script led to.
#[derive(Debug, Default)]
pub struct Outcome {
    pub fault: Option<Fault>,
    /// The steps that were taken before any fault.
    pub steps: String,
    pub states: HashSet<State>,
    pub has_hit: bool,
    /// How often the site has gone from hitting in a routine to hitting inline.
    pub comebacks: usize,
    was_routed: bool,
}

struct Stage<'a> {
    cache: &'a Cache<Vm, Shared>,
    protocol: Protocol,
    site: Site,
    accesses: [Access; 3],
    code: Explored,
    outcome: Mutex<Outcome>,
}

/// | Step | |
/// |---|---|
/// | `0` to `2` | That access misses, or the point is armed. |
/// | `a` to `c`, `A` to `C` | Its shape changes, and its validity cell or its map is invalidated. |
/// | `x` to `z` | Its method is recompiled and retargeted. |
/// | `f` | The near methods are replaced and freed. |
/// | `s` | The point is armed for a fact that ends just before. |
/// | `r` | It is armed with a new ticket, wrongly without a new look at the fact. |
/// | `~` | As `A`, but writes are refused at first, through a safepoint and a miss. |
/// | `!`, `*` | The site is cleared, or everything is invalidated. |
/// | `,` | One grace period ends. |
/// | `.`, `#` | Safepoints until nothing waits, or those and a collection that moves everything. |
pub fn explore(subject: &Subject, protocol: Protocol, script: &str) -> Outcome {
    let Subject { style, kind, ref form, is_tail, distance, accesses, .. } = *subject;
    let options = Options::new().policy(eager().max_cases(2)).code_limit(1 << 20);
    let cache =
        &open(Vm::new(style), if subject.is_routed { options.own_stubs(0) } else { options });
    let (vm, thread, _protocol) = (cache.host(), cache.register_thread(), protocol.impose(cache));
    vm.methods.install(cache);

    let template = cache.template(form.clone()).unwrap();
    let (bytes, mut sites) = (template.bytes(), Sites::new("explored"));
    sites.add(0, &template, Name(accesses[0].1), Position::default());
    sites.set_slow_path(0, bytes.len() + 1);
    let memory = OwnMemory::new(PAGE, vm.methods.anchor(), distance);
    // A split would catch the unsound protocol at its first body, and hide its other faults.
    let code = Explored::new(memory, protocol != Protocol::Unsound);
    let start = code.memory.address();
    code.memory.write(start, bytes);
    // SAFETY: the writer keeps the memory mapped.
    let function = unsafe { cache.attach(start..start + PAGE, sites, code.clone()) }.unwrap();
    let site = Site::of(function, kind);
    let explorer = Explorer::new(vm.clone(), site.clone(), bytes.len(), is_tail, accesses);
    *code.explorer.lock().unwrap() = Some(explorer);

    let stage = Stage { cache, protocol, site, accesses, code, outcome: Mutex::default() };
    stage.play(&thread, script);
    let fault = stage.explorer(|it| it.fault);
    Outcome { fault, ..stage.outcome.into_inner().unwrap() }
}

impl Stage<'_> {
    fn explorer<T>(&self, act: impl FnOnce(&mut Explorer) -> T) -> T {
        act(self.code.explorer.lock().unwrap().as_mut().unwrap())
    }

    /// `thread` stands for every reader. Those are paused in hits, so it makes no call of its own.
    fn play(&self, thread: &Thread, script: &str) {
        let Self { cache, protocol, .. } = *self;
        for step in script.bytes() {
            match step {
                b',' => {
                    self.explorer(Explorer::safepoint);
                    thread.safepoint();
                    protocol.change(|| _ = cache.reclaim());
                }
                b'.' | b'#' => {
                    // A site that gets a new body leaves its stub, which then waits in its turn.
                    self.play(thread, ",");
                    self.explorer(Explorer::safepoint);
                    thread.safepoint();
                    protocol.change(|| assert_eq!(cache.reclaim(), 0));
                    (step == b'#').then(|| self.collect());
                }
                b'~' => cache.host().change(0, || {
                    self.code.memory.refuse_writes(true);
                    protocol.change(|| assert!(self.invalidate_map(0).is_err()));
                    self.code.explore();
                    self.explorer(Explorer::safepoint);
                    thread.safepoint();
                    self.play(thread, "1");
                    self.code.memory.refuse_writes(false);
                    self.play(thread, "1");
                    protocol.change(|| cache.invalidate(Validity(u64::MAX)).unwrap());
                }),
                _ => protocol.change(|| self.change(step)),
            }
            self.code.explore();
            protocol.change(|| self.observe(step));
        }
    }

    fn change(&self, step: u8) {
        let (cache, vm, site) = (self.cache, self.cache.host(), &self.site);
        let shape = |first: u8| self.accesses[usize::from(step - first)].0;
        let change = |shape| vm.change(shape, || cache.invalidate(Validity(shape as u64)).unwrap());
        match step {
            b'0'..=b'2' => self.miss(self.accesses[usize::from(step - b'0')]),
            b'a'..=b'c' => change(shape(b'a')),
            b'A'..=b'C' => vm.change(shape(b'A'), || self.invalidate_map(shape(b'A')).unwrap()),
            b'x'..=b'z' => vm.methods.recompile(cache, shape(b'x')).unwrap(),
            b'f' => vm.methods.install(cache),
            b's' => assert_eq!(site.arm(cache, || change(0)), Err(Reason::Stale)),
            b'r' => cache.arm(cache.ticket(), &[site.id()], &[Validity(0)]).unwrap(),
            b'!' => cache.clear(site.id()).unwrap(),
            b'*' => cache.invalidate_all().unwrap(),
            _ => panic!("no such step: {}", char::from(step)),
        }
    }

    /// A site with no guard has only its validity cell.
    fn invalidate_map(&self, shape: usize) -> Result<(), Error> {
        match is_guardless(self.site.kind) {
            true => self.cache.invalidate(Validity(0)),
            false => self.cache.invalidate_map(self.cache.host().map(shape)),
        }
    }

    fn miss(&self, (shape, key): Access) {
        let (cache, vm, id, kind) = (self.cache, self.cache.host(), self.site.id(), self.site.kind);
        let object = vm.object(0, shape);
        let words @ [first, second] = vm.operands(kind, object, key);
        if kind == Kind::InvalidationPoint {
            // Only a write can be refused here, and the explorer sees what follows from that.
            _ = self.site.arm(cache, || ());
        } else if self.protocol == Protocol::Bystander {
            let is_pair = matches!(kind, Kind::PairLoad | Kind::PairCall);
            let map = if is_pair { Map(first) } else { vm.map(shape) };
            // SAFETY: it is the true case.
            unsafe {
                cache.offer(cache.ticket(), id, map, second, &vm.case(shape, key).for_any_site())
            }
            .unwrap();
        } else if kind.is_call() {
            // SAFETY: the operands are the VM's, and this thread is registered.
            unsafe { cache.miss_call(id, words) }.unwrap();
        } else {
            let value = object.slots[Heap::slot(shape, key, 0)].load(SeqCst);
            // SAFETY: as above.
            unsafe { cache.miss(id, first, second, value) }.unwrap();
        }
    }

    /// No reader runs while the world is stopped.
    fn collect(&self) {
        self.explorer(Explorer::safepoint);
        let explorer = self.code.explorer.lock().unwrap().take();
        // SAFETY: the only registered thread is this one, and the heap says where things have moved.
        unsafe { self.cache.world_is_stopped().visit(self.cache.host().collect()) }.unwrap();
        *self.code.explorer.lock().unwrap() = explorer;
    }

    /// Just after a safepoint every hit is a new reader's, so each inline case must be among them.
    fn observe(&self, step: u8) {
        let (feedback, mut outcome) =
            (self.cache.feedback(self.site.id()).unwrap(), self.outcome.lock().unwrap());
        outcome.states.insert(feedback.state);
        let (hits, fault) = self.explorer(|it| (it.hits.clone(), it.fault));
        let access = |case: &CachedCase| {
            let key = if let Key::Name(Name(key)) = case.key { key } else { ELEMENT };
            (shape_of(Map(case.map.0 | case.second_word.unwrap_or(0))), key)
        };
        let inline: BTreeSet<_> =
            feedback.cases.iter().filter(|it| it.inline).map(access).collect();
        outcome.steps.extend(fault.is_none().then_some(char::from(step)));
        if matches!(step, b'.' | b'#') && fault.is_none() {
            assert!(inline.is_subset(&hits), "an inline case misses: {feedback:x?}");
            outcome.has_hit |= !hits.is_empty();
            if !inline.is_empty() && std::mem::take(&mut outcome.was_routed) {
                outcome.comebacks += 1;
            }
            outcome.was_routed |= !hits.is_empty() && is_routed(&self.site);
        }
    }
}
