//! Ready operands for sites that choose a function: calls, globals, and sites that take words.

use icpatch::{EventKind, Kind, Options, State};

use super::{Dialect, FunctionId, ObjectId, Property, Rig, STATES, Site, Sort, Value, Wanted, X};
use super::{is_global, word_count};
use crate::{TestMode, eager};

/// How many receivers, or words, there are to choose from. Each has a case of its own.
pub const CHOICES: usize = 6;

/// The states in which a site of `kind` hits, and how many choices bring each about.
pub fn states_of(kind: Kind) -> &'static [(State, usize)] {
    if is_global(kind) { &STATES[..1] } else { &STATES }
}

impl<M: TestMode> Rig<M> {
    /// A rig with the [`eager`] policy, where `x` is a method of everything.
    pub fn with_methods(dialect: Dialect) -> Self {
        Self::listening(dialect, Options::new().policy(eager()).code_limit(16 << 20)).give_methods()
    }

    /// For a rig that has no objects yet.
    pub fn give_methods(self) -> Self {
        self.subjects(Sort::Method, CHOICES);
        self.heap().create_stand_ins();
        let stand_ins = self.heap().stand_ins.clone();
        for (number, stand_in) in stand_ins.into_iter().enumerate() {
            let class = self.object(&[(X, Property::Method(number % 3))]);
            self.edit(stand_in, |contents| contents.prototype = Some(class));
        }
        self
    }

    /// The object that a choice is, at a site that takes a receiver. Its prototype comes before it.
    pub fn chosen_object(&self, choice: usize) -> ObjectId {
        2 * choice + 1
    }

    /// Pairs differ only in their second word.
    pub fn words(&self, kind: Kind, choice: usize) -> [u64; 2] {
        let heap = self.heap();
        match word_count(kind) {
            0 => [heap.receiver(self.chosen_object(choice)), 0],
            1 => [heap.token(choice), 0],
            _ => [heap.token(CHOICES), heap.token((choice + CHOICES) % (CHOICES + 1))],
        }
    }

    pub fn chosen_function(&self, site: &Site, choice: usize) -> FunctionId {
        let words = self.words(site.kind, choice);
        self.heap().function(site.kind, words, site.name)
    }

    /// Runs a site, and checks that it calls or loads the right function.
    #[track_caller]
    pub fn choose(&self, site: &Site, choice: usize) {
        let (words, function) = (self.words(site.kind, choice), self.chosen_function(site, choice));
        if site.kind.is_call() {
            self.call(site, words, function);
            return;
        }
        let loaded = match word_count(site.kind) {
            0 => self.access(site, words[0], Wanted::Name(site.name), 0),
            _ => self.run(site, [words[0], words[1], 0]),
        };
        assert_eq!(loaded, self.heap().word(Value::Function(function)), "{site:?}");
    }

    /// Runs a site on the first `count` choices, and gives the number of misses. It counts those that
    /// only build a stub again, too.
    #[track_caller]
    pub fn choose_each(&self, site: &Site, count: usize) -> usize {
        let start = self.events().len();
        let misses = self.misses(|| (0..count).for_each(|choice| self.choose(site, choice)));
        let events = self.events();
        misses
            + events[start..]
                .iter()
                .filter(|it| matches!(it.kind, EventKind::Rewrite { .. }))
                .count()
    }
}
