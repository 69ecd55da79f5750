//! A VM whose every value says which slot of which object it came from, so that an access through
//! the wrong case cannot pass for a right one.
//!
//! Unlike [`dialect_vm`](crate::dialect_vm), it has a fixed set of objects and takes no lock. So
//! threads really race in it, and a thread can be paused, or the process forked, anywhere.

#[cfg(native)]
mod code;
mod host;
mod inline;
pub(crate) mod methods;
mod site;
mod vm;

#[cfg(native)]
pub use code::{form, frame};
pub use host::AFTER_LOOKUP;
pub use inline::Inline;
pub use methods::Methods;
pub use site::Site;
pub use vm::*;
