//! A small VM for tests, which can take on any of several object layouts.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part of this")]

mod collector;
mod dialect;
mod harness;
mod heap;
mod own_memory;
mod process;
mod rig;
mod site;
mod storage;
mod subject;
mod vm;
mod words;

pub use collector::Collection;
pub use dialect::*;
pub use harness::{GENERAL, Registers, enter_and_leave};
pub use heap::*;
pub use own_memory::{Distance, OwnMemory};
pub use process::{Allocations, STRATEGIES, allocations, mappings, overwrite};
pub use rig::{Rig, TestMode, eager};
pub use site::{Embedding, KINDS, Site};
pub use subject::{STATES, Sort, Subject};
pub use vm::{Vm, meddling};
