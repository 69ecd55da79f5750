//! Seeing what sites do: event sinks, runtime statistics and the type profile.
//!
//! Observing changes neither results, nor a cache's decisions, nor the bytes of a hit. A cache
//! builds an [`Event`] only if it has a [`Sink`].
//!
//! | Sink | Gives |
//! |---|---|
//! | [`Text`] | lines such as `[LoadIC : inline patch x]` |
//! | [`JsonLines`] | every event, for `icpatch report` and scripts |
//! | [`V8Log`] | V8's log, for its viewers |
//! | [`Ring`] | the latest events, in memory |
//! | `Tracing` | events of the `tracing` crate, with the feature of that name |
//! | any `FnMut(&Event)` | each event as it is |
//!
//! Give the first three a [`LogFile`].

#![forbid(unsafe_code)]

pub(crate) mod event;
mod fields;
mod file;
mod json;
mod lock;
mod log;
mod output;
mod profile;
mod ring;
mod sink;
mod stats;
mod text;
mod tracer;
#[cfg(feature = "tracing")]
mod tracing;
mod v8;

#[cfg(feature = "tracing")]
pub use self::tracing::Tracing;
pub(crate) use event::{Attempt, Cause, Event, EventKind, Outcome, SiteInfo};
pub use file::LogFile;
pub use json::JsonLines;
use lock::lock;
pub(crate) use log::Log;
pub use profile::{Probe, TypeProfile};
pub use ring::Ring;
pub use sink::{Dropped, Sink};
pub use stats::{Phase, RuntimeStats};
pub(crate) use stats::{Stats, Timer};
pub use text::Text;
pub(crate) use tracer::Tracer;
pub use v8::V8Log;
