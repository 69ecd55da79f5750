//! Finds the extents that hold no code, at a cost that depends only on the block that comes or goes.

use std::collections::BTreeSet;
use std::ops::Range;

/// Counts the blocks in each extent, the unit in which memory goes back to the system.
#[derive(Debug)]
pub(super) struct Occupancy {
    region: Range<usize>,
    extent_size: usize,
    /// How many blocks touch each extent, up to the last that has had memory.
    blocks: Vec<u32>,
    /// The numbers of the extents that have memory and no block.
    empty: BTreeSet<usize>,
}

impl Occupancy {
    pub(super) fn new(region: Range<usize>, extent_size: usize) -> Self {
        Self { region, extent_size, blocks: Vec::new(), empty: BTreeSet::new() }
    }

    /// Notes that `range` has been given memory. No block may come to use some of it.
    pub(super) fn note_committed(&mut self, range: &Range<usize>) {
        let numbers = self.numbers(range);
        self.blocks.resize(numbers.end.max(self.blocks.len()), 0);
        self.empty.extend(numbers.filter(|&number| self.blocks[number] == 0));
    }

    pub(super) fn add(&mut self, block: &Range<usize>) {
        for number in self.numbers(block) {
            if self.blocks[number] == 0 {
                self.empty.remove(&number);
            }
            self.blocks[number] += 1;
        }
    }

    pub(super) fn remove(&mut self, block: &Range<usize>) {
        for number in self.numbers(block) {
            self.blocks[number] -= 1;
            if self.blocks[number] == 0 {
                self.empty.insert(number);
            }
        }
    }

    pub(super) fn empty_bytes(&self) -> usize {
        self.empty.len() * self.extent_size
    }

    /// Forgets the empty extents, and gives their addresses, with neighbours joined.
    pub(super) fn take_empty(&mut self) -> Vec<Range<usize>> {
        let numbers = Vec::from_iter(std::mem::take(&mut self.empty));
        let runs = numbers.chunk_by(|first, second| first + 1 == *second);
        runs.map(|run| self.address(run[0])..self.address(run[0] + run.len())).collect()
    }

    /// The numbers of the extents that `range` touches.
    fn numbers(&self, range: &Range<usize>) -> Range<usize> {
        // The size is a power of two, and a shift keeps division out of every allocation.
        let number = |address: usize| (address - self.region.start) >> self.extent_size.ilog2();
        number(range.start)..number(range.end - 1) + 1
    }

    fn address(&self, number: usize) -> usize {
        (self.region.start + number * self.extent_size).min(self.region.end)
    }
}
