//! A case, lowered so that machine code, Rust and the collector can all act on it.

use super::{Action, Area, Effect, Holder, Key, Kind, Layout, Map, Name, Op, Reason, Reference};
use super::{Moves, Slot, Steps};

/// A checked case. Once published it never changes, so it cannot be read torn (rule 7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Record {
    pub(crate) map: Map,
    /// For a constant, 1 if the property is absent.
    pub(crate) slot: u32,
    pub(crate) op: Op,
    pub(crate) name: u64,
    pub(crate) word: u64,
}

impl Record {
    /// The `name` of an element's record. A property may have it too, so `op` is compared as well.
    pub(crate) const ELEMENT: u64 = u64::MAX;

    /// A record that matches no object.
    pub(crate) const fn blank(layout: &Layout) -> Self {
        Self { map: layout.map.none, slot: 0, op: Op::InObject, name: 0, word: 0 }
    }

    /// Checks that `action` makes sense at a site of `kind`, and that code can express it.
    #[inline(always)]
    pub(crate) fn lower(
        layout: &Layout,
        kind: Kind,
        map: Map,
        key: Key,
        &action: &Action,
    ) -> Result<Self, Reason> {
        let (op, word) = match action {
            Action::Field(Slot::InObject(_)) => (Op::InObject, 0),
            Action::Field(Slot::OutOfLine(_)) => (Op::OutOfLine, 0),
            Action::Inherited { holder, slot: Slot::InObject(_) } => {
                (Op::InheritedInObject, holder)
            }
            Action::Inherited { holder, .. } => (Op::InheritedOutOfLine, holder),
            Action::Constant(word) | Action::Absent(word) => (Op::Constant, word),
            Action::Accessor(word) => (Op::Accessor, word),
            Action::Transition { slot: Slot::InObject(_), map } => (Op::AddInObject, map.0),
            Action::Transition { map, .. } => (Op::AddOutOfLine, map.0),
            Action::Element => (Op::Element, 0),
            Action::Uncacheable(why) => return Err(Reason::Uncacheable(why)),
        };
        let invalid = |why| Err(Reason::InvalidCase(why));
        if op.is_indexed() && !layout.has(Area::Elements) {
            return invalid("the layout has no elements");
        } else if op.is_indexed() != (key == Key::Index) {
            return invalid("elements, and nothing else, are reached by index");
        } else if !op.serves(kind) && kind.is_store() {
            return invalid("a load's case at a store");
        } else if !op.serves(kind) {
            return invalid("a store's case at a load");
        }
        let record = Self { map, slot: 0, op, name: Self::name_of(key), word }.checked(layout)?;
        let is_absent = matches!(action, Action::Absent(_));
        let slot = action.slot().map_or(Ok(is_absent.into()), |slot| flatten(layout, slot))?;
        if kind.is_store() && op.area() == Some(Area::InObject) && layout.map.overlaps(slot) {
            return invalid("a store to the map word");
        }
        Ok(Self { slot, ..record })
    }

    /// Checks words that have come from the VM, and takes a holder's tag off.
    #[inline(always)]
    fn checked(mut self, layout: &Layout) -> Result<Self, Reason> {
        let invalid = Reason::InvalidCase;
        match self.op.reference(self.word) {
            Some(Reference::Holder(word)) => {
                self.word = layout.tag.untag(word).ok_or(invalid("the holder is not an object"))?;
            }
            Some(Reference::Map(map)) if !layout.map.admits(map) => {
                return Err(invalid("no object can have the new map"));
            }
            _ => {}
        }
        layout.map.admits(self.map).then_some(self).ok_or(invalid("no object can have this map"))
    }

    /// The word as the VM gave it.
    #[inline]
    fn reference(&self, layout: &Layout) -> Option<Reference> {
        self.op.reference(self.word).map(|reference| match reference {
            Reference::Holder(address) => Reference::Holder(address | layout.tag.bits()),
            other => other,
        })
    }

    /// All that it holds of the VM's.
    #[inline]
    pub(crate) fn references(&self, layout: &Layout) -> impl Iterator<Item = Reference> + use<> {
        let name = (!self.op.is_indexed()).then_some(Reference::Name(Name(self.name)));
        [Some(Reference::Map(self.map)), name, self.reference(layout)].into_iter().flatten()
    }

    /// The same case after a collection, unless part of it is dead.
    pub(crate) fn moved(mut self, layout: &Layout, moves: &Moves) -> Option<Self> {
        self.map = Map(moves.now(Reference::Map(self.map))?);
        if let Key::Name(name) = self.key() {
            self.name = moves.now(Reference::Name(name))?;
        }
        self.word = self.reference(layout).map_or(Some(0), |it| moves.now(it))?;
        self.checked(layout).ok()
    }

    /// The action that it was lowered from.
    pub(crate) fn action(&self, layout: &Layout) -> Action {
        let word = self.reference(layout).map_or(0, Reference::word);
        let (holder, slot, effect) = match self.op.steps() {
            Steps::Constant if self.slot == 0 => return Action::Constant(word),
            Steps::Constant => return Action::Absent(word),
            Steps::Accessor => return Action::Accessor(word),
            Steps::Slot(_, Area::Elements, _) => return Action::Element,
            Steps::Slot(of, Area::InObject, then) => (of, Slot::InObject(self.slot.into()), then),
            Steps::Slot(of, Area::OutOfLine, then) => (of, Slot::OutOfLine(self.slot), then),
        };
        match (holder, effect) {
            (Holder::Word, _) => Action::Inherited { holder: word, slot },
            (Holder::Receiver, Effect::Access) => Action::Field(slot),
            (Holder::Receiver, Effect::Add) => Action::Transition { slot, map: Map(word) },
        }
    }

    /// Whether it is the kind of case that a site of `kind` holds inline, or why not.
    #[inline]
    pub(crate) fn fits_inline(&self, layout: &Layout, kind: Kind) -> Result<(), &'static Reason> {
        Err(match self.op.steps() {
            _ if layout.inline_op(kind) == Some(self.op) => return Ok(()),
            Steps::Constant if self.slot == 0 => &Reason::Constant,
            Steps::Constant => &Reason::Absent,
            Steps::Accessor => &Reason::Accessor,
            Steps::Slot(Holder::Word, ..) => &Reason::Inherited,
            Steps::Slot(_, _, Effect::Add) => &Reason::Transition,
            Steps::Slot(..) if kind.is_keyed() => &Reason::KeyedByName,
            Steps::Slot(_, Area::OutOfLine, _) => &Reason::NotInObject,
            Steps::Slot(_, Area::InObject | Area::Elements, _) => &Reason::NoInlineForm,
        })
    }

    /// A 32-bit map and its slot, in one word.
    pub(crate) fn packed(&self) -> u64 {
        self.map.0 | u64::from(self.slot) << 32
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
        if self.op.is_indexed() { Key::Index } else { Key::Name(Name(self.name)) }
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
