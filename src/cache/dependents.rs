//! Who rests on each map and validity cell, so that invalidating one visits nobody else.

use std::iter::successors;

use rustc_hash::FxHashMap;

use super::slab::Slab;
use crate::model::{Action, Map, Validity};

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

/// The dependencies of one case. It is not `Clone`, so it is removed at most once.
#[derive(Debug)]
pub(super) struct Chain(Option<u32>);

/// A link is on two lists: its dependency's, both ways, and its case's.
#[derive(Debug)]
struct Link {
    dependency: Dependency,
    owner: Owner,
    previous: Option<u32>,
    next: Option<u32>,
    sibling: Option<u32>,
}

#[derive(Debug)]
pub(super) struct Dependents {
    heads: FxHashMap<Dependency, u32>,
    links: Slab<Link>,
}

impl Chain {
    pub(super) const EMPTY: Self = Self(None);
}

impl Dependents {
    pub(super) fn new() -> Self {
        Self { heads: FxHashMap::default(), links: Slab::new() }
    }

    /// A case rests on its map, on the map that it changes to, and on its validity cells.
    #[inline]
    pub(super) fn add(
        &mut self,
        owner: Owner,
        map: Map,
        action: Action,
        cells: &[Validity],
    ) -> Chain {
        let mut first: u32 = self.link(Dependency::Map(map), owner, None);
        if let Action::Transition { map, .. } = action {
            first = self.link(Dependency::Map(map), owner, Some(first));
        }
        for &cell in cells.iter().rev() {
            first = self.link(Dependency::Validity(cell), owner, Some(first));
        }
        Chain(Some(first))
    }

    #[inline]
    fn link(&mut self, dependency: Dependency, owner: Owner, sibling: Option<u32>) -> u32 {
        let link: u32 =
            self.links.add(|_| Link { dependency, owner, previous: None, next: None, sibling });
        if let Some(next) = self.heads.insert(dependency, link) {
            self.links[link].next = Some(next);
            self.links[next].previous = Some(link);
        }
        link
    }

    /// Leaves `chain` empty.
    pub(super) fn remove(&mut self, chain: &mut Chain) {
        while let Some(link) = chain.0 {
            let Link { dependency, previous, next, sibling, .. } = self.links[link];
            match (previous, next) {
                (Some(previous), _) => self.links[previous].next = next,
                (None, Some(next)) => _ = self.heads.insert(dependency, next),
                (None, None) => _ = self.heads.remove(&dependency),
            }
            if let Some(next) = next {
                self.links[next].previous = previous;
            }
            self.links.release(link);
            chain.0 = sibling;
        }
    }

    /// Each owner once.
    pub(super) fn owners(&self, dependency: Dependency) -> Vec<Owner> {
        let links = successors(self.heads.get(&dependency).copied(), |&link| self.links[link].next);
        let mut owners: Vec<Owner> = links.map(|link| self.links[link].owner).collect();
        owners.sort_unstable();
        owners.dedup();
        owners
    }

    pub(super) fn of(&self, chain: &Chain) -> impl Iterator<Item = Dependency> {
        successors(chain.0, |&link| self.links[link].sibling)
            .map(|link| self.links[link].dependency)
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
