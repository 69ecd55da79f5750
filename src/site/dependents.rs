//! Each distinct word that a cache holds, and which cases rest on it.
//!
//! An invalidation visits only the cases of its word. A collector is shown each word once, so its cost
//! follows the words, however many sites and cases share them.

#![forbid(unsafe_code)]

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};
use std::iter::successors;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::case::{Name, Reference, Validity};
use crate::slab::{CaseIndex, Census, LinkIndex, Number, Scope, Slab, WordIndex};

/// What a case rests on. When that goes, the case goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum On {
    Reference(Reference),
    Validity(Validity),
    /// A case in a private table stays only while the site with this `table_key` uses it.
    Site(u32),
}

/// One word is quicker to hash than three, and few words are of more than one sort.
impl Hash for On {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(match *self {
            Self::Reference(reference) => reference.word(),
            Self::Validity(Validity(word)) => !word,
            Self::Site(key) => key.into(),
        });
    }
}

struct Word {
    on: On,
    first: Option<LinkIndex>,
    /// How many sites have it as their name.
    sites: u32,
}

/// Says that one case rests on one word.
struct Link {
    word: WordIndex,
    case: CaseIndex,
    /// Among the links of that word.
    previous: Option<LinkIndex>,
    next: Option<LinkIndex>,
    next_of_case: Option<LinkIndex>,
}

#[derive(Default)]
pub(crate) struct Dependents {
    numbers: FxHashMap<On, WordIndex>,
    words: Slab<WordIndex, Word>,
    links: Slab<LinkIndex, Link>,
    /// The words that are references. Each is young until the collector has called it old.
    references: Census,
    /// In order, so that those in a function can be found as it is freed.
    targets: BTreeSet<usize>,
}

impl Dependents {
    /// Puts a link in front of the case's `others`, and gives it.
    #[inline]
    pub(super) fn link(&mut self, case: CaseIndex, on: On, others: Option<LinkIndex>) -> LinkIndex {
        let word = self.find_or_add(on);
        let next = self.words[word].first;
        let link =
            self.links.insert(Link { word, case, previous: None, next, next_of_case: others });
        self.words[word].first = Some(link);
        if let Some(next) = next {
            self.links[next].previous = Some(link);
        }
        link
    }

    /// Removes all the links of a case.
    #[inline]
    pub(super) fn unlink(&mut self, mut links: Option<LinkIndex>) {
        while let Some(link) = links {
            let Link { word, previous, next, next_of_case, .. } = self.links.remove(link);
            match previous {
                Some(previous) => self.links[previous].next = next,
                None => self.words[word].first = next,
            }
            match next {
                Some(next) => self.links[next].previous = previous,
                None => self.remove_if_unused(word),
            }
            links = next_of_case;
        }
    }

    /// Says whether the name is young.
    pub(super) fn add_site(&mut self, name: Name) -> bool {
        let word = self.find_or_add(On::Reference(Reference::Name(name)));
        self.words[word].sites += 1;
        self.references.is_young(word)
    }

    pub(super) fn remove_site(&mut self, name: Name) {
        let word = self.numbers[&On::Reference(Reference::Name(name))];
        self.words[word].sites -= 1;
        self.remove_if_unused(word);
    }

    #[cfg_attr(optimised, inline(always))]
    fn find_or_add(&mut self, on: On) -> WordIndex {
        let word = match self.numbers.entry(on) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(new) => {
                *new.insert(self.words.insert(Word { on, first: None, sites: 0 }))
            }
        };
        if let On::Reference(reference) = on {
            self.references.add(word);
            if let Reference::Target(address) = reference {
                self.targets.insert(address);
            }
        }
        word
    }

    #[inline]
    fn remove_if_unused(&mut self, word: WordIndex) {
        let Word { on, first: None, sites: 0 } = self.words[word] else { return };
        self.words.remove(word);
        self.references.remove(word);
        self.numbers.remove(&on);
        if let On::Reference(Reference::Target(address)) = on {
            self.targets.remove(&address);
        }
        if self.numbers.capacity() > 256.max(8 * self.numbers.len()) {
            self.numbers.shrink_to(2 * self.numbers.len());
        }
    }

    /// The word's number, if anything rests on it.
    #[inline(always)]
    pub(crate) fn find(&self, on: On) -> Option<WordIndex> {
        self.numbers.get(&on).copied()
    }

    /// The newest case that rests on a word. Since that was found, cases have only been removed.
    #[inline]
    pub(crate) fn newest(&self, word: WordIndex) -> Option<CaseIndex> {
        Some(self.links[self.words.get(word)?.first?].case)
    }

    /// Newest first. A case that rests on it twice comes twice.
    #[inline]
    pub(crate) fn cases(&self, on: On) -> impl Iterator<Item = CaseIndex> {
        let first = self.numbers.get(&on).and_then(|&word| self.words[word].first);
        successors(first, |&link| self.links[link].next).map(|link| self.links[link].case)
    }

    /// All that a case with these `links` rests on, the last to be linked first.
    pub(super) fn words(&self, links: Option<LinkIndex>) -> impl Iterator<Item = On> {
        let links = successors(links, |&link| self.links[link].next_of_case);
        links.map(|link| self.words[self.links[link].word].on)
    }

    pub(crate) fn targets_in(&self, code: Range<usize>) -> impl Iterator<Item = usize> {
        self.targets.range(code).copied()
    }

    pub(crate) fn references(&self, scope: Scope) -> impl Iterator<Item = Reference> {
        self.references.positions(scope).filter_map(|at| match self.words[WordIndex::at(at)].on {
            On::Reference(reference) => Some(reference),
            On::Validity(_) | On::Site(_) => None,
        })
    }

    pub(crate) fn is_young(&self, reference: Reference) -> bool {
        self.numbers.get(&On::Reference(reference)).is_some_and(|&it| self.references.is_young(it))
    }

    /// Does nothing if the cache no longer holds it.
    pub(crate) fn set_young(&mut self, reference: Reference, is_young: bool) {
        match self.numbers.get(&On::Reference(reference)) {
            Some(&word) if is_young => self.references.add(word),
            Some(&word) => self.references.make_old(word),
            None => {}
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        // A B-tree's nodes are about half full.
        self.numbers.capacity() * size_of::<(On, WordIndex)>()
            + self.words.heap_bytes(|_| 0)
            + self.links.heap_bytes(|_| 0)
            + self.references.heap_bytes()
            + 2 * self.targets.len() * size_of::<usize>()
    }

    /// Checks that these are all the words: for each, how many cases rest on it and how many sites it names.
    pub(super) fn verify(&self, expected: &FxHashMap<On, (usize, u32)>) {
        let counts = |(&on, &word)| (on, (self.cases(on).count(), self.words[word].sites));
        let found: FxHashMap<On, (usize, u32)> = self.numbers.iter().map(counts).collect();
        assert!(found == *expected, "a word is stale");
        let references = expected.keys().filter(|it| matches!(it, On::Reference(_)));
        assert_eq!(self.references(Scope::All).count(), references.count());
    }
}
