//! Numbered items that never move, so that readers without the lock can point to them.
//!
//! Items lie side by side in pages, and a new one takes the lowest free place. With thousands of hot rows, a
//! hit is then a fifth quicker than if each were an allocation of its own.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Index;

use crate::slab::{Number, Positions, ones};

const PAGE: usize = u64::BITS as usize;

/// Only pointers reach its items. A mutable slice of them would claim those that readers are in.
struct Page<T> {
    items: Vec<MaybeUninit<T>>,
    used: u64,
}

pub(crate) struct Pool<N, T> {
    pages: Vec<Page<T>>,
    with_room: Positions,
    /// The number of each page that has memory, by its address.
    by_address: BTreeMap<usize, usize>,
    /// The last page to be emptied keeps its memory, so that one item can come and go cheaply.
    last_emptied: usize,
    numbers: PhantomData<N>,
}

impl<N, T> Default for Pool<N, T> {
    fn default() -> Self {
        let (with_room, by_address) = Default::default();
        Self { pages: Vec::new(), with_room, by_address, last_emptied: 0, numbers: PhantomData }
    }
}

impl<N: Number, T> Pool<N, T> {
    /// Gives the item where it is to stay, before any reader knows of it.
    #[inline]
    pub(super) fn add(&mut self, item: T) -> (N, &mut T) {
        let number = self.with_room.iter().next().unwrap_or(self.pages.len());
        if self.pages.get(number).is_none_or(|page| page.items.capacity() == 0) {
            self.allocate(number);
        }
        let page = &mut self.pages[number];
        let at = page.used.trailing_ones() as usize;
        page.used |= 1 << at;
        if page.used == u64::MAX {
            self.with_room.remove(number);
        }
        // SAFETY: the page has the capacity, and that place was free.
        (N::at(number * PAGE + at), unsafe { (*page.items.as_mut_ptr().add(at)).write(item) })
    }

    #[cold]
    fn allocate(&mut self, number: usize) {
        let len = self.pages.len().max(number + 1);
        self.pages.resize_with(len, || Page { items: Vec::new(), used: 0 });
        self.pages[number].items = Vec::with_capacity(PAGE);
        self.by_address.insert(self.pages[number].items.as_ptr() as usize, number);
        self.with_room.insert(number);
    }

    /// Drops an item that no thread can be reading.
    #[inline]
    pub(crate) fn free(&mut self, item: N) {
        let (number, at) = (item.position() / PAGE, item.position() % PAGE);
        let page = &mut self.pages[number];
        assert!(page.used & 1 << at != 0, "an item is freed once");
        page.used &= !(1 << at);
        // SAFETY: the place was in use.
        unsafe { (*page.items.as_mut_ptr().add(at)).assume_init_drop() };
        if page.used == 0 && number != self.last_emptied {
            self.release_last_emptied();
            self.last_emptied = number;
        }
        self.with_room.insert(number);
    }

    #[cold]
    fn release_last_emptied(&mut self) {
        let page = &mut self.pages[self.last_emptied];
        if page.used == 0 {
            self.by_address.remove(&(std::mem::take(&mut page.items).as_ptr() as usize));
        }
    }

    pub(super) fn number_of(&self, item: *const T) -> N {
        let (start, page) = self.by_address.range(..=item as usize).next_back().expect("a page");
        N::at(page * PAGE + (item as usize - start) / size_of::<T>())
    }

    pub(super) fn numbers(&self) -> impl Iterator<Item = N> {
        self.by_address.values().flat_map(|&page| ones(page, self.pages[page].used)).map(N::at)
    }

    /// `owned` gives the bytes that an item points to.
    pub(super) fn heap_bytes(&self, owned: impl Fn(&T) -> usize) -> usize {
        self.by_address.len() * PAGE * size_of::<T>()
            + self.pages.capacity() * size_of::<Page<T>>()
            + self.numbers().map(|it| owned(&self[it])).sum::<usize>()
    }
}

impl<N: Number, T> Index<N> for Pool<N, T> {
    type Output = T;

    #[inline]
    fn index(&self, item: N) -> &T {
        let (page, at) = (&self.pages[item.position() / PAGE], item.position() % PAGE);
        assert!(page.used & 1 << at != 0, "a live item");
        // SAFETY: the place is in use, and freeing it takes `&mut self`.
        unsafe { (*page.items.as_ptr().add(at)).assume_init_ref() }
    }
}

impl<T> Drop for Page<T> {
    fn drop(&mut self) {
        // SAFETY: those places are in use.
        ones(0, self.used)
            .for_each(|at| unsafe { (*self.items.as_mut_ptr().add(at)).assume_init_drop() });
    }
}
