//! The only writer of live code.
//!
//! A thread can be paused between a site's check and its load for any length of time. If the site
//! is retargeted meanwhile, the thread has passed the old map's check and loads from the new map's
//! offset. No barrier helps, because the check is already behind it. So while other threads may be
//! running the code, these rules hold; comments and tests cite them by number.
//!
//! 1. **First fill:** write the offset or the body, synchronise, then write the map or the gate.
//! 2. **Invalidate** by writing the map or the gate alone, and synchronise before returning. A case
//!    is checked for staleness and published under the lock that invalidation takes.
//! 3. **An inline offset or body is written once.** It changes again only after every thread has
//!    passed a safepoint, but for a call's target, if the old and the new are both right.
//! 4. **Other changes** build an immutable stub, synchronise, and publish it with one store to each
//!    branch that leads there.
//! 5. **Memory is reused** only after every thread has left it. Stubs leave only by jumps, so no
//!    return address points into one; a function is freed only on the VM's word.
//! 6. **What changes under a thread lies within one aligned 8-byte word,** and is written with one
//!    store.
//! 7. **Data tears too.** A site's row, and a case in a table, are each one atomic word or a pointer
//!    to data that never changes.
//! 8. **The VM's part:** while other threads can reach an object, deleting a property, reusing a
//!    slot and replacing its storage wait for a safepoint. Stores that change the map or the
//!    length go to the handler, unless the VM promises that they do not race.
//!
//! Where one thread runs the code, or for the thread that has stopped the world, a site is
//! retargeted in place, and only rule 5 is left.

mod occupancy;
mod patcher;
mod pools;
mod writer;

pub(crate) use patcher::Patcher;
pub(crate) use pools::{Block, Pool};
pub use writer::Writer;

pub(crate) use crate::native::memory::Write;
