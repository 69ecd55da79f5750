//! The row that a polymorphic or megamorphic cell points to, read as `src/capi/hits.h` reads it.

use icpatch::{Action, InlineCell, Kind, Map, Slot, Target};

use super::{Dialect, read_cell, word_count};

const POINTS_TO_ROW: u64 = 127;
const SECOND_FACTOR: u64 = 0xd6e8_feb8_6659_fd93;

/// `icpatch_hash_`
#[repr(C)]
struct PlaceHash {
    factor: u64,
    start: u64,
    seed: u32,
    shift: u32,
}

impl PlaceHash {
    fn place(&self, word: u64) -> usize {
        (word.wrapping_mul(self.factor) >> self.shift) as usize
    }
}

/// `icpatch_row_`
#[repr(C)]
struct Row {
    fields: PlaceHash,
    unused: [u64; 5],
    records: PlaceHash,
    name: u64,
}

/// `icpatch_record_`
#[repr(C)]
struct Record {
    map: u64,
    slot: u32,
    op: u8,
    second_guard: u8,
    guard: u8,
    tag: u8,
    name: u64,
    word: u64,
    second: u64,
    target: usize,
}

impl Record {
    /// `None` for an empty place. `tag` is what tagging adds to a holder.
    fn action(&self, tag: u64) -> Option<Action> {
        let slot = match self.op {
            0 | 3 | 5 | 15 | 17 => Slot::InObject(self.slot.into()),
            7..=9 => Slot::Narrow(self.slot.into()),
            _ => Slot::OutOfLine(self.slot),
        };
        Some(match self.op {
            0 | 2 | 7 | 15 | 16 => Action::Field(slot),
            1 if self.slot == 0 => Action::Constant(self.word),
            1 => Action::Absent(self.word),
            3 | 4 | 8 | 17 | 18 => Action::Inherited { holder: self.word + tag, slot },
            5 | 6 | 9 => Action::Transition { slot, map: Map(self.word) },
            10 => Action::Accessor(self.word),
            12 => Action::Element,
            13 => Action::Append,
            14 => Action::Call(Target::new(self.target).with_callee(self.word)),
            _ => return None,
        })
    }
}

pub fn has_row(cell: &InlineCell) -> bool {
    read_cell(cell, InlineCell::SORT, 1) == POINTS_TO_ROW
}

/// The result is not kept beyond the next call of the cache, which may free the row.
fn row_of(cell: &InlineCell) -> Option<&Row> {
    // SAFETY: a cell that says so points to a live row, and no other thread calls the cache.
    has_row(cell).then(|| unsafe { &*(read_cell(cell, InlineCell::WORD, 8) as *const Row) })
}

/// How many places for records the cell's row leads to.
pub fn places_in_row(cell: &InlineCell) -> Option<usize> {
    row_of(cell).map(|row| 1 << (u64::BITS - row.records.shift))
}

impl Dialect {
    /// As [`first_case`](Self::first_case), for the case that is in its place in the cell's row.
    pub fn case_in_row(
        &self,
        (cell, kind): (&InlineCell, Kind),
        (map, second): (Map, u64),
    ) -> Option<(Action, u8)> {
        let by_record = self.record_in_row((cell, kind), (map, second));
        let by_word = self.field_in_row((cell, kind), map).map(|action| (action, 0));
        if by_record.is_some() && by_word.is_some() {
            assert_eq!(by_word, by_record, "a packed word and its record differ");
        }
        by_word.or(by_record)
    }

    /// `icpatch_try_packed_`
    pub fn field_in_row(&self, (cell, kind): (&InlineCell, Kind), map: Map) -> Option<Action> {
        let map_in = |word: u64| (word as i64 >> 16) as u64;
        let is_named =
            matches!(kind, Kind::Load | Kind::Store | Kind::Address | Kind::WriteAddress);
        if !is_named || self.in_object == 0 || map_in(self.no_map << 16) != self.no_map {
            return None;
        }
        let fields = &row_of(cell)?.fields;
        let place = fields.place(map.0);
        // SAFETY: the hash stays within its array, whose length is even.
        let words = [place, place ^ 1].map(|at| unsafe { *(fields.start as *const u64).add(at) });
        let word = words.into_iter().find(|&word| map_in(word) == map.0)?;
        Some(Action::Field(Slot::InObject((word as u16).into())))
    }

    /// `icpatch_try_record_`
    pub fn record_in_row(
        &self,
        (cell, kind): (&InlineCell, Kind),
        (map, second): (Map, u64),
    ) -> Option<(Action, u8)> {
        let Row { records, name, .. } = row_of(cell)?;
        let second = if word_count(kind) == 2 { second } else { 0 };
        let word = map.0 ^ second.wrapping_mul(SECOND_FACTOR) ^ u64::from(records.seed);
        // SAFETY: the hash stays within its array, and even an empty place points to a record.
        let record = unsafe { *(records.start as *const &Record).add(records.place(word)) };
        let is_wanted = (record.map, record.second, record.name) == (map.0, second, *name);
        Some((record.action(self.tag_bits()).filter(|_| is_wanted)?, record.tag))
    }
}
