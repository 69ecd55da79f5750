//! A buffer of whole lines that knows how many events it loses.
//!
//! `BufWriter` cannot say that, splits lines between writes, and is flushed by both sides of a
//! fork.

use std::fmt;
use std::io::{self, ErrorKind, Write};

use super::Dropped;
use crate::os::{QuietWrites, process_id};

/// How many bytes a buffered sink gathers before it writes.
pub(super) const BUFFERED: usize = 32 * 1024;

pub(super) struct Output<W: Write> {
    /// `None` only while this is dropped.
    writer: Option<W>,
    threshold: usize,
    pending: String,
    /// The length of the start of `pending` that is no event: the header, or the newline that ends
    /// a torn line. It survives a failure, since what follows is unreadable without it.
    preamble: usize,
    /// Where each event in `pending` ends.
    ends: Vec<usize>,
    /// The process that `pending` belongs to.
    pid: u32,
}

impl<W: Write> Output<W> {
    /// Writes `header`, which is ASCII, at once: a log of a run that crashes early is still a log.
    pub(super) fn new(writer: W, header: &str, threshold: usize) -> Self {
        let mut output = Self {
            writer: Some(writer),
            threshold,
            pending: header.to_owned(),
            preamble: header.len(),
            ends: Vec::new(),
            pid: process_id(),
        };
        // A header that cannot be written now is kept, and the next write reports the failure.
        _ = output.flush();
        output
    }

    /// Adds the lines of one event. An event without lines cannot be lost.
    pub(super) fn record(
        &mut self,
        lines: impl FnOnce(&mut String) -> fmt::Result,
    ) -> io::Result<()> {
        self.forget_parent();
        let start = self.pending.len();
        // Writing to a string cannot fail.
        _ = lines(&mut self.pending);
        if self.pending.len() == start {
            return Ok(());
        }
        self.ends.push(self.pending.len());
        let is_due: bool = self.pending.len() >= self.threshold;
        if is_due { self.drain(&QuietWrites::begin()) } else { Ok(()) }
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.forget_parent();
        let quiet = QuietWrites::begin();
        self.drain(&quiet)?;
        self.writer.as_mut().map_or(Ok(()), W::flush)
    }

    /// A forked child inherits lines that its parent is going to write.
    fn forget_parent(&mut self) {
        if self.threshold > 0 && self.pid != process_id() {
            self.pid = process_id();
            self.clear();
        }
    }

    fn clear(&mut self) {
        self.pending.clear();
        self.ends.clear();
        self.preamble = 0;
    }

    fn drain(&mut self, _: &QuietWrites) -> io::Result<()> {
        let mut written = 0;
        while let Some(writer) = &mut self.writer
            && let Some(rest @ [_, ..]) = self.pending.as_bytes().get(written..)
        {
            match writer.write(rest) {
                Ok(0) => return Err(self.give_up(written, ErrorKind::WriteZero.into())),
                Ok(count) => written += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.give_up(written, error)),
            }
        }
        self.clear();
        Ok(())
    }

    /// Drops the events that lie beyond the first `written` bytes.
    fn give_up(&mut self, written: usize, cause: io::Error) -> io::Error {
        // An event that lacks only its last newline can be read, so it is not lost.
        let lost = self.ends.iter().filter(|&&end| end - 1 > written).count();
        let keep: String = match self.pending.as_bytes()[..written].last() {
            _ if written < self.preamble => self.pending[written..self.preamble].to_owned(),
            None | Some(b'\n') => String::new(),
            Some(_) => "\n".to_owned(),
        };
        self.clear();
        self.preamble = keep.len();
        self.pending.push_str(&keep);
        Dropped::new(lost as u64, cause).into()
    }
}

impl<W: Write> Drop for Output<W> {
    fn drop(&mut self) {
        // The writer may be what panicked.
        if !std::thread::panicking() {
            _ = self.flush();
        }
        // A writer with a buffer of its own tries once more as it goes.
        let _quiet = QuietWrites::begin();
        self.writer = None;
    }
}

impl<W: Write> fmt::Debug for Output<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("pending_events", &self.ends.len()).finish_non_exhaustive()
    }
}
