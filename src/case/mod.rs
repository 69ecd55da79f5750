//! What a case is: how the VM describes its objects and answers a lookup, how that answer is
//! lowered to a [`Record`], and how Rust runs one.

mod action;
mod answer;
mod execute;
mod format;
mod immediate;
mod kind;
mod layout;
mod memory;
mod moves;
mod named;
mod op;
mod packed;
mod reason;
mod record;
mod room;
mod second_guard;
mod storage;

pub use action::{Action, Case, Key, Map, Name, Reference, Slot, Target, Validity};
pub use answer::{Answer, CaseKind};
pub(crate) use execute::{Done, Objects};
pub(crate) use format::{Format, Hole};
pub use format::{Narrow, Width};
pub use immediate::Immediate;
pub(crate) use immediate::Pattern;
pub(crate) use kind::Guard;
pub use kind::Kind;
pub use layout::{IndexKey, Layout, MapWord, Tag};
pub(crate) use layout::{IndexTest, TagTest};
pub(crate) use memory::{Memory, peek};
pub(crate) use moves::Moves;
pub(crate) use named::named;
pub(crate) use op::{Area, Copies, Effect, Holder, Op, Steps};
pub(crate) use packed::Packed;
pub use reason::Reason;
pub(crate) use record::{ANY_SITE, Record, Selector};
pub use room::Room;
pub(crate) use room::Rooms;
pub use second_guard::SecondGuard;
pub(crate) use second_guard::{GuardSort, GuardWords};
pub(crate) use storage::Length;
pub use storage::{Block, Storage};
