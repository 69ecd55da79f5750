//! An event as named fields. The JSON log and the `tracing` sink share this one vocabulary.

use super::{Cause, Event, EventKind, Outcome, SiteInfo};
use crate::case::{Action, Map, Reason, Slot};
use crate::site::{Position, State};

/// The value of a field.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Null,
    Flag(bool),
    Count(u64),
    Offset(i64),
    /// A map or an address. It is written as text, since many readers round integers past 2^53.
    Word(u64),
    Text(&'a str),
    Position(Position),
}

type Put<'a> = &'a mut dyn FnMut(&'static str, Value<'_>);

/// Calls `put` with each field of `event`, in the order of the log.
pub(super) fn each_field(event: &Event, put: Put<'_>) {
    put("event", Value::Text(event_name(&event.kind)));
    put("time_ns", Value::Count(event.time_ns));
    put("thread", Value::Count(event.thread.into()));
    match event.kind {
        EventKind::Code { .. } | EventKind::Script { .. } => {}
        EventKind::Fallback { .. } | EventKind::Stall { .. } => {}
        _ => put_site(put, event.site.as_ref()),
    }
    match &event.kind {
        EventKind::Patch(attempt) => {
            put_states(put, attempt.from, attempt.to);
            put_map(put, attempt.map);
            event.map_text.as_ref().inspect(|text| put("map_text", Value::Text(text)));
            put_action(put, attempt.action);
            if attempt.direct {
                put("direct", Value::Flag(true));
            }
            put("outcome", Value::Text(outcome_name(attempt.outcome)));
            put("cached", Value::Flag(attempt.cached));
            put("recomputed", Value::Flag(attempt.recomputed));
            put_result(put, attempt.outcome.reason());
        }
        EventKind::Miss { from, to, map, action, reason } => {
            put_states(put, *from, *to);
            put_map(put, *map);
            if action.is_some() {
                put_action(put, *action);
            }
            put_reason(put, Some(*reason));
        }
        EventKind::StateChange { from, to } => put_states(put, *from, *to),
        EventKind::Invalidation { cause, dropped, failure } => {
            let (name, word) = name_and_word(*cause);
            put("cause", Value::Text(name));
            if let Some(word) = word {
                put(name, Value::Word(word));
            }
            put("dropped", Value::Count(*dropped as u64));
            put_result(put, *failure);
        }
        EventKind::Rewrite { address, failure } => {
            put("address", Value::Word(*address as u64));
            put_result(put, *failure);
        }
        EventKind::Count { slow_hits } => put("slow_hits", Value::Count(*slow_hits)),
        EventKind::Fallback { from, to, reason } => {
            put("from", Value::Text(from.as_str()));
            put("to", Value::Text(to.as_str()));
            put("reason", Value::Text(reason));
        }
        EventKind::Code { function, file, position, address, size } => {
            put_place(put, function, file, *position);
            put("address", Value::Word(*address as u64));
            put("size", Value::Count(*size as u64));
        }
        EventKind::Stall { idle_thread, waiting } => {
            put("idle_thread", Value::Count((*idle_thread).into()));
            put("waiting", Value::Count(*waiting as u64));
        }
        EventKind::Script { file, text } => {
            put("file", Value::Text(file));
            put("size", Value::Count(text.len() as u64));
        }
    }
}

fn put_site(put: Put<'_>, site: Option<&SiteInfo>) {
    let Some(site) = site else { return put("site", Value::Null) };
    put("site", Value::Count(site.id.to_bits()));
    put("kind", Value::Text(site.kind.as_str()));
    put("name", Value::Text(&site.name));
    put_place(put, &site.function, &site.file, site.position);
    put("cell", Value::Flag(site.is_cell));
    if site.to_fallback > 0 {
        put("to_fallback", Value::Count(site.to_fallback.into()));
    }
}

fn put_place(put: Put<'_>, function: &str, file: &str, position: Position) {
    put("function", Value::Text(function));
    put("file", Value::Text(file));
    put("position", Value::Position(position));
}

fn put_states(put: Put<'_>, from: State, to: State) {
    put("from", Value::Text(from.as_str()));
    put("to", Value::Text(to.as_str()));
}

fn put_map(put: Put<'_>, map: Option<Map>) {
    put("map", map.map_or(Value::Null, |map| Value::Word(map.0)));
}

fn put_action(put: Put<'_>, action: Option<Action>) {
    let (offset, index) = match action.and_then(Action::slot) {
        Some(Slot::InObject(offset) | Slot::Narrow(offset)) => (Value::Offset(offset), Value::Null),
        Some(Slot::OutOfLine(index)) => (Value::Null, Value::Count(index.into())),
        None => (Value::Null, Value::Null),
    };
    put("case", action.map_or(Value::Null, |action| Value::Text(action.as_str())));
    put("offset", offset);
    put("index", index);
    if let Some(Slot::Narrow(_)) = action.and_then(Action::slot) {
        put("narrow", Value::Flag(true));
    }
    if let Some(Action::Call(target)) = action {
        put("target", Value::Word(target.address() as u64));
    }
}

fn put_result(put: Put<'_>, failure: Option<Reason>) {
    put("succeeded", Value::Flag(failure.is_none()));
    put_reason(put, failure);
}

fn put_reason(put: Put<'_>, reason: Option<Reason>) {
    put("reason", reason.map_or(Value::Null, |reason| Value::Text(reason.as_str())));
    put("detail", reason.and_then(Reason::detail).as_deref().map_or(Value::Null, Value::Text));
}

const fn event_name(kind: &EventKind) -> &'static str {
    match kind {
        EventKind::Patch(_) => "patch",
        EventKind::Miss { .. } => "miss",
        EventKind::StateChange { .. } => "state",
        EventKind::Invalidation { .. } => "invalidation",
        EventKind::Rewrite { .. } => "rewrite",
        EventKind::Fallback { .. } => "fallback",
        EventKind::Count { .. } => "count",
        EventKind::Code { .. } => "code",
        EventKind::Stall { .. } => "stall",
        EventKind::Script { .. } => "script",
    }
}

const fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Patched => "patched",
        Outcome::Failed(_) => "failed",
        Outcome::NotInObject(_) => "not_inobject",
        Outcome::NotInlinable(_) => "not_inlinable",
    }
}

/// A cause's name, and what was invalidated if that is one word. The log gives the word under that name.
pub(super) const fn name_and_word(cause: Cause) -> (&'static str, Option<u64>) {
    match cause {
        Cause::Site => ("site", None),
        Cause::Map(map) => ("map", Some(map.0)),
        Cause::Validity(validity) => ("validity", Some(validity.0)),
        Cause::All => ("all", None),
        Cause::Collection => ("collection", None),
        Cause::Target(address) => ("target", Some(address as u64)),
    }
}
