//! The shared vocabulary, as plain data.

#![forbid(unsafe_code)]

mod case;
mod census;
mod event;
mod layout;
mod moves;
mod number;
mod op;
mod place;
mod probe;
mod reason;
mod record;
mod site;
mod slab;

pub use case::{Action, Case, Key, Reference, Slot, Validity};
pub(crate) use census::{Census, Scope};
pub(crate) use moves::Moves;

pub use event::{Attempt, Cause, Event, EventKind, Outcome, SiteInfo};
pub use layout::{Block, IndexKey, Layout, MapWord, Storage, Tag, Width};
pub(crate) use layout::{Hole, IndexTest, Length, TagTest};

pub(crate) use number::*;
pub(crate) use op::{Area, Effect, Holder, Op, Steps};
pub(crate) use place::{Cases, ListedCase, Place};
pub(crate) use probe::{FRONT_FACTOR, Level, Probe, front_slot};
pub use reason::Reason;
pub(crate) use record::Record;
pub use site::{Frame, Kind, Map, Name, Position, SiteId, Source, State, Strategy};
pub(crate) use slab::Slab;
