//! Cuts a range of addresses into numbered parts.
//!
//! The parts are of one size, but for the first, which is cut again into pages. So a cache with
//! little code takes a page at a time, and one with much code still has few parts.
//!
//! ```text
//!     |0|1|2|3|   4   |   5   |   6   | ...        if a part is four pages
//! ```

use std::ops::Range;

use crate::os::PAGE;

#[derive(Debug)]
pub(crate) struct Parts {
    whole: Range<usize>,
    /// The sizes are powers of two, and shifts keep division out of every allocation.
    shift: u32,
    first_shift: u32,
}

impl Parts {
    /// `size` is a power of two.
    pub(crate) fn new(whole: Range<usize>, size: usize) -> Self {
        Self { whole, shift: size.ilog2(), first_shift: size.min(PAGE).ilog2() }
    }

    /// The size of a part that is not among the first.
    pub(crate) fn size(&self) -> usize {
        1 << self.shift
    }

    /// The numbers of the parts that `range` touches.
    pub(crate) fn numbers(&self, range: &Range<usize>) -> Range<usize> {
        self.number(range.start)..self.first_from(range.end)
    }

    /// The parts that `range` touches.
    pub(crate) fn around(&self, range: &Range<usize>) -> Range<usize> {
        self.addresses(self.numbers(range))
    }

    /// The parts that lie wholly in `range`.
    pub(crate) fn within(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.first_from(range.start);
        self.addresses(first..self.number(range.end).max(first))
    }

    pub(crate) fn addresses(&self, numbers: Range<usize>) -> Range<usize> {
        self.address(numbers.start)..self.address(numbers.end)
    }

    /// How many parts the first has been cut into.
    fn small_parts(&self) -> usize {
        1 << (self.shift - self.first_shift)
    }

    fn number(&self, address: usize) -> usize {
        let offset = address - self.whole.start;
        match offset >> self.shift {
            0 => offset >> self.first_shift,
            large => large - 1 + self.small_parts(),
        }
    }

    /// The number of the first part that starts at `address` or beyond.
    fn first_from(&self, address: usize) -> usize {
        if address == self.whole.start { 0 } else { self.number(address - 1) + 1 }
    }

    fn address(&self, number: usize) -> usize {
        let offset = match number.checked_sub(self.small_parts()) {
            None => number << self.first_shift,
            Some(large) => (large + 1) << self.shift,
        };
        (self.whole.start + offset).min(self.whole.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_pages_and_then_of_their_size() {
        let pages = |range: Range<usize>| (7 + range.start) * PAGE..(7 + range.end) * PAGE;
        let parts = Parts::new(pages(0..14), 4 * PAGE);
        let all = parts.numbers(&pages(0..14)).map(|number| parts.addresses(number..number + 1));
        assert!(all.eq([0..1, 1..2, 2..3, 3..4, 4..8, 8..12, 12..14].map(pages)));
        assert_eq!(parts.around(&(8 * PAGE + 1..8 * PAGE + 2)), pages(1..2));
        assert_eq!(parts.around(&pages(3..5)), pages(3..8));
        assert_eq!(parts.within(&pages(3..11)), pages(3..8));
        assert!(parts.within(&pages(5..7)).is_empty());

        let tiny = Parts::new(0..1024, 16);
        assert_eq!((tiny.around(&(1..17)), tiny.numbers(&(0..1024))), (0..32, 0..64));
    }
}
