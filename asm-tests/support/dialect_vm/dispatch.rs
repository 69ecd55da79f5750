//! What each kind of site asks of the heap, whatever chooses its case.
//!
//! Immediates and globals have no object, so each has a *stand-in*: an object with nothing but a
//! prototype. Sites that take words take *tokens*, which a collector moves.

use icpatch::{Action, Case, Kind, Map, Target, Validity};

use super::{
    Contents, FUNCTIONS, FunctionId, Heap, NAMES, NameId, ObjectId, Property, Stale, Wanted,
};

pub const TOKENS: usize = 8;
/// What is called in place of a method that does not exist, or a property that is no function.
pub const MISSING: FunctionId = FUNCTIONS;

pub type TokenId = usize;

pub fn word_count(kind: Kind) -> usize {
    match kind {
        Kind::WordLoad | Kind::WordCall => 1,
        Kind::PairLoad | Kind::PairCall => 2,
        _ => 0,
    }
}

pub fn is_global(kind: Kind) -> bool {
    matches!(kind, Kind::Global | Kind::GlobalAddress | Kind::GlobalCall)
}

impl Property {
    pub fn callee(self) -> FunctionId {
        match self {
            Self::Method(function) | Self::Accessor(function) => function,
            Self::Data(_) | Self::ReadOnly(_) => MISSING,
        }
    }
}

impl Heap {
    /// Makes the stand-in of the globals, and then one for each set of immediates.
    pub fn create_stand_ins(&mut self) {
        for _ in 0..=self.dialect.immediates.len() {
            let object = self.create(Contents::default());
            self.stand_ins.push(object);
        }
    }

    /// Notes that an object is about to change, if it is a stand-in.
    pub(super) fn disturb_stand_in(&mut self, object: ObjectId) {
        self.stale.extend(self.stand_ins.iter().position(|&it| it == object).map(|at| match at {
            0 => Stale::Prototype(Validity(object as u64)),
            _ => Stale::Map(self.dialect.immediate_map(at - 1)),
        }));
    }

    /// The object where a site's search starts, and the map that its case is for.
    pub fn start(&self, kind: Kind, receiver: u64) -> Option<(ObjectId, Map)> {
        match self.dialect.set_of(receiver) {
            _ if is_global(kind) => Some((self.stand_ins[0], Map(self.dialect.no_map))),
            Some(set) => Some((self.stand_ins[set + 1], self.dialect.immediate_map(set))),
            None => self.object_of(receiver).map(|object| (object, self.map(object))),
        }
    }

    /// The first token starts out as the map that no object has.
    pub fn token(&self, token: TokenId) -> u64 {
        self.tokens.word(token)
    }

    /// Changes the function of every case that has this token as either word.
    pub fn redefine_token(&mut self, token: TokenId) {
        self.meanings[token] += 1;
        self.stale.push(Stale::Map(Map(self.token(token))));
    }

    /// The function that a call site calls, or that a site which takes words loads.
    pub fn function(&self, kind: Kind, words: [u64; 2], name: NameId) -> FunctionId {
        if word_count(kind) == 0 {
            let found = self.start(kind, words[0]).and_then(|it| self.search(it.0, name, |_| ()));
            return found.map_or(MISSING, |(_, _, property)| property.callee());
        }
        let meaning = |at: usize| self.meanings[self.tokens.id(words[at]).expect("a live token")];
        (name + meaning(0) + if word_count(kind) == 2 { 3 * meaning(1) } else { 0 }) % FUNCTIONS
    }

    pub fn target(&self, function: FunctionId) -> Target {
        let is_bare = function == MISSING || function < self.bare_functions;
        let callee = if is_bare { 0 } else { self.functions.word(function) };
        Target::new(self.code[function]).with_callee(callee)
    }

    /// The tag of the case for an access. It follows from all that chooses the case, and a third of
    /// maps have none, since only their fields are packed.
    pub fn tag(&self, kind: Kind, words: [u64; 2], wanted: Wanted) -> u8 {
        let name = if let Wanted::Name(name) = wanted { name } else { NAMES };
        if !self.gives_tags {
            return 0;
        } else if word_count(kind) > 0 {
            return !(self.function(kind, words, name) as u8);
        }
        let map = self.start(kind, words[0]).map_or(0, |(object, _)| self.map_id(object));
        if map.is_multiple_of(3) { 0 } else { (map * 29 + name) as u8 }
    }

    /// The case for any site, and the map or word that it is for.
    pub fn look_up(&mut self, kind: Kind, words: [u64; 2], wanted: Wanted) -> Option<(Map, Case)> {
        let tag = self.tag(kind, words, wanted);
        if let (1.., Wanted::Name(name)) = (word_count(kind), wanted) {
            let function = self.function(kind, words, name);
            let action = match kind.is_call() {
                true => Action::Call(self.target(function)),
                false => Action::Constant(self.functions.word(function)),
            };
            return Some((Map(words[0]), Case::new(action).with_tag(tag)));
        }
        let (object, map) = self.start(kind, words[0])?;
        let case = self.case(kind, object, wanted).with_tag(tag);
        Some((map, if is_global(kind) { case.valid_while(Validity(object as u64)) } else { case }))
    }
}
