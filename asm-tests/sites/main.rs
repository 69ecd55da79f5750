//! The machine code of sites, and the cells that stand in for it, run on one thread.

mod attach;
mod cells;
mod golden;
mod hazards;
mod layouts;
mod log;
mod refusals;
mod registers;
mod slow_path;
mod thunk;
mod warm;
