//! The shared vocabulary, as plain data.

#![forbid(unsafe_code)]

mod answer;
mod case;
mod census;
mod event;
mod immediate;
mod kind;
mod layout;
mod moves;
mod number;
mod op;
mod pace;
mod packed;
mod place;
mod probe;
mod reason;
mod record;
mod room;
mod route;
mod shortcut;
mod site;
mod slab;

pub use answer::{Answer, CaseKind};
pub use case::{Action, Case, Key, Reference, Slot, Target, Validity};
pub(crate) use census::{Census, Scope};
pub(crate) use moves::{Among, Moves};

pub use event::{Attempt, Cause, Event, EventKind, Outcome, SiteInfo};
pub use immediate::Immediate;
pub(crate) use immediate::Pattern;
pub(crate) use kind::Guard;
pub use kind::Kind;
pub use layout::{Block, IndexKey, Layout, MapWord, Storage, Tag, Width};
pub(crate) use layout::{Hole, IndexTest, Length, TagTest};

pub(crate) use number::*;
pub(crate) use op::{Area, Effect, Holder, Op, Steps};
pub(crate) use pace::{Pace, Turn, group, scatter};
pub(crate) use packed::Packed;
pub(crate) use place::{Cases, ListedCase, Place};
pub(crate) use probe::{ANY_SITE, FRONT_FACTOR, Level, Probe, Row, SECOND_FACTOR, TableId};
pub(crate) use probe::{front_slot, site_hash};
pub use reason::Reason;
pub(crate) use record::{Record, Selector};
pub use room::Room;
pub(crate) use room::Rooms;
pub(crate) use route::Route;
pub(crate) use shortcut::{Known, Shortcut};
pub use site::{CellSite, Frame, Map, Name, Position, SiteId, Source, State, Strategy};
pub(crate) use slab::Slab;
