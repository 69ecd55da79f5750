//! Who rests on each map, validity cell and call target, so that invalidating one visits nobody else.

#![forbid(unsafe_code)]

use std::collections::BTreeSet;
use std::iter::successors;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::{ANY_SITE, Guard, LinkIndex, Map, Number, Record, Reference, Slab, Validity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Dependency {
    /// Or a word that stands for one.
    Map(Map),
    Validity(Validity),
    Target(usize),
    /// The site, by its number, that an entry of a private table serves.
    Site(u32),
    /// In place of a map, for a case that has no guard. It is never invalidated.
    Unguarded,
}

impl Dependency {
    #[inline(always)]
    fn of_guard(record: &Record) -> Self {
        if record.guard == Guard::None { Self::Unguarded } else { Self::Map(record.map) }
    }
}

/// A link is on two lists: its dependency's, both ways, and its case's *chain*.
struct Link<Owner> {
    dependency: Dependency,
    owner: Owner,
    previous: Option<LinkIndex>,
    next: Option<LinkIndex>,
    sibling: Option<LinkIndex>,
}

pub(crate) struct Dependents<Owner> {
    heads: FxHashMap<Dependency, LinkIndex>,
    links: Slab<LinkIndex, Link<Owner>>,
    /// The targets among `heads`, in order.
    targets: BTreeSet<usize>,
}

impl<Owner: Number + PartialEq> Dependents<Owner> {
    pub(crate) fn new() -> Self {
        Self { heads: FxHashMap::default(), links: Slab::new(), targets: BTreeSet::new() }
    }

    /// A case rests on its map or words, the map that it changes to, its target and its validity
    /// cells. Gives the start of its chain.
    #[inline(always)]
    pub(crate) fn add(&mut self, owner: Owner, record: &Record, cells: &[Validity]) -> LinkIndex {
        let mut chain = self.link(Dependency::of_guard(record), owner, None);
        if let Some(Reference::Map(map)) = record.op.reference(record.word) {
            chain = self.link(Dependency::Map(map), owner, Some(chain));
        }
        if record.guard == Guard::Pair {
            chain = self.link(Dependency::Map(Map(record.second)), owner, Some(chain));
        }
        if let Some(target) = record.called() {
            self.targets.insert(target);
            chain = self.link(Dependency::Target(target), owner, Some(chain));
        }
        if record.site != ANY_SITE {
            chain = self.link(Dependency::Site(record.site), owner, Some(chain));
        }
        for &cell in cells.iter().rev() {
            chain = self.link(Dependency::Validity(cell), owner, Some(chain));
        }
        chain
    }

    #[inline(always)]
    fn link(&mut self, on: Dependency, owner: Owner, sibling: Option<LinkIndex>) -> LinkIndex {
        let link = self.links.next();
        let next = self.heads.insert(on, link);
        if let Some(next) = next {
            self.links[next].previous = Some(link);
        }
        self.links.insert(Link { dependency: on, owner, previous: None, next, sibling })
    }

    pub(crate) fn remove(&mut self, chain: LinkIndex) {
        let mut rest = Some(chain);
        while let Some(link) = rest {
            let Link { dependency, previous, next, sibling, .. } = self.links.remove(link);
            match (previous, next) {
                (None, None) => {
                    self.heads.remove(&dependency);
                    if let Dependency::Target(target) = dependency {
                        self.targets.remove(&target);
                    }
                }
                (None, Some(next)) => _ = self.heads.insert(dependency, next),
                (Some(previous), next) => self.links[previous].next = next,
            }
            if let Some(next) = next {
                self.links[next].previous = previous;
            }
            rest = sibling;
        }
    }

    fn list(&self, dependency: Dependency) -> impl Iterator<Item = &Link<Owner>> {
        let links = successors(self.heads.get(&dependency).copied(), |&at| self.links[at].next);
        links.map(|at| &self.links[at])
    }

    fn chain(&self, chain: LinkIndex) -> impl Iterator<Item = &Link<Owner>> {
        successors(Some(chain), |&at| self.links[at].sibling).map(|at| &self.links[at])
    }

    /// Each once, in the order of their positions.
    pub(crate) fn owners(&self, dependency: Dependency) -> Vec<Owner> {
        let mut owners: Vec<_> = self.list(dependency).map(|link| link.owner).collect();
        owners.sort_unstable_by_key(|owner| owner.position());
        owners.dedup();
        owners
    }

    pub(crate) fn targets_in(&self, code: Range<usize>) -> impl Iterator<Item = usize> {
        self.targets.range(code).copied()
    }

    pub(crate) fn rests_on(&self, chain: LinkIndex, dependency: Dependency) -> bool {
        self.chain(chain).any(|link| link.dependency == dependency)
    }

    pub(crate) fn cells(&self, chain: LinkIndex) -> Vec<Validity> {
        let cell = |link: &Link<Owner>| match link.dependency {
            Dependency::Validity(cell) => Some(cell),
            _ => None,
        };
        self.chain(chain).filter_map(cell).collect()
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.links.heap_bytes(|_| 0) + self.heads.capacity() * size_of::<(Dependency, LinkIndex)>()
    }

    /// Checks that the links are those of `cases`, and that an invalidation finds each.
    pub(crate) fn verify<'a>(&self, cases: impl Iterator<Item = (Owner, &'a Record, LinkIndex)>) {
        let mut chained = 0;
        for (owner, record, chain) in cases {
            assert!(self.rests_on(chain, Dependency::of_guard(record)), "{record:x?} is unlinked");
            assert!(self.chain(chain).all(|link| link.owner == owner), "{record:x?} is misfiled");
            chained += self.chain(chain).count();
        }
        let found = |&on: &Dependency| self.list(on).filter(|link| link.dependency == on).count();
        let listed = self.heads.keys().map(found).sum();
        assert_eq!([chained, listed], [self.links.len(); 2], "links are lost or left over");
    }
}
