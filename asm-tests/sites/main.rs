//! The machine code of sites, and the cells that stand in for it, run on one thread.

mod attach;
mod calls;
mod cells;
mod gates;
mod golden;
mod hazards;
mod layouts;
mod log;
mod points;
mod refusals;
mod registers;
mod rooms;
mod slow_path;
mod thunk;
mod warm;
