//! Rows: where a cell that has several cases finds them with no search and no call.
//!
//! A row is an array of cells, each of which holds one case or none, and a hash of the receiver's map
//! picks one. So the branches of a hit go the same way for every map. A polymorphic site has a row of
//! its own, which never changes (rule 7). Megamorphic sites share rows of their table's front.

use std::sync::Arc;

use super::cell::{FirstCase, InlineCell};
use crate::model::{Kind, Layout, Row};

/// Its alignment leaves the low bits of a row's address for the shift.
#[derive(Debug, Default)]
#[repr(C, align(32))]
pub(crate) struct RowCell(pub(crate) InlineCell);

/// Fewer would often have no shift that parts four maps.
const FEWEST_CELLS: usize = 8;

/// The row of `1 << bits` cells at `start` that takes the top bits of the hash, which are its best.
pub(crate) fn row_at(start: *const RowCell, bits: u8) -> Row {
    Row { word: start as u64 | (32 - u64::from(bits)), mask: ((1u32 << bits) - 1) as u16 }
}

pub(crate) fn index_in(row: Row, case: &FirstCase) -> usize {
    row.index(case.guard, case.record.second)
}

/// The row of one polymorphic site.
pub(crate) struct OwnRow {
    pub(crate) cells: Arc<[RowCell]>,
    pub(crate) row: Row,
}

impl OwnRow {
    /// Takes the shift at which the fewest of `cases` collide. One that does is left out.
    pub(crate) fn new(layout: &Layout, kind: Kind, cases: &[FirstCase]) -> Self {
        let count = (2 * cases.len()).next_power_of_two().max(FEWEST_CELLS);
        let cells: Arc<[RowCell]> = (0..count).map(|_| RowCell::default()).collect();
        let top = row_at(cells.as_ptr(), count.ilog2() as u8);
        let (mut row, mut most, mut taken) = (top, 0, vec![false; count]);
        for next in (0..=top.word % 32).map(|less| Row { word: top.word - less, ..top }) {
            taken.fill(false);
            let is_alone = |it: &&_| !std::mem::replace(&mut taken[index_in(next, it)], true);
            let placed = cases.iter().filter(is_alone).count();
            if placed > most {
                (row, most) = (next, placed);
            }
            if most == cases.len() {
                break;
            }
        }
        for case in cases {
            let RowCell(cell) = &cells[index_in(row, case)];
            if cell.is_vacant(layout, kind) {
                cell.fill(kind, case);
            }
        }
        Self { cells, row }
    }
}
