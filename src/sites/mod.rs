//! What each site knows: its name, its list of cases, and how far its policy has got.
//!
//! Nothing here knows of code or cells. A change to a list is reported, and the engine then has the
//! site's code or cell follow it.

#![forbid(unsafe_code)]

mod lists;
mod policy;
mod progress;
mod site;
mod store;

pub use policy::Policy;
pub(crate) use progress::Setback;
pub(crate) use site::{Change, Embedding, Site};
pub(crate) use store::SiteStore;
