//! Reads an event log, a line at a time.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;

use crate::CANNOT_PRINT;

const FORMAT: &str = "icpatch-events";
const VERSION: u64 = 1;
const EVENTS: &str = "patch miss state invalidation rewrite count fallback code script stall";

/// The most of a line that is held in memory, so that a wrong file cannot exhaust it.
const MAX_LINE: usize = MAX_LINE_MIB << 20;
const MAX_LINE_MIB: usize = 64;

#[derive(Deserialize)]
struct Header {
    format: String,
    version: u64,
}

/// A string of the line, which is copied only if it has escapes.
#[derive(Default, Deserialize)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// One event. Keys that a later writer adds are passed over.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Record<'a> {
    pub event: Text<'a>,
    pub time_ns: Option<u64>,
    pub thread: Option<u64>,
    pub site: Option<u64>,
    pub kind: Option<Text<'a>>,
    pub name: Option<Text<'a>>,
    pub function: Option<Text<'a>>,
    pub file: Option<Text<'a>>,
    pub position: Option<Position>,
    pub cell: Option<bool>,
    pub from: Option<Text<'a>>,
    pub to: Option<Text<'a>>,
    pub map: Option<Text<'a>>,
    pub map_text: Option<Text<'a>>,
    pub to_fallback: Option<u64>,
    pub slow_hits: Option<u64>,
    pub case: Option<Text<'a>>,
    pub offset: Option<i64>,
    pub index: Option<u64>,
    pub narrow: Option<bool>,
    pub direct: Option<bool>,
    pub cached: Option<bool>,
    pub recomputed: Option<bool>,
    pub cause: Option<Text<'a>>,
    pub validity: Option<Text<'a>>,
    pub target: Option<Text<'a>>,
    pub dropped: Option<u64>,
    pub idle_thread: Option<u64>,
    pub waiting: Option<u64>,
    pub reason: Option<Text<'a>>,
    pub detail: Option<Text<'a>>,
}

/// The text of a key, or nothing.
pub fn text<'a>(value: &'a Option<Text<'_>>) -> &'a str {
    value.as_deref().unwrap_or_default()
}

/// A log whose header has been accepted.
pub struct Log {
    input: Box<dyn BufRead>,
    line: Vec<u8>,
    line_number: u64,
    cut_off: bool,
    unreadable: u64,
    first_unreadable: Option<String>,
}

impl Log {
    pub fn open(input: Box<dyn Read>) -> Result<Self> {
        // An editor or a shell may have saved the log with a byte-order mark, or as UTF-16.
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let mut log = Self {
            input: Box::new(BufReader::with_capacity(1 << 16, decoded)),
            line: Vec::new(),
            line_number: 0,
            cut_off: false,
            unreadable: 0,
            first_unreadable: None,
        };
        ensure!(log.next_line()?, "it is empty, and an event log has at least a header");
        match log.header() {
            Some(VERSION) => Ok(log),
            Some(version) => bail!(
                "it is {FORMAT} version {version}, and this icpatch reads only version {VERSION}"
            ),
            None => bail!(
                "it is not an event log: line {} is not {{\"format\":\"{FORMAT}\",\"version\":{VERSION}}}",
                log.line_number
            ),
        }
    }

    /// Calls `visit` with each event. It skips an unknown kind of event, and a damaged line such as
    /// a crash or a full disk leaves.
    pub fn for_each(&mut self, mut visit: impl FnMut(&Record) -> io::Result<()>) -> Result<()> {
        while self.next_line()? {
            let error = match serde_json::from_slice::<Record>(&self.line) {
                Ok(record) if EVENTS.split(' ').any(|it| it == &*record.event) => {
                    visit(&record).context(CANNOT_PRINT)?;
                    continue;
                }
                Ok(record) => {
                    serde::de::Error::custom(format!("unknown kind {:?}", &*record.event))
                }
                Err(error) => error,
            };
            let number = self.line_number;
            ensure!(
                self.header().is_none(),
                "a second log starts at line {number}; its site numbers would clash with the first's"
            );
            if self.line.last().is_some_and(is_line_end) || !error.is_eof() {
                self.unreadable += 1;
                self.first_unreadable.get_or_insert_with(|| describe(number, &error));
            } else {
                self.cut_off = true;
            }
        }
        Ok(())
    }

    /// What was skipped.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let unreadable = self.first_unreadable.as_ref().map(|first| match self.unreadable {
            1 => format!("skipped {first}"),
            count => format!("skipped {count} lines; the first is {first}"),
        });
        let cut_off = format!("the last line, {}, is cut off and was skipped", self.line_number);
        unreadable.into_iter().chain(self.cut_off.then_some(cut_off))
    }

    /// The version, if the current line is a header.
    fn header(&self) -> Option<u64> {
        let header: Header = serde_json::from_slice(&self.line).ok()?;
        (header.format == FORMAT).then_some(header.version)
    }

    /// Moves to the next line that is not blank, if there is one.
    fn next_line(&mut self) -> Result<bool> {
        loop {
            let (number, follows_cr) = (self.line_number + 1, self.line.ends_with(b"\r"));
            self.read_line().with_context(|| format!("cannot read line {number}"))?;
            ensure!(self.line.len() < MAX_LINE, "line {number} is longer than {MAX_LINE_MIB} MiB");
            if self.line.is_empty() {
                return Ok(false);
            }
            if !(follows_cr && self.line == b"\n") {
                self.line_number = number;
            }
            if !self.line.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    /// As `read_until`, which takes only one delimiter.
    fn read_line(&mut self) -> io::Result<()> {
        self.line.clear();
        while self.line.len() < MAX_LINE && !self.line.last().is_some_and(is_line_end) {
            let Some(piece) = self.input.fill_buf()?.split_inclusive(is_line_end).next() else {
                break;
            };
            self.line.extend(piece);
            let length = piece.len();
            self.input.consume(length);
        }
        Ok(())
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// serde_json counts lines within the one line that it was given, so its place is left out.
fn describe(line: u64, error: &serde_json::Error) -> String {
    let message = error.to_string();
    let place = format!(" at line {} column {}", error.line(), error.column());
    let cause = message.strip_suffix(&place).unwrap_or(&message);
    format!("line {line}, which is not an event that this icpatch knows: {cause}")
}
