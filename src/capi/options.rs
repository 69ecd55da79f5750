//! The settings of a cache.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use super::argument::{StartsWithSize, read_all, read_optional, set_count, variant};
use super::log::icpatch_log;
use super::status::Outcome;
use crate::api::Options;
use crate::error::Error;
use crate::os::Strategy;

/// How code is made writable. No mapping is ever writable and executable at once.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum icpatch_strategy {
    /// The first of the others that works on this host. It is chosen when the cache first needs
    /// executable memory, so a VM that has only cells maps none.
    ICPATCH_AUTO,
    /// A memfd that is mapped twice: once to run, once to write.
    ICPATCH_DUAL,
    /// `mprotect` around each write. It does not serve a shared cache.
    ICPATCH_PROTECT,
    /// No executable memory: cells only.
    ICPATCH_DATA,
}
use icpatch_strategy::*;

impl From<Strategy> for icpatch_strategy {
    fn from(strategy: Strategy) -> Self {
        match strategy {
            Strategy::Auto => ICPATCH_AUTO,
            Strategy::Dual => ICPATCH_DUAL,
            Strategy::Protect => ICPATCH_PROTECT,
            Strategy::Data => ICPATCH_DATA,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_options {
    size: usize,
    strategy: MaybeUninit<icpatch_strategy>,
    /// How many misses pass before a site's first attempt: 1 by default, or `ICPATCH_NONE`.
    warm_up: i32,
    /// How many cases a site holds before it goes megamorphic: 4 by default, and at most 255.
    max_cases: i32,
    /// How many failed attempts and lost cases are free, before a site waits between attempts: 4 by
    /// default, or `ICPATCH_NONE`.
    back_off_after: i32,
    /// Each level of a megamorphic table grows to `1 << table_bits` entries: 17 by default, and at most 24.
    table_bits: i32,
    /// How many sites can have a stub of their own, before others share a routine: 256 by default, or
    /// `ICPATCH_NONE`.
    own_stubs: i32,
    /// The most bytes of machine code: 256 MiB by default, and under 2 GiB.
    code_limit: usize,
    logs: *const icpatch_log,
    log_count: usize,
    /// The VM's promise that while a thread runs a store that may add to an object, no other changes
    /// that object's map, length or storage. A shared cache then hits on such stores.
    one_adder_at_a_time: bool,
    /// Registers unwind information, so that a backtrace or a C++ exception passes through a site in
    /// machine code.
    unwind: bool,
    /// Names machine code for gdb.
    gdb: bool,
    /// Names it in `/tmp/perf-PID.map`.
    perf_map: bool,
    /// A directory for `jit-PID.dump`, which samply and `perf inject --jit` read.
    jitdump: *const c_char,
    /// Counts the hits that call an accessor or search a megamorphic table, for `icpatch report`. That slows
    /// them. The logs get the counts at `icpatch_flush` and `icpatch_free`.
    count_slow_hits: bool,
}

// SAFETY: it starts with its size, and is otherwise numbers and pointers.
unsafe impl StartsWithSize for icpatch_options {}

pub(super) unsafe fn read_options(given: *const icpatch_options) -> Outcome<Options> {
    // SAFETY: C's promise, and that is the last strategy.
    unsafe {
        let Some(given) = read_optional(given, "options")? else { return Ok(Options::new()) };
        let mut options = Options::new();
        options.code.strategy = match variant(given.strategy, ICPATCH_DATA, "strategy")? {
            ICPATCH_AUTO => Strategy::Auto,
            ICPATCH_DUAL => Strategy::Dual,
            ICPATCH_PROTECT => Strategy::Protect,
            ICPATCH_DATA => Strategy::Data,
        };
        set_count(&mut options.policy.warm_up, given.warm_up, "warm_up")?;
        set_count(&mut options.policy.max_cases, given.max_cases, "max_cases")?;
        set_count(&mut options.policy.table_bits, given.table_bits, "table_bits")?;
        set_count(&mut options.policy.back_off_after, given.back_off_after, "back_off_after")?;
        set_count(&mut options.code.own_stubs, given.own_stubs, "own_stubs")?;
        if given.code_limit != 0 {
            options.code.limit = given.code_limit;
        }
        options.counts_slow_hits = given.count_slow_hits;
        options.has_one_adder = given.one_adder_at_a_time;
        #[cfg(native)]
        let options = options.symbols(crate::symbols::Symbols {
            perf_map: given.perf_map,
            jitdump: super::argument::path(given.jitdump),
            gdb: given.gdb,
            unwind: given.unwind,
        });
        // Before a log is opened, which empties its file.
        options.check().map_err(Error::InvalidOptions)?;
        let logs = read_all(given.logs, given.log_count, "logs")?;
        logs.iter().try_for_each(|log| log.check().map(drop))?;
        logs.into_iter().try_fold(options, |options, log| Ok(options.sink(log.open()?)))
    }
}
