//! A VM with a whole object model (prototypes, transitions and a moving collector), which can take
//! on any of several layouts.
//!
//! Its heap is behind one lock, so it suits tests on one thread. The others use
//! [`atomic_vm`](crate::atomic_vm).

mod collector;
mod dialect;
mod heap;
mod rig;
mod site;
mod storage;
mod subject;
mod vm;
mod words;

pub use collector::Collection;
pub use dialect::*;
pub use heap::*;
pub use rig::Rig;
pub use site::{Embedding, KINDS, Site};
pub use subject::{STATES, Sort, Subject};
pub use vm::{Vm, meddling};
