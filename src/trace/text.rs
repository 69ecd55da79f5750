//! The trace for people.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use super::fields::name_and_word;
use super::output::{BUFFERED, Output};
use super::{Event, EventKind, Outcome, Sink};
use crate::site::State;

/// Writes a line for each patch attempt and change of state, in the style of V8's `--trace-ic`.
///
/// ```text
/// [LoadIC (0->.)#x]
/// [LoadIC : inline patch x]
/// [LoadIC (.->1)#x]
/// [LoadIC : no inline patch y (patching failed)]
/// [LoadIC : no inline patch y (not inobject)]
/// [LoadIC : no inline patch y (not inlinable)]
/// ```
///
/// Invalidations, failed rewrites, fallbacks and stalls get a line too. Names are escaped as in Rust
/// source, so each stays on its line.
#[derive(Debug)]
pub struct Text<W: Write>(Output<W>);

impl<W: Write> Text<W> {
    /// Writes each line as it happens, so an exit or a crash loses none.
    pub fn new(writer: W) -> Self {
        Self(Output::new(writer, "", 0))
    }

    /// Writes 32 KiB of lines at a time. Those that it holds are lost, unless the cache is flushed or
    /// dropped before the process ends.
    pub fn buffered(writer: W) -> Self {
        Self(Output::new(writer, "", BUFFERED))
    }
}

impl<W: Write + Send> Sink for Text<W> {
    fn record(&mut self, event: &Event) -> io::Result<()> {
        self.0.record(|out| write_lines(out, event))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn write_lines(out: &mut String, event: &Event) -> fmt::Result {
    let ic = event.site.as_ref().map_or("IC", |site| site.kind.as_str());
    let name = event.site.as_ref().map_or("table", |site| &site.name).escape_debug();
    match &event.kind {
        EventKind::Patch(attempt) => {
            let (no, why) = match attempt.outcome {
                Outcome::Patched => ("", ""),
                Outcome::Failed(_) => ("no ", " (patching failed)"),
                Outcome::NotInObject(_) => ("no ", " (not inobject)"),
                Outcome::NotInlinable(_) => ("no ", " (not inlinable)"),
            };
            writeln!(out, "[{ic} : {no}inline patch {name}{why}]")?;
            if attempt.recomputed {
                writeln!(out, "[{ic} ({}->^)#{name}]", mark(attempt.from))?;
            }
            Ok(())
        }
        EventKind::StateChange { from, to } => {
            writeln!(out, "[{ic} ({}->{})#{name}]", mark(*from), mark(*to))
        }
        EventKind::Invalidation { cause, dropped, failure } => {
            let (cause, word) = name_and_word(*cause);
            let word: String = word.map(|word| format!(" {word:#x}")).unwrap_or_default();
            write!(out, "[{ic} : invalidate {name} ({cause}{word}, {dropped} dropped")?;
            if let Some(why) = failure {
                write!(out, ", failed: {}", why.to_string().escape_debug())?;
            }
            writeln!(out, ")]")
        }
        EventKind::Rewrite { address, failure: Some(why) } => {
            let what = if event.site.is_some() { name.collect() } else { format!("{address:#x}") };
            writeln!(out, "[{ic} : no rewrite {what} ({})]", why.to_string().escape_debug())
        }
        EventKind::Fallback { from, to, reason } => {
            writeln!(out, "[{ic} : fallback {from}->{to} ({})]", reason.escape_debug())
        }
        EventKind::Stall { idle_thread, waiting } => {
            write!(out, "[{ic} : no safepoint on thread {idle_thread} ")?;
            writeln!(out, "({waiting} things wait to be freed)]")
        }
        _ => Ok(()),
    }
}

/// A state's mark, which is V8's.
pub(super) const fn mark(state: State) -> char {
    match state {
        State::Uninitialized => '0',
        State::Premonomorphic => '.',
        State::Monomorphic => '1',
        State::Polymorphic => 'P',
        State::Megamorphic => 'N',
        State::Generic => 'G',
    }
}
