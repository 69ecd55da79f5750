//! The bridge to the `tracing` crate.

use std::io;

use ::tracing::field::{self, Value as Recordable};
use ::tracing::{Level, enabled, event};

use super::fields::{Value, each_field};
use super::{Event, EventKind, Outcome, Sink};

/// Passes events to the `tracing` crate, under the target `icpatch`, with the keys of the event
/// log as fields. A field that is null there is left out.
///
/// Failed writes to code and fallbacks are at level `WARN`, misses without an attempt at `TRACE`,
/// and the rest at `DEBUG`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Tracing;

impl Tracing {
    /// A sink for whichever subscriber is current when an event happens.
    pub const fn new() -> Self {
        Self
    }
}

/// `tracing` needs each level and every key as a constant.
macro_rules! emit {
    ($level:expr, $source:expr) => {
        emit!($level, $source, event time_ns thread site kind name function file position cell
            from to map case offset index target outcome cached recomputed cause validity dropped
            address size succeeded reason detail map_text narrow direct to_fallback slow_hits idle_thread waiting)
    };
    ($level:expr, $source:expr, $($key:ident)*) => {
        if enabled!(target: "icpatch", $level) {
            let fields = Fields::of($source);
            event!(target: "icpatch", $level, $($key = fields.get(stringify!($key))),*);
        }
    };
}

impl Sink for Tracing {
    fn record(&mut self, event: &Event) -> io::Result<()> {
        match &event.kind {
            kind if is_trouble(kind) => emit!(Level::WARN, event),
            EventKind::Miss { .. } => emit!(Level::TRACE, event),
            _ => emit!(Level::DEBUG, event),
        }
        Ok(())
    }
}

const fn is_trouble(kind: &EventKind) -> bool {
    match kind {
        EventKind::Patch(attempt) => matches!(attempt.outcome, Outcome::Failed(_)),
        EventKind::Invalidation { failure, .. } | EventKind::Rewrite { failure, .. } => {
            failure.is_some()
        }
        EventKind::Fallback { .. } => true,
        _ => false,
    }
}

struct Fields(Vec<(&'static str, Box<dyn Recordable>)>);

impl Fields {
    fn of(event: &Event) -> Self {
        let mut fields = Vec::new();
        each_field(event, &mut |key, value| {
            let value: Box<dyn Recordable> = match value {
                Value::Null => return,
                Value::Flag(flag) => Box::new(flag),
                Value::Count(count) => Box::new(count),
                Value::Offset(offset) => Box::new(offset),
                Value::Word(word) => Box::new(format!("{word:#x}")),
                Value::Text(text) => Box::new(text.to_owned()),
                Value::Position(position) => Box::new(field::display(position)),
            };
            fields.push((key, value));
        });
        Self(fields)
    }

    fn get(&self, key: &str) -> &dyn Recordable {
        self.0.iter().find(|(name, _)| *name == key).map_or(&field::Empty, |(_, value)| &**value)
    }
}
