//! The kinds of case, each described once.
//!
//! A case's guard is its site's affair. What follows the guard is the case's [`Steps`], over three
//! operands: a *slot*, a *word* and a *target*. The emitter, the interpreter and the collector match
//! on steps, with no wildcard, and never on an [`Op`].

use super::{Kind, Map, Reference};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Steps {
    /// Locate a slot in an area of a holder, and act on it.
    Slot(Holder, Area, Effect),
    /// Give the word.
    Constant,
    /// Have the host call the word.
    Accessor,
    /// Call the target, with the word as its callee.
    Call,
    /// Do nothing.
    Continue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    Receiver,
    /// The object whose untagged address is the word.
    Word,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Area {
    /// The slot is an offset.
    InObject,
    /// The slot is an index.
    OutOfLine,
    /// The key is the index.
    Elements,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// What the site is for: a load, a store or an address.
    Access,
    /// Store whatever the slot held, and then make the word the receiver's map.
    Add,
    /// Store. If the index is the length, the slot may be spare, and the length then grows.
    Append,
}

macro_rules! ops {
    ($($op:ident = $steps:expr,)*) => {
        /// A number for some steps, which machine code can compare.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u16)]
        pub(crate) enum Op { $($op,)* }

        impl Op {
            pub(crate) const ALL: &[Self] = &[$(Self::$op,)*];

            #[inline(always)]
            pub(crate) const fn steps(self) -> Steps {
                use {Area::*, Effect::*, Holder::*, Steps::*};
                match self { $(Self::$op => $steps,)* }
            }
        }
    };
}

// The megamorphic probe tries them in this order, so the commonest come first.
ops! {
    InObject = Slot(Receiver, InObject, Access),
    Constant = Constant,
    OutOfLine = Slot(Receiver, OutOfLine, Access),
    InheritedInObject = Slot(Word, InObject, Access),
    InheritedOutOfLine = Slot(Word, OutOfLine, Access),
    AddInObject = Slot(Receiver, InObject, Add),
    AddOutOfLine = Slot(Receiver, OutOfLine, Add),
    Accessor = Accessor,
    Element = Slot(Receiver, Elements, Access),
    Append = Slot(Receiver, Elements, Append),
    Call = Call,
    Continue = Continue,
}

impl Op {
    #[inline]
    pub(crate) const fn area(self) -> Option<Area> {
        match self.steps() {
            Steps::Slot(_, area, _) => Some(area),
            Steps::Constant | Steps::Accessor | Steps::Call | Steps::Continue => None,
        }
    }

    #[inline]
    pub(crate) const fn is_indexed(self) -> bool {
        matches!(self.area(), Some(Area::Elements))
    }

    #[inline]
    pub(crate) const fn serves(self, kind: Kind) -> bool {
        match self.steps() {
            Steps::Slot(Holder::Receiver, _, Effect::Access) => kind.is_access(),
            Steps::Slot(Holder::Receiver, _, Effect::Add | Effect::Append) => kind.is_store(),
            Steps::Slot(Holder::Word, ..) | Steps::Constant => kind.has_result(),
            // The host would be given only one word of a pair.
            Steps::Accessor => {
                kind.is_store() || kind.has_result() && !matches!(kind, Kind::PairLoad)
            }
            Steps::Call => kind.is_call(),
            Steps::Continue => matches!(kind, Kind::InvalidationPoint),
        }
    }

    /// Whether the receiver has to be an object.
    #[inline]
    pub(crate) const fn needs_object(self) -> bool {
        matches!(self.steps(), Steps::Slot(Holder::Receiver, ..))
    }

    /// What `word` is to a collector, if these steps use their word.
    #[inline]
    pub(crate) const fn reference(self, word: u64) -> Option<Reference> {
        match self.steps() {
            Steps::Slot(Holder::Receiver, _, Effect::Access | Effect::Append) => None,
            Steps::Call if word != 0 => Some(Reference::Constant(word)),
            Steps::Call | Steps::Continue => None,
            Steps::Slot(Holder::Receiver, _, Effect::Add) => Some(Reference::Map(Map(word))),
            Steps::Slot(Holder::Word, ..) => Some(Reference::Holder(word)),
            Steps::Constant | Steps::Accessor => Some(Reference::Constant(word)),
        }
    }
}
