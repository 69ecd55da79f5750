//! Lists one site's events as they are read.

use std::io::{self, Write};

use super::field::{Field, Place, Prose, Why};
use super::log::{Record, text};

pub struct History {
    site: u64,
    has_begun: bool,
    /// The reason of the miss that was listed last, and how many like it have followed.
    run: Option<(String, u64)>,
}

impl History {
    pub fn new(site: u64) -> Self {
        Self { site, has_begun: false, run: None }
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub fn add(&mut self, out: &mut impl Write, record: &Record) -> io::Result<()> {
        if record.site != Some(self.site) {
            return Ok(());
        }
        let (kind, name) = (text(&record.kind), Field(text(&record.name)));
        if !std::mem::replace(&mut self.has_begun, true) {
            writeln!(out, "Site {}: {} {name} at {}\n", self.site, Field(kind), Place(record))?;
            writeln!(out, "{:>12}  {:>7}  {:<12}  DETAILS", "TIME (ms)", "THREAD", "EVENT")?;
        }
        let reason = (&*record.event == "miss").then(|| text(&record.reason));
        match &mut self.run {
            Some((last, count)) if Some(&**last) == reason => {
                *count += 1;
                return Ok(());
            }
            _ => self.end_run(out)?,
        }
        self.run = reason.map(|reason| (reason.to_owned(), 0));
        let mut details = details(record);
        if kind.starts_with("Keyed") && matches!(&*record.event, "patch" | "miss") {
            details.insert(0, format!("key {name}"));
        }
        let ms = record.time_ns.unwrap_or(0) as f64 / 1e6;
        let (thread, event) = (record.thread.unwrap_or(0), Field(&record.event).to_string());
        writeln!(out, "{ms:>12.3}  {thread:>7}  {event:<12}  {}", details.join(", "))
    }

    pub fn end_run(&mut self, out: &mut impl Write) -> io::Result<()> {
        match self.run.take() {
            Some((reason, count @ 1..)) => {
                writeln!(out, "{:23}{:<12}  {count} more, {}", "", "miss", Field(&reason))
            }
            _ => Ok(()),
        }
    }
}

fn details(record: &Record) -> Vec<String> {
    let noun = if text(&record.kind).starts_with("Word") { "word" } else { "map" };
    let described =
        record.map_text.as_deref().map(|it| format!(" {}", Prose(it))).unwrap_or_default();
    let map = record.map.as_deref().map(|map| format!("{noun} {}{described}", Field(map)));
    let why = record.reason.as_deref().map(|reason| Why(reason, text(&record.detail)));
    let failure = why.as_ref().map(|why| format!("failed: {why}"));
    let parts: Vec<Option<String>> = match &*record.event {
        "patch" => {
            let verdict = match (why, record.cached) {
                (None, _) => "inline".to_owned(),
                (Some(why), Some(true)) => format!("cached but not inline: {why}"),
                (Some(why), _) => format!("not cached: {why}"),
            };
            vec![map, case(record), Some(verdict)]
        }
        "miss" => vec![map, case(record), why.map(|why| why.to_string())],
        "count" => vec![record.slow_hits.map(|hits| format!("{hits} slow hits"))],
        "state" => {
            vec![Some(format!("{} -> {}", Field(text(&record.from)), Field(text(&record.to))))]
        }
        "invalidation" => {
            let word =
                record.map.as_deref().or(record.validity.as_deref()).or(record.target.as_deref());
            let word = word.map(|word| format!(" {}", Field(word))).unwrap_or_default();
            let cause = format!("by {}{word}", Field(text(&record.cause)));
            vec![Some(cause), record.dropped.map(|count| format!("{count} dropped")), failure]
        }
        _ => vec![failure.or_else(|| Some("done".to_owned()))],
    };
    parts.into_iter().flatten().collect()
}

fn case(record: &Record) -> Option<String> {
    let case = Field(record.case.as_deref()?);
    Some(match (record.offset, record.index) {
        (Some(offset), _) => format!("{case} at offset {offset}"),
        (_, Some(index)) => format!("{case} at index {index}"),
        _ => record
            .target
            .as_deref()
            .map_or(case.to_string(), |to| format!("{case} of {}", Field(to))),
    })
}
