//! The kinds of case, each described once.
//!
//! Every case has the same guard: the receiver's map and, at a keyed site, the key. What follows it
//! is the case's [`Steps`], over two operands, a *slot* and a *word*. The emitter, the interpreter
//! and the collector match on steps, with no wildcard, and never on an [`Op`].

use super::{Kind, Map, Reference};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Steps {
    /// Locate a slot in an area of a holder, and act on it.
    Slot(Holder, Area, Effect),
    /// Give the word.
    Constant,
    /// Have the host call the word.
    Accessor,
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
}

macro_rules! ops {
    ($($op:ident = $steps:expr,)*) => {
        /// A number for some steps, which machine code can compare.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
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
}

impl Op {
    #[inline]
    pub(crate) const fn area(self) -> Option<Area> {
        match self.steps() {
            Steps::Slot(_, area, _) => Some(area),
            Steps::Constant | Steps::Accessor => None,
        }
    }

    #[inline]
    pub(crate) const fn is_indexed(self) -> bool {
        matches!(self.area(), Some(Area::Elements))
    }

    #[inline]
    pub(crate) const fn serves(self, kind: Kind) -> bool {
        match self.steps() {
            Steps::Slot(Holder::Receiver, _, Effect::Access) | Steps::Accessor => true,
            Steps::Slot(Holder::Receiver, _, Effect::Add) => kind.is_store(),
            Steps::Slot(Holder::Word, ..) | Steps::Constant => !kind.is_store(),
        }
    }

    /// What `word` is to a collector, if these steps use their word.
    #[inline]
    pub(crate) const fn reference(self, word: u64) -> Option<Reference> {
        match self.steps() {
            Steps::Slot(Holder::Receiver, _, Effect::Access) => None,
            Steps::Slot(Holder::Receiver, _, Effect::Add) => Some(Reference::Map(Map(word))),
            Steps::Slot(Holder::Word, ..) => Some(Reference::Holder(word)),
            Steps::Constant | Steps::Accessor => Some(Reference::Constant(word)),
        }
    }
}
