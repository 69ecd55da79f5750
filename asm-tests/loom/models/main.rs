//! Shared cells, rows, tables and the grace period under loom, since x86-64 hides a missing barrier.
//!
//! Each model drives the library's own source through its public API. loom tries the schedules of
//! its threads that have up to two preemptions and, at each load, the earlier stores that the
//! memory model lets it see. It does not see plain memory; `vm` has canaries for that.
//!
//! Beside a model are the flaws that it has to notice, each in one function of the library.
//!
//! | Module | A thread runs a cell while another |
//! |---|---|
//! | `cells` | fills it, or fills it again with another map |
//! | `directory` | adds its site, publishes the site's row, or frees the site and reuses its position |
//! | `rows` | points it to a row, swaps that row or takes it away |
//! | `table` | makes or doubles the table; adds, moves or removes an entry; or reuses a column |
//! | `invalidation` | invalidates or retargets its case, and returns |
//! | `objects` | stores to its receiver, or changes that receiver's map |
//! | `grace` | frees what its case held |

#[macro_use]
mod check;
mod allocator;
mod cells;
mod child;
mod directory;
mod grace;
mod invalidation;
mod objects;
mod rows;
mod site;
mod table;
mod vm;
