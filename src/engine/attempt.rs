//! Which of the four trace lines an attempt gets.

use crate::model::{Action, Kind, Layout, Op, Outcome, Place, Reason, Slot};

/// `placed` is where the case went, or why it is not cached.
#[inline]
pub(super) fn outcome(
    layout: &Layout,
    kind: Kind,
    action: Option<Action>,
    placed: Result<Place, Reason>,
    has_gate: impl Fn() -> bool,
) -> Outcome {
    let reason = match placed {
        Ok(Place::Inline) => return Outcome::Patched,
        Ok(Place::Table) => Reason::Megamorphic,
        Ok(Place::Stub(&reason)) | Err(reason) => reason,
    };
    let holds_in_object = layout.inline_op(kind) == Some(Op::InObject);
    match (action, reason) {
        (_, Reason::Megamorphic | Reason::InlineTaken | Reason::InvalidCase(_)) => {
            Outcome::NotInlinable(reason)
        }
        (_, Reason::InlineInUse | Reason::UnexpectedBytes | Reason::Refused { .. })
            if has_gate() =>
        {
            Outcome::Failed(reason)
        }
        (Some(Action::Field(_)), _) if kind.is_keyed() => Outcome::NotInlinable(reason),
        (Some(Action::Field(Slot::OutOfLine(_))), _) if holds_in_object => {
            Outcome::NotInObject(reason)
        }
        (Some(Action::Field(_) | Action::Element), _) => Outcome::Failed(reason),
        _ => Outcome::NotInlinable(reason),
    }
}
