//! Events that wait for a lock to be released, since a sink may use the cache.

use super::{Event, EventKind, SiteInfo};
use crate::os::{self, Choice, Stopwatch};
use crate::site::Source;

pub(crate) struct Log {
    /// `None` if nobody listens.
    start: Option<Stopwatch>,
    pending: Vec<Event>,
}

impl Log {
    pub(crate) fn new(is_on: bool) -> Self {
        Self { start: is_on.then(Stopwatch::start), pending: Vec::new() }
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.start.is_some()
    }

    /// Logs an event of no site, which is built only if someone listens.
    #[inline]
    pub(crate) fn note(&mut self, kind: impl FnOnce() -> EventKind) {
        if self.is_on() {
            self.push(None, kind());
        }
    }

    /// Logs that a function or a cell has been given `size` bytes at `address`.
    pub(crate) fn note_code(&mut self, source: &Source, address: usize, size: usize) {
        self.note(|| {
            let Source { function, file, position } = source.clone();
            EventKind::Code { function, file: file.unwrap_or_default(), position, address, size }
        });
    }

    /// Logs each strategy that was passed over on the way to the chosen one, and why.
    pub(crate) fn note_fallbacks(&mut self, Choice { strategy, passed_over }: &Choice) {
        let next = passed_over.iter().skip(1).map(|&(next, _)| next).chain([*strategy]);
        for (&(from, ref reason), to) in passed_over.iter().zip(next) {
            self.note(|| EventKind::Fallback { from, to, reason: reason.as_str().into() });
        }
    }

    #[cold]
    pub(crate) fn push(&mut self, site: Option<SiteInfo>, kind: EventKind) {
        let time_ns = self.start.map_or(0, |start| start.elapsed().as_nanos() as u64);
        self.pending.push(Event { time_ns, thread: os::thread_id(), site, kind, map_text: None });
    }

    /// Gives the attempt of this step, if it has made one, the text of its map.
    #[cold]
    pub(crate) fn describe_map(&mut self, text: &str) {
        let attempts = self.pending.iter_mut().filter(|it| matches!(it.kind, EventKind::Patch(_)));
        attempts.for_each(|event| event.map_text = Some(text.into()));
    }

    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(crate) fn take(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.pending)
    }
}
