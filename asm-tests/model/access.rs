//! One random access, and all that is checked about it.

use std::cell::Cell;

use icpatch::{Action, EventKind, Kind, Reason, Slot, State, Width};
use test_support::dialect_vm::*;
use test_support::{Distance, TestMode};

use crate::oracle::{self, Stored};
use crate::program::{OBJECTS, Program};

const DEEPEST_REENTRY: usize = 3;

impl<M: TestMode> Program<'_, M> {
    /// A site mostly sees a few receivers of its own, so that every state lasts a while.
    pub fn access(&self, number: usize) {
        let site = self.sites[number].borrow();
        let site: &Site = site.as_ref().expect("every site is made first");
        let spread = if self.one_in(60) { OBJECTS } else { [1, 2, 4, OBJECTS][number % 4] };
        let object = (number * 5 + self.below(spread)) % OBJECTS;
        let wanted = match self.below(4) {
            _ if !site.kind.is_keyed() => Wanted::Name(site.name),
            choice if self.rig.dialect.elements.is_some() && choice < number % 5 => {
                let odd = [-1, 8, 1 << 30, i32::MAX.into(), i32::MIN.into()];
                Wanted::Index(if self.one_in(12) { self.pick(&odd) } else { self.below(6) as i64 })
            }
            _ if spread == OBJECTS => Wanted::Name(self.below(NAMES)),
            _ => Wanted::Name(site.name),
        };
        let non_objects = if self.one_in(50) { self.rig.heap().non_objects() } else { Vec::new() };
        let trusts_tag =
            matches!(site.embedding, Embedding::Inline { registers, .. } if !registers.tests_tag);
        if !non_objects.is_empty() && !trusts_tag {
            let result = self.rig.access(site, self.pick(&non_objects), wanted, 1);
            return assert_eq!(result, if site.kind.is_store() { 0 } else { UNDEFINED });
        }
        let adds = |name| !self.oracle.borrow().0[object].properties.contains_key(&name);
        match wanted {
            // Undoing the store lets the same transition come round again.
            Wanted::Name(name) if site.kind.is_store() && adds(name) && !self.one_in(8) => {
                self.check_access(site, object, wanted);
                self.delete(object, name);
            }
            _ => self.check_access(site, object, wanted),
        }
    }

    fn check_access(&self, site: &Site, object: ObjectId, wanted: Wanted) {
        let (rig, kind, value) = (&self.rig, site.kind, self.value());
        self.count("operation", if kind.is_store() { "store" } else { "load" });
        let action = rig.heap().case(kind, object, wanted).action();
        self.check_inline_case(site, object, action);
        let passes_checks = self.passes_checks(object, wanted, action);
        let (state, logged, barriers) =
            (rig.state(site), rig.events().len(), rig.host().barriers());
        let expected = self.oracle.borrow().load(object, wanted);
        let stored = kind.is_store().then(|| self.oracle.borrow_mut().store(object, wanted, value));
        let receiver = rig.heap().receiver(object);
        let context = || format!("{kind:?} {:?} {state:?} {action:x?} {wanted:?}", site.embedding);

        // What a store did is checked before user code can change it.
        let check_store = || {
            let Some(stored) = stored else { return };
            self.compare(object);
            let barrier = [barriers[0] + 1, receiver, value];
            let barrier = if stored == Stored::InSlot { barrier } else { barriers };
            assert_eq!(rig.host().barriers(), barrier, "{}", context());
            let setter =
                if let Stored::BySetter(id) = stored { Some((id, object, value)) } else { None };
            assert_eq!(rig.heap().last_setter_call.take(), setter, "{}", context());
        };
        let reentered = Cell::new(false);
        let user_code = || {
            if self.depth.get() < DEEPEST_REENTRY && self.one_in(5) {
                reentered.set(true);
                check_store();
                self.count("operation", "re-entrant");
                self.depth.set(self.depth.get() + 1);
                (0..=self.below(3)).for_each(|_| self.step(2 * self.setup.unrest));
                self.depth.set(self.depth.get() - 1);
            }
        };
        let result = meddling(&user_code, || rig.access(site, receiver, wanted, value));
        if !kind.is_store() {
            assert_eq!(result, rig.heap().word(expected), "{}", context());
        }
        if reentered.get() {
            return;
        }
        check_store();
        match rig.events().get(logged).map(|event| &event.kind) {
            None if self.setup.listens => self.count_hit(site, state, action),
            Some(EventKind::Miss { reason: Reason::CheckFailed, .. }) => {
                assert!(!passes_checks, "a cached case did not hit: {}", context());
            }
            _ => {}
        }
    }

    /// Whether the access is sure to pass its bounds, null and hole checks.
    fn passes_checks(&self, object: ObjectId, wanted: Wanted, action: Action) -> bool {
        let heap = self.rig.heap();
        match (action, wanted) {
            (_, Wanted::Index(index)) => heap.filled(heap.find_element(object, index)).is_some(),
            (Action::Field(slot), _) => heap.filled(heap.find(object, slot)).is_some(),
            (Action::Inherited { holder, slot }, _) => {
                heap.filled(heap.find(heap.object_of(holder).unwrap(), slot)).is_some()
            }
            (Action::Transition { slot, .. }, _) => heap.find(object, slot).is_some(),
            _ => true,
        }
    }

    /// Reads a cell as generated code would. If its inline case applies, it must be the true one.
    fn check_inline_case(&self, site: &Site, object: ObjectId, action: Action) {
        use icpatch::DataCell;
        if site.embedding != Embedding::Cell || site.kind.is_keyed() {
            return;
        }
        // SAFETY: these are the documented offsets in a live cell, and in its record.
        let (word, map, slot) = unsafe {
            let cell = site.cell.cast::<u8>();
            let record = cell.offset(DataCell::RECORD as isize).cast::<*const u8>().read();
            (
                cell.offset(DataCell::INLINE as isize).cast::<u64>().read(),
                record.offset(DataCell::RECORD_MAP as isize).cast::<u64>().read(),
                record.offset(DataCell::RECORD_SLOT as isize).cast::<u32>().read(),
            )
        };
        if self.rig.dialect.map_width == Width::Bits32 {
            assert_eq!(word, map | u64::from(slot) << 32);
        }
        if map == self.rig.heap().map(object).0 {
            let in_object = self.rig.dialect.in_object > 0;
            let slot = if in_object { Slot::InObject(slot.into()) } else { Slot::OutOfLine(slot) };
            assert_eq!(action, Action::Field(slot), "a cell's inline case is stale");
        }
    }

    fn count_hit(&self, site: &Site, state: State, action: Action) {
        self.coverage.borrow_mut().hit(site.embedding == Embedding::Cell, state, action);
        self.count("all", "hits");
        self.count("hits-in-layout", self.rig.dialect.name);
        self.count("hits-with-strategy", self.setup.strategy.as_str());
        self.count("hits-in-mode", if M::IS_SHARED { "shared" } else { "exclusive" });
        let embedding = match site.embedding {
            Embedding::Inline { own_memory: None, .. } => "inline",
            Embedding::Inline { own_memory: Some(Distance::Near), .. } => "near",
            Embedding::Inline { own_memory: Some(Distance::Far), .. } => "far",
            Embedding::SlowPath { offers: false, .. } => "miss",
            Embedding::SlowPath { offers: true, .. } => "offer",
            Embedding::Stub => "stub",
            Embedding::Cell => "cell",
        };
        self.count("hits-embedded", embedding);
        let kind = match site.kind {
            Kind::Load => "load",
            Kind::Store => "store",
            Kind::Address => "address",
            Kind::KeyedLoad => "keyed-load",
            Kind::KeyedStore => "keyed-store",
            _ => "keyed-address",
        };
        self.count("hits-of-kind", kind);
    }

    /// Checks all of an object's raw memory against the oracle.
    pub fn compare(&self, object: ObjectId) {
        let heap = self.rig.heap();
        let Contents { prototype, properties, .. } = heap.contents(object);
        let elements = (0..).zip(heap.elements(object)).filter(|&(_, it)| it != UNDEFINED);
        let (properties, elements) = (properties.into_iter().collect(), elements.collect());
        let actual = oracle::Object { prototype, properties, elements };
        assert_eq!(actual, self.oracle.borrow().0[object], "object {object} differs");
    }
}
