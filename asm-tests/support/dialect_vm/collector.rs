//! A collector that frees and moves things, and hands their words straight to others.

use fastrand::Rng;
use icpatch::{Map, Name, Reference, Verdict};
use rustc_hash::FxHashMap;

use super::heap::OBJECT_BYTES;
use super::storage::POISON;
use super::{Contents, FUNCTIONS, Heap, NAMES, NameId, ObjectId, Stale, TOKENS, TokenId};

/// What one collection does. Each share is a percentage.
#[derive(Clone, Debug, Default)]
pub struct Collection {
    /// These die, and come back empty. None is a prototype of a living object.
    pub dead_objects: Vec<ObjectId>,
    /// These die, and are interned again. No living object and no site has one.
    pub dead_names: Vec<NameId>,
    /// These die, and their words come back with other meanings.
    pub dead_tokens: Vec<TokenId>,
    pub maps_moved: u8,
    pub names_moved: u8,
    pub objects_moved: u8,
    pub functions_moved: u8,
    pub tokens_moved: u8,
    pub code_moved: u8,
    /// The cache is visited as for a minor collection, in a heap where nothing grows old.
    pub is_minor: bool,
}

impl Collection {
    pub fn moving_everything() -> Self {
        let all = 100;
        Self {
            maps_moved: all,
            names_moved: all,
            objects_moved: all,
            functions_moved: all,
            tokens_moved: all,
            code_moved: all,
            ..Self::default()
        }
    }
}

impl Heap {
    fn unused_maps(&self) -> Vec<usize> {
        let used: Vec<usize> = (0..self.objects.len()).map(|at| self.map_id(at)).collect();
        self.maps.ids().into_iter().filter(|map| !used.contains(map)).collect()
    }

    fn free_map(&mut self, map: usize) {
        self.interned.retain(|_, other| *other != map);
        self.shapes.remove(&map);
        self.maps.remove(map);
    }

    /// Frees the maps that no object has, as a VM that counts references does.
    pub fn free_unused_maps(&mut self) {
        for map in self.unused_maps() {
            self.stale.push(Stale::Map(Map(self.maps.word(map))));
            self.free_map(map);
        }
    }

    /// Collects, and gives a verdict on every word that was alive beforehand.
    pub fn collect(&mut self, plan: &Collection, rng: &mut Rng) -> FxHashMap<Reference, Verdict> {
        let tag = self.dialect.tag_bits();
        let objects = 0..self.objects.len();
        let maps = self.maps.ids().into_iter().map(|id| Reference::Map(Map(self.maps.word(id))));
        let sets = 0..self.dialect.immediates.len();
        let alive = maps
            .chain(sets.map(|set| Reference::Map(self.dialect.immediate_map(set))))
            .chain((0..TOKENS).map(|id| Reference::Word(self.token(id))))
            .chain(self.code.iter().map(|&address| Reference::Target(address)))
            .chain((0..NAMES).map(|id| Reference::Name(self.name(id))))
            .chain(objects.clone().map(|id| Reference::Holder(self.receiver(id))))
            .chain(self.constants.iter().map(|word| Reference::Constant(word.get())))
            .chain(self.constants.iter().map(|word| Reference::Constant(word.as_ptr() as u64)));
        let mut verdicts: FxHashMap<_, _> = alive.map(|word| (word, Verdict::Keep)).collect();

        for &object in &plan.dead_objects {
            verdicts.insert(Reference::Holder(self.receiver(object)), Verdict::Clear);
            self.disturb_stand_in(object);
            self.initialise(object, Contents::default());
        }
        for map in self.unused_maps() {
            verdicts.insert(Reference::Map(Map(self.maps.word(map))), Verdict::Clear);
            self.free_map(map);
        }
        for &token in &plan.dead_tokens {
            verdicts.insert(Reference::Word(self.token(token)), Verdict::Clear);
            self.meanings[token] += 1;
        }
        for &name in &plan.dead_names {
            verdicts.insert(Reference::Name(self.name(name)), Verdict::Clear);
        }

        let mut moved = |reference: Reference, to: u64| {
            if let Some(verdict @ Verdict::Keep) = verdicts.get_mut(&reference) {
                *verdict = Verdict::Move(to);
            }
        };
        let map_ids: Vec<usize> = objects.clone().map(|object| self.map_id(object)).collect();
        for (old, new) in self.maps.shuffle(rng, plan.maps_moved) {
            moved(Reference::Map(Map(old)), new);
        }
        objects.for_each(|object| self.set_map(object, map_ids[object]));
        for (old, new) in self.names.shuffle(rng, plan.names_moved) {
            moved(Reference::Name(Name(old)), new);
        }
        for (old, new) in self.functions.shuffle(rng, plan.functions_moved) {
            moved(Reference::Constant(old), new);
        }
        (0..FUNCTIONS).for_each(|id| self.constants[id].set(self.functions.word(id)));
        for (old, new) in self.addresses.shuffle(rng, plan.objects_moved) {
            moved(Reference::Holder(old + tag), new + tag);
            for offset in (0..OBJECT_BYTES as u64).step_by(8) {
                self.poke(new + offset, self.peek(old + offset));
                self.poke(old + offset, POISON);
            }
        }
        for (old, new) in self.tokens.shuffle(rng, plan.tokens_moved) {
            moved(Reference::Word(old), new);
        }
        // All code is alike, so functions move by changing places.
        let before = self.code.clone();
        let movers: Vec<_> =
            (0..before.len()).filter(|_| rng.u8(..100) < plan.code_moved).collect();
        for (&function, &other) in movers.iter().zip(movers.iter().cycle().skip(1)) {
            self.code[function] = before[other];
            moved(Reference::Target(before[function]), before[other] as u64);
        }
        verdicts
    }
}
