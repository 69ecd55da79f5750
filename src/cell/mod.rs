//! Sites as data: 32 bytes in the VM's own memory, which patch nothing.
//!
//! A cell repeats its site's one case, or points to the site's [row](crate::site::Row). Whatever is in
//! neither is found by the library, in that same row.

mod hit;
mod link;
mod publish;
mod words;

pub(crate) use hit::{Likely, Subject, Way, can_hold};
pub(crate) use link::Links;
pub(crate) use publish::{Cells, Contents, Published};
pub use words::InlineCell;
