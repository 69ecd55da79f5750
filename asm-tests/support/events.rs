//! Questions about a cache's log.

use icpatch::{Event, EventKind, Reason};

/// The text of each refusal and fallback among `events`.
pub fn refusals(events: &[Event]) -> Vec<String> {
    let refusal = |event: &Event| {
        let reason: Reason = match &event.kind {
            EventKind::Fallback { reason, .. } => return Some(reason.to_string()),
            EventKind::Patch(attempt) => attempt.outcome.reason()?,
            EventKind::Invalidation { failure, .. } | EventKind::Rewrite { failure, .. } => {
                (*failure)?
            }
            _ => return None,
        };
        matches!(reason, Reason::Refused { .. }).then(|| reason.to_string())
    };
    events.iter().filter_map(refusal).collect()
}
