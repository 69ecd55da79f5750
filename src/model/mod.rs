//! The shared vocabulary, as plain data.

#![forbid(unsafe_code)]

mod case;
mod event;
mod layout;
mod reason;
mod record;
mod site;

pub use case::{Action, Case, Key, Reference, Slot, Validity};
pub use event::{Attempt, Cause, Event, EventKind, Outcome, SiteInfo};
pub use layout::{Block, IndexKey, Layout, MapWord, Storage, Tag, Width};
pub(crate) use layout::{Hole, IndexTest, InlineForm, Length, TagTest};
pub use reason::Reason;
pub(crate) use record::{Level, Op, Record};
pub use site::{Frame, Kind, Map, Name, Position, SiteId, Source, State, Strategy};
