//! Which cases a site is to have room for in its own bytes.

use super::{Area, Effect, GuardSort, Holder, Kind, Layout, Op, Steps};

/// A sort of case that a site can have [room for](crate::Form::room_for).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Room {
    /// An own field. At a keyed site, this and the next four are for a key that is a name. At a call
    /// site, this, `OutOfLine` and `Inherited` are for a [callee in such a field](crate::Case::calling).
    Field,
    /// An own field that is out of line. Beside `Inherited` or `Transition`, theirs may be too.
    OutOfLine,
    /// A constant, such as a method, or an absent property.
    Constant,
    /// A prototype's field.
    Inherited,
    /// A store that adds a property.
    Transition,
    /// An element.
    Element,
    /// An element that may be [appended](crate::Action::Append).
    Append,
    /// A call whose target is over 2 GiB from the site, such as a function of the VM's binary.
    FarTarget,
    /// The site's other cases, for each of the layout's [immediates](crate::Layout::immediate).
    /// Most fit in the room of an object's anyway.
    Immediate,
    /// Whichever case comes first, unless that is an accessor or has a second guard.
    Any,
    /// A [narrow field](crate::Slot::Narrow) in the first 128 bytes of an object.
    /// Beside `Inherited` or `Transition`, theirs may be too.
    Narrow,
    /// A direct call of an accessor, at a form that [calls them](crate::Form::calls_accessors).
    Accessor,
    /// A [second guard](crate::SecondGuard) of any sort, before the site's other cases.
    SecondGuard,
    /// The same, if it tests a whole 32-bit word, which takes less room.
    Version,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Rooms(u16);

impl Rooms {
    pub(crate) const fn with(self, room: Room) -> Self {
        let any: u16 = (1 << Room::Accessor as u16) - 1;
        Self(self.0 | if matches!(room, Room::Any) { any } else { 1 << room as u16 })
    }

    pub(crate) const fn has(self, room: Room) -> bool {
        self.0 & 1 << room as u16 != 0
    }

    /// Whether these ask for room for a second guard of this `sort`.
    pub(crate) fn asks_for_guard(self, sort: GuardSort) -> bool {
        self.has(Room::SecondGuard)
            || self.has(Room::Version) && !sort.has(GuardSort::IS_WIDE | GuardSort::IS_MASKED)
    }

    /// Whether these ask for room for `op`.
    pub(crate) fn asks_for(self, op: Op, layout: &Layout) -> bool {
        let (holder, area, effect) = match op.steps() {
            Steps::Constant => return self.has(Room::Constant),
            Steps::Call | Steps::Continue => return true,
            Steps::Accessor => return false,
            Steps::DirectAccessor => return self.has(Room::Accessor),
            Steps::Slot(holder, area, effect) => (holder, area, effect),
        };
        let is_usual = layout.inline_op(Kind::Load).and_then(Op::area) == Some(area);
        let is_other = area == Area::OutOfLine && self.has(Room::OutOfLine)
            || area == Area::Narrow && self.has(Room::Narrow);
        let in_area = |room| self.has(room) && (is_usual || is_other);
        match (holder, effect) {
            (_, Effect::Append) => self.has(Room::Append),
            (_, Effect::Add) => in_area(Room::Transition),
            (Holder::Word, Effect::Access | Effect::Call) => in_area(Room::Inherited),
            (Holder::Receiver, Effect::Access) if op.is_indexed() => {
                self.has(Room::Element) || self.has(Room::Append)
            }
            (Holder::Receiver, Effect::Access | Effect::Call) => is_other || in_area(Room::Field),
        }
    }
}
