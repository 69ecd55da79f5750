//! A VM with a whole object model (prototypes, transitions and a moving collector), which can take
//! on any of several layouts.
//!
//! Its heap is behind one lock, so it suits tests on one thread. The others use
//! [`atomic_vm`](crate::atomic_vm).

mod choices;
#[cfg(native)]
mod code;
mod collector;
mod dialect;
mod dispatch;
mod first_case;
mod functions;
mod heap;
mod immediates;
mod inline;
mod rig;
mod row;
mod site;
mod storage;
mod subject;
mod vm;
mod words;

pub use choices::{CHOICES, states_of};
pub use collector::Collection;
pub use dialect::*;
pub use dispatch::*;
pub use first_case::read_cell;
pub use heap::*;
pub use immediates::{IMMEDIATES, Values};
pub use rig::Rig;
pub use row::{has_row, places_in_row};
pub use site::{CALLS, Embedding, KINDS, Site, Style, VALUES};
pub use subject::{STATES, Sort, Subject};
pub use vm::{Vm, meddling};
