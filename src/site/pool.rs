//! The memory of a cache's rows.
//!
//! Rows lie side by side in pages, and a new row takes the lowest free place. With thousands of hot rows, a
//! hit is then a fifth quicker than if each were an allocation of its own.

use super::{Known, Row};
use crate::case::Packed;
use crate::slab::{Number, Positions, RowIndex};

const PAGE: usize = u32::BITS as usize;

#[derive(Default)]
struct Page {
    /// It has no memory while no row is in use.
    rows: Vec<Option<Row>>,
    used: u32,
}

impl Page {
    fn home(&mut self, at: usize) -> &mut Option<Row> {
        self.rows.reserve_exact(PAGE - self.rows.len());
        self.rows.resize_with(PAGE, || None);
        // SAFETY: it is within the vector. Indexing would claim the other rows too, which readers may be in.
        unsafe { &mut *self.rows.as_mut_ptr().add(at % PAGE) }
    }
}

#[derive(Default)]
pub(crate) struct RowPool {
    pages: Vec<Page>,
    with_room: Positions,
}

impl RowPool {
    /// The row stays at that address until it is freed.
    pub(super) fn add(&mut self, empty: Packed, known: Known<'_>) -> *const Row {
        let number = self.with_room.iter().next().unwrap_or(self.pages.len());
        self.pages.resize_with(self.pages.len().max(number + 1), Page::default);
        let page = &mut self.pages[number];
        let at = page.used.trailing_ones() as usize;
        page.used |= 1 << at;
        match page.used {
            u32::MAX => self.with_room.remove(number),
            _ => self.with_room.insert(number),
        }
        Row::make(page.home(at), RowIndex::at(number * PAGE + at), empty, known)
    }

    /// Frees a row that no thread can be reading.
    pub(crate) fn free(&mut self, row: RowIndex) {
        let (number, at) = (row.position() / PAGE, row.position() % PAGE);
        let page = &mut self.pages[number];
        *page.home(at) = None;
        page.used &= !(1 << at);
        if page.used == 0 {
            page.rows = Vec::new();
        }
        self.with_room.insert(number);
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let rows = self.pages.iter().flat_map(|page| &page.rows);
        rows.map(|row| size_of_val(row) + row.as_ref().map_or(0, Row::heap_bytes)).sum()
    }
}
