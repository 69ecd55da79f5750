//! Events, statistics, the type profile, profilers and debuggers.

mod advice;
mod counts;
mod files;
mod gdb;
mod manual;
mod names;
mod observers;
mod perf;
mod program;
mod signals;
mod sinks;
mod stacks;
mod tour;
mod unchanged;
mod viewers;
mod vm;
