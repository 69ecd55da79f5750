//! One random access, and all that is checked about it.

use std::cell::Cell;

use icpatch::{Action, CachedCase, EventKind, Key, Kind, Map, Reason, Room, State};
use test_support::dialect_vm::*;
use test_support::{Distance, TestMode};

use crate::cells::entry_name;
use crate::coverage::{case_name, kind_name};
use crate::oracle::{self, Stored};
use crate::program::{OBJECTS, Program};

const DEEPEST_REENTRY: usize = 3;

impl<M: TestMode> Program<'_, M> {
    pub fn access(&self, number: usize) {
        self.running.borrow_mut().push(number);
        self.run_site(number);
        self.running.borrow_mut().pop();
    }

    /// A site mostly sees a few receivers of its own, so that every state lasts a while.
    fn run_site(&self, number: usize) {
        let site = self.sites[number].borrow();
        let site: &Site = site.as_ref().expect("every site is made first");
        let spread = if self.one_in(60) { OBJECTS } else { [1, 2, 4, OBJECTS][number % 4] };
        if site.kind == Kind::InvalidationPoint {
            return self.pass_point(site, number);
        } else if word_count(site.kind) > 0 {
            return self.choose_by_words(site, number, spread);
        }
        let receiver = self.receiver(site, number, spread);
        let object = self.rig.heap().start(site.kind, receiver).map(|(object, _)| object);
        if site.kind.is_call() {
            let function = object.map_or(MISSING, |it| self.oracle.borrow().callee(it, site.name));
            return self.check_choice(site, [receiver, self.value()], function);
        }
        let wanted = match self.below(4) {
            _ if !site.kind.is_keyed() => Wanted::Name(site.name),
            // The last name is the one that objects most often lack.
            _ if site.style.rooms.contains(&Room::Transition) => Wanted::Name(NAMES - 1),
            choice if self.rig.dialect.elements.is_some() && choice < number % 5 => {
                let odd = [-1, 8, 1 << 30, i32::MAX.into(), i32::MIN.into()];
                let end = (0..MOST_ELEMENTS)
                    .find(|&at| object.is_some_and(|it| self.rig.heap().can_append(it, at)));
                Wanted::Index(match end {
                    _ if self.one_in(12) => self.pick(&odd),
                    Some(end) if self.one_in(3) => end,
                    _ => self.below(6) as i64,
                })
            }
            _ if spread == OBJECTS => Wanted::Name(self.below(NAMES)),
            _ => Wanted::Name(site.name),
        };
        let Some(object) = object else {
            let [_, performs] = self.rig.host().slow_calls();
            let result = self.rig.access(site, receiver, wanted, 1);
            self.check_answer(site, None, 0, performs);
            return assert_eq!(result, if site.kind.is_store() { 0 } else { UNDEFINED });
        };
        let is_at_end = |index| site.kind.is_store() && self.rig.heap().can_append(object, index);
        let adds = |name| !self.oracle.borrow().0[object].properties.contains_key(&name);
        match wanted {
            // Undoing the store lets the same transition come round again.
            Wanted::Name(name) if site.kind.is_store() && adds(name) && !self.one_in(8) => {
                self.check_access(site, receiver, wanted);
                if object < OBJECTS {
                    self.delete(object, name);
                }
            }
            // And new elements leave room for the next append.
            Wanted::Index(index) if is_at_end(index) && object < OBJECTS && self.one_in(2) => {
                self.check_access(site, receiver, wanted);
                self.fill_elements(object);
            }
            _ => self.check_access(site, receiver, wanted),
        }
    }

    /// One of the site's own objects or, at some sites and now and then at all, another value.
    fn receiver(&self, site: &Site, number: usize, spread: usize) -> u64 {
        let choice = number * 5 + self.below(spread);
        let likes_immediates = !self.edge_values.is_empty() && number % 3 == 1;
        let others = match self.below(50) {
            _ if !site.embedding.tests_tag() => &Vec::new(),
            0 => &self.rig.heap().non_objects(),
            _ if likes_immediates && (spread == 1 || !choice.is_multiple_of(3)) => {
                &self.edge_values[choice % self.edge_values.len()]
            }
            _ => &Vec::new(),
        };
        if others.is_empty() {
            self.rig.heap().receiver(choice % OBJECTS)
        } else {
            self.pick(others)
        }
    }

    /// Runs `body`, in which the host may run `check` and then further steps. Says whether it did.
    pub fn with_user_code(&self, check: &dyn Fn(), body: impl FnOnce()) -> bool {
        let reentered = Cell::new(false);
        let user_code = || {
            if self.depth.get() < DEEPEST_REENTRY && self.one_in(5) {
                reentered.set(true);
                check();
                self.count("operation", "re-entrant");
                self.depth.set(self.depth.get() + 1);
                (0..=self.below(3)).for_each(|_| _ = self.step(2 * self.setup.unrest));
                self.depth.set(self.depth.get() - 1);
            }
        };
        meddling(&user_code, body);
        reentered.get()
    }

    /// Whether the log shows no miss after its first `logged` events. A case that is cached, and
    /// whose checks pass, has to hit.
    pub fn is_hit(&self, logged: usize, passes_checks: bool) -> bool {
        let event = self.rig.events().get(logged).cloned();
        let kind = event.as_ref().map(|event| &event.kind);
        let is_declined = matches!(kind, Some(EventKind::Miss { reason: Reason::CheckFailed, .. }));
        assert!(!(is_declined && passes_checks), "a cached case did not hit: {event:x?}");
        event.is_none() && self.setup.listens
    }

    fn check_access(&self, site: &Site, receiver: u64, wanted: Wanted) {
        let (rig, kind, value) = (&self.rig, site.kind, self.value());
        self.count("operation", if kind.is_store() { "store" } else { "load" });
        let (object, map) = rig.heap().start(kind, receiver).expect("it has a map");
        let action = rig.heap().case(kind, object, wanted).action();
        let appends = matches!((action, wanted), (Action::Append, Wanted::Index(index))
            if rig.heap().can_append(object, index));
        let passes_checks =
            appends && self.setup.may_add || self.passes_checks(object, wanted, action);
        let (state, key) = (rig.state(site), rig.heap().key(wanted));
        let tag = rig.heap().tag(kind, [receiver, 0], wanted);
        self.check_first_case(site, (map, key), action, tag);
        let (logged, barriers, [_, performs]) =
            (rig.events().len(), rig.host().barriers(), rig.host().slow_calls());
        let expected = self.oracle.borrow().load(object, wanted);
        let store = || self.oracle.borrow_mut().store(object, object < OBJECTS, wanted, value);
        let stored = kind.is_store().then(store);
        let context = || format!("{site:?} {state:?} {action:x?} {receiver:x} {wanted:?}");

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
        let reentered = self.with_user_code(&check_store, || {
            let result = rig.access(site, receiver, wanted, value);
            if !kind.is_store() {
                assert_eq!(result, rig.heap().word(expected), "{}", context());
            }
        });
        self.check_answer(site, Some(action), tag, performs);
        if reentered {
            return;
        }
        check_store();
        if self.is_hit(logged, passes_checks) {
            let grows = appends || matches!(action, Action::Transition { .. });
            assert!(!grows || self.setup.may_add, "a shared object grew in a hit: {}", context());
            if grows && M::IS_SHARED {
                self.count("shared", if appends { "append" } else { "transition" });
            }
            // A store to an element that exists is the same whichever case does it.
            let action =
                if action == Action::Append && !appends { Action::Element } else { action };
            self.count_hit(site, state, action, (map, key));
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

    /// The site's own case for this map, and key or second word.
    pub fn cached_case(&self, site: &Site, (map, key): (Map, u64)) -> Option<CachedCase> {
        let is_wanted = |wanted: Key| match wanted {
            Key::Name(name) => !site.kind.is_keyed() || name.0 == key,
            _ => self.rig.dialect.index_of(key).is_some(),
        };
        self.rig.cases(site).into_iter().find(|it| {
            it.map == map && is_wanted(it.key) && it.second_word.is_none_or(|it| it == key)
        })
    }

    /// Says whether the case for this map, and key or second word, is inline.
    pub fn count_hit(
        &self,
        site: &Site,
        state: State,
        action: Action,
        (map, key): (Map, u64),
    ) -> bool {
        let is_inline = self.cached_case(site, (map, key)).is_some_and(|it| it.inline);
        let (is_cell, kind) = (site.embedding.is_cell(), kind_name(site.kind));
        let is_immediate = word_count(site.kind) == 0
            && (0..self.rig.dialect.immediates.len())
                .any(|it| self.rig.dialect.immediate_map(it) == map);
        let by_embedding = |code, cell| if is_cell { cell } else { code };
        let is_routed = !is_inline && self.is_routed(site);
        let mut coverage = self.coverage.borrow_mut();
        if is_routed {
            let mode = if M::IS_SHARED { "shared" } else { "exclusive" };
            let has_slow_path = matches!(site.embedding, Embedding::SlowPath { .. });
            let exit = if has_slow_path { "slow-path" } else { "handler" };
            let role = match site.kind {
                _ if site.style.is_tail => "tail",
                kind if kind.is_call() => "call",
                kind if kind.is_store() => "store",
                _ => "load",
            };
            coverage.count_in("routed", mode, state.as_str());
            coverage.count_in("routed", mode, exit);
            coverage.count_in("routed", exit, role);
            coverage.count_in("routed", state.as_str(), case_name(action));
            coverage
                .count("routed", if is_immediate { "immediate" } else { self.rig.dialect.name });
        }
        if is_immediate {
            let group = by_embedding("immediate-code", "immediate-cell");
            coverage.count_in(group, state.as_str(), case_name(action));
        }
        if is_inline && !site.style.rooms.is_empty() && !is_cell && KINDS.contains(&site.kind) {
            let group = if site.kind.is_keyed() { "room-keyed" } else { "room-named" };
            coverage.count(group, case_name(action));
            coverage.count_everywhere("room", self.rig.dialect.name, M::IS_SHARED);
        }
        let place = match is_inline {
            true => by_embedding("inline", "first"),
            false => by_embedding("beyond", "further"),
        };
        coverage.count_in(kind, place, state.as_str());
        drop(coverage);
        self.count_everywhere(kind);
        let notable = [
            (is_immediate, if is_inline { "inline-immediate" } else { "immediate" }),
            (site.style.is_tail, "tail"),
            (site.style.has_callee, "callee"),
        ];
        notable.into_iter().filter(|it| it.0).for_each(|it| self.count_everywhere(it.1));
        let group = by_embedding("hit-code", "hit-cell");
        self.coverage.borrow_mut().count_in(group, state.as_str(), case_name(action));
        self.count("all", "hits");
        self.count("hits-with-strategy", self.setup.strategy.as_str());
        let embedding = match site.embedding {
            Embedding::Inline { own_memory: None, .. } => "inline",
            Embedding::Inline { own_memory: Some(Distance::Near), .. } => "near",
            Embedding::Inline { own_memory: Some(Distance::Far), .. } => "far",
            Embedding::SlowPath { offers: false, .. } => "miss",
            Embedding::SlowPath { offers: true, .. } => "offer",
            Embedding::Stub => "stub",
            Embedding::InlineCell(entry) => entry_name(entry),
        };
        self.coverage.borrow_mut().count_in("embedded", kind, embedding);
        is_inline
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
