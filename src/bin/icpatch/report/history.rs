//! Lists one site's events as they are read.

use std::io::{self, Write};

use super::field::{described, field, place, with_detail};
use super::log::{Record, text};

pub struct History {
    pub site: u64,
    pub has_begun: bool,
    /// The reason of the miss that was listed last, and how many like it have followed.
    run: Option<(String, u64)>,
    /// The count that was listed last. Each flush logs it again.
    slow_hits: Option<u64>,
}

impl History {
    pub fn new(site: u64) -> Self {
        Self { site, has_begun: false, run: None, slow_hits: None }
    }

    pub fn add(&mut self, out: &mut impl Write, record: &Record) -> io::Result<()> {
        let is_repeated = record.slow_hits.is_some() && record.slow_hits == self.slow_hits;
        if record.site != Some(self.site) || is_repeated {
            return Ok(());
        }
        self.slow_hits = record.slow_hits.or(self.slow_hits);
        let (kind, name) = (text(&record.kind), field(text(&record.name)));
        if !std::mem::replace(&mut self.has_begun, true) {
            writeln!(out, "Site {}: {} {name} at {}\n", self.site, field(kind), place(record))?;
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
        let (thread, event) = (record.thread.unwrap_or(0), field(&record.event));
        writeln!(out, "{ms:>12.3}  {thread:>7}  {event:<12}  {}", details.join(", "))
    }

    pub fn end_run(&mut self, out: &mut impl Write) -> io::Result<()> {
        match self.run.take() {
            Some((reason, count @ 1..)) => {
                writeln!(out, "{:23}{:<12}  {count} more, {}", "", "miss", field(&reason))
            }
            _ => Ok(()),
        }
    }
}

fn details(record: &Record) -> Vec<String> {
    let noun = if text(&record.kind).starts_with("Word") { "word" } else { "map" };
    let map_text: Option<&str> = record.map_text.as_deref();
    let map = record.map.as_deref().map(|map| format!("{noun} {}", described(map, map_text)));
    let why = record.reason.as_deref().map(|reason| with_detail(reason, text(&record.detail)));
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
        "miss" => vec![map, case(record), why],
        "count" => vec![record.slow_hits.map(|hits| format!("{hits} slow hits"))],
        "state" => {
            vec![Some(format!("{} -> {}", field(text(&record.from)), field(text(&record.to))))]
        }
        "invalidation" => {
            let word =
                record.map.as_deref().or(record.validity.as_deref()).or(record.target.as_deref());
            let word = word.map(|word| format!(" {}", field(word))).unwrap_or_default();
            let cause = format!("by {}{word}", field(text(&record.cause)));
            vec![Some(cause), record.dropped.map(|count| format!("{count} dropped")), failure]
        }
        _ => vec![failure.or_else(|| Some("done".to_owned()))],
    };
    parts.into_iter().flatten().collect()
}

fn case(record: &Record) -> Option<String> {
    let case = field(record.case.as_deref()?);
    Some(match (record.offset, record.index, &record.target) {
        (Some(offset), ..) => format!("{case} at offset {offset}"),
        (_, Some(index), _) => format!("{case} at index {index}"),
        (.., Some(target)) => format!("{case} of {}", field(target)),
        _ => case,
    })
}
