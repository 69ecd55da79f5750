//! Runs a program over the records: once or many times, on one thread or many.

use std::num::NonZeroU64;
use std::panic::resume_unwind;
use std::sync::{OnceLock, RwLock};
use std::thread::{self, Builder};

use anyhow::{Context, Result, ensure};
use icpatch::heap::{Heap, Value};
use icpatch::{Cache, Exclusive, Mode, Shared, Thread};

use super::program::Program;

/// The work that each thread does, and what it came to.
pub struct Runs<'h> {
    records: Vec<Value<'h>>,
    repeat: NonZeroU64,
    /// The results of the first run to finish. Every other run has to agree with them.
    results: OnceLock<Vec<Value<'h>>>,
}

impl<'h> Runs<'h> {
    /// # Safety
    /// The records are values of the heap of every program that is given to these runs.
    pub unsafe fn new(records: Vec<Value<'h>>, repeat: NonZeroU64) -> Self {
        Self { records, repeat, results: OnceLock::new() }
    }

    pub fn records(&self) -> &[Value<'h>] {
        &self.records
    }

    pub fn results(&self) -> &[Value<'h>] {
        self.results.get().map_or(&[], Vec::as_slice)
    }

    pub fn on_this_thread(&self, program: &Program<'_, 'h, Exclusive>) -> Result<()> {
        self.repeat(program, None)
    }

    /// Every thread runs every record, so that they all meet at the same sites.
    pub fn on_threads(
        &self,
        cache: &Cache<&'h Heap, Shared>,
        program: &Program<'_, 'h, Shared>,
        count: u16,
    ) -> Result<()> {
        // Threads start together. Unlike a barrier, this also opens if one cannot be started.
        let gate: RwLock<()> = RwLock::new(());
        let work = || {
            drop(gate.read());
            self.repeat(program, Some(&cache.register_thread()))
        };
        thread::scope(|scope| {
            let closed = gate.write();
            let threads: Result<Vec<_>, _> =
                (0..count).map(|_| Builder::new().spawn_scoped(scope, work)).collect();
            drop(closed);
            let mut threads = threads.with_context(|| format!("cannot start {count} threads"))?;
            threads.drain(..).try_for_each(|it| it.join().unwrap_or_else(|why| resume_unwind(why)))
        })
    }

    /// In shared mode, `thread` is this thread's registration with the program's cache.
    fn repeat<M: Mode>(&self, program: &Program<'_, 'h, M>, thread: Option<&Thread>) -> Result<()> {
        let mut results: Vec<Value> = Vec::new();
        for _ in 0..self.repeat.get() {
            results.clear();
            for &record in &self.records {
                // SAFETY: `new` was promised the right heap, and both callers see to the thread.
                unsafe { program.run(record, &mut results) };
                thread.inspect(|thread| thread.safepoint());
            }
            let first: &[Value] = self.results.get_or_init(|| results.clone());
            ensure!(results == first, "two runs gave different results; this is a bug in icpatch");
        }
        Ok(())
    }
}
