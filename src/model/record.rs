//! A case, flattened so that machine code and Rust can both act on it.

use super::{Action, Key, Kind, Layout, Map, Name, Reason, Slot};

/// What a [`Record`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Op {
    InObject,
    OutOfLine,
    InheritedInObject,
    InheritedOutOfLine,
    Constant,
    Accessor,
    AddInObject,
    AddOutOfLine,
    Element,
    /// Matches nothing, and ends a cell's list.
    End,
    /// Ends a cell's list: go on to the megamorphic table.
    Table,
}

impl Op {
    #[inline]
    pub(crate) const fn adds(self) -> bool {
        matches!(self, Self::AddInObject | Self::AddOutOfLine)
    }

    #[inline]
    pub(crate) const fn is_out_of_line(self) -> bool {
        matches!(self, Self::OutOfLine | Self::InheritedOutOfLine | Self::AddOutOfLine)
    }
}

/// A checked case. Once published it never changes, so it cannot be read torn (rule 7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Record {
    pub(crate) map: Map,
    /// An in-object offset, or an out-of-line index. For a constant, 1 if the property is absent.
    pub(crate) slot: u32,
    pub(crate) op: Op,
    pub(crate) name: u64,
    /// A holder's untagged address, a constant, an accessor, or the new map.
    pub(crate) word: u64,
}

impl Record {
    /// The `name` of an element's record. A property may have it too, so `op` is compared as well.
    pub(crate) const ELEMENT: u64 = u64::MAX;

    pub(crate) const fn marker(layout: &Layout, op: Op) -> Self {
        Self { map: layout.map.none, slot: 0, op, name: 0, word: 0 }
    }

    /// Checks that `action` makes sense at a site of `kind`, and that code can express it.
    #[inline(always)]
    pub(crate) fn new(
        layout: &Layout,
        kind: Kind,
        map: Map,
        key: Key,
        &action: &Action,
    ) -> Result<Self, Reason> {
        let invalid = |why: &'static str| Err(Reason::InvalidCase(why));
        let by_slot = |slot: Slot, in_object: Op, out_of_line: Op| match slot {
            Slot::InObject(_) => in_object,
            Slot::OutOfLine(_) => out_of_line,
        };
        let (op, word): (Op, u64) = match (action, key, kind.is_store()) {
            (Action::Uncacheable(why), ..) => return Err(Reason::Uncacheable(why)),
            (Action::Element, ..) if layout.elements.is_none() => {
                return invalid("the layout has no elements");
            }
            (Action::Element, Key::Index, _) => (Op::Element, 0),
            (Action::Element, ..) | (_, Key::Index, _) => {
                return invalid("elements, and nothing else, are reached by index");
            }
            (Action::Field(slot), ..) => (by_slot(slot, Op::InObject, Op::OutOfLine), 0),
            (Action::Accessor(word), ..) => (Op::Accessor, word),
            (Action::Constant(word) | Action::Absent(word), _, false) => (Op::Constant, word),
            (Action::Inherited { holder, slot }, _, false) => match layout.tag.untag(holder) {
                Some(at) => (by_slot(slot, Op::InheritedInObject, Op::InheritedOutOfLine), at),
                None => return invalid("the holder is not an object"),
            },
            (Action::Transition { map, .. }, _, true) if !layout.map.admits(map) => {
                return invalid("no object can have the new map");
            }
            (Action::Transition { slot, map }, _, true) => {
                (by_slot(slot, Op::AddInObject, Op::AddOutOfLine), map.0)
            }
            (_, _, true) => return invalid("a load's case at a store"),
            (_, _, false) => return invalid("a store's case at a load"),
        };
        if !layout.map.admits(map) {
            return invalid("no object can have this map");
        }
        let is_absent: bool = matches!(action, Action::Absent(_));
        let slot: u32 = action.slot().map_or(Ok(is_absent.into()), |slot| flatten(layout, slot))?;
        Ok(Self { map, slot, op, name: Self::name_of(key), word })
    }

    /// A 32-bit map and its slot, in one word.
    pub(crate) fn packed(&self) -> u64 {
        self.map.0 | u64::from(self.slot) << 32
    }

    /// The action that it was made from.
    pub(crate) fn action(&self, layout: &Layout) -> Action {
        let slot: Slot = if self.op.is_out_of_line() {
            Slot::OutOfLine(self.slot)
        } else {
            Slot::InObject(self.slot.into())
        };
        match self.op {
            Op::InObject | Op::OutOfLine => Action::Field(slot),
            Op::InheritedInObject | Op::InheritedOutOfLine => {
                Action::Inherited { holder: self.word | layout.tag.bits(), slot }
            }
            Op::Constant if self.slot == 0 => Action::Constant(self.word),
            Op::Constant => Action::Absent(self.word),
            Op::Accessor => Action::Accessor(self.word),
            Op::AddInObject | Op::AddOutOfLine => Action::Transition { slot, map: Map(self.word) },
            Op::Element => Action::Element,
            Op::End | Op::Table => Action::Uncacheable("a marker"),
        }
    }

    #[inline]
    pub(crate) const fn name_of(key: Key) -> u64 {
        match key {
            Key::Name(Name(word)) => word,
            Key::Index => Self::ELEMENT,
        }
    }

    #[inline]
    pub(crate) const fn key(&self) -> Key {
        match self.op {
            Op::Element => Key::Index,
            _ => Key::Name(Name(self.name)),
        }
    }

    #[inline]
    pub(crate) fn matches(&self, map: Map, key: Key) -> bool {
        self.map == map && self.key() == key
    }
}

/// Checks that the slot is within a 32-bit displacement, with room for a tag and a header.
#[inline]
fn flatten(layout: &Layout, slot: Slot) -> Result<u32, Reason> {
    let (number, bytes): (i64, i64) = match (slot, layout.out_of_line) {
        (Slot::InObject(offset), _) if offset % 8 != 0 => {
            return Err(Reason::InvalidCase("the field is not aligned to 8 bytes"));
        }
        (Slot::InObject(offset), _) if offset > i64::from(layout.object_size) - 8 => {
            return Err(Reason::OutOfRange);
        }
        (Slot::InObject(offset), _) => (offset, offset),
        (Slot::OutOfLine(index), Some(storage)) => {
            (index.into(), i64::from(index) * i64::from(storage.stride))
        }
        (Slot::OutOfLine(_), None) => {
            return Err(Reason::InvalidCase("the layout has no out-of-line storage"));
        }
    };
    if (0..1 << 30).contains(&bytes) { Ok(number as u32) } else { Err(Reason::OutOfRange) }
}

/// The hash of one level of the megamorphic table, which Rust and machine code both compute:
/// the top bits of `(name * name_factor ^ map) * factor`, in 32-bit arithmetic. With `+` in place of
/// `^`, maps and names that are numbered in order would collide in both levels at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Level {
    pub(crate) name_factor: u32,
    pub(crate) factor: u32,
}

impl Level {
    pub(crate) const BOTH: [Self; 2] = [
        Self { name_factor: 0x2c1b_3c6d, factor: 0x9e37_79b1 },
        Self { name_factor: 0x297a_2d39, factor: 0x85eb_ca6b },
    ];

    #[inline]
    pub(crate) const fn slot(self, map: Map, name: u64, bits: u8) -> usize {
        let mixed: u32 = (name as u32).wrapping_mul(self.name_factor) ^ map.0 as u32;
        (mixed.wrapping_mul(self.factor) >> (32 - bits)) as usize
    }
}
