//! An inline cell's own case, read as the documentation tells generated code to.

use icpatch::{Action, InlineCell, Kind, Map, Slot, Target};

use super::{Dialect, is_global, word_count};
use crate::bytes_of;

/// Of a `SORT` other than 0, all that is promised is that the library knows what to do.
const OTHER_SORT: Action = Action::Uncacheable("another sort");

/// The integer of `size` bytes at one of a cell's offsets.
pub fn read_cell(cell: &InlineCell, offset: i32, size: usize) -> u64 {
    let bytes = &bytes_of(cell)[offset as usize..][..size];
    match size {
        1 => bytes[0].into(),
        2 => u16::from_ne_bytes(bytes.try_into().unwrap()).into(),
        _ => u64::from_ne_bytes(bytes.try_into().unwrap()),
    }
}

impl Dialect {
    /// What `cell` says to do for a map or first word, and a pair's second word; and the tag. At a
    /// keyed site, that is for an index.
    pub fn first_case(
        &self,
        (cell, kind): (&InlineCell, Kind),
        (map, second): (Map, u64),
    ) -> Option<(Action, u8)> {
        let read = |offset, size| read_cell(cell, offset, size);
        let wanted = if is_global(kind) { 1 } else { map.0 ^ self.no_map };
        let matches = |guard| wanted != 0 && read(guard, 8) == wanted;
        let (word, number) = (read(InlineCell::WORD, 8), read(InlineCell::SLOT, 2));
        let outside = Slot::OutOfLine(number as u32);
        let slot = if self.in_object > 0 { Slot::InObject(number as i64) } else { outside };
        let has_fields = !kind.is_call() && word_count(kind) == 0;

        let action = if has_fields && matches(InlineCell::FIELD_GUARD) {
            match kind {
                _ if kind.is_keyed() => Action::Element,
                _ if is_global(kind) => Action::Inherited { holder: word + self.tag_bits(), slot },
                _ => Action::Field(slot),
            }
        } else if matches(InlineCell::OTHER_GUARD) {
            match kind {
                _ if word_count(kind) == 2 && read(InlineCell::SECOND, 8) != second => return None,
                _ if read(InlineCell::SORT, 1) != 0 => OTHER_SORT,
                Kind::KeyedStore | Kind::KeyedWriteAddress => Action::Append,
                Kind::Store | Kind::WriteAddress => Action::Transition { slot, map: Map(word) },
                Kind::PairCall => Action::Call(Target::new(word as usize)),
                _ if kind.is_call() => Action::Call(
                    Target::new(word as usize).with_callee(read(InlineCell::CALLEE, 8)),
                ),
                _ if number == 1 => Action::Absent(word),
                _ => Action::Constant(word),
            }
        } else {
            return None;
        };
        Some((action, read(InlineCell::TAG, 1) as u8))
    }

    /// What `first_case` gives for `action` at a cell of `kind`.
    pub fn as_first_case(&self, kind: Kind, action: Action) -> Action {
        let is_usual = match action.slot() {
            Some(Slot::InObject(_)) => self.in_object > 0,
            Some(Slot::OutOfLine(_)) => self.in_object == 0,
            slot => slot.is_none(),
        };
        match action {
            Action::Accessor(_) => OTHER_SORT,
            Action::Inherited { .. } if !is_global(kind) => OTHER_SORT,
            _ if !is_usual || kind.is_call() && action.slot().is_some() => OTHER_SORT,
            _ => action,
        }
    }
}
