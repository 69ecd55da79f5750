//! Who rests on each map and validity cell, so that invalidating one visits nobody else.

use std::iter::successors;

use rustc_hash::FxHashMap;

use super::slab::Slab;
use crate::model::{Map, Record, Validity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Dependency {
    Map(Map),
    Validity(Validity),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Site(u32),
    /// The address of an entry of a megamorphic table.
    Table(usize),
}

/// Ends a list. No link has this number.
const END: u32 = u32::MAX;

/// The dependencies of one case. It is not `Clone`, so it is removed at most once.
#[derive(Debug)]
pub(super) struct Chain(u32);

/// A link is on two lists: its dependency's, both ways, and its case's. Every warm site has one, so
/// the two enums are taken apart to pack it.
#[derive(Debug)]
struct Link {
    word: u64,
    owner: usize,
    previous: u32,
    next: u32,
    sibling: u32,
    is_map: bool,
    is_site: bool,
}

impl Link {
    fn dependency(&self) -> Dependency {
        if self.is_map {
            Dependency::Map(Map(self.word))
        } else {
            Dependency::Validity(Validity(self.word))
        }
    }

    fn owner(&self) -> Owner {
        if self.is_site { Owner::Site(self.owner as u32) } else { Owner::Table(self.owner) }
    }
}

#[derive(Debug)]
pub(super) struct Dependents {
    heads: FxHashMap<Dependency, u32>,
    links: Slab<Link>,
}

impl Chain {
    pub(super) const EMPTY: Self = Self(END);
}

impl Dependents {
    pub(super) fn new() -> Self {
        Self { heads: FxHashMap::default(), links: Slab::new() }
    }

    /// A case rests on its map, on the map that it changes to, and on its validity cells.
    #[inline(always)]
    pub(super) fn add(&mut self, owner: Owner, record: &Record, cells: &[Validity]) -> Chain {
        let mut first: u32 = self.link(Dependency::Map(record.map), owner, END);
        if record.op.adds() {
            first = self.link(Dependency::Map(Map(record.word)), owner, first);
        }
        for &cell in cells.iter().rev() {
            first = self.link(Dependency::Validity(cell), owner, first);
        }
        Chain(first)
    }

    #[inline(always)]
    fn link(&mut self, dependency: Dependency, owner: Owner, sibling: u32) -> u32 {
        let (word, is_map): (u64, bool) = match dependency {
            Dependency::Map(map) => (map.0, true),
            Dependency::Validity(cell) => (cell.0, false),
        };
        let (owner, is_site): (usize, bool) = match owner {
            Owner::Site(site) => (site as usize, true),
            Owner::Table(address) => (address, false),
        };
        let head: &mut u32 = self.heads.entry(dependency).or_insert(END);
        let next: u32 = *head;
        *head =
            self.links.add(|_| Link { word, owner, previous: END, next, sibling, is_map, is_site });
        if next != END {
            self.links[next].previous = *head;
        }
        *head
    }

    /// Leaves `chain` empty.
    pub(super) fn remove(&mut self, chain: &mut Chain) {
        while let Some(link @ &Link { previous, next, sibling, .. }) = self.links.get(chain.0) {
            let dependency: Dependency = link.dependency();
            match (previous, next) {
                (END, END) => _ = self.heads.remove(&dependency),
                (END, next) => _ = self.heads.insert(dependency, next),
                (previous, next) => self.links[previous].next = next,
            }
            if next != END {
                self.links[next].previous = previous;
            }
            self.links.release(std::mem::replace(&mut chain.0, sibling));
        }
    }

    /// Each owner once.
    pub(super) fn owners(&self, dependency: Dependency) -> Vec<Owner> {
        let first: Option<&Link> = self.heads.get(&dependency).map(|&link| &self.links[link]);
        let mut owners: Vec<Owner> =
            successors(first, |link| self.links.get(link.next)).map(Link::owner).collect();
        owners.sort_unstable();
        owners.dedup();
        owners
    }

    pub(super) fn of(&self, chain: &Chain) -> impl Iterator<Item = Dependency> {
        successors(self.links.get(chain.0), |link| self.links.get(link.sibling))
            .map(Link::dependency)
    }

    pub(super) fn cells_of(&self, chain: &Chain) -> Vec<Validity> {
        let cell = |dependency: Dependency| match dependency {
            Dependency::Validity(cell) => Some(cell),
            Dependency::Map(_) => None,
        };
        self.of(chain).filter_map(cell).collect()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.links.heap_bytes() + self.heads.capacity() * size_of::<(Dependency, u32)>()
    }
}
