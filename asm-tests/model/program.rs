//! One random program: its settings, and the operations that it does to the VM and the oracle
//! alike.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use icpatch::{Kind, Options, Policy, Strategy};
use test_support::dialect_vm::*;
use test_support::{TestMode, eager};

use crate::code::{self, Point};
use crate::coverage::Coverage;
use crate::oracle::{self, Oracle};

/// The stand-ins come after these.
pub const OBJECTS: usize = 14;
const SITES: usize = 28;
/// Only keyed sites ask for later names, so those can die.
pub const SITE_NAMES: usize = 4;

#[derive(Debug)]
pub struct Setup {
    seed: u64,
    dialect: usize,
    immediates: Option<usize>,
    capacity: Option<usize>,
    pub shared: bool,
    pub strategy: Strategy,
    policy: Policy,
    code_limit: usize,
    /// No site has a stub of its own, or only a few have.
    pub own_stubs: Option<usize>,
    pub may_add: bool,
    pub listens: bool,
    gives_tags: bool,
    bare_functions: usize,
    asks_for_site: u64,
    lends_barrier: bool,
    /// How many operations in a thousand are not accesses.
    pub unrest: u32,
}

impl Setup {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let policies = [
            eager().table_bits(7),
            eager().max_cases(1).table_bits(6),
            eager().max_cases(2).table_bits(1),
            eager().max_cases(9).table_bits(3),
            Policy::new().table_bits(6),
            Policy::new().warm_up(3).back_off_after(1).table_bits(5),
        ];
        // Seeds go through each layout, and then each mode and list of immediates, in turn.
        let (dialect, round) = (seed as usize % DIALECTS.len(), seed as usize / DIALECTS.len());
        let shared = round % 3 == 2;
        let strategy = code::strategy(shared, &mut rng);
        Self {
            seed,
            dialect,
            immediates: Some(round % 4).filter(|&list| list < IMMEDIATES.len()),
            capacity: Some((round + dialect) % 7).filter(|&way| way < CAPACITIES),
            shared,
            strategy,
            policy: rng.choice(policies).unwrap(),
            code_limit: if rng.u8(..8) == 0 { 32 << 10 } else { 4 << 20 },
            listens: rng.u8(..6) != 0,
            unrest: rng.choice([30, 100, 300]).unwrap(),
            gives_tags: rng.u8(..3) != 0,
            bare_functions: rng.usize(..FUNCTIONS),
            own_stubs: rng.choice([None, Some(0), Some(3)]).unwrap(),
            may_add: !shared || rng.bool(),
            asks_for_site: rng.choice([0, 0, 0, 0x48, u64::MAX]).unwrap(),
            lends_barrier: rng.bool(),
        }
    }

    fn dialect(&self) -> Dialect {
        let dialect = DIALECTS[self.dialect];
        let dialect = self.capacity.map_or(dialect, |way| dialect.with_capacity(way));
        self.immediates.map_or(dialect, |list| dialect.with_immediates(IMMEDIATES[list]))
    }

    pub fn has_little_code_space(&self) -> bool {
        self.code_limit < 1 << 20
    }
}

pub struct Program<'a, M: TestMode> {
    pub setup: &'a Setup,
    pub rig: Rig<M>,
    pub oracle: RefCell<Oracle>,
    /// A site is borrowed while it runs, and cannot be freed then.
    pub sites: [RefCell<Option<Site>>; SITES],
    /// The numbers of the sites that are running, outermost first.
    pub running: RefCell<Vec<usize>>,
    /// For those sites that are invalidation points.
    pub points: [RefCell<Point>; SITES],
    /// Receivers that are no objects, by set.
    pub edge_values: Vec<Vec<u64>>,
    pub rng: RefCell<Rng>,
    pub coverage: RefCell<Coverage>,
    operations: Cell<u64>,
    pub depth: Cell<usize>,
}

