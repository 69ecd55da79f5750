//! The event log.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use super::fields::{Value, each_field};
use super::output::Output;
use super::{Event, Sink};
use crate::site::Position;

pub(super) const HEADER: &str = "{\"format\":\"icpatch-events\",\"version\":1}\n";

/// Writes every event as one line of JSON, for `icpatch report` and for scripts.
///
/// The first line is `{"format":"icpatch-events","version":1}`, and `docs/tracing.md` defines the
/// rest. Each event is written as it happens, so an exit or a crash loses none.
#[derive(Debug)]
pub struct JsonLines<W: Write>(Output<W>);

impl<W: Write> JsonLines<W> {
    /// Starts a log, and writes its first line.
    pub fn new(writer: W) -> Self {
        Self(Output::new(writer, HEADER, 0))
    }
}

impl<W: Write + Send> Sink for JsonLines<W> {
    fn record(&mut self, event: &Event) -> io::Result<()> {
        self.0.record(|out| {
            let mut separator = '{';
            each_field(event, &mut |key, value| {
                out.push(std::mem::replace(&mut separator, ','));
                out.extend(["\"", key, "\":"]);
                _ = write_value(out, value);
            });
            out.write_str("}\n")
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn write_value(out: &mut String, value: Value<'_>) -> fmt::Result {
    match value {
        Value::Null => out.write_str("null"),
        Value::Flag(flag) => write!(out, "{flag}"),
        Value::Count(count) => write!(out, "{count}"),
        Value::Offset(offset) => write!(out, "{offset}"),
        Value::Word(word) => write!(out, "\"{word:#x}\""),
        Value::Text(text) => write_string(out, text),
        Value::Position(Position { line, column }) => {
            write!(out, "{{\"line\":{line},\"column\":{column}}}")
        }
    }
}

fn write_string(out: &mut String, text: &str) -> fmt::Result {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            // JSON allows most of these raw, but terminals obey them and some readers split at
            // them.
            _ if c.is_control() || moves_text(c) => write!(out, "\\u{:04x}", c as u32)?,
            _ => out.push(c),
        }
    }
    out.write_char('"')
}

/// Unicode's line and paragraph separators, and its overrides of writing direction.
const fn moves_text(c: char) -> bool {
    matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
