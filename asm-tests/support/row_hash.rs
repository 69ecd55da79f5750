//! The documented hash of a row. No other test knows it, and the loom models share this file.

use super::InlineCell;

/// The address of a row, and the index in it for a guard and a pair's second word, given what is at
/// `WORD` and `SLOT` in a cell that has one.
pub fn locate_in_row([word, slot]: [u64; 2], guard: u64, second: u64) -> (usize, usize) {
    let factor = InlineCell::ROW_FACTOR;
    let hash = (guard ^ second.wrapping_mul(factor)).wrapping_mul(factor);
    ((word & !31) as usize, (hash >> 32 >> (word & 31) & slot) as usize)
}