pub fn run<M: TestMode>(setup: &Setup, operations: u64, coverage: Coverage) -> Coverage {
    let options =
        Options::new().strategy(setup.strategy).policy(setup.policy).code_limit(setup.code_limit);
    let options = setup.own_stubs.into_iter().fold(options, Options::own_stubs);
    // SAFETY: there is one thread.
    let options = if setup.may_add { unsafe { options.one_adder_at_a_time() } } else { options };
    let open = if setup.listens { Rig::<M>::listening } else { Rig::<M>::silent };
    let dialect = setup.dialect();
    let with_stand_ins = OBJECTS + 1 + dialect.immediates.len();
    let program = Program {
        setup,
        rig: open(dialect, options),
        oracle: RefCell::new(Oracle(vec![oracle::Object::default(); with_stand_ins])),
        sites: Default::default(),
        running: Default::default(),
        points: Default::default(),
        edge_values: dialect.edge_values(),
        rng: RefCell::new(Rng::with_seed(setup.seed)),
        coverage: RefCell::new(coverage),
        operations: Cell::new(0),
        depth: Cell::new(0),
    };
    // A panic inside generated code aborts, so the seed is printed by a hook and not by a guard.
    let (report, usual) = (format!("{setup:?}"), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        _ = std::io::Write::write_fmt(
            &mut std::io::stderr(),
            format_args!("{panic}\nin {report}\n"),
        );
    }));

    (0..OBJECTS).for_each(|_| _ = program.rig.object(&[]));
    program.rig.heap().create_stand_ins();
    program.rig.heap().gives_tags = setup.gives_tags;
    program.rig.heap().bare_functions = setup.bare_functions;
    program.rig.host().asks_for_site.store(setup.asks_for_site, Relaxed);
    program.rig.host().lends_barrier.store(setup.lends_barrier, Relaxed);
    program.rig.compile_functions().unwrap();
    (0..with_stand_ins).for_each(|object| program.rebuild(object));
    (0..SITES).for_each(|site| program.replace_site(site));
    while program.operations.get() < operations {
        // A hit changes nothing, and checking takes longer than all else.
        let is_access = program.step(setup.unrest);
        if !(is_access && setup.listens && program.rig.events().is_empty()) {
            program.rig.verify();
        }
        let mut coverage = program.coverage.borrow_mut();
        program.rig.take_events().iter().for_each(|event| coverage.event(event));
    }
    (0..with_stand_ins).for_each(|object| program.compare(object));
    let (coverage, counts) = (program.coverage.take(), Arc::clone(&program.rig.host().counts));
    assert!(counts.lock().unwrap().values().all(|&count| count > 0), "{counts:x?}");
    drop(program);
    assert!(counts.lock().unwrap().is_empty(), "never released, or too often: {counts:x?}");
    std::panic::set_hook(usual);
    coverage
}

