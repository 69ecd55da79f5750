//! The shared vocabulary, as plain data.

#![forbid(unsafe_code)]

mod case;
mod event;
mod layout;
mod reason;
mod site;

pub use case::{Action, Case, Key, Reference, Slot, Validity};
pub use event::{Attempt, Cause, Event, EventKind, Outcome, SiteInfo};
pub use layout::{Block, IndexKey, Layout, MapWord, Storage, Tag, Width};
pub(crate) use layout::{Hole, IndexTest, TagTest};
pub use reason::Reason;
pub use site::{Frame, Kind, Map, Name, Position, SiteId, State, Strategy};
