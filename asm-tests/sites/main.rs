//! The machine code of sites, and the cells that stand in for it, run on one thread.

#[cfg(native)]
mod attach;
#[cfg(native)]
mod barrier;
#[cfg(native)]
mod calls;
#[cfg(native)]
mod cells;
#[cfg(native)]
mod fallback;
mod first_case;
#[cfg(native)]
mod first_case_code;
mod fixed_layout;
#[cfg(native)]
mod forms;
#[cfg(native)]
mod gates;
#[cfg(native)]
mod golden;
#[cfg(native)]
mod hazards;
#[cfg(native)]
mod heaps;
mod layouts;
#[cfg(native)]
mod log;
#[cfg(not(native))]
mod no_code;
#[cfg(native)]
mod points;
mod refusals;
#[cfg(native)]
mod registers;
#[cfg(native)]
mod rooms;
#[cfg(native)]
mod routed_bodies;
#[cfg(native)]
mod routes;
mod rows;
#[cfg(native)]
mod slow_path;
#[cfg(native)]
mod thunk;
#[cfg(native)]
mod vectors;
mod warm;
