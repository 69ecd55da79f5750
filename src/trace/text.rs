//! The trace for people.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use super::Sink;
use super::output::{BUFFERED, Output};
use super::{Cause, Event, EventKind, Outcome};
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
            let refusal = match attempt.outcome {
                Outcome::Patched => None,
                Outcome::Failed(_) => Some("patching failed"),
                Outcome::NotInObject(_) => Some("not inobject"),
                Outcome::NotInlinable(_) => Some("not inlinable"),
            };
            match refusal {
                None => writeln!(out, "[{ic} : inline patch {name}]")?,
                Some(why) => writeln!(out, "[{ic} : no inline patch {name} ({why})]")?,
            }
            if attempt.recomputed {
                writeln!(out, "[{ic} ({}->^)#{name}]", mark(attempt.from))?;
            }
            Ok(())
        }
        EventKind::StateChange { from, to } => {
            writeln!(out, "[{ic} ({}->{})#{name}]", mark(*from), mark(*to))
        }
        EventKind::Invalidation { cause, dropped, failure } => {
            write!(out, "[{ic} : invalidate {name} (")?;
            match cause {
                Cause::Map(map) => write!(out, "map {:#x}", map.0)?,
                Cause::Validity(cell) => write!(out, "validity {:#x}", cell.0)?,
                Cause::Target(address) => write!(out, "target {address:#x}")?,
                other => out.push_str(super::fields::cause_name(*other)),
            }
            write!(out, ", {dropped} dropped")?;
            if let Some(why) = failure {
                write!(out, ", failed: {}", why.to_string().escape_debug())?;
            }
            writeln!(out, ")]")
        }
        EventKind::Rewrite { address, failure: Some(why) } => {
            let why = why.to_string();
            match event.site {
                Some(_) => writeln!(out, "[{ic} : no rewrite {name} ({})]", why.escape_debug()),
                None => writeln!(out, "[{ic} : no rewrite {address:#x} ({})]", why.escape_debug()),
            }
        }
        EventKind::Fallback { from, to, reason } => {
            writeln!(out, "[{ic} : fallback {from}->{to} ({})]", reason.escape_debug())
        }
        EventKind::Stall { idle_thread, waiting } => {
            writeln!(
                out,
                "[{ic} : no safepoint on thread {idle_thread} ({waiting} things wait to be freed)]"
            )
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
