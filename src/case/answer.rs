//! What running a cell gives.

use super::{Area, Effect, Holder, Record, Steps, Target};

/// The result of running an [`InlineCell`](crate::InlineCell), and the case that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    pub(crate) word: u64,
    pub(crate) callee: u64,
    pub(crate) case: Option<CaseKind>,
    /// It fills the last word. Were there padding, a copy would wait for the narrower stores before it.
    pub(crate) tag: u32,
}

/// An [`Action`](super::Action) without its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum CaseKind {
    /// The receiver's own field.
    Field,
    /// A field of another object.
    Inherited,
    /// A constant, such as a method.
    Constant,
    /// A property that does not exist.
    Absent,
    /// A getter or a setter, which [`Host::call`](crate::Host::call) has run. After
    /// [`try_at`](crate::Cache::try_at) nothing has run it, and the answer's value is its word.
    Accessor,
    /// A store that has added a property.
    Transition,
    /// An element, whether or not it was appended.
    Element,
    /// A call's target, whose callee may have come from a field.
    Call,
}

impl Answer {
    /// What was loaded, or its address. After a store it means nothing.
    pub const fn value(self) -> u64 {
        self.word
    }

    /// What a call's cell says to call.
    #[inline]
    pub const fn target(self) -> Target {
        Target::new(self.word as usize).with_callee(self.callee)
    }

    /// `None` if there was no case, and so [`Host::perform`](crate::Host::perform) or
    /// [`Host::resolve`](crate::Host::resolve) has answered.
    pub const fn case(self) -> Option<CaseKind> {
        self.case
    }

    /// The case's [tag](super::Case::with_tag), or 0 if there was no case.
    pub const fn tag(self) -> u8 {
        self.tag as u8
    }

    /// An answer of the host's, until [`by`](Self::by) names a case.
    #[inline(always)]
    pub(crate) const fn of(word: u64) -> Self {
        Self { word, callee: 0, case: None, tag: 0 }
    }

    #[inline(always)]
    pub(crate) const fn calling(target: Target) -> Self {
        Self { callee: target.callee, ..Self::of(target.address as u64) }
    }

    #[inline(always)]
    pub(crate) const fn by(self, (case, tag): (Option<CaseKind>, u8)) -> Self {
        Self { case, tag: tag as u32, ..self }
    }
}

impl CaseKind {
    /// An invalidation point's case answers nothing.
    #[inline(always)]
    pub(crate) const fn of(record: &Record) -> Option<Self> {
        Some(match record.op.steps() {
            Steps::Slot(_, _, Effect::Call) | Steps::Call => Self::Call,
            Steps::Slot(_, Area::Elements, _) => Self::Element,
            Steps::Slot(Holder::Word, ..) => Self::Inherited,
            Steps::Slot(Holder::Receiver, _, Effect::Add) => Self::Transition,
            Steps::Slot(Holder::Receiver, _, Effect::Access | Effect::Append) => Self::Field,
            Steps::Constant if record.slot == 0 => Self::Constant,
            Steps::Constant => Self::Absent,
            Steps::Accessor | Steps::DirectAccessor => Self::Accessor,
            Steps::Continue => return None,
        })
    }
}
