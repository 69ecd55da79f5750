//! V8's log, for the viewers that read it.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use rustc_hash::FxHashSet;

use super::output::Output;
use super::{Event, EventKind, Sink};
use crate::case::{Guard, Kind, Map};
use crate::site::{Position, State};

/// Viewers choose their parser by this line. It names the V8 whose columns are written.
pub(super) const HEADER: &str = "v8-version,11,3,244,8,0\nv8-platform,linux,linux\n";

/// How many maps are remembered as announced. Past that, they are announced afresh.
const MAX_MAPS: usize = 1 << 20;

/// Writes one line for each miss, as `node --log-ic` does, with the lines that viewers need to
/// place it. They show a file only if the VM has [given its text](crate::Cache::log_script).
///
/// ```text
/// script-source,1,shapes.js,function area(shape) {\n...
/// code-creation,JS,10,41,0x7f31c2a00000,96,area shapes.js:3:1,0x2,~
/// map-create,57,0x00000000002a
/// LoadIC,0x7f31c2a00010,57,4,9,0,1,0x00000000002a,width,,
/// ```
///
/// - A call, or a site that takes words, is written as a `LoadIC`, and one with no receiver as a `LoadGlobalIC`.
/// - Premonomorphic is written as `0`, since V8 has no such state. The last column has the reason.
/// - White space in a function's or a file's name becomes a no-break space, since the viewers split there.
/// - The viewers count columns in UTF-16 units, and Deopt Explorer merges sites that have one position.
///
/// Each event is written as it happens, so an exit or a crash loses none.
#[derive(Debug)]
pub struct V8Log<W: Write> {
    output: Output<W>,
    maps: FxHashSet<Map>,
    /// Numbers scripts and functions, from 1. Viewers keep a function's number among the addresses
    /// of code, and never forget it, so it cannot be one.
    last_id: u64,
    /// In microseconds. The system analyzer refuses 0, and drops a line that is out of order.
    time: u64,
}

impl<W: Write> V8Log<W> {
    /// Starts a log, and writes its first lines.
    pub fn new(writer: W) -> Self {
        let output = Output::new(writer, HEADER, 0);
        Self { output, maps: FxHashSet::default(), last_id: 0, time: 1 }
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

impl<W: Write + Send> Sink for V8Log<W> {
    fn record(&mut self, event: &Event) -> io::Result<()> {
        self.time = self.time.max(event.time_ns / 1000);
        let time = self.time;
        let (from, to, map, reason) = match event.kind {
            EventKind::Patch(attempt) => {
                let to: char = if attempt.recomputed { '^' } else { mark(attempt.to) };
                (mark(attempt.from), to, attempt.map, attempt.outcome.reason())
            }
            EventKind::Miss { from, to, map, reason, .. } => {
                (mark(from), mark(to), map, Some(reason))
            }
            EventKind::Code { ref function, ref file, position, address, size } => {
                let (id, function, file) = (self.next_id(), one_word(function), file_name(file));
                let (function, file) = (Field(&function), Field(&file));
                // Viewers subtract one from each.
                let position = Position::new(position.line.max(1), position.column.max(1));
                return self.output.record(|out| {
                    write!(out, "code-creation,JS,10,{time},{address:#x},{size},")?;
                    writeln!(out, "{function} {file}:{position},{id:#x},~")
                });
            }
            EventKind::Script { ref file, ref text } => {
                let (id, file, text) = (self.next_id(), file_name(file), with_plain_lines(text));
                return self.output.record(|out| {
                    writeln!(out, "script-source,{id},{},{}", Field(&file), Field(&text))
                });
            }
            _ => return Ok(()),
        };
        let Some(site) = &event.site else { return Ok(()) };
        if self.maps.len() == MAX_MAPS {
            self.maps.clear();
        }
        let is_new: bool = map.is_some_and(|map| self.maps.insert(map));
        let map: u64 = map.map_or(0, |map| map.0);
        let Position { line, column } = site.position;
        self.output.record(|out| {
            if is_new {
                writeln!(out, "map-create,{time},{map:#014x}")?;
            }
            // type,pc,time,line,column,old,new,map,key,modifier,slow_reason
            write!(out, "{},{:#x},{time},{line},{column},", type_in_v8(site.kind), site.address)?;
            write!(out, "{from},{to},{map:#014x},{},,", Field(&site.name))?;
            writeln!(out, "{}", Field(&reason.map(|it| it.to_string()).unwrap_or_default()))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

/// Viewers pass over types that V8 does not have. It finds a method with a load.
const fn type_in_v8(kind: Kind) -> &'static str {
    match kind.guard() {
        _ if kind.is_access() => kind.as_str(),
        Guard::Map | Guard::Word | Guard::Pair => Kind::Load.as_str(),
        Guard::None => Kind::Global.as_str(),
    }
}

/// Today's V8 has no premonomorphic state.
const fn mark(state: State) -> char {
    match state {
        State::Premonomorphic => super::text::mark(State::Uninitialized),
        other => super::text::mark(other),
    }
}

const NO_BREAK_SPACE: &str = "\u{a0}";

/// Viewers split `function file:line:column` at a space.
fn one_word(name: &str) -> String {
    name.replace(char::is_whitespace, NO_BREAK_SPACE)
}

fn file_name(file: &str) -> String {
    match file.trim_end_matches(|c: char| c.is_ascii_digit()) {
        _ if file.is_empty() => "unknown".to_owned(),
        // Deopt Explorer would take the end of `eval:1` for a line.
        rest if rest.ends_with(':') => one_word(file) + NO_BREAK_SPACE,
        _ => one_word(file),
    }
}

/// The two viewers agree on no other line end than LF, and count a byte-order mark as a column.
fn with_plain_lines(text: &str) -> String {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{2028}', '\u{2029}'], " ")
}

/// Text with V8's escapes, which leave only printable ASCII and no comma.
struct Field<'a>(&'a str);

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(b',') => f.write_str("\\x2C"),
            Ok(b'\\') => f.write_str("\\\\"),
            Ok(b'\n') => f.write_str("\\n"),
            // V8 leaves a quote bare, but a CSV reader would run on to the next one.
            Ok(b'"') => f.write_str("\\x22"),
            Ok(byte @ b' '..=b'~') => f.write_char(byte.into()),
            Ok(byte) => write!(f, "\\x{byte:02x}"),
            Err(_) => write!(f, "\\u{unit:04x}"),
        })
    }
}
