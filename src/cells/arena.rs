//! Where data cells live: they never move, and a number finds one without a lock.

use std::mem::MaybeUninit;
use std::num::NonZeroU32;
use std::sync::Arc;

use super::DataCell;
use crate::inline::InlineCell;
use crate::model::{CellIndex, Name, Serial};
use crate::sync::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering};

/// A cell in a cache line of its own, so that a hit reads only one.
#[repr(align(64))]
struct Line(DataCell);

/// Which inline cell a data cell is for, so that no other is taken for it.
#[derive(Default)]
pub(super) struct Identity {
    /// The inline cell's address, or 0.
    pub(super) address: AtomicUsize,
    pub(super) name: AtomicU64,
}

/// Segment `n` has the `1 << n` items whose numbers have `n` as their highest bit. Each pointer is to
/// where item 0 would be, if its segment reached back to it.
struct Segments<T>([AtomicPtr<T>; 32]);

impl<T> Segments<T> {
    fn new() -> Self {
        Self(std::array::from_fn(|_| AtomicPtr::new(std::ptr::null_mut())))
    }

    #[inline(always)]
    fn address(&self, cell: CellIndex) -> *mut T {
        let number = cell.to_bits();
        self.0[number.ilog2() as usize].load(Ordering::Acquire).wrapping_add(number as usize)
    }

    /// Gives the memory of a new segment. Only its capacity is used, so a page that no item has
    /// reached is never touched.
    fn add(&self, segment: usize) -> Vec<MaybeUninit<T>> {
        let mut items: Vec<MaybeUninit<T>> = Vec::with_capacity(1 << segment);
        self.0[segment]
            .store(items.as_mut_ptr().wrapping_sub(1 << segment).cast(), Ordering::Release);
        items
    }
}

/// The readers' side.
pub(crate) struct Directory {
    cells: Segments<Line>,
    identities: Segments<Identity>,
    /// Each number up to this one has had a cell.
    highest: AtomicU32,
    /// An inline cell's link is its number times this, which is odd. So it is unlike another cache's
    /// links, and the small numbers that the VM may later keep in the same place.
    factor: u32,
    inverse: u32,
}

impl Directory {
    fn new() -> Self {
        let mix = |it: u64| (it ^ it >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let factor = (mix(mix(Serial::new().0.get())) >> 32) as u32 | 1;
        // Each step of Newton's method doubles the number of bits that are right.
        let step = |it: u32, _| it.wrapping_mul(2u32.wrapping_sub(factor.wrapping_mul(it)));
        let (inverse, highest) = ((0..4).fold(factor, step), AtomicU32::new(0));
        Self { cells: Segments::new(), identities: Segments::new(), highest, factor, inverse }
    }

    pub(super) fn link_to(&self, cell: CellIndex) -> Option<NonZeroU32> {
        NonZeroU32::new(cell.to_bits().wrapping_mul(self.factor))
    }

    /// The number of the data cell of `inline`, if it has run in this cache. If it has run in another,
    /// this is any number.
    #[inline]
    pub(crate) fn number_of(&self, inline: &InlineCell) -> Option<CellIndex> {
        CellIndex::from_bits(inline.link()?.get().wrapping_mul(self.inverse))
    }

    /// # Safety
    /// The cell has been added, and is not freed while the result is used.
    #[inline(always)]
    pub(crate) unsafe fn get(&self, cell: CellIndex) -> &DataCell {
        // SAFETY: the caller's promise.
        unsafe { &(*self.cells.address(cell)).0 }
    }

    /// `None` if no cell has had that number.
    #[inline]
    pub(super) fn identity(&self, cell: CellIndex) -> Option<&Identity> {
        let is_added = cell.to_bits() <= self.highest.load(Ordering::Acquire);
        // SAFETY: it has been written, and whoever uses a directory keeps its arena alive.
        is_added.then(|| unsafe { &*self.identities.address(cell) })
    }

    /// The data cell of `inline`, and its site's name, if it has run in this cache at this address.
    ///
    /// # Safety
    /// `inline` is not freed while the result is used.
    #[inline]
    pub(crate) unsafe fn behind(&self, inline: &InlineCell) -> Option<(&DataCell, Name)> {
        let cell = self.number_of(inline)?;
        let Identity { address, name } = self.identity(cell)?;
        let is_its_own = address.load(Ordering::Relaxed) == std::ptr::from_ref(inline) as usize;
        // SAFETY: an identity has an address only while its cell is live.
        is_its_own.then(|| (unsafe { self.get(cell) }, Name(name.load(Ordering::Relaxed))))
    }
}

/// The side of whoever holds the cache's lock.
pub(super) struct Arena {
    directory: Arc<Directory>,
    cells: Vec<Vec<MaybeUninit<Line>>>,
    identities: Vec<Vec<MaybeUninit<Identity>>>,
}

impl Arena {
    pub(super) fn new() -> Self {
        Self { directory: Arc::new(Directory::new()), cells: Vec::new(), identities: Vec::new() }
    }

    pub(super) fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    /// # Safety
    /// Nothing refers to an earlier cell with this number, and each lower number has had a cell.
    pub(super) unsafe fn put(&mut self, number: CellIndex, cell: DataCell) {
        let Directory { cells, identities, highest, .. } = &*self.directory;
        if number.to_bits() > highest.load(Ordering::Relaxed) {
            if number.to_bits().is_power_of_two() {
                self.cells.push(cells.add(self.cells.len()));
                self.identities.push(identities.add(self.identities.len()));
            }
            // SAFETY: the address is in a segment, and no reader goes beyond `highest`.
            unsafe { identities.address(number).write(Identity::default()) };
            highest.store(number.to_bits(), Ordering::Release);
        }
        // SAFETY: the address is in a segment, and the caller says that it is not in use.
        unsafe { cells.address(number).write(Line(cell)) }
    }
}
