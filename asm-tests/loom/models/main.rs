//! Shared cells, the table and the grace period under loom, since x86-64 hides a missing barrier.
//!
//! Each model drives the library's own source through its public API. loom tries the schedules of
//! its threads that have up to two preemptions and, at each load, the earlier stores that the
//! memory model lets it see. It does not see plain memory; `vm` has canaries for that.
//!
//! Beside a model are the flaws that it has to notice, each in one function of the library.
//!
//! | Module | A thread runs a cell while another |
//! |---|---|
//! | `inline_cells` | gives it its site, fills it, or fills it again with another map |
//! | `rows` | gives it a row, swaps that or takes it away, or refills a place in the table's front |
//! | `records` | replaces the records and the packed words behind it |
//! | `table` | makes or doubles the table, or adds, moves or removes an entry |
//! | `shortcuts` | gives its site a shortcut |
//! | `invalidation` | invalidates or retargets its case, and returns |
//! | `objects` | stores to its receiver, or changes that receiver's map |
//! | `grace` | frees what its case held |

#[macro_use]
mod check;
mod allocator;
mod child;
mod grace;
mod inline_cells;
mod invalidation;
mod objects;
mod records;
#[path = "../../support/row_hash.rs"]
mod row_hash;
mod rows;
mod shortcuts;
mod site;
mod table;
mod vm;

use icpatch_on_loom::InlineCell;