impl<M: TestMode> Program<'_, M> {
    pub fn below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().usize(..limit)
    }

    pub fn one_in(&self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn name(&self) -> NameId {
        self.below(if self.one_in(4) { NAMES } else { SITE_NAMES })
    }

    /// A word that is no hole, and that no other slot is likely to hold.
    pub fn value(&self) -> u64 {
        self.rng.borrow_mut().u64(..) >> 1 | 1 << 8
    }

    fn property(&self) -> Property {
        match self.below(12) {
            0 => Property::ReadOnly(self.value()),
            1 | 2 => Property::Method(self.below(FUNCTIONS)),
            3 | 4 => Property::Accessor(self.below(FUNCTIONS)),
            5 => Property::Data(NIL),
            _ => Property::Data(self.value()),
        }
    }

    pub fn count(&self, group: &'static str, name: &'static str) {
        self.coverage.borrow_mut().count(group, name);
    }

    /// Counts something that each layout, and each mode, has to reach.
    pub fn count_everywhere(&self, what: &'static str) {
        self.coverage.borrow_mut().count_everywhere(what, self.rig.dialect.name, M::IS_SHARED);
    }

    /// Says whether it ran a site.
    pub fn step(&self, unrest: u32) -> bool {
        self.operations.set(self.operations.get() + 1);
        self.count("all", "operations");
        if self.below(1000) >= unrest as usize {
            self.access(self.below(SITES));
            return true;
        }
        let (object, site) = (self.below(OBJECTS), self.below(SITES));
        let (operation, run): (&str, &dyn Fn()) = match self.below(54) {
            0..7 => ("add-or-reconfigure", &|| self.define(object)),
            7..13 => ("delete", &|| self.delete(object, self.name())),
            13..16 => ("change-prototype", &|| self.change_prototype(object)),
            16..18 => ("rebuild", &|| self.rebuild(object)),
            18..21 => ("copy-shape", &|| self.copy_shape(object, self.below(OBJECTS))),
            21 => ("dictionary", &|| self.rig.edit(object, |it| it.is_dictionary = self.one_in(3))),
            22 => ("elements", &|| self.fill_elements(object)),
            23..28 => ("collect", &|| self.collect(object)),
            28..30 => ("free-maps", &|| self.rig.change(Heap::free_unused_maps)),
            30..33 => ("replace-site", &|| self.replace_site(site)),
            33..36 => ("clear", &|| self.clear(site)),
            36..38 => ("habits", &|| self.change_habits(object)),
            38 if self.setup.has_little_code_space() => ("fill-space", &|| self.fill_code_space()),
            39..43 => ("recompile", &|| self.recompile()),
            43 => ("redefine-token", &|| self.redefine_token()),
            44 => ("end-fact", &|| self.end_fact()),
            45 => ("change-class", &|| self.rebuild(self.stand_in())),
            46..49 => ("move-cell", &|| self.move_cell()),
            49 => ("make-cell-cold", &|| self.make_cell_cold()),
            _ => ("safepoint", &|| self.rig.safepoint()),
        };
        self.count("operation", operation);
        run();
        false
    }

    fn define(&self, object: ObjectId) {
        let (name, property) = (self.name(), self.property());
        self.oracle.borrow_mut().0[object].properties.insert(name, property);
        self.rig.edit(object, |contents| contents.define(name, property));
    }

    pub fn delete(&self, object: ObjectId, name: NameId) {
        self.oracle.borrow_mut().0[object].properties.remove(&name);
        self.rig.edit(object, |contents| contents.delete(name));
    }

    /// A prototype has a lower number than its children, so there is no cycle.
    fn change_prototype(&self, object: ObjectId) {
        let is_orphan = object < OBJECTS && self.one_in(4);
        let prototype = (object > 0 && !is_orphan).then(|| self.below(object.min(4)));
        self.oracle.borrow_mut().0[object].prototype = prototype;
        self.rig.edit(object, |contents| contents.prototype = prototype);
    }

    fn set_properties(&self, object: ObjectId, properties: Vec<(NameId, Property)>) {
        self.oracle.borrow_mut().0[object].properties = properties.iter().copied().collect();
        self.rig.edit(object, |contents| contents.properties = properties);
    }

    fn stand_in(&self) -> ObjectId {
        self.pick(&self.rig.heap().stand_ins)
    }

    fn rebuild(&self, object: ObjectId) {
        if object >= OBJECTS {
            return self.change_prototype(object);
        }
        let mut names: Vec<NameId> = (0..NAMES - usize::from(!self.one_in(4))).collect();
        self.rng.borrow_mut().shuffle(&mut names);
        names.truncate(self.below(NAMES));
        self.set_properties(object, names.into_iter().map(|it| (it, self.property())).collect());
        self.change_prototype(object);
        self.fill_elements(object);
    }

    /// Gives `object` values of its own, and usually the map of `other`.
    fn copy_shape(&self, object: ObjectId, other: ObjectId) {
        let Contents { mut properties, prototype, .. } = self.rig.heap().contents(other);
        for (_, property) in &mut properties {
            if let Property::Data(value) = property {
                *value = if self.one_in(6) { NIL } else { self.value() };
            }
        }
        let prototype = prototype.filter(|&prototype| prototype < object);
        self.oracle.borrow_mut().0[object].prototype = prototype;
        self.rig.edit(object, |contents| contents.prototype = prototype);
        self.set_properties(object, properties);
    }

    pub fn fill_elements(&self, object: ObjectId) {
        if self.rig.dialect.elements.is_some() {
            let element = |_| if self.one_in(5) { UNDEFINED } else { self.value() };
            let values: Vec<u64> = (0..self.below(MOST_ELEMENTS as usize)).map(element).collect();
            let present = (0..).zip(values.iter().copied()).filter(|&(_, it)| it != UNDEFINED);
            self.oracle.borrow_mut().0[object].elements = present.collect();
            self.rig.heap().set_elements(object, &values);
        }
    }

    pub fn collect(&self, victim: ObjectId) {
        let share = || self.pick(&[0, 0, 30, 100]);
        let mut plan = Collection {
            maps_moved: share(),
            names_moved: share(),
            objects_moved: share(),
            functions_moved: share(),
            tokens_moved: share(),
            code_moved: share(),
            dead_tokens: self.one_in(4).then(|| self.below(TOKENS)).into_iter().collect(),
            is_minor: self.one_in(2),
            ..Collection::default()
        };
        let mut oracle = self.oracle.borrow_mut();
        if self.one_in(3) {
            let descends = |&object: &ObjectId| oracle.chain(object).any(|link| link == victim);
            plan.dead_objects = (0..oracle.0.len()).filter(descends).collect();
            plan.dead_objects.iter().for_each(|&dead| oracle.0[dead] = oracle::Object::default());
        }
        let is_unused = |name: &NameId| oracle.0.iter().all(|it| !it.properties.contains_key(name));
        plan.dead_names = (SITE_NAMES..NAMES).filter(is_unused).collect();
        drop(oracle);
        for (reference, verdict) in self.rig.collect(&plan) {
            self.coverage.borrow_mut().verdict(reference, verdict);
        }
        plan.dead_objects.into_iter().for_each(|object| self.rebuild(object));
    }

    pub fn clear(&self, site: usize) {
        let id = self.sites[site].borrow().as_ref().filter(|it| !it.is_cold()).map(Site::id);
        let Some(id) = id else { return };
        self.points[site].take();
        match self.below(8) {
            0 => {
                self.points.iter().for_each(|point| _ = point.take());
                self.rig.invalidate_all().unwrap();
            }
            1 => self.rig.disable(id).unwrap(),
            _ => self.rig.clear(id).unwrap(),
        }
    }

    fn change_habits(&self, object: ObjectId) {
        let mut heap = self.rig.heap();
        (heap.spare, heap.changes_maps_in_place) = (self.pick(&[0, 0, 1, 3]), self.one_in(3));
        *self.rig.host().replaced_map.lock().unwrap() = self.one_in(3).then(|| heap.map(object));
    }

    fn replace_site(&self, number: usize) {
        let Ok(mut site) = self.sites[number].try_borrow_mut() else { return };
        site.take().into_iter().for_each(|old| self.rig.free_site(old));
        self.points[number].take();
        let access = self.pick(&KINDS[..if self.one_in(2) { 4 } else { 6 }]);
        let kind = match self.below(27) {
            0..2 => Kind::Call,
            2..7 => self.pick(&CALLS),
            7..11 => self.pick(&VALUES),
            _ => access,
        };
        let cell = |embedding, kind| self.rig.site(embedding, kind, self.below(SITE_NAMES));
        *site = Some(match self.setup.strategy {
            Strategy::Data => cell(self.any_inline_cell(), kind),
            _ if self.one_in(4) => cell(self.any_inline_cell(), kind),
            _ => self.any_site(kind, access),
        });
    }
}
