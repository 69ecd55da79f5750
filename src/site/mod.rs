//! What each site knows: its name, its list of cases or its table, and how long it waits.
//!
//! The [`SiteStore`] is the truth, behind the cache's lock. The [`Directory`] shows it to those who
//! take no lock. Nothing here writes to code or to a cell: the engine has those follow.

mod cases;
mod dependents;
mod directory;
mod id;
mod pace;
mod policy;
mod pool;
mod row;
mod segments;
mod store;
mod ticket;
mod update;

pub(crate) use cases::Known;
pub(crate) use dependents::On;
pub(crate) use directory::{Directory, Site};
pub use id::{CellSite, Position, SiteId, Source, State};
pub(crate) use id::{Embedding, Location};
pub(crate) use pace::{Pace, Prices, Setback, Turn};
pub use policy::Policy;
pub(crate) use row::Row;
pub(crate) use store::SiteStore;
pub use ticket::Ticket;
pub(crate) use update::{DeadCode, Goal, Readers, Updated};
