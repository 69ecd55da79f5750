//! One of each sink, writing to memory.

use std::fmt::Debug;

use icpatch::trace::{JsonLines, Ring, Text, Tracing, V8Log};
use icpatch::{Event, Options};
use serde_json::{Map, Value};
use test_support::Buffer;
use tracing::field::{Field, Visit};
use tracing::{Metadata, Subscriber, span};

pub struct Observers {
    pub text: Buffer<u8>,
    pub json: Buffer<u8>,
    pub v8: Buffer<u8>,
    pub ring: Ring,
    pub closure: Buffer<Event>,
    /// The fields of each `tracing` event, and its `level`.
    pub traced: Buffer<Value>,
}

impl Observers {
    pub const SINKS: u32 = 6;

    /// Runs `act` with the sinks whose bits are set in `chosen`.
    pub fn watch<T>(chosen: u32, act: impl FnOnce(Options) -> T) -> (Self, T) {
        let (text, json, v8, closure, traced) = Default::default();
        let this = Self { text, json, v8, ring: Ring::new(10_000), closure, traced };
        let mut options = Options::new();
        for sink in (0..Self::SINKS).filter(|sink| chosen >> sink & 1 == 1) {
            let events = this.closure.clone();
            options = match sink {
                0 => options.sink(Text::new(this.text.clone())),
                1 => options.sink(JsonLines::new(this.json.clone())),
                2 => options.sink(V8Log::new(this.v8.clone())),
                3 => options.sink(this.ring.clone()),
                4 => options.sink(move |event: &Event| events.push(event.clone())),
                _ => options.sink(Tracing::new()),
            };
        }
        let result =
            tracing::subscriber::with_default(Recorder(this.traced.clone()), || act(options));
        (this, result)
    }

    pub fn all<T>(act: impl FnOnce(Options) -> T) -> Self {
        Self::watch(u32::MAX, act).0
    }

    /// The events of the JSON log.
    pub fn records(&self) -> Vec<Value> {
        records(&self.json.text())
    }
}

pub fn records(log: &str) -> Vec<Value> {
    let mut lines = log.lines();
    assert_eq!(lines.next(), Some(r#"{"format":"icpatch-events","version":1}"#));
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The columns of each miss in a V8 log.
pub fn v8_misses(log: &str) -> Vec<Vec<&str>> {
    let rows = log.lines().map(|line| line.split(',').collect::<Vec<&str>>());
    rows.filter(|row| ["LoadIC", "StoreIC", "LoadGlobalIC"].iter().any(|it| row[0].ends_with(it)))
        .collect()
}

struct Recorder(Buffer<Value>);

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "icpatch"
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut fields = Fields(Map::new());
        fields.0.insert("level".into(), event.metadata().level().as_str().into());
        event.record(&mut fields);
        self.0.push(fields.0.into());
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let text = format!("{value:?}");
        self.0.insert(field.name().into(), serde_json::from_str(&text).unwrap_or(text.into()));
    }
}
