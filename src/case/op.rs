//! The kinds of case, each described once.
//!
//! A case's guard is its site's affair. What follows the guard is the case's [`Steps`], over three
//! operands: a *slot*, a *word* and a *target*. The emitter, the interpreter and the collector match
//! on steps, with no wildcard, and never on an [`Op`]. A [second guard](super::SecondGuard) can come before any.

use super::{Kind, Map, Reference};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Steps {
    /// Locate a slot in an area of a holder, and act on it.
    Slot(Holder, Area, Effect),
    /// Give the word.
    Constant,
    /// Have the host call the word.
    Accessor,
    /// Call the target with the word, if the site's form allows that. If not, do as `Accessor`.
    DirectAccessor,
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
    /// The slot is the offset of a field of 32 bits.
    Narrow,
    /// The slot is an index.
    OutOfLine,
    /// The key is the index.
    Elements,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// What the site is for: a load, a store or an address.
    Access,
    /// Write whatever the slot held, and then make the word the receiver's map. The slot may be spare.
    Add,
    /// Write. The slot may be spare.
    Append,
    /// Call the target, with what the slot holds as its callee.
    Call,
}

impl Effect {
    /// Whether the slot may be *spare*: at the length of its storage, and under its capacity. The length
    /// then grows.
    #[inline(always)]
    pub(crate) const fn grows(self) -> bool {
        matches!(self, Self::Add | Self::Append)
    }
}

/// Code that has a copy for each of some ops, in which that op is a constant. Both choices are made before the
/// optimiser sees the code, which would otherwise take minutes over it.
pub(crate) trait Copies {
    type Output;
    /// A bit for each such op, by its number.
    const POSSIBLE: u32;

    fn run<const OP: usize>(self) -> Option<Self::Output>;
}

macro_rules! ops {
    ($($op:ident = $step:ident $(($($part:ident),*))?,)*) => {
        /// A number for some steps, which machine code can compare.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(crate) enum Op { $($op,)* }

        impl Op {
            pub(crate) const ALL: &[Self] = &[$(Self::$op,)*];

            #[inline(always)]
            pub(crate) const fn steps(self) -> Steps {
                use {Area::*, Effect::*, Holder::*};
                match self { $(Self::$op => Steps::$step $(($($part),*))?,)* }
            }

            #[inline(always)]
            pub(crate) const fn with(steps: Steps) -> Option<Self> {
                use {Area::*, Effect::*, Holder::*};
                match steps { $(Steps::$step $(($($part),*))? => Some(Self::$op),)* _ => None }
            }

            /// Runs the op with this `number`, if it is possible.
            #[inline(always)]
            pub(crate) fn choose<C: Copies>(number: u8, copies: C) -> Option<C::Output> {
                $(if const { C::POSSIBLE >> Self::$op as u8 & 1 == 1 } {
                    if number == Self::$op as u8 {
                        return copies.run::<{ Self::$op as usize }>();
                    }
                    std::hint::cold_path();
                })*
                None
            }
        }
    };
}

// Cells and the megamorphic probe try them in this order, so the commonest come first.
ops! {
    InObject = Slot(Receiver, InObject, Access),
    Constant = Constant,
    OutOfLine = Slot(Receiver, OutOfLine, Access),
    InheritedInObject = Slot(Word, InObject, Access),
    InheritedOutOfLine = Slot(Word, OutOfLine, Access),
    AddInObject = Slot(Receiver, InObject, Add),
    AddOutOfLine = Slot(Receiver, OutOfLine, Add),
    Narrow = Slot(Receiver, Narrow, Access),
    InheritedNarrow = Slot(Word, Narrow, Access),
    AddNarrow = Slot(Receiver, Narrow, Add),
    Accessor = Accessor,
    DirectAccessor = DirectAccessor,
    Element = Slot(Receiver, Elements, Access),
    Append = Slot(Receiver, Elements, Append),
    Call = Call,
    CallInObject = Slot(Receiver, InObject, Call),
    CallOutOfLine = Slot(Receiver, OutOfLine, Call),
    CallInheritedInObject = Slot(Word, InObject, Call),
    CallInheritedOutOfLine = Slot(Word, OutOfLine, Call),
    Continue = Continue,
}

impl Op {
    #[inline(always)]
    pub(crate) const fn area(self) -> Option<Area> {
        if let Steps::Slot(_, area, _) = self.steps() { Some(area) } else { None }
    }

    #[inline(always)]
    pub(crate) const fn is_indexed(self) -> bool {
        matches!(self.area(), Some(Area::Elements))
    }

    #[inline(always)]
    pub(crate) const fn serves(self, kind: Kind) -> bool {
        let writes_property = kind.is_access() && kind.writes();
        match self.steps() {
            Steps::Slot(Holder::Receiver, _, Effect::Access) => kind.is_access(),
            Steps::Slot(Holder::Receiver, _, Effect::Add | Effect::Append) => writes_property,
            Steps::Slot(Holder::Receiver, _, Effect::Call) => matches!(kind, Kind::Call),
            Steps::Slot(Holder::Word, _, Effect::Call) | Steps::Call => kind.is_call(),
            Steps::Slot(Holder::Word, ..) | Steps::Constant => {
                kind.has_result() && !writes_property
            }
            // The host would be given only one word of a pair.
            Steps::Accessor | Steps::DirectAccessor => {
                kind.is_store() || kind.has_result() && !matches!(kind, Kind::PairLoad)
            }
            Steps::Continue => matches!(kind, Kind::InvalidationPoint),
        }
    }

    /// Whether the receiver has to be an object.
    #[inline(always)]
    pub(crate) const fn needs_object(self) -> bool {
        matches!(self.steps(), Steps::Slot(Holder::Receiver, ..))
    }

    /// Whether it ends by calling its target.
    #[inline(always)]
    pub(crate) const fn calls(self) -> bool {
        matches!(
            self.steps(),
            Steps::Slot(_, _, Effect::Call) | Steps::DirectAccessor | Steps::Call
        )
    }

    pub(crate) const fn is_accessor(self) -> bool {
        matches!(self.steps(), Steps::Accessor | Steps::DirectAccessor)
    }

    pub(crate) const fn calls_field(self) -> bool {
        matches!(self.steps(), Steps::Slot(_, _, Effect::Call))
    }

    /// What `word` is to a collector, if these steps use their word.
    #[inline]
    pub(crate) const fn reference(self, word: u64) -> Option<Reference> {
        match self.steps() {
            Steps::Slot(Holder::Receiver, _, Effect::Access | Effect::Append | Effect::Call) => {
                None
            }
            Steps::Call if word != 0 => Some(Reference::Constant(word)),
            Steps::Call | Steps::Continue => None,
            Steps::Slot(Holder::Receiver, _, Effect::Add) => Some(Reference::Map(Map(word))),
            Steps::Slot(Holder::Word, ..) => Some(Reference::Holder(word)),
            Steps::Constant | Steps::Accessor | Steps::DirectAccessor => {
                Some(Reference::Constant(word))
            }
        }
    }
}
