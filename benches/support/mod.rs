//! What the benchmarks share: objects, workloads, our side and the baselines.

// Each benchmark uses its own part of this.
#![allow(dead_code)]

pub mod baselines;
pub mod cases;
pub mod cell_life;
pub mod cells;
pub mod hits_of;
pub mod interpreter;
pub mod ours;
pub mod prototypes;
pub mod real_mix;
pub mod report;
pub mod timing;
pub mod uncached;
pub mod updates;
pub mod workload;
pub mod worst;

pub const SITE_COUNTS: [usize; 5] = [16, 128, 1024, 8192, 65_536];
