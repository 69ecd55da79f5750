//! `icpatch doctor`: what this host allows, found out by trying it.

#[cfg(native)]
mod native;
mod timing;

use std::fmt::Write as _;
use std::time::Duration;

use anyhow::{Result, ensure};
use icpatch::heap::{Heap, Value};
use icpatch::{Cache, Error, Mode, Options, Policy, SiteId, State, Strategy, Thread};

use crate::load::path;
use crate::load::program::Program;
use timing::{ROUNDS, median};

const STRATEGIES: [(Strategy, &str); 3] = [
    (Strategy::Dual, "a memfd mapped twice: once to run, once to write"),
    (Strategy::Protect, "mprotect around each write"),
    (Strategy::Data, "cells; nothing is executable"),
];

/// The report. Whatever the host refuses is a finding in it, and no error.
pub fn report() -> Result<String> {
    let heap = Heap::new();
    let options = |strategy| Options::new().strategy(strategy).policy(Policy::new().warm_up(0));
    let exclusive = |strategy: Strategy| Cache::new(Heap::LAYOUT, &heap, options(strategy));
    let shared = |strategy: Strategy| Cache::shared(Heap::LAYOUT, &heap, options(strategy));
    let mut out = String::new();

    writeln!(out, "Memory strategies")?;
    for (strategy, meaning) in STRATEGIES {
        match exclusive(strategy) {
            Ok(_) => writeln!(out, "  {strategy:<15}works    {meaning}")?,
            Err(Error::Unavailable { reason, .. }) => {
                writeln!(out, "  {strategy:<15}refused  {reason}")?
            }
            Err(error) => writeln!(out, "  {strategy:<15}refused  {error}")?,
        }
    }

    #[cfg(native)]
    native::synchronisation(&mut out)?;

    writeln!(out, "\nWhat auto picks")?;
    writeln!(out, "  one thread     {}", choice(exclusive(Strategy::Auto)))?;
    writeln!(out, "  many threads   {}", choice(shared(Strategy::Auto)))?;

    let build: &str = if cfg!(debug_assertions) { ", in a debug build" } else { "" };
    writeln!(out, "\nMeasured cost (median of {ROUNDS} rounds{build})")?;
    for (strategy, _) in STRATEGIES {
        let mut row = |what: &str, cost: Result<Duration>| match cost {
            Ok(cost) => writeln!(out, "  {strategy:<9}{:>7} ns  {what}", cost.as_nanos()),
            Err(error) => writeln!(out, "  {strategy:<9}{:>10}  {what}: {error}", "failed"),
        };
        #[cfg(native)]
        if let Ok(space) = icpatch::CodeSpace::new(options(strategy)) {
            row("patch an instruction and run it", native::patch_cost(&space))?;
        }
        if let Ok(cache) = exclusive(strategy) {
            row("clear a site and let it learn again", site_cost(&cache, None))?;
        }
        if let Ok(cache) = shared(strategy) {
            let thread: Thread = cache.register_thread();
            row("the same in shared mode", site_cost(&cache, Some(&thread)))?;
        }
    }
    Ok(out)
}

fn choice<M: Mode>(cache: Result<Cache<&Heap, M>, Error>) -> String {
    let cache = match cache {
        Ok(cache) => cache,
        Err(error) => return format!("nothing: {error}"),
    };
    let passed_over: String = cache
        .fallbacks()
        .map(|(strategy, why)| format!("\n{:19}not {strategy}: {why}", ""))
        .collect();
    let why: &str =
        if passed_over.is_empty() { "the first choice" } else { "the first that works" };
    format!("{}, {why}{passed_over}", cache.strategy())
}

/// In shared mode, `thread` is this thread's registration with `cache`.
fn site_cost<M: Mode>(cache: &Cache<&Heap, M>, thread: Option<&Thread>) -> Result<Duration> {
    let program = Program::new(cache, &path::parse(b".x")?, None)?;
    let object: Value = cache.host().object(&[("x", Value::int(1))]);
    let mut results: Vec<Value> = Vec::new();
    let mut run = || {
        results.clear();
        // SAFETY: the object is of the cache's heap, and the caller has registered the thread.
        unsafe { program.run(object, &mut results) };
        ensure!(results == [Value::int(1)], "the site gave a wrong value");
        Ok(())
    };
    // A cell has a site only once it has run.
    run()?;
    let site: SiteId = program.sites()[0];
    let cost: Duration = median(|_| {
        cache.clear(site)?;
        if let Some(thread) = thread {
            thread.safepoint();
        }
        run()
    })?;
    ensure!(cache.feedback(site)?.state == State::Monomorphic, "the site did not learn");
    Ok(cost)
}
